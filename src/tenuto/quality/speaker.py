"""Who a clip sounds like, by the speaker encoder whose weights come with Resemblyzer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.audio.spectrogram import AudioFormat, mel_filters
from tenuto.quality.packaged import packaged_file
from tenuto.quality.prosody import HOP, speaking_frames
from tenuto.quality.whisper import SAMPLE_RATE
from tenuto.weights.loading import load_strictly
from tenuto.weights.pickles import read_torch_file

# Its own requirements need a compiler, and only its weights are read.
INSTALL = "pip install --no-deps resemblyzer"

_FORMAT = AudioFormat(
    sample_rate=SAMPLE_RATE, fft_size=400, window_size=400, hop_size=HOP, mel_bins=40
)
_CHANNELS = 256
_EXCERPT_FRAMES, _EXCERPT_STRIDE = 160, 80
_QUIETEST_RMS = 10 ** (-30 / 20)
_MARGIN_FRAMES = 9


def find_weights() -> Path | None:
    return packaged_file("resemblyzer", "pretrained.pt")


class SpeakerEncoder(nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_FORMAT.mel_bins, _CHANNELS, num_layers=3, batch_first=True)
        self.linear = nn.Linear(_CHANNELS, _CHANNELS)
        stored = read_torch_file(weights)["model_state"]
        # The other two tensors scale its training loss.
        own = {name: each for name, each in stored.items() if not name.startswith("similarity_")}
        load_strictly(self, own, weights)

    @torch.no_grad()
    def embed(self, clips: Sequence[Samples]) -> Tensor:
        """Clips [samples] at `SAMPLE_RATE` to unit vectors [clips, channels]."""
        vectors = []
        for clip in clips:
            _, (last, _) = self.lstm(_excerpts(clip))
            vectors.append(F.normalize(self.linear(last[-1]).relu()).mean(0))
        return F.normalize(torch.stack(vectors))


def likeness(first: Tensor, second: Tensor) -> float:
    """The cosine between the means of two sets of vectors, each [clips, channels]."""
    return float(F.cosine_similarity(first.mean(0), second.mean(0), dim=0))


def _excerpts(clip: Samples) -> Tensor:
    """[excerpts, frames, mel bins] of power, with long pauses shortened."""
    clip = np.pad(clip, (0, HOP - len(clip) % HOP))
    speaking = torch.from_numpy(speaking_frames(clip)).float()[None]
    kept = F.max_pool1d(speaking, 2 * _MARGIN_FRAMES + 1, 1, _MARGIN_FRAMES)[0].bool()
    samples = torch.from_numpy(clip)
    gain = max(_QUIETEST_RMS / max(float(samples.square().mean().sqrt()), 1e-9), 1)
    samples = gain * samples.view(-1, HOP)[kept].flatten()
    samples = F.pad(samples, (0, max(_EXCERPT_FRAMES * HOP - len(samples), 0)))
    window = torch.hann_window(_FORMAT.window_size)
    spectrum = torch.stft(samples, len(window), HOP, window=window, return_complex=True)
    power = mel_filters(_FORMAT) @ spectrum.abs().square()
    return power.unfold(1, _EXCERPT_FRAMES, _EXCERPT_STRIDE).permute(1, 2, 0)
