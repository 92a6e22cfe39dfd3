"""The clips of a resumed run, whether or not it has a note of those that its checkpoint had."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from tenuto.audio.files import Samples
from tenuto.data.changes import (
    Changes,
    ResumedCorpus,
    another_dataset,
    arranged,
    follow,
    split_around,
)
from tenuto.data.corpus import Clip, Corpus
from tenuto.data.starting_clips import StartingClips
from tenuto.engine import Checkpoint

# Where nothing tells which clips differ, a few are taken to.
_UNKNOWN = Changes({}, share=0.05, withdraws=True)
# A clip that has been cleaned since is still far more like itself than this.
_LEAST_CORRELATION = 0.5


class KeptRecording(Protocol):
    @property
    def samples(self) -> Samples: ...

    @property
    def held_out(self) -> bool: ...

    @property
    def shown(self) -> int | None: ...


def with_a_note(
    before: StartingClips, checkpoint: Checkpoint, corpus: Corpus, data: Path, is_listed: bool
) -> ResumedCorpus:
    resumed = follow(before, corpus, data, is_listed)
    if before.edition == checkpoint.data_edition:
        return resumed
    # The run has fallen back to a checkpoint from before the changes that it remembers.
    return _changed_somehow(resumed, max(before.edition, checkpoint.data_edition))


def without_a_note(
    recordings: Callable[[], Sequence[KeptRecording]],
    checkpoint: Checkpoint,
    corpus: Corpus,
    data: Path,
    is_listed: bool,
) -> ResumedCorpus:
    """For a run without resume.json. The `recordings` that it kept show what it held out."""
    is_same = corpus.fingerprint() == checkpoint.metadata["data"]
    # Runs from before clips were cleaned do not count editions either.
    is_same &= checkpoint.counts_editions or not any(c.audio.is_cleaned for c in corpus.clips)
    order, edition = range(len(corpus.clips)), checkpoint.data_edition
    places = {clip: at for at, clip in enumerate(corpus.clips)}
    training, validation = ([places[c] for c in it] for it in (corpus.training, corpus.validation))
    if (edition or not is_same) and (kept := recordings()):
        found = [(each, _place_of(each, corpus.clips)) for each in kept]
        if all(at is None for _, at in found):
            raise another_dataset(data)
        if not is_listed:
            held_out = [at for each, at in found if each.held_out and at is not None]
            shown = [at for each, at in found if each.shown and at is not None]
            learned = set(order) - set(held_out)
            training, validation = split_around(corpus, order, held_out or shown, learned)
    roster = StartingClips.of(corpus).model_copy(
        update={"training": training, "validation": validation, "edition": edition}
    )
    resumed = arranged(corpus, (order, training, validation), roster, None)
    return resumed if is_same else _changed_somehow(resumed, edition)


def _place_of(recording: KeptRecording, clips: Sequence[Clip]) -> int | None:
    likeness = {
        at: float(np.corrcoef(recording.samples, clip.audio.read())[0, 1])
        for at, clip in enumerate(clips)
        if clip.audio.samples == len(recording.samples)
    }
    alike = [at for at, each in likeness.items() if each > _LEAST_CORRELATION]
    return max(alike, key=likeness.__getitem__, default=None)


def _changed_somehow(corpus: ResumedCorpus, edition: int) -> ResumedCorpus:
    roster = corpus.roster.model_copy(update={"edition": edition + 1})
    return replace(corpus, roster=roster, changes=_UNKNOWN)
