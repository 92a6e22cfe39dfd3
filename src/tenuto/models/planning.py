"""What every model does to plan a run: its settings, its data, its stages and its rates."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from tenuto.data.changes import START_ANEW
from tenuto.data.corpus import Corpus, load_corpus
from tenuto.data.reading.sources import find_source, validation_beside
from tenuto.data.resuming import with_a_note, without_a_note
from tenuto.data.rules import ClipRules
from tenuto.data.settings import DataSettings
from tenuto.data.starting_clips import StartingClips
from tenuto.engine.runtime.hardware import cpu_has_bf16
from tenuto.errors import InputError, listed
from tenuto.models.clips import UNNAMED_SPEAKER, by_speaker
from tenuto.models.interface import TrainingRequest
from tenuto.models.settings import RunSettings, dotted, layered
from tenuto.quality.recordings import kept_recordings
from tenuto.text.front_end import describe_symbols
from tenuto.validation import validated

logger = logging.getLogger(__name__)

Settings = TypeVar("Settings", bound=RunSettings)
Layer = dict[str, Any]


def preset_named(name: str, presets: Mapping[str, Layer], model: str) -> Layer:
    if name not in presets:
        raise InputError(f"preset: {model} has no {name!r}. Choose from: {', '.join(presets)}.")
    return {"preset": name, **presets[name]}


def refuse_a_preset(name: object) -> None:
    """For a run that has a base."""
    if name is not None:
        raise InputError("preset: the base decides the model's sizes. Leave out --preset.")


def settings_from(kind: type[Settings], *layers: Mapping[str, Any]) -> Settings:
    return validated(kind, layered(*layers), "Settings")


def resumed_settings(
    kind: type[Settings],
    request: TrainingRequest,
    settle: Callable[[Settings, Settings], Settings] = lambda before, after: after,
) -> Settings:
    """The stored ones under those given now. `settle` may derive more, or refuse some."""
    stored = request.stored or {}
    before = validated(kind, stored, "config.yaml")
    after = settle(before, settings_from(kind, stored, request.asked))
    _review_changes(before, after)
    return after


def _review_changes(before: RunSettings, after: RunSettings) -> None:
    """Log each changed setting that a resumed run can apply, and refuse any other by name."""
    old, new = dotted(before.model_dump(mode="json")), dotted(after.model_dump(mode="json"))
    changes = {key: f"{key} from {old[key]} to {new[key]}" for key in new if old[key] != new[key]}
    refused = [change for key, change in changes.items() if not after.can_change(key)]
    if refused:
        raise InputError(
            f"A run that has begun cannot change {listed(refused)}. Undo that in the command or "
            "in the run's config.yaml, or start a new run from this one: --from RUN --out NEW."
        )
    for change in changes.values():
        logger.info("Changed %s", change)


def in_bf16_on_a_cpu(
    settings: Settings, given: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> Settings:
    """Where the CPU has it, and the user chose no precision. A run that began in fp32 stays so."""
    is_chosen = given.get("precision", "auto") != "auto"
    is_kept = stored and "precision" not in given and settings.precision != "bf16"
    if settings.device != "cpu" or is_chosen or is_kept:
        return settings
    return settings.model_copy(update={"precision": "bf16" if cpu_has_bf16() else "fp32"})


def corpus_of(
    request: TrainingRequest,
    settings: RunSettings,
    rules: ClipRules,
    speakers: Collection[str] | None = None,
) -> Corpus:
    """A resumed run keeps its order and its validation clips, whatever else has changed.

    Given its voice's `speakers`, it refuses others. A voice of one speaker may have none.
    """
    corpus = load_corpus(request.data, settings.data, rules)
    if not (checkpoint := request.checkpoint):
        _say_what_is_held_out(corpus)
        return corpus
    data, before = request.data, request.starting_clips
    is_listed = _has_a_validation_list(data, settings.data)
    if before:
        resumed = with_a_note(before, checkpoint, corpus, data, is_listed)
    else:
        recordings = partial(kept_recordings, checkpoint.path.parents[1])
        resumed = without_a_note(recordings, checkpoint, corpus, data, is_listed)
    if resumed.changes:
        if speakers is not None:
            _check_speakers(resumed, before, speakers, data)
        logger.info("The data has changed: %s.", resumed.changes)
    _say_what_is_held_out(resumed)
    return resumed


def _say_what_is_held_out(corpus: Corpus) -> None:
    if held_out := sorted(clip.name for clip in set(corpus.validation) - set(corpus.training)):
        logger.info(
            "%d clips are held out for validation. They measure the voice, and do not train it: %s",
            len(held_out),
            listed(held_out),
        )
    else:
        logger.warning("No clip is held out, so validation measures training clips.")


def _has_a_validation_list(data: Path, settings: DataSettings) -> bool:
    if settings.validation or settings.validation_clips is not None or not data.is_dir():
        return bool(settings.validation)
    return isinstance(source := find_source(data), Path) and bool(validation_beside(source))


def _check_speakers(
    corpus: Corpus, before: StartingClips | None, speakers: Collection[str], data: Path
) -> None:
    now, trained = by_speaker(corpus.clips), by_speaker(corpus.training)
    if not speakers and len(now) == 1:
        return
    earlier = [clip.speaker or UNNAMED_SPEAKER for clip in before.clips] if before else []
    taught = {earlier[at] for at in before.training} if before else set()
    known = {*speakers, *taught, *(set(earlier) - trained.keys())}
    if new := [name for name in now if name not in known]:
        named = [f"{name} ({listed([clip.name for clip in now[name]], 3)})" for name in new]
        raise InputError(
            f"{data}: a run that has begun cannot take a new speaker: {listed(named)}. Give those "
            f"clips a speaker that it has, take them out, or {START_ANEW}."
        )
    if gone := sorted(taught - trained.keys()):
        logger.warning(
            "No clip of %s is left to train on. The voice keeps that speaker, who may get worse. "
            "Choose among its speakers with --speaker.",
            listed(gone),
        )


def refuse_new_symbols(corpus: Corpus, new: Mapping[str, Collection[int]], data: Path) -> None:
    """`new` has the ids of the symbols that a resumed run's table lacks."""
    symbols = {row: symbol for symbol, rows in new.items() for row in rows}
    clips = [clip for clip in corpus.clips if symbols and symbols.keys() & clip.tokens.tolist()]
    if clips:
        used = sorted({symbols[row] for clip in clips for row in clip.tokens if row in symbols})
        raise InputError(
            f"{data}: the text of {listed([clip.name for clip in clips])} needs "
            f"{describe_symbols(used)}, and a run that has begun cannot add a symbol. Write that "
            f"another way, or {START_ANEW}."
        )


def metadata_of(settings: RunSettings, spec: BaseModel, corpus: Corpus) -> dict[str, Any]:
    """For each checkpoint: the model that opens it, the voice's `spec`, and the data."""
    voice = spec.model_dump(mode="json")
    return {"model": settings.model, "voice": voice, "data": corpus.fingerprint()}


def stages_in_order(chosen: Sequence[str], available: Sequence[str]) -> tuple[str, ...]:
    if not chosen or list(chosen) != [stage for stage in available if stage in chosen]:
        raise InputError(
            f"stages: this run cannot take {','.join(chosen) or 'none'}. "
            f"Choose from {','.join(available)}, in that order."
        )
    return tuple(chosen)


def ramp(rise: float, last: float) -> Callable[[float], float]:
    """A stage's rate: up from 0 to 1 over the share `rise` of it, and then down to `last`."""

    def rate(progress: float) -> float:
        if progress < rise:
            return progress / rise
        return 1 - (1 - last) * (progress - rise) / (1 - rise)

    return rate
