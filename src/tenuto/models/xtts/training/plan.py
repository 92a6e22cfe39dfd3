"""From a request to a recipe: the settings, the data, and the model to start from."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from tenuto.data.corpus import Corpus
from tenuto.data.settings import DataSettings
from tenuto.engine import Checkpoint
from tenuto.engine.runtime import randomness
from tenuto.errors import InputError, listed
from tenuto.models import planning
from tenuto.models.interface import Plan, TrainingRequest
from tenuto.models.xtts.networks.model import Xtts, new_discriminator
from tenuto.models.xtts.sources import spec_of
from tenuto.models.xtts.spec import VoiceSpec
from tenuto.models.xtts.text.languages import language_tag
from tenuto.models.xtts.text.reading import read_respellings
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.models.xtts.training import presets, starting
from tenuto.models.xtts.training.recipe import build_recipe
from tenuto.models.xtts.training.rules import XttsRules
from tenuto.models.xtts.training.settings import STAGES, XttsSettings
from tenuto.models.xtts.training.validation import METRICS, shown_of
from tenuto.models.xtts.voice import XttsVoice
from tenuto.text.lexicon import warn_if_edited
from tenuto.weights.loading import Unfilled

logger = logging.getLogger(__name__)

_DISCRIMINATOR_SIZES = ("discriminator_channels", "discriminator_periods")


def plan_training(request: TrainingRequest) -> Plan:
    request, checkpoint = _with_language_tag(request), request.checkpoint
    model, settings, corpus = _resume(request, checkpoint) if checkpoint else _begin(request)
    if settings.lora_rank:
        _adapt(model, settings)
    return Plan(
        build_recipe(model, settings, corpus, planning.metadata_of(settings, model.spec, corpus)),
        settings,
        corpus,
        shown=shown_of(corpus.validation),
        voice=None if settings.stages == ("dvae",) else partial(XttsVoice, model),
        base_speaks=settings.base is not None,
        main_loss=METRICS[settings.stages[-1]][0],
    )


def clip_rules(request: TrainingRequest) -> tuple[XttsRules, DataSettings]:
    settings = _first_settings(_base_of(request), _with_language_tag(request).asked)
    return _first_rules(_base_of(request), settings), settings.data


def _with_language_tag(request: TrainingRequest) -> TrainingRequest:
    if not isinstance(language := request.given.get("language"), str):
        return request
    return replace(request, given={**request.given, "language": language_tag(language)})


def _base_of(request: TrainingRequest) -> Xtts | None:
    return request.base.model if isinstance(request.base, XttsVoice) else None


def _first_settings(base: Xtts | None, given: Mapping[str, Any]) -> XttsSettings:
    preset = None if given.get("preset") is None else str(given["preset"])
    defaults = (
        presets.fine_tuning_defaults(base, preset) if base else presets.scratch_defaults(preset)
    )
    settings = planning.settings_from(XttsSettings, defaults, given)
    stages = planning.stages_in_order(settings.stages, STAGES)
    if settings.lora_rank and "gpt" not in stages:
        raise InputError("lora_rank: adapters learn in the stage gpt. Add it, or leave this out.")
    if base:
        _check_sizes(base, settings)
    return settings.model_copy(update={"extend_vocabulary": _extends_vocabulary(base, settings)})


def _check_sizes(base: Xtts, settings: XttsSettings) -> None:
    free = ("dropout", *_DISCRIMINATOR_SIZES)
    was = base.spec.architecture
    if changed := [
        n for n, size in settings.architecture if n not in free and size != getattr(was, n)
    ]:
        names = listed([f"architecture.{name}" for name in changed])
        raise InputError(f"{names}: the base decides the model's sizes. Leave that out.")


def _extends_vocabulary(base: Xtts | None, settings: XttsSettings) -> bool:
    known = base.spec.vocabulary.languages if base else []
    is_new = settings.language not in known
    if is_new and settings.extend_vocabulary is False:
        raise InputError(
            f"extend_vocabulary: {settings.language} is a new language, which needs it."
        )
    extends = is_new or bool(settings.extend_vocabulary)
    if base and extends and "gpt" not in settings.stages:
        raise InputError("stages: only gpt can learn a new language or new tokens. Add it.")
    if base and is_new:
        logger.warning(
            "The base knows %s. It will learn %s as a new language.",
            listed(known, 40),
            settings.language,
        )
    return extends


def _first_rules(base: Xtts | None, settings: XttsSettings) -> XttsRules:
    inherited = base.spec.lexicon if base and base.spec.language == settings.language else {}
    return XttsRules(
        settings,
        base.spec.vocabulary if base else Vocabulary.blank(),
        inherited | read_respellings(settings.data.lexicon, settings.language),
        bool(settings.extend_vocabulary),
    )


def _optional_parts(settings: XttsSettings) -> list[str]:
    return ["dvae", "discriminator"] if "decoder" in settings.stages else ["dvae"]


def _resume(request: TrainingRequest, checkpoint: Checkpoint) -> tuple[Xtts, XttsSettings, Corpus]:
    settings = planning.resumed_settings(XttsSettings, request)
    spec = spec_of(checkpoint)
    warn_if_edited(settings.data.lexicon, spec.lexicon, settings.language)
    rules = XttsRules(
        settings, spec.vocabulary, spec.lexicon, extends=False, normalises=spec.normalises
    )
    corpus = planning.corpus_of(request, settings, rules, spec.recorded_speakers)
    with Unfilled():
        return Xtts(spec, _optional_parts(settings)), settings, corpus


def _begin(request: TrainingRequest) -> tuple[Xtts, XttsSettings, Corpus]:
    base = _base_of(request)
    settings = _first_settings(base, request.asked)
    if base and not base.dvae:
        raise InputError(
            f"{settings.base}: training needs its dvae.pth beside it. Copy that and mel_stats.pth "
            "from the model that it was fine-tuned from."
        )
    _warn_of_gaps(base, settings)
    rules = _first_rules(base, settings)
    corpus = planning.corpus_of(request, settings, rules)
    fields: dict[str, Any] = {
        "architecture": settings.architecture,
        "tokenizer": rules.vocabulary.description,
        "language": settings.language,
        "lexicon": rules.lexicon,
        "normalises": True,
        "trained_with_text_stop": settings.show_text_stop,
    }
    randomness.seed_everything(settings.seed)
    if base:
        model = _continued(base, base.spec.changed(**fields), settings)
    else:
        sampling = presets.SAMPLING[settings.preset or presets.DEFAULT_PRESET]
        model = Xtts(VoiceSpec(sampling=sampling, **fields), _optional_parts(settings))
        starting.fit_to_audio(model, corpus.training)
    starting.record_speakers(model, corpus.training)
    return model, settings, corpus


def _warn_of_gaps(base: Xtts | None, settings: XttsSettings) -> None:
    if base and "dvae" in settings.stages and "gpt" not in settings.stages:
        logger.warning("The stage dvae shifts what codes mean. Train gpt on them before long.")
    if not base and (left := [stage for stage in STAGES if stage not in settings.stages]):
        logger.warning("Without a base or its stage, %s stays random.", " and ".join(left))
    if not base and settings.lora_rank:
        logger.warning("Without a base, the adapters sit on a random GPT. Give --from.")


def _continued(base: Xtts, spec: VoiceSpec, settings: XttsSettings) -> Xtts:
    """The base itself, changed to fit `spec`: a copy would take 2 GB more."""
    before, sizes = base.spec, spec.architecture
    if added := spec.vocabulary.size - before.vocabulary.size:
        logger.info("The vocabulary grows by %d tokens", added)
        starting.grow_text_tables(base.gpt, before.vocabulary, spec.vocabulary)
    for layer in base.gpt.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = sizes.dropout
    same = all(getattr(sizes, n) == getattr(before.architecture, n) for n in _DISCRIMINATOR_SIZES)
    if "decoder" not in settings.stages:
        base.discriminator = None
    elif not (base.discriminator and same):
        base.discriminator = new_discriminator(sizes)
    base.spec = spec
    return base


def _adapt(model: Xtts, settings: XttsSettings) -> None:
    """No adapter can stand in for a new token's row, or for a code that has moved."""
    gpt = model.gpt
    gpt.add_adapters(settings.lora_rank)
    tables: list[nn.Module] = (
        [gpt.text_embedding, gpt.text_head] if settings.extend_vocabulary else []
    )
    tables += [gpt.code_embedding, gpt.code_head] if "dvae" in settings.stages else []
    for table in tables:
        table.requires_grad_(True)
