"""Pitch by YIN (de Cheveigné and Kawahara, 2002), for whole batches and on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

_LOWEST_HZ, _HIGHEST_HZ = 60, 800
_WINDOW_SECONDS = 0.025
# The first dip this near the deepest is the period. Later ones are its multiples.
_NEAR_THE_DEEPEST = 0.1
_VOICED_BELOW = 0.3
_SILENT_POWER = 1e-7


@torch.no_grad()
def track_pitch(waveform: Tensor, sample_rate: int, hop: int) -> Tensor:
    """[batch, samples] to hertz at each `hop`, [batch, samples // hop]. 0 is unvoiced."""
    longest, shortest = sample_rate // _LOWEST_HZ + 1, sample_rate // _HIGHEST_HZ
    window = round(sample_rate * _WINDOW_SECONDS)
    span = window + longest
    before = (window + longest // 3) // 2
    frames = F.pad(waveform.float(), (before, span - before)).unfold(1, span, hop)
    frames = frames[:, : waveform.shape[1] // hop]
    size = 1 << (span - 1).bit_length()
    spectrum = torch.fft.rfft(frames, size) * torch.fft.rfft(frames[..., :window], size).conj()
    correlation = torch.fft.irfft(spectrum, size)[..., : longest + 1]
    running = F.pad(frames.square().cumsum(2), (1, 0))
    power = running[..., window:] - running[..., : longest + 1]
    difference = (power[..., :1] + power - 2 * correlation).clamp(min=0)
    lags = torch.arange(longest + 1, device=waveform.device)
    relative = (difference * lags / difference.cumsum(2).clamp(min=1e-12))[..., shortest - 1 :]

    earlier, middle, later = relative[..., :-2], relative[..., 1:-1], relative[..., 2:]
    dips = middle.masked_fill((middle > earlier) | (middle > later), torch.inf)
    deepest = dips.amin(2, keepdim=True)
    best = (dips <= deepest + _NEAR_THE_DEEPEST).byte().argmax(2, keepdim=True)
    left, centre, right = (each.gather(2, best) for each in (earlier, middle, later))
    period = best + shortest + (left - right) / (2 * (left - 2 * centre + right)).clamp(min=1e-9)
    voiced = (deepest < _VOICED_BELOW) & (power[..., :1] > _SILENT_POWER * window)
    return torch.where(voiced, sample_rate / period, 0.0)[..., 0]
