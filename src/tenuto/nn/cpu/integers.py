"""Matrix products in 8-bit integers, for a network that only listens."""

from typing import Any

import torch
from torch import Tensor, nn

_LARGEST = 127


def _has(feature: str) -> bool:
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get(feature)) and torch.backends.mkldnn.is_available()


def has_quick_integers() -> bool:
    return _has("avx2")


def _as_integers(rows: Tensor, largest: int = _LARGEST) -> tuple[Tensor, Tensor]:
    """[rows, columns] to the same in int8, and the size of a unit in each row, [rows, 1]."""
    top = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    unit = top.clamp(min=1e-12) / largest
    return (rows / unit).round_().to(torch.int8), unit


class IntegerLinear(nn.Module):
    """Each row has a scale of its own, so none depends on the others in its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._has_vnni = _has("avx512_vnni")
        # Without VNNI two products are added in 16 bits, which weights of 8 bits would overflow.
        largest = _LARGEST if self._has_vnni else _LARGEST // 2
        weight, units = _as_integers(layer.weight.detach(), largest)
        self._weight = weight if self._has_vnni else torch.ops.onednn.qlinear_prepack(weight, None)
        self._units, self._offsets = units[:, 0], torch.zeros(len(units), dtype=torch.long)
        self._bias = 0 if layer.bias is None else layer.bias.detach().clone()

    def forward(self, hidden: Tensor) -> Tensor:
        rows, units = _as_integers(hidden.flatten(0, -2))
        output = self._times_weight(rows).mul_(units).add_(self._bias)
        return output.view(*hidden.shape[:-1], -1)

    def _times_weight(self, rows: Tensor) -> Tensor:
        if self._has_vnni:
            return torch._int_mm(rows, self._weight.T).float().mul_(self._units)
        # Here `_int_mm` is a plain loop, and oneDNN is quick only with rows that have no sign.
        unsigned = rows.view(torch.uint8) ^ 128
        weight = self._weight, self._units, self._offsets
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return output


def use_integers(network: nn.Module) -> None:
    """Replaces each linear layer, in place."""
    for name, child in network.named_children():
        if isinstance(child, nn.Linear):
            setattr(network, name, IntegerLinear(child))
        else:
            use_integers(child)
