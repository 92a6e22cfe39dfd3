"""The log-mels that the published weights were trained on, in fp32."""

import torch
from torch import Tensor, nn

from tenuto.audio.spectrogram import AudioFormat, Stft, mel_filters, power_of
from tenuto.models.xtts.spec import HOP_SIZE, INPUT_RATE, MEL_BINS
from tenuto.nn.layers import in_fp32


class ScaledLogMel(nn.Module):
    """Log-mels, each bin divided by its entry in `scales`."""

    scales: Tensor
    filters: Tensor

    def __init__(self, fft_size: int) -> None:
        super().__init__()
        audio = AudioFormat(sample_rate=INPUT_RATE, fft_size=fft_size, mel_high_hz=8000)
        self.register_buffer("scales", torch.ones(MEL_BINS))
        self.stft = Stft(fft_size, HOP_SIZE, audio.window_size)
        self.register_buffer("filters", mel_filters(audio, scale="htk"), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, mel bins, frames]."""
        with in_fp32(waveform):
            power = power_of(self.stft(waveform))
            return (self.filters @ power).clamp(min=1e-5).log() / self.scales[:, None]
