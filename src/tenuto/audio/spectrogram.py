"""The STFT, and magnitude and log-mel spectrograms, always in fp32."""

import math
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from tenuto.validation import Frozen

_POWER_FLOOR = 1e-6
_MEL_FLOOR = 1e-5

# Slaney's mel scale: linear up to 1 kHz, logarithmic above.
_KNEE_HZ = 1000.0
_KNEE_MEL = 15.0
_LOG_HZ_PER_MEL = math.log(6.4) / 27
# HTK's mel scale is proportional to log(1 + hertz / 700).
_HTK_BREAK_HZ = 700.0


class AudioFormat(Frozen):
    sample_rate: PositiveInt = 22050
    fft_size: PositiveInt = 1024
    window_size: PositiveInt = 1024
    hop_size: PositiveInt = 256
    mel_bins: PositiveInt = 80
    mel_low_hz: NonNegativeFloat = 0.0
    mel_high_hz: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.hop_size <= self.window_size <= self.fft_size:
            raise ValueError("needs hop_size <= window_size <= fft_size")
        if (self.fft_size - self.hop_size) % 2:
            raise ValueError("fft_size and hop_size must differ by an even number")
        if not self.mel_low_hz < (self.mel_high_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise ValueError("needs mel_low_hz < mel_high_hz <= half the sample rate")
        return self

    @property
    def linear_bins(self) -> int:
        return self.fft_size // 2 + 1

    @property
    def margin(self) -> int:
        """The samples needed on each side, so that `n * hop_size` samples give `n` frames."""
        return (self.fft_size - self.hop_size) // 2


def _slaney_corners(low_hz: float, high_hz: float, count: int) -> Tensor:
    low, high = (
        hertz / _KNEE_HZ * _KNEE_MEL
        if hertz < _KNEE_HZ
        else _KNEE_MEL + math.log(hertz / _KNEE_HZ) / _LOG_HZ_PER_MEL
        for hertz in (low_hz, high_hz)
    )
    mels = torch.linspace(low, high, count, dtype=torch.float64)
    return torch.where(
        mels < _KNEE_MEL,
        mels / _KNEE_MEL * _KNEE_HZ,
        _KNEE_HZ * torch.exp((mels - _KNEE_MEL) * _LOG_HZ_PER_MEL),
    )


def _htk_corners(low_hz: float, high_hz: float, count: int) -> Tensor:
    low, high = (math.log1p(hertz / _HTK_BREAK_HZ) for hertz in (low_hz, high_hz))
    return _HTK_BREAK_HZ * torch.linspace(low, high, count, dtype=torch.float64).expm1()


def mel_filters(
    audio: AudioFormat, *, scale: Literal["slaney", "htk"] = "slaney", normalised: bool = True
) -> Tensor:
    """[mel bins, linear bins]: triangles of equal area if `normalised`, else of height 1."""
    nyquist = audio.sample_rate / 2
    spaced = _htk_corners if scale == "htk" else _slaney_corners
    corners = spaced(audio.mel_low_hz, audio.mel_high_hz or nyquist, audio.mel_bins + 2)
    low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    bin_hz = torch.linspace(0, nyquist, audio.linear_bins, dtype=torch.float64)
    triangles = torch.minimum((bin_hz - low) / (peak - low), (high - bin_hz) / (high - peak))
    triangles = triangles.clamp(min=0)
    return (triangles * 2 / (high - low) if normalised else triangles).float()


def stft(waveform: Tensor, fft_size: int, hop: int, window: Tensor, centred: bool = True) -> Tensor:
    """[batch, samples] to complex [batch, bins, frames]. `centred` gives 1 + samples // hop."""
    with torch.autocast(waveform.device.type, enabled=False):
        return torch.stft(
            waveform.float(), fft_size, hop, len(window), window, centred, return_complex=True
        )


def power_of(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


class Stft(nn.Module):
    """`stft` with a Hann window, which moves with its network."""

    window: Tensor

    def __init__(self, fft_size: int, hop: int, window_size: int, centred: bool = True) -> None:
        super().__init__()
        self.fft_size, self.hop, self._centred = fft_size, hop, centred
        self.register_buffer("window", torch.hann_window(window_size), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        return stft(waveform, self.fft_size, self.hop, self.window, self._centred)


class Spectrogram(nn.Module):
    filters: Tensor

    def __init__(self, audio: AudioFormat) -> None:
        super().__init__()
        self.audio = audio
        self.stft = Stft(audio.fft_size, audio.hop_size, audio.window_size, centred=False)
        self.register_buffer("filters", mel_filters(audio), persistent=False)

    def add_margins(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, margin + samples + margin], by reflection."""
        return F.pad(waveform, (self.audio.margin, self.audio.margin), mode="reflect")

    def magnitudes(self, with_margins: Tensor) -> Tensor:
        """[batch, margin + samples + margin] to [batch, linear bins, frames]."""
        return (power_of(self.stft(with_margins)) + _POWER_FLOOR).sqrt()

    def to_log_mel(self, magnitudes: Tensor) -> Tensor:
        """[batch, linear bins, frames] to [batch, mel bins, frames]."""
        with torch.autocast(magnitudes.device.type, enabled=False):
            return (self.filters @ magnitudes).clamp(min=_MEL_FLOOR).log()

    def forward(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to log-mels [batch, mel bins, frames]."""
        return self.to_log_mel(self.magnitudes(self.add_margins(waveform.float())))
