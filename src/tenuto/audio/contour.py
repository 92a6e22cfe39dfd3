"""A pitch contour without octave jumps, after Boersma (1993).

`pitch.track_pitch` decides each frame alone, which is enough for statistics. Speech that is made
from a contour plays every error, so this chooses the best path through each frame's candidates.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

_CANDIDATES, _PERIODS = 6, 3
# In units of autocorrelation.
_VOICED_ABOVE, _OCTAVE_BONUS = 0.38, 0.02
_COST_OF_AN_OCTAVE, _COST_OF_A_SWITCH = 0.6, 0.2
_SILENT_BELOW = 0.03
_LONGEST_STRAY, _STRAY_OCTAVES = 10, 0.75
_WIDEST_HZ = (55.0, 700.0)
# The pitch is sought from this part of the speaker's lower quartile to this multiple of the upper.
_BELOW, _ABOVE = 0.68, 2.2
# For a speaker who only whispers.
_ANY_HZ = 150.0


class PitchTracker:
    """For one speaker, whose range it learns from some of their `recordings`, each [samples]."""

    def __init__(self, recordings: Iterable[Tensor], sample_rate: int, hop: int) -> None:
        self._sample_rate, self._hop, self._limits = sample_rate, hop, _WIDEST_HZ
        hertz = torch.cat([self.track(samples) for samples in recordings])
        voiced = hertz[hertz > 0] if hertz.any() else torch.tensor([_ANY_HZ])
        low, self.usual_hz, high = np.percentile(voiced, [25, 50, 75]).tolist()
        self._limits = max(_BELOW * low, 50), _ABOVE * high

    def track(self, samples: Tensor) -> Tensor:
        """[samples] to hertz, [frames]. 0 is unvoiced."""
        return track_contour(samples, self._sample_rate, self._hop, *self._limits)

    def unbroken(self, hertz: Tensor) -> Tensor:
        """[frames] of hertz, `bridged` across the unvoiced ones."""
        whole: Tensor = self.usual_hz * 2 ** bridged(hertz, self.usual_hz)
        return whole


def track_contour(
    samples: Tensor, sample_rate: int, hop: int, lowest_hz: float, highest_hz: float
) -> Tensor:
    """[samples] on the CPU to hertz at the centre of each `hop`, [frames]. 0 is unvoiced."""
    hertz, strengths, levels = _candidates(samples, sample_rate, hop, lowest_hz, highest_hz)
    unvoiced = _VOICED_ABOVE + (1 - levels / _SILENT_BELOW).clamp(min=0)
    costs = torch.full((len(hertz) - 1, _CANDIDATES + 1, _CANDIDATES + 1), _COST_OF_A_SWITCH)
    costs[:, :-1, :-1] = _COST_OF_AN_OCTAVE * (hertz[:-1, :, None] / hertz[1:, None]).log2().abs()
    costs[:, -1, -1] = 0
    path = _best_path(torch.cat([strengths, unvoiced[:, None]], 1).numpy(), costs.numpy())
    return _without_strays(F.pad(hertz, (0, 1)).gather(1, torch.tensor(path)[:, None])[:, 0])


def bridged(hertz: Tensor, usual_hz: float) -> Tensor:
    """[frames] to octaves above `usual_hz`, in straight lines across the unvoiced frames."""
    voiced = np.flatnonzero(hertz.numpy())
    if not len(voiced):
        return torch.zeros_like(hertz)
    octaves = np.log2(hertz.numpy()[voiced] / usual_hz)
    return torch.from_numpy(np.interp(np.arange(len(hertz)), voiced, octaves)).float()


def _without_strays(hertz: Tensor) -> Tensor:
    """A hiss or a burst can pass for a short note, far from the rest of the clip."""
    edges = F.pad((hertz > 0).int(), (1, 1)).diff().nonzero().view(-1, 2)
    usual = hertz[hertz > 0].median()
    for start, end in edges.tolist():
        is_far = (hertz[start:end].median() / usual).log2().abs() > _STRAY_OCTAVES
        if is_far and end - start <= _LONGEST_STRAY:
            hertz[start:end] = 0
    return hertz


def _candidates(
    samples: Tensor, sample_rate: int, hop: int, lowest_hz: float, highest_hz: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Hertz and strengths, both [frames, candidates], and each frame's share of the top level."""
    size = int(_PERIODS * sample_rate / lowest_hz) // 2 * 2
    shortest, longest = int(sample_rate / highest_hz), int(sample_rate / lowest_hz)
    frames = F.pad(samples, ((size - hop) // 2, size)).unfold(0, size, hop)[: len(samples) // hop]
    window, padded = torch.hann_window(size), 1 << (size + longest + 2).bit_length()

    def autocorrelation(values: Tensor) -> Tensor:
        power = torch.view_as_real(torch.fft.rfft(values, padded)).square().sum(-1)
        lags: Tensor = torch.fft.irfft(power, padded)[..., : longest + 2]
        return lags

    own = autocorrelation((frames - frames.mean(1, keepdim=True)) * window)
    power, of_window = own[:, 0].clamp(min=1e-12), autocorrelation(window)
    relative = (own / power[:, None] / (of_window / of_window[0]))[:, shortest - 1 :]
    left, centre, right = relative[:, :-2], relative[:, 1:-1], relative[:, 2:]
    shift = ((left - right) / (2 * (left - 2 * centre + right)).clamp(max=-1e-9)).clamp(-1, 1)
    hertz = sample_rate / (torch.arange(shortest, longest + 1) + shift)
    peaks = (centre - (left - right) * shift / 4).clamp(max=1)
    strengths = peaks + _OCTAVE_BONUS * (hertz / lowest_hz).log2()
    best = strengths.masked_fill((centre < left) | (centre < right), -9).topk(_CANDIDATES, 1)
    return hertz.gather(1, best.indices), best.values, (power / power.max()).sqrt()


def _best_path(scores: NDArray[np.float32], costs: NDArray[np.float32]) -> list[int]:
    totals, came_from = scores[0], []
    for own, cost in zip(scores[1:], costs, strict=True):
        options = totals[:, None] - cost
        came_from.append(options.argmax(0))
        totals = options.max(0) + own
    path = [int(totals.argmax())]
    for choices in reversed(came_from):
        path.append(int(choices[path[-1]]))
    return path[::-1]
