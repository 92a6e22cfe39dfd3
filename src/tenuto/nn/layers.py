"""Small layers shared by the networks."""

from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm


def in_fp32(like: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off on this tensor's device. Inputs still need their own `.float()`."""
    return torch.autocast(like.device.type, enabled=False)


def is_being_traced() -> bool:
    """By the exporter or the compiler, which want plain operators and tune those themselves."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


class _LeakyRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, slope: float) -> Tensor:
        output = F.leaky_relu(hidden, slope)
        context.save_for_backward(output)
        context.slope = slope
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (output,) = context.saved_tensors
        return torch.ops.aten.leaky_relu_backward(gradient, output, context.slope, True), None


def leaky_relu(hidden: Tensor, slope: float) -> Tensor:
    """Keeps its output for backward, as the next layer does anyway. torch's keeps its input too."""
    if is_being_traced():
        return F.leaky_relu(hidden, slope)
    output: Tensor = _LeakyRelu.apply(hidden, slope)  # type: ignore[no-untyped-call]
    return output


def same_conv(
    inputs: int,
    outputs: int,
    kernel: int,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
    kind: type[nn.Conv1d] = nn.Conv1d,
) -> nn.Conv1d:
    """A convolution with an odd kernel that keeps the length."""
    padding = dilation * (kernel - 1) // 2
    return kind(inputs, outputs, kernel, 1, padding, dilation, groups, bias)


def zero_conv(inputs: int, outputs: int) -> nn.Conv1d:
    """A pointwise convolution that starts at zero, so that a flow starts as the identity."""
    conv = nn.Conv1d(inputs, outputs, 1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def normed_conv(
    inputs: int, outputs: int, kernel: int, dilation: int = 1, kind: type[nn.Conv1d] = nn.Conv1d
) -> nn.Module:
    conv: nn.Module = weight_norm(same_conv(inputs, outputs, kernel, dilation, kind=kind))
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
