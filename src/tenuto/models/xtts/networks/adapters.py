"""Low-rank adapters (LoRA)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.nn.cpu.products import linear


class AdaptableLinear(nn.Linear):
    """A linear layer that can learn `up @ down` as a change of its weight."""

    down: nn.Parameter | None
    up: nn.Parameter | None

    def __init__(self, inputs: int, outputs: int, deviation: float) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=deviation)
        nn.init.zeros_(self.bias)
        self.register_parameter("down", None)
        self.register_parameter("up", None)

    def add_adapter(self, rank: int) -> None:
        self.down = nn.Parameter(torch.randn(rank, self.in_features) / math.sqrt(self.in_features))
        self.up = nn.Parameter(torch.zeros(self.out_features, rank))

    def forward(self, input: Tensor) -> Tensor:
        output = linear(input, self.weight, self.bias)
        if self.down is None or self.up is None:
            return output
        return output + F.linear(F.linear(input, self.down), self.up)


def merged(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A state dict with each adapter added into its layer's weight, and gone."""
    result = dict(tensors)
    for layer in [name.removesuffix(".up") for name in tensors if name.endswith(".up")]:
        up, down = result.pop(f"{layer}.up"), result.pop(f"{layer}.down")
        result[f"{layer}.weight"] = result[f"{layer}.weight"].addmm(up, down)
    return result
