"""How listeners would rate the sound, by Microsoft's Distill-MOS (Stahl and Gamper, 2025).

Only the weights of its package are read: importing it would import torchaudio.
"""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.audio.spectrogram import stft
from tenuto.weights.loading import load_strictly
from tenuto.weights.pickles import read_torch_file
from tenuto.weights.renaming import Renaming

NAME = "Distill-MOS"
WINDOW = 122_880

_WEIGHTS = "weights/distill_mos_v7.pt"
_MOST_WINDOWS = 16
_FFT, _HOP, _COMPRESSION = 320, 160, 0.3
# Channels out, and the strides over frequency and time.
_CONVOLUTIONS = ((64, 1, 1), (64, 2, 1), (128, 2, 1), (256, 2, 1), (256, 2, 1), (256, 2, 2))
_FEATURES, _FRAMES, _WIDTH = 1024, 384, 200
_HEAD = "transformer_pool_attn"
_NAMES = Renaming(
    [
        ("convolutions", "cnn.cnn"),
        ("feature_norms.0", f"{_HEAD}.norm_input"),
        ("feature_norms.1", f"{_HEAD}.transformer.norm"),
        ("narrow", f"{_HEAD}.transformer.linear_proj"),
        ("positions", f"{_HEAD}.transformer.position_encoding.pe"),
        ("layers", f"{_HEAD}.transformer.transformer_encoder.layers"),
        ("last_norm", f"{_HEAD}.norm_trans"),
        ("salience.0", f"{_HEAD}.pool.linear1"),
        ("salience.2", f"{_HEAD}.pool.linear2"),
        ("rating", f"{_HEAD}.pool.linear3"),
    ]
)


def find_weights() -> Path | None:
    """None if the package is not installed."""
    found = find_spec("distillmos")
    return Path(found.origin).parent / _WEIGHTS if found and found.origin else None


class Rater(nn.Module):
    positions: Tensor

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.convolutions, channels = nn.Sequential(), 2
        for out, *strides in _CONVOLUTIONS:
            layer = nn.Conv2d(channels, out, 3, (strides[0], strides[1]), (0, 1))
            self.convolutions.extend([layer, nn.LeakyReLU(0.1, inplace=True)])
            channels = out
        self.feature_norms = nn.Sequential(nn.BatchNorm1d(_FEATURES), nn.BatchNorm1d(_FEATURES))
        self.narrow = nn.Linear(_FEATURES, _WIDTH)
        self.register_buffer("positions", torch.empty(1, _FRAMES, _WIDTH))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(_WIDTH, 8, 2 * _WIDTH, batch_first=True) for _ in range(7))
        )
        self.last_norm = nn.BatchNorm1d(_WIDTH)
        self.salience = nn.Sequential(
            nn.Linear(_WIDTH, 2 * _WIDTH), nn.ReLU(), nn.Linear(2 * _WIDTH, 1)
        )
        self.rating = nn.Linear(_WIDTH, 1)
        stored = read_torch_file(weights)["model"]
        load_strictly(self, {_NAMES.to_ours(name): each for name, each in stored.items()}, weights)
        self.eval()

    def forward(self, windows: Tensor) -> Tensor:
        """[windows, `WINDOW`] at 16 kHz, at any level, to ratings [windows] from 1 to 5."""
        windows = windows / (windows.abs().amax(1, keepdim=True) + 1e-8)
        padded = F.pad(windows, [(_FFT - _HOP) // 2] * 2, "reflect")
        bins = stft(padded, _FFT, _HOP, torch.hann_window(_FFT).to(windows.device), centred=False)
        bins = bins * bins.abs().clamp(min=1e-12) ** (_COMPRESSION - 1)
        planes = torch.stack([bins.real, bins.imag], 1)
        maps = self.convolutions(planes.contiguous(memory_format=torch.channels_last))
        frames = self.layers(
            self.narrow(self.feature_norms(maps.flatten(1, 2)).mT) + self.positions
        )
        frames = self.last_norm(frames.mT).mT
        pooled = (self.salience(frames).softmax(1) * frames).sum(1)
        ratings: Tensor = 1 + 4 * self.rating(pooled)[:, 0].sigmoid()
        return ratings

    @torch.no_grad()
    def rate(self, clips: Sequence[Samples]) -> float:
        """The mean rating of the clips, [samples] at 16 kHz, played one after another.

        A window of its own for each short clip would take over twice as long.
        """
        joined = np.concatenate(clips)
        joined = np.pad(joined, (0, max(WINDOW - len(joined), 0)))
        count = min(math.ceil(len(joined) / WINDOW), _MOST_WINDOWS)
        starts = np.linspace(0, len(joined) - WINDOW, count).astype(int)
        whole = torch.tensor(joined, dtype=torch.float32, device=self.positions.device)
        return float(np.mean([float(self(whole[None, at : at + WINDOW])) for at in starts]))
