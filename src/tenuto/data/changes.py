"""What has changed in a run's dataset, and which of its clips the run now trains on."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tenuto.data.corpus import Corpus, split_clips
from tenuto.data.starting_clips import Known, StartingClips, matched, noted
from tenuto.errors import InputError, listed

logger = logging.getLogger(__name__)

START_ANEW = "start a new run from this one: --from RUN --out NEW"

_NAMES_SHOWN = 30
_NEW, _GONE, _RENAMED = "new", "gone or left out", "renamed"
_TO_TRAINING, _TO_VALIDATION = "no longer held out", "validating from now on"


@dataclass(frozen=True)
class Changes:
    """`names` has the clips of each kind of change.

    `share` is the part of the training clips that is new, different or gone. It `withdraws` if
    the run has learned from something that the data no longer has.
    """

    names: dict[str, list[str]]
    share: float
    withdraws: bool

    def __str__(self) -> str:
        kinds = (
            f"{len(names)} {kind} ({listed(names, _NAMES_SHOWN)})"
            for kind, names in self.names.items()
        )
        return "; ".join(kinds) or "the run has no note of which clips differ"


@dataclass(frozen=True)
class ResumedCorpus(Corpus):
    """`roster` is for the run to note, and `changes` are those since its checkpoint."""

    roster: StartingClips
    changes: Changes | None


def follow(before: StartingClips, corpus: Corpus, data: Path, is_listed: bool) -> ResumedCorpus:
    """`corpus` in the run's own order and split, and then its new clips.

    So reordered rows change nothing. With `is_listed`, the user's validation list counts.
    """
    now = noted(corpus.clips)
    everyone = [*before.clips, *before.once_trained, *before.once_held_out]
    present, left = len(before.clips), len(before.clips) + len(before.once_trained)
    places = matched(everyone, now)
    if not any(everyone[old].sounds_like(now[new]) for old, new in places.items()):
        raise another_dataset(data)
    trained = {*before.training, *range(present, left)}
    measured = [*before.validation, *range(left, len(everyone))]
    order = [*places.values(), *sorted(set(range(len(now))) - set(places.values()))]
    at = {new: place for place, new in enumerate(order)}

    # By sound too, since a copy of a clip must not end on the other side.
    heard = {everyone[old].sound for old in trained}
    learned = {places[old] for old in trained if old in places}
    learned |= {new for new in order if now[new].sound in heard}
    validation = [places[old] for old in measured if old in places]
    if is_listed:
        validation = _as_listed(corpus, validation, learned, data)
        training = sorted(set(order) - set(validation), key=at.__getitem__)
    else:
        kept_apart = {now[new].sound for new in validation if new not in learned}
        validation += [n for n in order[len(places) :] if now[n].sound in kept_apart]
        training, validation = split_around(corpus, order, validation, learned)

    changes = _compare(before, now, places, set(training), set(validation))
    gone = [old for old in range(len(everyone)) if old not in places]
    roster = StartingClips(
        clips=[now[new] for new in order],
        training=[at[new] for new in training],
        validation=[at[new] for new in validation],
        edition=before.edition + bool(changes),
        once_trained=tuple(everyone[old] for old in gone if old in trained),
        once_held_out=tuple(everyone[old] for old in gone if old not in trained),
    )
    return arranged(corpus, (order, training, validation), roster, changes)


def arranged(
    corpus: Corpus, places: Sequence[Sequence[int]], roster: StartingClips, changes: Changes | None
) -> ResumedCorpus:
    """`places` are those of all clips, the training clips and the validation clips."""
    clips, training, validation = ([corpus.clips[at] for at in each] for each in places)
    split = replace(corpus, clips=clips, training=training, validation=validation)
    return ResumedCorpus(**vars(split), roster=roster, changes=changes)


def split_around(
    corpus: Corpus, order: Sequence[int], validation: list[int], learned: Collection[int]
) -> tuple[list[int], list[int]]:
    """The places of the training and validation clips. No `learned` clip is ever held out."""
    if not validation:
        unseen = {corpus.clips[at]: at for at in order if at not in learned}
        logger.warning("None of the run's validation clips is left, so others take their place.")
        rest, chosen = split_clips(list(unseen), None)
        if len(rest) == len(unseen):
            measured = set(corpus.validation)
            return list(order), [at for at in order if corpus.clips[at] in measured]
        validation = [unseen[clip] for clip in chosen]
    held_out = {at for at in validation if at not in learned}
    if len(held_out) == len(order):
        raise InputError(f"Only held-out clips are left. Restore the others, or {START_ANEW}.")
    return [at for at in order if at not in held_out], validation


def _as_listed(
    corpus: Corpus, before: Sequence[int], learned: Collection[int], data: Path
) -> list[int]:
    """In the order that they had `before`."""
    named, known = set(corpus.validation), set(before)
    added = [at for at, clip in enumerate(corpus.clips) if clip in named and at not in known]
    if spoiled := [corpus.clips[at].name for at in added if at in learned]:
        raise InputError(
            f"{data}: the run has trained on {listed(spoiled)}, so that cannot validate it. "
            f"Take it out of the validation list, or {START_ANEW}."
        )
    return [at for at in before if corpus.clips[at] in named] + added


def _compare(
    before: StartingClips,
    now: Sequence[Known],
    places: dict[int, int],
    training: set[int],
    validation: set[int],
) -> Changes | None:
    names: dict[str, list[str]] = defaultdict(list)
    trained, measured, withdrawn, added = set(before.training), set(before.validation), 0, 0
    for old, known in enumerate(before.clips):
        new = places.get(old)
        kinds = [_GONE] if new is None else _differences(known, now[new])
        withdrawn += old in trained and bool(set(kinds) - {_RENAMED})
        if new in training and old not in trained:
            kinds, added = [*kinds, _TO_TRAINING], added + 1
        if new in validation and old not in measured:
            kinds.append(_TO_VALIDATION)
        for kind in kinds:
            names[kind].append(known.name if new is None else now[new].name)
    stayed = {new for old, new in places.items() if old < len(before.clips)}
    for new, clip in enumerate(now):
        if new not in stayed:
            names[_NEW].append(clip.name)
            added += new in training
    share = (withdrawn + added) / (len(trained) + added)
    return Changes(dict(names), share, withdrawn > 0) if names else None


def _differences(before: Known, now: Known) -> list[str]:
    found = {
        "with another speaker": before.speaker != now.speaker,
        "with another text": before.text != now.text,
        "with other audio": not before.sounds_like(now),
        _RENAMED: before.name != now.name,
        "now cleaned of noise": now.is_cleaned and not before.is_cleaned,
        "no longer cleaned": before.is_cleaned and not now.is_cleaned,
    }
    return [kind for kind, differs in found.items() if differs]


def another_dataset(data: Path) -> InputError:
    return InputError(
        f"{data}: has none of the recordings that this run knows, so it seems to be another "
        f"dataset. Give the run's own, choose another --out, or {START_ANEW}."
    )
