"""The clips that a run began with, so that a resume can tell which of them have changed."""

import hashlib
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from tenuto.data.cache import cached_sha256
from tenuto.data.corpus import Clip, Corpus
from tenuto.errors import InputError, listed
from tenuto.terminal import with_progress
from tenuto.validation import Frozen

_DIGITS = 16


class _Known(NamedTuple):
    """Either digest of the audio will do: tags change a file, and decoders differ in last bits."""

    name: str
    speaker: str | None
    text: str
    sound: str
    file: str

    def difference(self, clip: Clip) -> str | None:
        if clip.speaker != self.speaker:
            return "has another speaker"
        if _text_digest(clip) != self.text:
            return "has another text"
        if clip.sound[:_DIGITS] != self.sound and _file_digest(clip) != self.file:
            return "has other audio"
        return None


class StartingClips(Frozen):
    """`training` and `validation` are places in `clips`."""

    clips: list[_Known]
    training: list[int]
    validation: list[int]

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        places = {clip: place for place, clip in enumerate(corpus.clips)}
        return cls(
            clips=[
                _Known(c.name, c.speaker, _text_digest(c), c.sound[:_DIGITS], _file_digest(c))
                for c in with_progress(corpus.clips, len(corpus.clips), "Noting the clips")
            ],
            training=[places[clip] for clip in corpus.training],
            validation=[places[clip] for clip in corpus.validation],
        )

    def restore(self, corpus: Corpus, data: Path) -> Corpus:
        """`corpus` in the first order, so that reordered rows change nothing of the run."""
        by_name: dict[str, deque[Clip]] = defaultdict(deque)
        for clip in corpus.clips:
            by_name[clip.name].append(clip)
        clips, changes = [], []
        for known in self.clips:
            if not (named := by_name[known.name]):
                changes.append(f"{known.name} is gone or left out")
                continue
            clips.append(clip := next((c for c in named if not known.difference(c)), named[0]))
            named.remove(clip)
            if difference := known.difference(clip):
                changes.append(f"{known.name} {difference}")
        changes += [f"{clip.name} is new" for rest in by_name.values() for clip in rest]
        if not changes:
            training, validation = (
                [clips[at] for at in places] for places in (self.training, self.validation)
            )
            moved = {clip.name for clip in set(training) ^ set(corpus.training)}
            changes = [f"{name} has moved to or from the held-out clips" for name in sorted(moved)]
        if changes:
            raise other_clips(data, listed(changes, separator="; "))
        return replace(corpus, clips=clips, training=training, validation=validation)


def other_clips(data: Path, difference: str) -> InputError:
    return InputError(
        f"{data}: these are not the clips that the run began with: {difference}. Restore them, or "
        "start a new run from this one: --from RUN --out NEW."
    )


def _text_digest(clip: Clip) -> str:
    return hashlib.sha256(repr(clip.tokens.tolist()).encode()).hexdigest()[:_DIGITS]


def _file_digest(clip: Clip) -> str:
    return cached_sha256(clip.audio.source)[:_DIGITS]
