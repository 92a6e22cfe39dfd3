"""From a request to a recipe: the settings, the data, and the model to start from."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenuto.data.corpus import Corpus
from tenuto.data.settings import DataSettings
from tenuto.engine import Checkpoint
from tenuto.engine.runtime import randomness
from tenuto.errors import InputError
from tenuto.listening.prosody import FAR_SEMITONES, semitones_apart
from tenuto.models import planning
from tenuto.models.clips import speaker_of
from tenuto.models.interface import Plan, TrainingRequest
from tenuto.models.vits.convert.assembly import assemble
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.revoicer import LEARNER
from tenuto.models.vits.sources import spec_of
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training import extension, matching, methods
from tenuto.models.vits.training.recipe import STAGE_THAT_TRAINS, build_recipe
from tenuto.models.vits.training.revoicing import recipe as revoicing
from tenuto.models.vits.training.rules import VitsRules
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.training.validation import SAMPLES
from tenuto.models.vits.voice import VitsVoice
from tenuto.text.front_end import FrontEnd, describe_symbols
from tenuto.text.lexicon import read_lexicon, warn_if_edited
from tenuto.validation import validated

logger = logging.getLogger(__name__)

# Piper's table, which leaves room for symbols that a later fine-tune adds.
_EMBEDDING_ROWS = 256
_FEWEST_STEPS, _FEWEST_MINUTES = 600, 6
_HARMONICS = 40
_STAGES = ("rebuild", "warm_up", "train")


@dataclass(frozen=True)
class _Start:
    """`notes` go into every checkpoint, and come back from it on a resume.

    `ready_after` there maps each part that the base lacks to the stage that trains it.
    """

    model: Vits
    settings: VitsSettings
    corpus: Corpus
    notes: dict[str, Any]


def plan_training(request: TrainingRequest) -> Plan:
    start = _resume(request, request.checkpoint) if request.checkpoint else _begin(request)
    settings = methods.with_fastest_precision(start.settings, request.given, request.stored)
    metadata = start.notes | planning.metadata_of(settings, start.model.spec, start.corpus)
    revoices = settings.recipe == "revoice"
    build = revoicing.build_recipe if revoices else build_recipe
    logger.info("The method is %s", settings.recipe)
    return Plan(
        build(start.model, settings, start.corpus, metadata),
        settings,
        start.corpus,
        shown=start.corpus.validation[:SAMPLES],
        voice=partial(VitsVoice, start.model) if "train" in settings.stages else None,
        base_speaks=settings.base is not None,
        main_loss="envelope" if revoices else "mel",
        learns_any_pitch=revoices,
    )


def clip_rules(request: TrainingRequest) -> tuple[VitsRules, DataSettings]:
    base = request.base.model if isinstance(request.base, VitsVoice) else None
    settings = methods.first_settings(base, request.asked)
    return _first_rules(base, settings, request.given), settings.data


def _first_rules(base: Vits | None, settings: VitsSettings, given: Mapping[str, Any]) -> VitsRules:
    front_end = settings.text.front_end(settings.language, base.spec.front_end if base else None)
    lexicon = read_lexicon(settings.data.lexicon, settings.language)
    language = extension.phoneme_language(base, settings, "train_text" in given)
    return VitsRules(front_end.speaking(language, lexicon), settings.audio)


def _training_parts(settings: VitsSettings) -> list[str]:
    return [part for part in STAGE_THAT_TRAINS if settings.train_text or "duration" not in part]


def _resume(request: TrainingRequest, checkpoint: Checkpoint) -> _Start:
    settings = planning.resumed_settings(VitsSettings, request, methods.with_effect)
    spec = spec_of(checkpoint)
    warn_if_edited(settings.data.lexicon, spec.front_end.lexicon, settings.language)
    rules = VitsRules(spec.front_end, settings.audio)
    corpus = planning.corpus_of(request, settings, rules, spec.speakers)
    new = {symbol: rules.front_end.symbols[symbol] for symbol in rules.new_symbols}
    planning.refuse_new_symbols(corpus, new, request.data)
    if settings.recipe == "revoice":
        # The clips are studied with these weights, before the trainer would load them.
        weights = {n: t for n, t in checkpoint.weights().items() if not n.startswith(LEARNER)}
        model = assemble(spec, weights, checkpoint.path)
    else:
        model = Vits(spec, _training_parts(settings))
    return _Start(model, settings, corpus, checkpoint.metadata)


def _begin(request: TrainingRequest) -> _Start:
    base, given = request.base.model if isinstance(request.base, VitsVoice) else None, request.asked
    settings = methods.first_settings(base, given)
    inherited = extension.usable_training_parts(base, settings) if base else []

    rules = _first_rules(base, settings, given)
    corpus = planning.corpus_of(request, settings, rules)
    if rules.new_symbols:
        logger.info("New symbols: %s", describe_symbols(rules.new_symbols))
    spec = _spec(base.spec if base else None, settings, corpus, rules.front_end)
    if base and settings.recipe == "revoice":
        settings = _with_stages(settings, revoicing.STAGES)
        if "batch_size" not in given:
            size = revoicing.batch_size_for(settings, sum(clip.frames for clip in corpus.training))
            settings = settings.model_copy(update={"batch_size": size})
        randomness.seed_everything(settings.seed)
        model = Vits(spec, [name for name, _ in base.named_children() if name == "decoder"])
        extension.inherit(model, base, ())
        return _Start(
            model, settings, corpus, {"ready_after": {}, **revoicing.notes(base, settings)}
        )
    if base:
        settings = _decide_on_text(settings, base.spec, spec, "train_text" in given)
        if "harmonics" not in given.get("architecture", {}):
            settings = _decide_on_harmonics(settings, base, spec, corpus)
            spec = spec.model_copy(update={"architecture": settings.architecture})

    parts = _training_parts(settings)
    ready_after = {
        part: STAGE_THAT_TRAINS[part] for part in parts if base and part not in inherited
    }
    if base and settings.architecture.harmonics and not base.spec.architecture.harmonics:
        ready_after["harmonics"] = "rebuild"
    settings = _decide_on_stages(settings, ready_after)
    if "warm_up" not in settings.stages and "discriminator" in ready_after:
        ready_after["discriminator"] = "train"
    if "posterior" in ready_after:
        _warn_of_a_short_rebuild(settings)
    randomness.seed_everything(settings.seed)
    model = Vits(spec, parts)
    if base:
        extension.inherit(model, base, inherited)
    return _Start(model, settings, corpus, {"ready_after": ready_after})


def _warn_of_a_short_rebuild(settings: VitsSettings) -> None:
    """A posterior that has not yet learned pitch teaches the decoder to do without it."""
    few_minutes = settings.device == "cpu" and (settings.minutes or math.inf) < _FEWEST_MINUTES
    if few_minutes or (settings.steps or math.inf) < _FEWEST_STEPS:
        logger.warning(
            "So short a run cannot rebuild the base's posterior encoder, and the voice may buzz. "
            "Give at least %d steps, or %d minutes.",
            _FEWEST_STEPS,
            _FEWEST_MINUTES,
        )


def _spec(
    base: VoiceSpec | None, settings: VitsSettings, corpus: Corpus, front_end: FrontEnd
) -> VoiceSpec:
    in_data = [speaker_of(clip) for clip in corpus.clips]
    named = extension.own_speakers if settings.recipe == "revoice" else extension.extended_speakers
    speakers = named(base.speakers if base else (), in_data)
    rows = base.embedding_rows if base else _EMBEDDING_ROWS
    fields = {
        "audio": settings.audio,
        "architecture": settings.architecture,
        "front_end": front_end,
        "embedding_rows": max(rows, max(front_end.used_ids()) + 1),
        "speakers": speakers,
        "default_speaker": speakers.index(in_data[0]) if speakers else 0,
        "sampling": settings.sampling,
        "locale": extension.locale_of(base, settings.language),
    }
    return validated(VoiceSpec, fields, "Settings")


def _decide_on_text(
    settings: VitsSettings, base: VoiceSpec, spec: VoiceSpec, was_given: bool
) -> VitsSettings:
    """The method `light` leaves the text encoder alone, unless it has something new to learn."""
    has_new_symbols = spec.front_end.symbols != base.front_end.symbols
    if was_given and has_new_symbols and not settings.train_text:
        raise InputError("train_text: the new symbols would never be learned. Leave it out.")
    if was_given or settings.recipe != "light":
        return settings
    languages = {voice.front_end.language.partition("-")[0] for voice in (base, spec)}
    return settings.model_copy(update={"train_text": has_new_symbols or len(languages) > 1})


def _decide_on_harmonics(
    settings: VitsSettings, base: Vits, spec: VoiceSpec, corpus: Corpus
) -> VitsSettings:
    """The method `light` has no time to teach a decoder a far pitch, so it adds sines for that."""
    may_rebuild = not settings.stages or "rebuild" in settings.stages
    if settings.recipe != "light" or settings.architecture.harmonics or not may_rebuild:
        return settings
    start = Vits(spec).eval()
    extension.inherit(start, base, ())
    own = [clip for clip in corpus.training if clip.speaker == corpus.training[0].speaker]
    spoken = matching.spoken_pitch(start, own)
    recorded = matching.recorded_pitch(start, own)
    if not spoken or not recorded or semitones_apart(spoken, recorded) <= FAR_SEMITONES:
        return settings
    logger.info(
        "The base is far from the speaker in pitch, so the voice gets %d harmonics of its own. "
        "It will export to Piper but not to Coqui; architecture.harmonics=0 turns this off.",
        _HARMONICS,
    )
    sizes = settings.architecture.model_copy(update={"harmonics": _HARMONICS})
    return settings.model_copy(update={"architecture": sizes})


def _decide_on_stages(settings: VitsSettings, ready_after: Mapping[str, str]) -> VitsSettings:
    available = [stage for stage in _STAGES if stage in (*ready_after.values(), "train")]
    settings = _with_stages(settings, available)
    if "rebuild" in available and "rebuild" not in settings.stages:
        raise InputError("stages: the base lacks parts that training needs. Add rebuild.")
    return settings


def _with_stages(settings: VitsSettings, available: Sequence[str]) -> VitsSettings:
    chosen = planning.stages_in_order(settings.stages or available, available)
    return settings.model_copy(update={"stages": chosen})
