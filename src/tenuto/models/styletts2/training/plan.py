"""From a request to a recipe: the settings, the data, and the model to start from."""

import copy
import logging
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tenuto.data.corpus import Corpus
from tenuto.data.settings import DataSettings
from tenuto.engine import Checkpoint
from tenuto.engine.runtime import distributed, randomness
from tenuto.errors import InputError
from tenuto.models import planning
from tenuto.models.clips import by_speaker
from tenuto.models.interface import Plan, TrainingRequest
from tenuto.models.settings import BUDGET
from tenuto.models.styletts2 import presets
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.speech_model import SpeechModel, load_speech_model
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.sources import UtilityModels, spec_of
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training import schedule, start
from tenuto.models.styletts2.training.recipe import build_recipe
from tenuto.models.styletts2.training.rules import StyleTts2Rules
from tenuto.models.styletts2.training.validation import SAMPLES
from tenuto.models.styletts2.voice import StyleTts2Voice
from tenuto.text.front_end import describe_symbols
from tenuto.text.lexicon import read_lexicon, warn_if_edited
from tenuto.validation import validated

logger = logging.getLogger(__name__)

_Start = tuple[StyleTts2, StyleTts2Settings, Corpus, SpeechModel | None]


def plan_training(request: TrainingRequest) -> Plan:
    checkpoint = request.checkpoint
    model, settings, corpus, speech_model = (
        _resume(request, checkpoint) if checkpoint else _begin(request)
    )
    if settings.checkpoint_epochs and "checkpoint_every" not in request.given:
        clips_a_step = settings.batch_size * settings.grad_accum_steps * distributed.join().size
        steps = settings.checkpoint_epochs * math.ceil(len(corpus.training) / clips_a_step)
        settings = settings.model_copy(update={"checkpoint_every": steps})
    teaches = {stage: schedule.TEACHES[stage] for stage in settings.stages}
    metadata = planning.metadata_of(settings, model.spec, corpus) | {"teaches": teaches}
    taught = {skill for skills in teaches.values() for skill in skills}
    speaks = settings.stages[-1] in schedule.SECOND
    logger.info("The method is %s", settings.recipe)
    return Plan(
        build_recipe(model, settings, corpus, speech_model, metadata),
        settings,
        corpus,
        shown=corpus.validation[:SAMPLES],
        voice=partial(_live_voice, model, taught) if speaks else None,
        base_speaks="diffusion" in model.spec.learned,
        main_loss="mel",
    )


def _live_voice(model: StyleTts2, taught: Iterable[str]) -> StyleTts2Voice:
    """The same networks, under a spec that counts what this run teaches."""
    view = copy.copy(model)
    view.spec = model.spec.having_learned(taught)
    return StyleTts2Voice(view)


def clip_rules(request: TrainingRequest) -> tuple[StyleTts2Rules, DataSettings]:
    base = _base_of(request)
    settings = _first_settings(request, base, {})
    return StyleTts2Rules(_first_spec(base, settings)), settings.data


def _base_of(request: TrainingRequest) -> StyleTts2 | None:
    return request.base.model if isinstance(request.base, StyleTts2Voice) else None


def _first_settings(
    request: TrainingRequest, base: StyleTts2 | None, inherited_sizes: Mapping[str, Any]
) -> StyleTts2Settings:
    given = request.asked
    preset = None if given.get("preset") is None else str(given["preset"])
    if base:
        defaults = presets.defaults_from_base(base, preset)
    else:
        defaults = presets.defaults_from_preset(preset or presets.DEFAULT_PRESET)
    own = {"architecture": inherited_sizes, "round_crops": given["device"] != "cpu"}
    layers = [defaults, own, given]
    if isinstance(request.base, UtilityModels):
        layers.append(
            {"pretrained": {part: str(path) for part, path in request.base.paths.items()}}
        )
    return planning.settings_from(StyleTts2Settings, *layers)


def _first_spec(base: StyleTts2 | None, settings: StyleTts2Settings) -> VoiceSpec:
    earlier = base.spec if base else VoiceSpec(learned=())
    changes = {
        "architecture": settings.architecture,
        "language": settings.language,
        "lexicon": earlier.lexicon | read_lexicon(settings.data.lexicon, settings.language),
        "normalises": True,
        "speech_model": settings.slm.model,
        "like_the_demos": False,
    }
    return validated(VoiceSpec, dict(earlier) | changes, "Settings")


def _speech_model(settings: StyleTts2Settings) -> SpeechModel | None:
    compares = settings.losses.slm > 0 and settings.stages != ("acoustic",)
    if compares or "joint" in settings.stages:
        return load_speech_model(settings.slm.model, settings.slm.sample_rate)
    return None


def _resume(request: TrainingRequest, checkpoint: Checkpoint) -> _Start:
    spec, given = spec_of(checkpoint), request.given

    def settle(before: StyleTts2Settings, after: StyleTts2Settings) -> StyleTts2Settings:
        # The weights came from these when the run began. They are not read again.
        after = after.model_copy(update={"pretrained": before.pretrained})
        after = schedule.scheduled(after, spec.learned, given)
        if before.epochs == schedule.total_epochs(before) and not any(map(given.get, BUDGET)):
            return after.model_copy(update={"epochs": schedule.total_epochs(after)})
        return after

    settings = planning.resumed_settings(StyleTts2Settings, request, settle)
    warn_if_edited(settings.data.lexicon, spec.lexicon, settings.language)
    rules = StyleTts2Rules(spec)
    corpus = planning.corpus_of(request, settings, rules, spec.speakers)
    new = {symbol: [rules.spec.symbols[symbol]] for symbol in rules.new_symbols}
    planning.refuse_new_symbols(corpus, new, request.data)
    return StyleTts2(spec), settings, corpus, _speech_model(settings)


def _begin(request: TrainingRequest) -> _Start:
    base, given = _base_of(request), request.given
    settings = _first_settings(request, base, {})
    if settings.recipe == "fine_tune" and not base:
        raise InputError("recipe: fine_tune needs a model to start from. Give --from BASE.")
    learned = base.spec.learned if base else ()
    schedule.scheduled(settings, learned, given)
    inherited = start.inheritance(base, settings.pretrained)
    settings = _first_settings(request, base, inherited.sizes)
    start.refuse_other_sizes(settings.architecture, inherited)
    settings = schedule.scheduled(settings, learned, given)
    if all(getattr(settings, limit) is None for limit in BUDGET):
        settings = settings.model_copy(update={"epochs": schedule.total_epochs(settings)})
    if not learned and settings.stages[0] in schedule.SECOND:
        logger.warning("No first stage has trained the decoder. Give its checkpoint with --from.")
    if settings.preset != "tiny":
        start.warn_of_missing_utilities(inherited)
    speech_model = _speech_model(settings)

    rules = StyleTts2Rules(_first_spec(base, settings))
    corpus = planning.corpus_of(request, settings, rules)
    if rules.new_symbols:
        logger.info("New symbols: %s", describe_symbols(rules.new_symbols))
    speakers = tuple(by_speaker(corpus.training))
    spec = _final_spec(rules.spec, speakers, inherited, speech_model, given.get("architecture", {}))
    randomness.seed_everything(settings.seed)
    model = StyleTts2(spec)
    start.inherit(model, inherited.parts)
    start.store_references(model, corpus.training)
    model.diffusion.estimates.zero_()
    if not (base and settings.diffusion.estimate_sigma_data):
        model.diffusion.sigma_data.fill_(settings.diffusion.sigma_data)
    return model, settings, corpus, speech_model


def _final_spec(
    spec: VoiceSpec,
    speakers: tuple[str, ...],
    inherited: start.Inheritance,
    speech_model: SpeechModel | None,
    asked_sizes: Mapping[str, Any],
) -> VoiceSpec:
    """What only the data, the inherited parts and the speech model can settle."""
    sizes = spec.architecture
    if speech_model and speech_model.features != sizes.slm_features:
        if "slm_features" in asked_sizes:
            raise InputError(
                f"architecture.slm_features (hidden x nlayers) is {sizes.slm_features}, but "
                f"{spec.speech_model} gives {speech_model.features}. Correct it."
            )
        if "slm_discriminator" in inherited.parts:
            logger.warning("This speech model has another width, so its discriminator starts anew.")
        sizes = sizes.model_copy(update={"slm_features": speech_model.features})
    if len(speakers) > 1 and not sizes.multispeaker:
        if "multispeaker" in asked_sizes or "diffusion" in inherited.parts:
            logger.warning(
                "The data has %d speakers, but this model samples styles without regard to the "
                "speaker. Use a multispeaker one, or speak with alpha=0 and beta=0.",
                len(speakers),
            )
        else:
            sizes = sizes.model_copy(update={"multispeaker": True})
    changes: dict[str, Any] = {"architecture": sizes, "speakers": speakers}
    if "aligner" not in inherited.parts:
        changes["guided_aligner"] = True
    if "pitch_extractor" not in inherited.parts:
        changes["pitch_from"] = "yin"
    return spec.model_copy(update=changes)
