"""Joining a recording's phrases into clips that the script's lines and sentences end."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tenuto.data.preparing.cuts import Cut, Span, cheapest, cost_of_pause
from tenuto.data.preparing.script.matching import Match
from tenuto.data.preparing.script.reading import Break, Script

# A reader who is silent for longer has stopped.
_LONGEST_PAUSE = 1.5
_COSTS = {Break.NONE: 25, Break.CLAUSE: 5, Break.SENTENCE: -1}


@dataclass(frozen=True)
class Take:
    """`words` is None for speech that is not in the script. `heard` is by phrase, so it is rough.

    A take `is_broken` if the reader began or stopped in the middle of a clause.
    """

    span: Span
    words: Match | None
    heard: str
    is_broken: bool = False


def plan_takes(
    phrases: Sequence[Span],
    heard: Sequence[str],
    matches: Sequence[Match | None],
    script: Script,
    max_seconds: float,
    turns: Collection[int],
) -> list[Take]:
    """In order. `turns` are the phrases with which another voice begins."""

    def take(first: int, last: int, is_broken: bool = False) -> Take:
        opening, closing = matches[first], matches[last - 1]
        is_forced = phrases[first].is_forced or phrases[last - 1].is_forced
        return Take(
            Span(phrases[first].start, phrases[last - 1].end, is_forced),
            (opening[0], closing[1]) if opening and closing else None,
            " ".join(heard[first:last]).strip(),
            is_broken,
        )

    takes: list[Take] = []
    restarts: set[int] = set()
    for first, last in reversed(list(_runs(matches, turns))):
        found = [match for match in matches[first:last] if match]
        places = (
            dict(enumerate([*(start for start, _ in found), found[-1][1]], first)) if found else {}
        )
        breaks = {
            at: script.break_at(places[at]) if found else Break.SENTENCE
            for at in range(first, last + 1)
        }
        clear = [at for at, kind in breaks.items() if kind] or [last]
        edges = {first, clear[0], clear[-1], last}
        edges |= {at for at in places if breaks[at] == Break.LINE or places[at] in restarts}
        edges |= {at for at in range(first + 1, last) if phrases[at].pause > _LONGEST_PAUSE}
        own = [
            take(*pair, is_broken=not clear[0] <= start < end <= clear[-1])
            for start, end in pairwise(sorted(edges))
            for pair in pairwise(_cuts(phrases, breaks, start, end, max_seconds))
        ]
        takes += reversed(own)
        # What was read again must be a take of its own here, so that the rest can stay.
        if found:
            restarts.add(places[clear[0]])
            restarts |= {places[at] for at in clear[-1:] if breaks[at] >= Break.SENTENCE}
    return takes[::-1]


def _runs(matches: Sequence[Match | None], turns: Collection[int]) -> Iterator[tuple[int, int]]:
    """Stretches of phrases in which the reader goes straight on, or is away from the script."""
    first = 0
    for at, (before, match) in enumerate(pairwise(matches), 1):
        goes_on = before[1] == match[0] if before and match else before == match
        if not goes_on or at in turns:
            yield first, at
            first = at
    yield first, len(matches)


def _cuts(
    phrases: Sequence[Span], breaks: dict[int, Break], first: int, last: int, max_seconds: float
) -> list[int]:
    """The phrases before which to cut, both ends included. A line that fits stays whole."""
    if phrases[last - 1].end - phrases[first].start <= max_seconds:
        return [first, last]
    inner = (
        Cut(
            phrases[at - 1].end,
            phrases[at].start,
            cost_of_pause(phrases[at].pause) + _COSTS[breaks[at]],
        )
        for at in range(first + 1, last)
    )
    start, end = phrases[first].start, phrases[last - 1].end
    return [first + at for at in cheapest([Cut(start, start), *inner, Cut(end, end)], max_seconds)]
