"""Choosing where to cut a recording."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.activity import FRAME_SECONDS, Activity

MIN_SECONDS = 1.0

# Speech begins above the first probability, and lasts while it stays above the second.
_SURE, _STILL = 0.5, 0.35
_SHORTEST_SPEECH = 0.09
_NEAR_FRAMES = 24
# In dB. A breath is quieter.
_NEARLY_AS_LOUD, _OVER_NOISE = 10, 8
# The model is late at a word's start, and misses a weak consonant at its end.
_LEAD, _TAIL = 0.2, 0.25
_ALWAYS_CUT, _LONGEST_PIECE = 1.0, 6.0
# A shorter gap may be the closure of a "p" or a "t".
_SAFE_PAUSE = 0.15
_SEARCH_FRAMES = 10
# Clips of these lengths suit every model.
_PREFERRED = (4.0, 11.0)


@dataclass(frozen=True)
class Span:
    """In seconds. `is_forced` where one of its ends lies in no clear pause.

    `pause` is the length of the silence before its speech.
    """

    start: float
    end: float
    is_forced: bool = False
    pause: float = 0.0


@dataclass(frozen=True)
class Cut:
    """The clip before it ends at `end`, and the next begins at `start`."""

    end: float
    start: float
    cost: float = 0.0
    is_forced: bool = False
    pause: float = 0.0


def plan_clips(activity: Activity, max_seconds: float, turns: Collection[float] = ()) -> list[Span]:
    """Spans in order that hold all the speech. Only a lone word gives one under `MIN_SECONDS`.

    `turns` are the starts of the `pieces_of` with which another voice begins. No span crosses one.
    """
    is_one_clip = activity.seconds <= max_seconds
    return _planned(activity, max_seconds, math.inf if is_one_clip else _ALWAYS_CUT, turns)


def plan_phrases(activity: Activity, max_seconds: float, turns: Collection[float]) -> list[Span]:
    """The shortest spans that can be cut out safely."""
    return _planned(activity, max_seconds, _SAFE_PAUSE, turns)


def pieces_of(activity: Activity) -> list[Span]:
    """Spans so short that each is likely one person's, also where two leave no pause."""
    return _planned(activity, _LONGEST_PIECE, 0, ())


def _planned(
    activity: Activity, max_seconds: float, always_cut: float, turns: Collection[float]
) -> list[Span]:
    cuts, spans, first = list(_possible_cuts(activity)), [], 0
    for last, cut in enumerate(cuts[1:], 1):
        if last == len(cuts) - 1 or cut.start in turns or (cut.pause and cut.pause >= always_cut):
            stretch = cuts[first : last + 1]
            chosen = [0, -1] if always_cut == math.inf else cheapest(stretch, max_seconds)
            for before, after in pairwise(stretch[at] for at in chosen):
                is_forced = before.is_forced or after.is_forced
                spans.append(Span(before.start, after.end, is_forced, before.pause))
            first = last
    return spans


def _possible_cuts(activity: Activity) -> Iterator[Cut]:
    """The first opens the speech, and the last closes it."""
    if runs := list(_speech_runs(activity)):
        yield Cut(0, max(runs[0][0] * FRAME_SECONDS - _LEAD, 0))
        for (first, last), (following, _) in pairwise(runs):
            yield from _cuts_within_speech(activity, first, last)
            yield _cut_in_pause(activity, last, following)
        yield from _cuts_within_speech(activity, *runs[-1])
        closing = min(runs[-1][1] * FRAME_SECONDS + _TAIL, activity.seconds)
        yield Cut(closing, closing)


def _speech_runs(activity: Activity) -> Iterator[tuple[int, int]]:
    """The first frame of each stretch of speech, and the one after its last.

    The model can miss a whole first syllable, so what is nearly as loud beside speech counts too.
    """
    possible, sure = activity.speech > _STILL, activity.speech > _SURE
    floor = np.percentile(activity.levels, 5) if len(activity.levels) else 0
    for first, last in list(_runs(possible, sure)):
        near = slice(max(first - _NEAR_FRAMES, 0), last + _NEAR_FRAMES)
        least = max(np.median(activity.levels[first:last]) - _NEARLY_AS_LOUD, floor + _OVER_NOISE)
        sure[near] |= activity.levels[near] > least
    return _runs(possible | sure, sure)


def _runs(possible: NDArray[np.bool], sure: NDArray[np.bool]) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(np.r_[False, possible, False])).tolist()
    for first, last in zip(edges[::2], edges[1::2], strict=True):
        if (last - first) * FRAME_SECONDS >= _SHORTEST_SPEECH and sure[first:last].any():
            yield first, last


def _quietest(activity: Activity, first: int, last: int) -> int:
    """The frame that is quietest together with its neighbours."""
    around = np.clip(np.arange(first - 1, last + 1), 0, len(activity.levels) - 1)
    power = 10 ** (activity.levels[around] / 10)
    return first + int(np.convolve(power, [1, 2, 1], "valid").argmin())


def cost_of_pause(seconds: float) -> float:
    """Of a cut in it. A long pause likely ends a sentence, and is worth a cut by itself."""
    return float(np.interp(seconds, [0.03, _SAFE_PAUSE, 0.3, 0.6], [40, 10, 2, -2]))


def _cut_in_pause(activity: Activity, first: int, last: int) -> Cut:
    seconds = (last - first) * FRAME_SECONDS
    cost = cost_of_pause(seconds)
    if seconds >= _LEAD + _TAIL:
        return Cut(first * FRAME_SECONDS + _TAIL, last * FRAME_SECONDS - _LEAD, cost, pause=seconds)
    inset = (last - first) // 4
    middle = (_quietest(activity, first + inset, last - inset) + 0.5) * FRAME_SECONDS
    return Cut(middle, middle, cost, seconds < _SAFE_PAUSE, seconds)


def _cuts_within_speech(activity: Activity, first: int, last: int) -> Iterator[Cut]:
    """The last resort, for someone who never pauses: the quietest frame of every few."""
    loudest = float(activity.levels[first:last].max())
    for start in range(first + _SEARCH_FRAMES, last - 2 * _SEARCH_FRAMES + 1, _SEARCH_FRAMES):
        frame = _quietest(activity, start, start + _SEARCH_FRAMES)
        depth = min(loudest - float(activity.levels[frame]), 50)
        middle = (frame + 0.5) * FRAME_SECONDS
        yield Cut(middle, middle, 150 - 2 * depth, True)


def cheapest(cuts: Sequence[Cut], max_seconds: float) -> list[int]:
    """The places of the best `cuts`, from the first to the last, by dynamic programming."""
    costs, previous = [0.0] + [math.inf] * (len(cuts) - 1), [0] * len(cuts)
    for index, cut in enumerate(cuts[1:], 1):
        for earlier in range(index - 1, -1, -1):
            seconds = cut.end - cuts[earlier].start
            if seconds > max_seconds:
                break
            cost = costs[earlier] + cut.cost + _cost_of_length(seconds)
            if cost < costs[index]:
                costs[index], previous[index] = cost, earlier
    chosen = [len(cuts) - 1]
    while chosen[-1]:
        chosen.append(previous[chosen[-1]])
    return chosen[::-1]


def _cost_of_length(seconds: float) -> float:
    shortest, longest = _PREFERRED
    too_short = 20 if seconds < MIN_SECONDS else 0
    return too_short + max(shortest - seconds, 0) ** 2 / 2 + max(seconds - longest, 0) * 2
