"""Predicting how a frame sounds from a network's features, well enough to align a recording."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

_CEPSTRA = 16


def coarse_cepstra(log_mels: Tensor, dynamic_range: float = 7.0) -> Tensor:
    """[mel bins, frames] to [frames, cepstra]. The floor hides a room's noise."""
    bins = len(log_mels)
    floored = torch.logaddexp(log_mels, log_mels.flatten().quantile(0.98) - dynamic_range)
    angles = torch.pi * (torch.arange(bins) + 0.5)[:, None] * torch.arange(_CEPSTRA) / bins
    return floored.T @ angles.cos() / bins


def standardised(sound: Tensor, like: Tensor) -> Tensor:
    return (sound - like.mean(0)) / like.std(0, correction=0).clamp(min=1e-4)


def with_slopes(sound: Tensor) -> Tensor:
    """[frames, cepstra] to [frames, 2 x cepstra]."""
    edged = torch.cat([sound[:1], sound, sound[-1:]])
    return torch.cat([sound, edged[2:] - edged[:-2]], dim=1)


@dataclass(frozen=True)
class SoundMap:
    """`weights`: [channels + 1, features]. `whitening` makes the errors' covariance 1."""

    weights: Tensor
    whitening: Tensor

    @classmethod
    def fit(cls, hidden: Tensor, sound: Tensor, shrinkage: float) -> Self:
        """From [frames, channels] to the sound [frames, features], on the CPU."""
        inputs, sound = _with_a_constant(hidden).double(), sound.double()
        ridge = shrinkage * len(inputs) * hidden.var(0, correction=0).mean() + 1e-6
        gram = inputs.T @ inputs + ridge * torch.eye(inputs.shape[1])
        weights = torch.linalg.solve(gram, inputs.T @ sound)
        errors = inputs @ weights - sound
        covariance = errors.T @ errors / len(errors) + 1e-3 * torch.eye(sound.shape[1])
        return cls(weights.float(), torch.linalg.cholesky(covariance).inverse().T.float())

    def for_a_stranger(self) -> Self:
        """Whitening trusts the details that one voice keeps to, which another does not share."""
        return type(self)(self.weights, torch.eye(len(self.whitening)))

    def distances(self, hidden: Tensor, sound: Tensor) -> Tensor:
        """[rows of `hidden`, frames of `sound`]. Features that it does not predict are ignored."""
        expected = _with_a_constant(hidden) @ self.weights
        heard = sound[:, : expected.shape[1]]
        return torch.cdist(expected @ self.whitening, heard @ self.whitening)


def _with_a_constant(hidden: Tensor) -> Tensor:
    # Large, so that the ridge leaves its weights alone.
    return F.pad(hidden, (0, 1), value=10.0)
