"""Likeness without a trained model: how far two sets of clips differ in their cepstra.

It tells voices apart less surely than CAM++, and also hears the room and the microphone.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.files import Samples
from tenuto.listening.filter_banks import FRAME, log_filter_banks
from tenuto.listening.prosody import speaking_frames

_COEFFICIENTS = 20
# The bands above these hold little but a resampler's edge.
_BANDS = 76
# Keeps the covariance of a steady tone, or of silence, invertible.
_LEAST_VARIANCE = 0.1
# Two sets of one speaker's clips lie about this far apart, over the frames of each.
_DISTANCE_BY_CHANCE, _FEWEST_FRAMES = 200, 300


class Timbre:
    name = identity = "cepstral statistics"

    def embed(self, clips: Sequence[Samples]) -> Tensor:
        """Clips [samples] at 16 kHz to the sums of their frames' products, [clips, 21, 21]."""
        return torch.stack([_moments(clip) for clip in clips])

    def likeness(self, first: Tensor, second: Tensor) -> float:
        """From the Bhattacharyya distance of two Gaussians, on about the scale of a cosine."""
        (mean, spread), (other_mean, other_spread) = _gaussian(first), _gaussian(second)
        between, shared = mean - other_mean, (spread + other_spread) / 2
        shapes = shared.logdet() - (spread.logdet() + other_spread.logdet()) / 2
        distance = float(between @ torch.linalg.solve(shared, between) / 8 + shapes / 2)
        frames = (max(float(each[:, 0, 0].sum()), _FEWEST_FRAMES) for each in (first, second))
        distance -= sum(_DISTANCE_BY_CHANCE / each for each in frames)
        return 1 / (1 + max(distance, 0) ** 2)


def whitened_means(moments: Tensor) -> Tensor:
    """`embed`'s [clips, 21, 21] to mean cepstra [clips, 20], in units of their spread in a clip."""
    moments = moments.double()
    frames, sums = moments[:, 0, :1].clamp(min=1), moments[:, 0, 1:]
    means = sums / frames
    spread = (moments[:, 1:, 1:].sum(0) - sums.T @ means) / frames.sum()
    root = torch.linalg.cholesky(spread + _LEAST_VARIANCE * torch.eye(_COEFFICIENTS))
    whitened: Tensor = torch.linalg.solve_triangular(root, means.T, upper=False).T
    return whitened


def _moments(clip: Samples) -> Tensor:
    samples = F.pad(torch.tensor(clip, dtype=torch.float32), (0, FRAME))
    # At one level, the same frames meet the filter banks' floor.
    banks = log_filter_banks(samples / samples.std().nan_to_num().clamp(min=1e-9))
    speaking = banks[:_BANDS, speaking_frames(clip).nonzero()[0]]
    orders, bands = torch.arange(1, _COEFFICIENTS + 1), torch.arange(_BANDS) + 0.5
    cepstra = torch.cos(math.pi / _BANDS * orders[:, None] * bands) @ speaking
    # With a row of ones, the products hold the count and the sums too.
    rows = F.pad(cepstra.double(), (0, 0, 1, 0), value=1)
    return rows @ rows.T


def _gaussian(moments: Tensor) -> tuple[Tensor, Tensor]:
    total = moments.double().sum(0)
    means = total / total[0, 0].clamp(min=1)
    mean = means[0, 1:]
    return mean, means[1:, 1:] - mean.outer(mean) + _LEAST_VARIANCE * torch.eye(_COEFFICIENTS)
