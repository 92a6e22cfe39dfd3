"""Choosing the sentences that teach the most in their time, given what has been read already."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from tenuto.data.coverage import sounds_of
from tenuto.data.prompting.kinds import NUMBERS, QUESTIONS, REPLIES, kinds_of
from tenuto.text.pronunciation import to_ipa

# Of all sentences, those read before included.
_SHARES = {QUESTIONS: 0.15, NUMBERS: 0.12, REPLIES: 0.12}
_SOUNDS_A_SECOND, _SECONDS_AROUND = 12, 0.5
# A sound that is rare matters more than one of its many pairs.
_WORTH_OF_A_SOUND = 10


@dataclass(frozen=True)
class Sentence:
    """`units` are its sounds, and their pairs, in which a space is the silence at its ends."""

    text: str
    kinds: set[str]
    units: Counter[str]
    seconds: float

    @classmethod
    def of(cls, text: str, language: str, spoken: str | None = None) -> Self:
        sounds = sounds_of(to_ipa(spoken or text, language))
        units = Counter([*sounds, *map("".join, pairwise([" ", *sounds, " "]))])
        seconds = _SECONDS_AROUND + len(sounds) / _SOUNDS_A_SECOND
        return cls(text, kinds_of(text, language), units, seconds)


class Reading:
    """What has been read so far."""

    def __init__(self, sentences: Iterable[Sentence] = ()) -> None:
        self.units: Counter[str] = Counter()
        self.kinds: Counter[str] = Counter()
        self._count = 0
        for sentence in sentences:
            self._add(sentence)

    def continued(self, candidates: Sequence[Sentence]) -> Iterator[Sentence]:
        """All of them, the most useful first, so that one may stop anywhere."""
        waiting = set(range(len(candidates)))
        queues = {
            kind: sorted(
                (-self._worth(each), at)
                for at, each in enumerate(candidates)
                if kind in each.kinds or (kind is None and REPLIES not in each.kinds)
            )
            for kind in (*_SHARES, None)
        }
        while waiting:
            # The kind that is furthest behind its share, then any sentence, then what is left.
            owed = {kind: part * self._count - self.kinds[kind] for kind, part in _SHARES.items()}
            behind = [kind for kind in sorted(owed, key=lambda k: -owed[k]) if owed[kind] > 0]
            for kind in (*behind, None, REPLIES):
                if (at := self._best(queues[kind], candidates, waiting)) is not None:
                    waiting.remove(at)
                    self._add(candidates[at])
                    yield candidates[at]
                    break

    def _best(
        self, queue: list[tuple[float, int]], candidates: Sequence[Sentence], waiting: set[int]
    ) -> int | None:
        """A sentence's worth only falls, so only those at the top need a new look."""
        while queue:
            _, at = heapq.heappop(queue)
            if at in waiting:
                now = -self._worth(candidates[at]), at
                if not queue or now <= queue[0]:
                    return at
                heapq.heappush(queue, now)
        return None

    def _worth(self, sentence: Sentence) -> float:
        news = sum(
            (_WORTH_OF_A_SOUND if len(unit) == 1 else 1) / (1 + self.units[unit])
            for unit in sentence.units
        )
        return news / sentence.seconds

    def _add(self, sentence: Sentence) -> None:
        self.units.update(sentence.units)
        self.kinds.update(sentence.kinds)
        self._count += 1
