"""The spectrograms and the resampler that the published weights were trained on. All in fp32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.spectrogram import AudioFormat, mel_filters
from tenuto.models.xtts.spec import HOP_SIZE, INPUT_RATE, MEL_BINS
from tenuto.nn.layers import in_fp32

_ZERO_CROSSINGS = 6
_PASSBAND = 0.99


def power_spectrum(waveform: Tensor, fft_size: int, hop_size: int, window: Tensor) -> Tensor:
    """[batch, samples] to [batch, bins, 1 + samples // hop_size]."""
    spectrum = torch.stft(waveform, fft_size, hop_size, len(window), window, return_complex=True)
    return spectrum.real.square() + spectrum.imag.square()


class ScaledLogMel(nn.Module):
    """Log-mels, each bin divided by its entry in `scales`."""

    scales: Tensor
    window: Tensor
    filters: Tensor

    def __init__(self, fft_size: int) -> None:
        super().__init__()
        self._fft_size = fft_size
        audio = AudioFormat(sample_rate=INPUT_RATE, fft_size=fft_size, mel_high_hz=8000)
        self.register_buffer("scales", torch.ones(MEL_BINS))
        self.register_buffer("window", torch.hann_window(audio.window_size), persistent=False)
        self.register_buffer("filters", mel_filters(audio, scale="htk"), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, mel bins, frames]."""
        with in_fp32(waveform):
            power = power_spectrum(waveform.float(), self._fft_size, HOP_SIZE, self.window)
            return (self.filters @ power).clamp(min=1e-5).log() / self.scales[:, None]


def resample(waveform: Tensor, rate: int, new_rate: int) -> Tensor:
    """[batch, samples] to [batch, new samples], by a short Hann-windowed sinc.

    A sharper filter would change the top mel bins, and the speaker vector with them.
    """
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
