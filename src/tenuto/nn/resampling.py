"""Resampling inside a network: on any device, with a gradient, and in fp32."""

import math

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
    common, device = math.gcd(rate, new_rate), waveform.device
    stride, phases = rate // common, new_rate // common
    cutoff = _PASSBAND * min(new_rate / rate, 1)
    reach = math.ceil(_ZERO_CROSSINGS / cutoff)
    # Each block of `stride` samples gives `phases` new ones, at these distances from its inputs.
    inputs = torch.arange(-reach, stride + reach, dtype=torch.float64, device=device)
    outputs = torch.arange(phases, dtype=torch.float64, device=device) * stride / phases
    distances = (inputs[:, None] - outputs) * cutoff
    hann = 0.5 + 0.5 * torch.cos(math.pi * distances / _ZERO_CROSSINGS)
    taps = torch.where(distances.abs() < _ZERO_CROSSINGS, cutoff * distances.sinc() * hann, 0)
    with in_fp32(waveform):
        blocks = F.pad(waveform.float(), (reach, reach + stride)).unfold(1, len(inputs), stride)
        return (blocks @ taps.float()).flatten(1)[:, : -(-waveform.shape[1] * phases // stride)]
