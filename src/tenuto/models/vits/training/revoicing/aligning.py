"""Which frames of a recording belong to which token, with no posterior encoder.

A linear map says how each token sounds, as a few cepstra. It is first fitted to the base's own
speech, whose durations are known, and then in turn to the recordings and their alignments. The
base's lengths keep each token in the role that it has for the base.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from tenuto.audio.sound_maps import SoundMap, standardised, with_slopes

_REFITS = 3
# The size of a symbol's own input to the map, beside the priors.
_WEIGHT_OF_A_SYMBOL = 0.7
# Neighbouring frames are not independent evidence, so their scores count for less.
_WEIGHT_OF_SOUND = 0.5
_LOG_LENGTH_SPREAD = 0.45
_LONGEST_SOUND = 30
# The most that any length costs: for a token that may hold a pause, and for another.
_COST_OF_A_PAUSE, _COST_OF_A_DRAWL = 6.0, 60.0
# Of the way from a clip's quietest frames to its loudest.
_SILENT_BELOW = 0.17


@dataclass(frozen=True)
class Take:
    """`sound`: [frames, cepstra]. `priors`: [tokens, channels].

    `tokens`, `may_pause` and the base's `lengths`, in frames, are [tokens].
    """

    sound: Tensor
    tokens: Tensor
    priors: Tensor
    lengths: Tensor
    may_pause: Tensor

    @property
    def silent(self) -> Tensor:
        level = self.sound[:, 0]
        return level < level.quantile(0.02).lerp(level.quantile(0.95), _SILENT_BELOW)


class Aligner:
    """For one speaker, fitted on some of their `takes`."""

    def __init__(self, takes: Sequence[Take], of_the_base: SoundMap) -> None:
        self._all_sound = torch.cat([take.sound for take in takes])
        spoken = sum(float((~take.silent).sum()) for take in takes)
        # A pause is not speech, so its token counts as a short one.
        expected = sum(float(torch.where(t.may_pause, 1.5, t.lengths).sum()) for t in takes)
        self._pace = min(max(spoken / expected, 0.25), 4)
        self._symbols = torch.cat([take.tokens for take in takes]).unique()
        found = [self._search(t, of_the_base, t.priors) for t in takes]
        sound = torch.cat([self._features(take) for take in takes])
        inputs = torch.cat([self._inputs(take) for take in takes])
        for refit in range(_REFITS):
            found = list(map(self.durations, takes)) if refit else found
            self._map = SoundMap.fit(inputs.repeat_interleave(torch.cat(found), 0), sound, 0.02)

    def durations(self, take: Take) -> Tensor:
        """Frames for each token, [tokens]: at least one, and all of the take's in sum."""
        return self._search(take, self._map, self._inputs(take))

    def _inputs(self, take: Take) -> Tensor:
        """With each token's symbol and its neighbours', the speaker's accent can be learned."""
        own = _WEIGHT_OF_A_SYMBOL * (take.tokens[:, None] == self._symbols)
        edged = F.pad(own, (0, 0, 1, 1))
        return torch.cat([take.priors, own, edged[2:], edged[:-2]], 1)

    def _search(self, take: Take, sound_map: SoundMap, inputs: Tensor) -> Tensor:
        scores = -sound_map.distances(inputs, self._features(take)).square() / 2
        pausing = take.may_pause[:, None] & take.silent
        scores = torch.where(pausing, scores.maximum(scores.amax(0) - 1), scores)
        lengths = torch.arange(1, _LONGEST_SOUND + 2)
        costs = ((lengths / (take.lengths[:, None] * self._pace)).log() / _LOG_LENGTH_SPREAD) ** 2
        most = torch.where(take.may_pause, _COST_OF_A_PAUSE, _COST_OF_A_DRAWL)[:, None]
        costs = (costs / 2).minimum(most)
        return torch.from_numpy(best_durations(_WEIGHT_OF_SOUND * scores.numpy(), costs.numpy()))

    def _features(self, take: Take) -> Tensor:
        return with_slopes(standardised(take.sound, self._all_sound))


def best_durations(scores: NDArray[np.float32], costs: NDArray[np.float32]) -> NDArray[np.int64]:
    """The durations [tokens] with the most `scores` [tokens, frames], less their `costs`.

    `costs` is [tokens, lengths], from a length of 1. Its last column holds for any longer one too.
    """
    (tokens, frames), reach = scores.shape, costs.shape[1]
    running = np.pad(scores.astype(np.float64).cumsum(1), ((0, 0), (1, 0)))
    # entries[token, start] is the best total for beginning there, less the token's running sum.
    entries = np.empty((tokens, frames + 1))
    totals = np.where(np.arange(frames + 1) == 0, 0.0, -np.inf)
    for token in range(tokens):
        entries[token] = totals - running[token]
        before = np.concatenate([np.full(reach, -np.inf), entries[token, :-1]])
        totals = np.maximum.accumulate(before)[: frames + 1] - costs[token, -1]
        windows = sliding_window_view(before, frames + 1)[::-1]
        totals = np.maximum(totals, (windows - costs[token, :, None]).max(0)) + running[token]
    durations, end = np.empty(tokens, np.int64), frames
    for token in reversed(range(tokens)):
        cost = costs[token, np.minimum(np.arange(end), reach - 1)]
        durations[token] = (entries[token, :end][::-1] - cost).argmax() + 1
        end -= int(durations[token])
    return durations
