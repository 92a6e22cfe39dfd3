"""The clips that a run has taken, so that a resume can follow what has become of them."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self

from tenuto.data.cache import cached_sha256
from tenuto.data.corpus import Clip, Corpus
from tenuto.terminal import with_progress
from tenuto.validation import Frozen

_DIGITS = 16


class Known(NamedTuple):
    """Either digest of the audio will do: tags change a file, and decoders differ in last bits."""

    name: str
    speaker: str | None
    text: str
    sound: str
    file: str
    is_cleaned: bool = False

    @classmethod
    def of(cls, clip: Clip) -> Self:
        text = hashlib.sha256(repr(clip.tokens.tolist()).encode()).hexdigest()
        digests = text, clip.sound, cached_sha256(clip.audio.source)
        text, sound, file = (each[:_DIGITS] for each in digests)
        return cls(clip.name, clip.speaker, text, sound, file, clip.audio.is_cleaned)

    def sounds_like(self, other: "Known") -> bool:
        return self.sound == other.sound or self.file == other.file


class StartingClips(Frozen):
    """`training` and `validation` are places in `clips`. `edition` counts the data's changes.

    Clips that have left are remembered, since one that comes back must keep its side.
    """

    clips: list[Known]
    training: list[int]
    validation: list[int]
    edition: int = 0
    once_trained: tuple[Known, ...] = ()
    once_held_out: tuple[Known, ...] = ()

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        places = {clip: place for place, clip in enumerate(corpus.clips)}
        return cls(
            clips=noted(corpus.clips),
            training=[places[clip] for clip in corpus.training],
            validation=[places[clip] for clip in corpus.validation],
        )


def noted(clips: Sequence[Clip]) -> list[Known]:
    return [Known.of(clip) for clip in with_progress(clips, len(clips), "Noting the clips")]


# The audio counts before the name, so that numbering the files anew mixes no clips up.
_SAME_CLIP: tuple[Callable[[Known], Hashable], ...] = (
    lambda clip: (clip.name, clip.speaker, clip.text, clip.sound),
    lambda clip: (clip.name, clip.speaker, clip.text, clip.file),
    lambda clip: (clip.name, clip.sound),
    lambda clip: (clip.name, clip.file),
    lambda clip: clip.sound,
    lambda clip: clip.file,
    lambda clip: (clip.name, clip.text),
    lambda clip: clip.name,
)


def matched(before: Sequence[Known], now: Sequence[Known]) -> dict[int, int]:
    """For each place in `before` whose clip is still there, in their order, its place in `now`."""
    found: dict[int, int] = {}
    for key in _SAME_CLIP:
        taken, free = set(found.values()), defaultdict[Hashable, deque[int]](deque)
        for place, clip in enumerate(now):
            if place not in taken:
                free[key(clip)].append(place)
        for place, clip in enumerate(before):
            if place not in found and (alike := free.get(key(clip))):
                found[place] = alike.popleft()
    return dict(sorted(found.items()))
