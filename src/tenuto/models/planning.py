"""What every model does to plan a run: its settings, its data, its stages and its rates."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from tenuto.data.corpus import Corpus, load_corpus
from tenuto.data.rules import ClipRules
from tenuto.data.starting_clips import other_clips
from tenuto.engine.runtime.hardware import cpu_has_bf16
from tenuto.errors import InputError, listed
from tenuto.models.interface import TrainingRequest
from tenuto.models.settings import RunSettings, dotted, layered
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


def corpus_of(request: TrainingRequest, settings: RunSettings, rules: ClipRules) -> Corpus:
    """A resumed run gets its clips in the order that it began with, and refuses any others."""
    corpus = load_corpus(request.data, settings.data, rules)
    if request.starting_clips:
        corpus = request.starting_clips.restore(corpus, request.data)
    if request.checkpoint and corpus.fingerprint() != request.checkpoint.metadata["data"]:
        raise other_clips(request.data, "their names, order, texts or lengths differ")
    return corpus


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
