"""Resampling inside a network: on any device, with a gradient, and in fp32."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.nn.layers import in_fp32

_ZERO_CROSSINGS = 6
_PASSBAND = 0.99


def resample(waveform: Tensor, rate: int, new_rate: int) -> Tensor:
    """[batch, samples] to [batch, new samples], by a short Hann-windowed sinc.

    Published weights learned on this filter. A sharper one would change their top mel bins.
    """
    if rate == new_rate:
        return waveform
    common = math.gcd(rate, new_rate)
    stride, phases = rate // common, new_rate // common
    waveform = waveform.float()
    taps = _taps(stride, phases, waveform.device, waveform.dtype)
    reach = (len(taps) - stride) // 2
    with in_fp32(waveform):
        blocks = F.pad(waveform, (reach, reach + stride)).unfold(1, len(taps), stride)
        return (blocks @ taps).flatten(1)[:, : -(-waveform.shape[1] * phases // stride)]


@cache
# Made in inference mode, they could not serve a later backward pass.
@torch.inference_mode(False)
def _taps(stride: int, phases: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    cutoff = _PASSBAND * min(phases / stride, 1)
    reach = math.ceil(_ZERO_CROSSINGS / cutoff)
    # Each block of `stride` samples gives `phases` new ones, at these distances from its inputs.
    inputs = torch.arange(-reach, stride + reach, dtype=torch.float64)
    outputs = torch.arange(phases, dtype=torch.float64) * stride / phases
    distances = (inputs[:, None] - outputs) * cutoff
    hann = 0.5 + 0.5 * torch.cos(math.pi * distances / _ZERO_CROSSINGS)
    taps = torch.where(distances.abs() < _ZERO_CROSSINGS, cutoff * distances.sinc() * hann, 0)
    return taps.to(dtype).to(device)
