"""Matrix products in 8-bit integers, for a network that only listens."""

from typing import Any

import torch
from torch import Tensor, nn

_LARGEST = 127


def has_quick_integers() -> bool:
    """Without VNNI, torch multiplies integers in a plain loop, far slower than floats."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_vnni")) and torch.backends.mkldnn.is_available()


def _as_integers(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[rows, columns] to the same in int8, and the size of a unit in each row, [rows, 1]."""
    unit = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / _LARGEST
    return (rows / unit).round_().to(torch.int8), unit


class IntegerLinear(nn.Module):
    """Each row has a scale of its own, so none depends on the others in its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._weight, self._units = _as_integers(layer.weight.detach())
        self._bias = 0 if layer.bias is None else layer.bias.detach().clone()

    def forward(self, hidden: Tensor) -> Tensor:
        rows, units = _as_integers(hidden.flatten(0, -2))
        output = torch._int_mm(rows, self._weight.T).float().mul_(units).mul_(self._units.T)
        return output.add_(self._bias).view(*hidden.shape[:-1], -1)


def use_integers(network: nn.Module) -> None:
    """Replaces each linear layer, in place."""
    for name, child in network.named_children():
        if isinstance(child, nn.Linear):
            setattr(network, name, IntegerLinear(child))
        else:
            use_integers(child)
