"""Carrying Kokoro's own durations onto a recording, by dynamic time warping.

Its tokens begin some frames after their sounds, and a pause belongs to the sound before it. Only
its own speech shows such habits, and the decoder needs durations that keep them. The vocoder takes
nine tenths of that speech's time, so a linear map from the vocoder's input stands in for it.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

_CEPSTRA = 16
# In the units of `LogMel`. The floor hides a room's noise.
_DYNAMIC_RANGE = 2.75
_SHRINKAGE = 0.05
# Of passing 0 to 3 of Kokoro's frames in one of the recording's. A pause may stand still for free.
_COSTS_OF_STEPS = np.array([0.6, 0.0, 0.6, 1.8], np.float32)


def cepstra_of(mel: Tensor) -> Tensor:
    """[mel bins, mel frames] to [mel frames, cepstra]."""
    floor = mel.flatten().quantile(0.98) - _DYNAMIC_RANGE
    angles = torch.pi * (torch.arange(len(mel)) + 0.5)[:, None] * torch.arange(_CEPSTRA) / len(mel)
    return torch.logaddexp(4 * mel, 4 * floor).T @ angles.cos() / len(mel)


def sound_of(cepstra: Tensor, like: Tensor) -> Tensor:
    """Standardised as the cepstra `like` would be, with their slopes: [mel frames, 2 x cepstra]."""
    sound = (cepstra - like.mean(0)) / like.std(0).clamp(min=1e-4)
    edged = torch.cat([sound[:1], sound, sound[-1:]])
    return torch.cat([sound, edged[2:] - edged[:-2]], dim=1)


@dataclass(frozen=True)
class SoundMap:
    """`weights`: [channels + 1, features]. Distances are taken after `whitening`."""

    weights: Tensor
    whitening: Tensor

    @classmethod
    def fit(cls, hidden: Tensor, sound: Tensor) -> "SoundMap":
        """From the vocoder's input [mel frames, channels] to the sound [mel frames, features]."""
        inputs, sound = _with_a_constant(hidden).double(), sound.double()
        ridge = _SHRINKAGE * len(inputs) * hidden.var(0).mean() + 1e-6
        gram = inputs.T @ inputs + ridge * torch.eye(inputs.shape[1])
        weights = torch.linalg.solve(gram, inputs.T @ sound)
        errors = inputs @ weights - sound
        covariance = errors.T @ errors / len(errors) + 1e-3 * torch.eye(sound.shape[1])
        return cls(weights.float(), torch.linalg.cholesky(covariance).inverse().T.float())

    def for_a_stranger(self) -> "SoundMap":
        """Whitening trusts the details that one voice keeps to, which another does not share."""
        return SoundMap(self.weights, torch.eye(len(self.whitening)))

    def path(self, hidden: Tensor, sound: Tensor, is_quiet: Tensor) -> Tensor:
        """For each frame of a recording's `sound`, the frame of `hidden` that it matches."""
        expected = _with_a_constant(hidden) @ self.weights
        costs = torch.cdist(sound @ self.whitening, expected @ self.whitening)
        return torch.from_numpy(cheapest_path(costs.numpy(), is_quiet.numpy()))


def _with_a_constant(hidden: Tensor) -> Tensor:
    # Large, so that the ridge leaves its weights alone.
    return F.pad(hidden, (0, 1), value=10.0)


def cheapest_path(costs: NDArray[np.float32], is_quiet: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A column for each row of `costs`, rising from the first column to the last."""
    rows, columns = costs.shape
    reach = len(_COSTS_OF_STEPS) - 1
    if columns - 1 > reach * (rows - 1):
        raise ValueError(f"{rows} frames cannot pass {columns}")
    totals = np.full(reach + columns, np.inf, np.float32)
    totals[reach] = costs[0, 0]
    # A view: before[n] is the total of n columns earlier.
    before = np.lib.stride_tricks.sliding_window_view(totals, columns)[::-1]
    steps = np.zeros((rows, columns), np.int8)
    for row in range(1, rows):
        options = before + _COSTS_OF_STEPS[:, None]
        if is_quiet[row]:
            options[0] = before[0]
        steps[row] = options.argmin(0)
        totals[reach:] = options.min(0) + costs[row]
    path, column = np.empty(rows, np.int64), columns - 1
    for row in reversed(range(rows)):
        path[row] = column
        column -= int(steps[row, column])
    return path


def durations_between(ends: Tensor, frames: int) -> Tensor:
    """Fractional `ends` [tokens] to whole durations, each at least 1 and `frames` in sum."""
    number = torch.arange(1, len(ends) + 1)
    # An end that lies halfway goes up and down in turn, so that the tokens do not drift.
    rounded = (ends + 0.01 * (1 - number % 2 * 2)).round().long()
    spare = (rounded - number).clamp(0, frames - len(ends))
    spare[-1] = frames - len(ends)
    pushed, pulled = spare.cummax(0).values, spare.flip(0).cummin(0).values.flip(0)
    return ((pushed + pulled + 1) // 2).diff(prepend=spare.new_zeros(1)) + 1


def carried_over(durations: Tensor, path: Tensor) -> Tensor:
    """The `durations` [tokens] of Kokoro's speech, in the frames of the recording of `path`."""
    return durations_between(torch.searchsorted(path, 2 * durations.cumsum(0)) / 2, len(path) // 2)
