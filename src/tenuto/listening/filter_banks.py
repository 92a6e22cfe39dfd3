"""Log mel energies with Kaldi's defaults, which speaker models are trained on."""

from functools import cache

import torch
from torch import Tensor

from tenuto.listening import SAMPLE_RATE
from tenuto.listening.prosody import HOP

BANDS, FRAME = 80, 400

_FFT, _LOWEST_HZ, _EMPHASIS = 512, 20, 0.97


@cache
def _triangles() -> Tensor:
    """[`BANDS`, linear bins]. Their sides are straight in mels, not in hertz."""
    mels = (torch.linspace(0, SAMPLE_RATE / 2, _FFT // 2 + 1) / 700).log1p()
    lowest = torch.tensor(_LOWEST_HZ / 700).log1p()
    places = (mels - lowest) / (mels[-1] - lowest) * (BANDS + 1)
    return (1 - (places - torch.arange(1, BANDS + 1)[:, None]).abs()).clamp(min=0)


def log_filter_banks(samples: Tensor) -> Tensor:
    """[samples] at `SAMPLE_RATE`, at least a `FRAME` of them, to [`BANDS`, frames]."""
    frames = samples.unfold(0, FRAME, HOP)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - _EMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    taper = torch.hann_window(FRAME, periodic=False) ** 0.85
    power: Tensor = torch.fft.rfft(frames * taper, _FFT).abs().square()
    return (_triangles() @ power.T).clamp(min=torch.finfo(torch.float32).eps).log()
