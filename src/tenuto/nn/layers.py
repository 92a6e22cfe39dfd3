"""Small layers shared by the networks."""

from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm


def in_fp32(like: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off on this tensor's device. Inputs still need their own `.float()`."""
    return torch.autocast(like.device.type, enabled=False)


def same_conv(
    inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1, bias: bool = True
) -> nn.Conv1d:
    """A convolution with an odd kernel that keeps the length."""
    padding = dilation * (kernel - 1) // 2
    return nn.Conv1d(inputs, outputs, kernel, 1, padding, dilation, groups, bias)


def zero_conv(inputs: int, outputs: int) -> nn.Conv1d:
    """A pointwise convolution that starts at zero, so that a flow starts as the identity."""
    conv = nn.Conv1d(inputs, outputs, 1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def normed_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    conv: nn.Module = weight_norm(same_conv(inputs, outputs, kernel, dilation))
    return conv


def fold_weight_norm(network: nn.Module) -> None:
    """Replace each magnitude and direction by the plain weight, in place."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            parametrize.remove_parametrizations(layer, "weight")


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of [batch, channels, length]."""

    def forward(self, input: Tensor) -> Tensor:
        normed = F.layer_norm(
            input.transpose(1, 2), self.normalized_shape, self.weight, self.bias, self.eps
        )
        return normed.transpose(1, 2)
