"""Few shapes for a GPU, which makes a plan for each convolution, FFT and attention that is new."""

import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.nn.sequences import rounded_up

_LEAST_STEP, _LEAST_CROP_STEP = 32, 8


def planned_length(length: int) -> int:
    return rounded_up(length, _LEAST_STEP)


def padded(values: Tensor, unit: int = 1, most: int | None = None) -> Tensor:
    """On a GPU, [..., length x `unit`] with zeros up to one of a few lengths, at most `most`."""
    length = values.shape[-1] // unit
    size = length if values.is_cpu else planned_length(length)
    extra = min(size, most or size) - length
    return F.pad(values, (0, extra * unit)) if extra > 0 else values


def convolved(conv: nn.Module, signal: Tensor) -> Tensor:
    """`conv(signal)` for [batch, channels, length], if `conv` pads with zeros to keep its rate."""
    assert isinstance(conv, nn.Conv1d | nn.ConvTranspose1d)
    length, (stride,) = signal.shape[2], conv.stride
    output: Tensor = conv(padded(signal))
    return output[..., : length * stride if conv.transposed else -(-length // stride)]


def rounded_crop(frames: int, least: int, most: int) -> int:
    """`frames`, which lies between the two limits, rounded down to one of a few lengths."""
    if frames == most:
        return most
    step = _LEAST_CROP_STEP << max((frames // _LEAST_CROP_STEP).bit_length() - 3, 0)
    return max(frames // step * step, least)
