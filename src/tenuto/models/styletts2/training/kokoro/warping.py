"""Carrying Kokoro's own durations onto a recording, by dynamic time warping.

Its tokens begin some frames after their sounds, and a pause belongs to the sound before it. Only
its own speech shows such habits, and the decoder needs durations that keep them. The vocoder takes
nine tenths of that speech's time, so a linear map from the vocoder's input stands in for it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tenuto.audio.sound_maps import SoundMap, coarse_cepstra, standardised, with_slopes

_DYNAMIC_RANGE, _SHRINKAGE = 11.0, 0.05
# Of passing 0 to 3 of Kokoro's frames in one of the recording's. A pause may stand still for free.
_COSTS_OF_STEPS = np.array([0.6, 0.0, 0.6, 1.8], np.float32)


def cepstra_of(mel: Tensor) -> Tensor:
    """[mel bins, mel frames] to [mel frames, cepstra]. `LogMel` has a quarter of the logarithm."""
    return coarse_cepstra(4 * mel, _DYNAMIC_RANGE)


def sound_of(cepstra: Tensor, like: Tensor) -> Tensor:
    """Standardised as the cepstra `like` would be, with their slopes: [mel frames, 2 x cepstra]."""
    return with_slopes(standardised(cepstra, like))


def map_between(hidden: Sequence[Tensor], sounds: Sequence[Tensor]) -> SoundMap:
    """From the vocoder's inputs [mel frames, channels] to their sounds [mel frames, features]."""
    return SoundMap.fit(torch.cat(list(hidden)), torch.cat(list(sounds)), _SHRINKAGE)


def path_through(sound_map: SoundMap, hidden: Tensor, sound: Tensor, is_quiet: Tensor) -> Tensor:
    """For each frame of a recording's `sound`, the frame of `hidden` that it matches."""
    costs = sound_map.distances(hidden, sound).T.contiguous()
    return torch.from_numpy(cheapest_path(costs.numpy(), is_quiet.numpy()))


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
