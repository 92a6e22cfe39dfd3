"""From letters to a spectrogram, and from that to sound."""

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import nn

RATE, FFT, HOP = 16000, 512, 128


class Spec(BaseModel):
    """All that a checkpoint needs, beside the weights, to speak."""

    language: str
    frames_a_letter: float


def letters_of(text):
    return list(text.lower().encode())


class Network(nn.Module):
    def __init__(self, width=96):
        super().__init__()
        self.letters = nn.Embedding(256, width)
        self.context = nn.Conv1d(width, width, 5, padding=2)
        self.bins = nn.Conv1d(width, FFT // 2 + 1, 5, padding=2)

    def forward(self, letters, frames):
        """[letters] to log magnitudes [bins, frames]."""
        hidden = F.gelu(self.context(self.letters(letters).T[None]))
        return self.bins(F.interpolate(hidden, frames, mode="linear"))[0] - 3


def spectrum(samples):
    """[samples] to complex [bins, frames]."""
    window = torch.hann_window(FFT, device=samples.device)
    return torch.stft(samples, FFT, HOP, window=window, return_complex=True)


def sound_of(log_magnitudes, seed):
    """[bins, frames] to [samples], by Griffin and Lim's search for phases that fit together."""
    magnitudes, generator = log_magnitudes.exp(), torch.Generator().manual_seed(seed)
    phases = 2 * torch.pi * torch.rand(magnitudes.shape, generator=generator)
    for _ in range(20):
        samples = torch.istft(
            magnitudes * (1j * phases).exp(), FFT, HOP, window=torch.hann_window(FFT)
        )
        phases = spectrum(samples).angle()
    return samples.clamp(-1, 1)
