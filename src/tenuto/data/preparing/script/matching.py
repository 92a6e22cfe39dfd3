"""Finding each phrase of a recording in the script, wherever the reader went."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from tenuto.data.preparing.script.reading import Break, Script

# Costs are in wrong sounds. A sound that is in no script costs less than one put into a phrase, so
# that a false start is never joined to the take after it.
_UNSCRIPTED = 0.6
_JUMP, _JUMP_INTO_A_SENTENCE = 2.5, 2.0
_MOST_DROPPED = 15
_BEAM, _ENDS_TRIED, _WORDS_NEARBY = 8, 3, 40
_GRAM, _COMMONEST_GRAM, _SOUNDS_TO_SEARCH, _PLACES_SEARCHED = 4, 300, 40, 3

Match = tuple[int, int]


@dataclass(frozen=True)
class _Path:
    """`place` is where the reader is. `match` has the words of the latest phrase, if any."""

    cost: float
    place: int
    match: Match | None = None
    before: "_Path | None" = None


class Matcher:
    """It begins each recording where the one before ended."""

    def __init__(self, script: Script) -> None:
        self._script, self._place = script, 0
        self._grams: dict[str, list[int]] = defaultdict(list)
        for at in range(len(script.sounds) - _GRAM + 1):
            self._grams[script.sounds[at : at + _GRAM]].append(at)
        ends = [at for at in range(len(script.words) + 1) if script.break_at(at) >= Break.SENTENCE]
        self._sentences = {self._sounds((first, last)): first for first, last in pairwise(ends)}

    def match(self, phrases: Sequence[str]) -> list[Match | None]:
        """The places between which the words of each phrase lie, or None if it is not scripted."""
        heard = [self._script.as_sounds(phrase) for phrase in phrases]
        paths = [_Path(0, self._place)]
        for at, sounds in enumerate(heard):
            found = set(self._searched(heard[at : at + 8]))
            # A recording may begin anywhere.
            paths = self._extended(paths, sounds, found, 0.3 if at == 0 else 1)
        matches, path = [], paths[0]
        self._place = path.place
        while path.before:
            matches.append(path.match)
            path = path.before
        return matches[::-1]

    def _extended(
        self, paths: list[_Path], sounds: str, found: set[int], jump_weight: float
    ) -> list[_Path]:
        # A reply of one word is worth a jump, if the script has just that.
        unscripted = _UNSCRIPTED * len(sounds) + 2 * _JUMP * (sounds in self._sentences)
        new = [_Path(path.cost + unscripted, path.place, None, path) for path in paths]
        starts = found | {path.place for path in paths} | set(self._nearby(paths[0].place))
        for start in sorted(starts) if sounds else ():
            costs = [p.cost + jump_weight * self._cost_of_jump(p.place, start) for p in paths]
            before = paths[costs.index(min(costs))]
            for wrong, end in self._ends(sounds, start):
                new.append(_Path(min(costs) + wrong, end, (start, end), before))
        best: dict[int, _Path] = {}
        for path in sorted(new, key=lambda path: path.cost):
            best.setdefault(path.place, path)
        return list(best.values())[:_BEAM]

    def _ends(self, sounds: str, start: int) -> list[tuple[float, int]]:
        """The likeliest ends of a phrase that begins at `start`, each after its cost."""
        script, offsets = self._script, self._script.offsets
        first = max(bisect_left(offsets, offsets[start] + len(sounds) * 0.6) - 1, start + 1)
        last = min(bisect_left(offsets, offsets[start] + len(sounds) * 1.5 + 2) + 1, len(offsets))
        # People pause at punctuation, which decides where a weak word could go either way.
        costs = (
            (Levenshtein.distance(sounds, self._sounds((start, end))) + 0.5 * is_inside, end)
            for end in range(first, last)
            for is_inside in [script.break_at(end) == Break.NONE]
        )
        return nsmallest(_ENDS_TRIED, costs)

    def _sounds(self, match: Match) -> str:
        return self._script.sounds[self._script.offsets[match[0]] : self._script.offsets[match[1]]]

    def _cost_of_jump(self, source: int, target: int) -> float:
        if source == target:
            return 0
        is_inside = self._script.break_at(target) < Break.SENTENCE
        cost = _JUMP + is_inside * _JUMP_INTO_A_SENTENCE + math.log10(abs(target - source))
        # Whisper drops a few words more often than a reader skips them.
        if is_inside and target > source:
            cost += min(len(self._sounds((source, target))), _MOST_DROPPED)
        return cost

    def _nearby(self, place: int) -> Iterator[int]:
        """Where a reader starts again, or goes on after skipping."""
        for at in range(max(place - _WORDS_NEARBY, 0), place + _WORDS_NEARBY):
            if at < len(self._script.words) and self._script.break_at(at):
                yield at

    def _searched(self, phrases: Sequence[str]) -> Iterator[int]:
        """Places where the first phrase may begin. A short one is found by those after it."""
        if phrases[0] in self._sentences:
            yield self._sentences[phrases[0]]
        sounds = "".join(phrases)[: max(_SOUNDS_TO_SEARCH, min(len(phrases[0]), 80))]
        votes: Counter[int] = Counter()
        for at in range(len(sounds) - _GRAM + 1):
            places = self._grams.get(sounds[at : at + _GRAM], ())
            if len(places) <= _COMMONEST_GRAM:
                votes.update((place - at) // _GRAM for place in places)
        for offset, _ in votes.most_common(_PLACES_SEARCHED):
            word = bisect_left(self._script.offsets, offset * _GRAM)
            yield from range(max(word - 2, 0), min(word + 3, len(self._script.words)))
