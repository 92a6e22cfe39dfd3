"""torch's convolutions, with the same weights and results, arranged to run faster on a CPU.

There, torch reorders a 1-D convolution's input and output at each call, forward and backward.
These keep [batch, channels, length] channels-last in memory, as the layers between them then do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.nn.cpu.products import linear
from tenuto.nn.layers import is_being_traced

# In channels. From the first, matrix products beat a direct convolution where they need few copies.
# From the second, even copying each window costs less than its reordering of the weights.
_WIDE, _VERY_WIDE = 128, 512


def _is_tuned_for(hidden: Tensor) -> bool:
    return hidden.is_cpu and not is_being_traced()


def laid_out(hidden: Tensor) -> Tensor:
    """The same [batch, channels, length], in the layout that a `Conv` gives its output."""
    return hidden.mT.contiguous().mT if _is_tuned_for(hidden) else hidden


def halves(hidden: Tensor) -> tuple[Tensor, ...]:
    """The first and the last half of the channels, with a gradient that keeps that layout."""
    if not _is_tuned_for(hidden):
        return hidden.chunk(2, 1)
    return tuple(half.mT for half in hidden.mT.chunk(2, 2))


def as_plane(values: Tensor) -> Tensor:
    """[batch, height, width] as one channel, whose layout makes 2-D convolutions channels-last."""
    if not _is_tuned_for(values):
        return values[:, None]
    return values.contiguous().view(*values.shape, 1).permute(0, 3, 1, 2)


def _as_image(hidden: Tensor) -> Tensor:
    return hidden.contiguous().unsqueeze(1).permute(0, 3, 1, 2)


def _convolve(hidden: Tensor, weight: Tensor, bias: Tensor | None, like: nn.Module) -> Tensor:
    """[batch, length, inputs] to [batch, length, outputs], with the geometry of `like`."""
    assert isinstance(like, nn.Conv1d | nn.Conv2d)
    stride, padding, dilation = like.stride[0], int(like.padding[0]), like.dilation[0]
    outputs, inputs, kernel = weight.shape
    is_wide = dilation == like.groups == 1 and min(inputs, outputs) >= _WIDE
    if dilation == 1 and like.groups > 1 and stride > 1:
        return _with_stride_as_channels(hidden, weight, bias, stride, padding)
    if is_wide and stride < kernel <= 2 * stride:
        return _as_pairs_of_rows(hidden, weight, bias, stride, padding)
    if is_wide and inputs >= _VERY_WIDE and len(hidden) * hidden.shape[1] <= 2 * outputs:
        windows = F.pad(hidden, (0, 0, padding, padding)).unfold(1, kernel, stride)
        return linear(windows.flatten(2), weight.flatten(1), bias)
    geometry = (1, stride), (0, padding), (1, dilation), like.groups
    return F.conv2d(_as_image(hidden), weight.unsqueeze(2), bias, *geometry).squeeze(2).mT


def _with_stride_as_channels(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """Each group has too few channels to fill a vector register, until the stride is folded in."""
    outputs, inputs, kernel = weight.shape
    by_phase = _folded(hidden, kernel, stride, padding).permute(0, 3, 2, 1).flatten(1, 2)
    phases = F.pad(weight, (0, -kernel % stride)).view(outputs, inputs, -1, stride).mT
    groups = hidden.shape[2] // inputs
    return F.conv1d(by_phase.contiguous(), phases.flatten(1, 2), bias, groups=groups).mT


def _as_pairs_of_rows(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """A window of at most two strides is one folded row and the start of the next."""
    _, inputs, kernel = weight.shape
    rows = _folded(hidden, kernel, stride, padding).flatten(2)
    windows = torch.cat([rows[:, :-1], rows[:, 1:, : (kernel - stride) * inputs]], 2)
    return linear(windows, weight.mT.flatten(1), bias)


def _folded(hidden: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """Padded, as [batch, rows, stride, inputs]: output n has its first input at row n."""
    batch, length, inputs = hidden.shape
    rows = (length + 2 * padding - kernel) // stride + -(-kernel // stride)
    padded = F.pad(hidden, (0, 0, padding, rows * stride - length - padding))
    return padded.reshape(batch, rows, stride, inputs)


class Conv(nn.Conv1d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _is_tuned_for(input):
            plain: Tensor = super()._conv_forward(input, weight, bias)
            return plain
        return _convolve(input.mT, weight, bias, self).mT


class ColumnConv(nn.Conv2d):
    """Convolves each column of [batch, channels, length, columns] by itself."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, (kernel, 1), (stride, 1), (kernel // 2, 0))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _is_tuned_for(input):
            plain: Tensor = super()._conv_forward(input, weight, bias)
            return plain
        output = _convolve(input.permute(0, 3, 2, 1).flatten(0, 1), weight.squeeze(3), bias, self)
        return output.view(len(input), -1, *output.shape[1:]).permute(0, 3, 2, 1)


class Upsampler(nn.ConvTranspose1d):
    """Makes the length `rate` times longer."""

    def __init__(self, inputs: int, outputs: int, kernel: int, rate: int) -> None:
        super().__init__(inputs, outputs, kernel, rate, (kernel - rate) // 2)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if output_size or not _is_tuned_for(input):
            return super().forward(input, output_size)
        weight, geometry = self.weight.unsqueeze(2), ((1, *self.stride), (0, int(self.padding[0])))
        return F.conv_transpose2d(_as_image(input.mT), weight, self.bias, *geometry).squeeze(2)
