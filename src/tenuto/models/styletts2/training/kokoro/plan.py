"""From a request to a recipe for Kokoro: the settings, the data, and the voice to start from."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from tenuto.data.corpus import Clip, Corpus
from tenuto.data.settings import DataSettings
from tenuto.engine import Checkpoint
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.hardware import Hardware
from tenuto.errors import InputError
from tenuto.models import planning
from tenuto.models.clips import affordable, by_speaker, speaker_of
from tenuto.models.interface import Plan, Source, TrainingRequest
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, SAMPLE_RATE
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.models.styletts2.networks.model import KOKORO_PARTS
from tenuto.models.styletts2.networks.speech_model import BUILT_IN, SpeechModel
from tenuto.models.styletts2.sources import open_foreign, spec_of
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training.kokoro import schedule, start, validation
from tenuto.models.styletts2.training.kokoro.lessons import Lessons
from tenuto.models.styletts2.training.kokoro.pupil import Pupil, digest_of_model
from tenuto.models.styletts2.training.kokoro.recipe import build_recipe
from tenuto.models.styletts2.training.kokoro.rules import KokoroRules
from tenuto.models.styletts2.training.kokoro.settings import AUTO, ON_A_GPU, PRESETS, KokoroSettings
from tenuto.models.styletts2.training.validation import SAMPLES
from tenuto.text.lexicon import read_lexicon, warn_if_edited
from tenuto.validation import validated
from tenuto.weights.loading import load_strictly

logger = logging.getLogger(__name__)

PUBLISHED = "kokoro"

# Measuring a minute of speech takes about six seconds on one core.
_FEWEST_MINUTES_HEARD, _TIMES_AS_MANY_ON_A_GPU = 10, 4
# The discriminators are new, and a run is too short to teach any as large as StyleTTS 2's.
_DISCRIMINATORS = {"period_channels": 256, "spectrogram_channels": 16}


def plan_training(request: TrainingRequest) -> Plan:
    return _resume(request, request.checkpoint) if request.checkpoint else _begin(request)


def clip_rules(request: TrainingRequest) -> tuple[KokoroRules, DataSettings]:
    base, settings = _base_and_settings(request)
    return KokoroRules(_first_spec(base, settings)), settings.data


def _base_and_settings(request: TrainingRequest) -> tuple[KokoroVoice, KokoroSettings]:
    given, base, defaults = request.asked, request.base, {}
    if (preset := given.get("preset")) is not None:
        defaults = planning.preset_named(str(preset), PRESETS, "Kokoro")
        base = base or start.tiny_base()
    elif base is None:
        base, defaults = open_foreign(Source(PUBLISHED)), {"base": PUBLISHED}
    if not isinstance(base, KokoroVoice):
        raise InputError(f"base: ./{PUBLISHED} is not a Kokoro model. Name one with --from.")
    if not preset and base.model.spec.architecture.hidden_channels <= 64:
        defaults = PRESETS["tiny"]
    elif not preset and given["device"] != "cpu":
        defaults = defaults | ON_A_GPU
    own = {"language": base.language, "round_crops": given["device"] != "cpu"}
    settings = planning.settings_from(KokoroSettings, defaults, own, given)
    return base, schedule.scheduled(settings, given)


def _first_spec(base: KokoroVoice, settings: KokoroSettings) -> VoiceSpec:
    earlier = base.model.spec
    lexicon = earlier.lexicon | read_lexicon(settings.data.lexicon, settings.language)
    changes = {"language": settings.language, "lexicon": lexicon, "normalises": True}
    return validated(VoiceSpec, dict(earlier) | changes, "Settings")


def _with_fastest_precision(settings: KokoroSettings, request: TrainingRequest) -> KokoroSettings:
    # Only a tiny run has the built-in speech model, and it would gain nothing.
    if settings.slm.model == BUILT_IN:
        return settings
    return planning.in_bf16_on_a_cpu(settings, request.given, request.stored)


def _begin(request: TrainingRequest) -> Plan:
    base, settings = _base_and_settings(request)
    slm = settings.slm.model_copy(update={"model": start.speech_model_name(settings.slm.model)})
    settings = _with_fastest_precision(settings.model_copy(update={"slm": slm}), request)
    folder = None if settings.voices is None else Path(settings.voices).expanduser()
    packs = base.stock_packs(settings.language, folder)
    hardware = Hardware.choose(settings.device, settings.precision)
    speech_model = start.speech_model_of(slm, hardware)
    spec = _first_spec(base, settings)
    corpus = planning.corpus_of(request, settings, KokoroRules(spec))

    minutes = settings.minutes and max(settings.minutes, _FEWEST_MINUTES_HEARD)
    minutes = minutes and minutes * (1 if settings.device == "cpu" else _TIMES_AS_MANY_ON_A_GPU)
    training, held_out = _clips_of(corpus, minutes)
    sizes = {key: min(n, getattr(spec.architecture, key)) for key, n in _DISCRIMINATORS.items()}
    sizes["slm_features"] = speech_model.features
    changes = {
        "architecture": spec.architecture.model_copy(update=sizes),
        "speakers": tuple(by_speaker(training)),
        "speech_model": slm.model,
    }
    randomness.seed_everything(settings.seed)
    pupil = _pupil(spec.model_copy(update=changes), settings, hardware, speech_model)
    for name in KOKORO_PARTS:
        load_strictly(pupil.parts[name], base.model.parts[name].state_dict(), settings.base)

    digest = digest_of_model(pupil.weights())
    preparation = start.Preparation(pupil, hardware, [*training, *held_out], digest)
    preparation.choose_packs(packs, own=base.packs if folder is None else {})
    lessons = preparation.lessons(packs)
    preparation.calibrate(lessons, speech_model)
    notes = {
        "base": digest,
        "stock": digest if base.is_stock_model else None,
        "minutes_heard": minutes,
    }
    return _plan(pupil, settings, corpus, (training, held_out), lessons, speech_model, notes)


def _resume(request: TrainingRequest, checkpoint: Checkpoint) -> Plan:
    def settle(before: KokoroSettings, after: KokoroSettings) -> KokoroSettings:
        if after.slm.model == AUTO:
            slm = after.slm.model_copy(update={"model": before.slm.model})
            after = after.model_copy(update={"slm": slm})
        return _with_fastest_precision(schedule.scheduled(after, request.given), request)

    spec, settings = spec_of(checkpoint), planning.resumed_settings(KokoroSettings, request, settle)
    warn_if_edited(settings.data.lexicon, spec.lexicon, settings.language)
    corpus = planning.corpus_of(request, settings, KokoroRules(spec), spec.speakers)
    notes = {key: checkpoint.metadata[key] for key in ("base", "stock", "minutes_heard")}
    training, held_out = _clips_of(corpus, notes["minutes_heard"])
    hardware = Hardware.choose(settings.device, settings.precision)
    speech_model = start.speech_model_of(settings.slm, hardware)
    pupil = _pupil(spec, settings, hardware, speech_model)
    pupil.load(checkpoint)
    # If the cache is gone or the clips have changed, the voice as it is now aligns them again.
    digest = digest_of_model(pupil.weights())
    preparation = start.Preparation(pupil, hardware, [*training, *held_out], digest)
    lessons = preparation.lessons(pupil.voice().packs, notes["base"])
    notes["base"] = lessons.base
    return _plan(pupil, settings, corpus, (training, held_out), lessons, speech_model, notes)


def _pupil(
    spec: VoiceSpec, settings: KokoroSettings, hardware: Hardware, speech_model: SpeechModel
) -> Pupil:
    pupil = Pupil.of(spec, speech_model, with_discriminators="joint" in settings.stages)
    nn.ModuleList([pupil.model, *pupil.parts.values()]).to(hardware.device)
    return pupil


def _clips_of(corpus: Corpus, minutes: float | None) -> tuple[Sequence[Clip], Sequence[Clip]]:
    training = affordable(corpus.training, minutes, SAMPLE_RATE / FRAME_SAMPLES)
    known = by_speaker(training)
    held_out = [clip for clip in corpus.validation if speaker_of(clip) in known] or training
    return training, held_out[: validation.MOST_CLIPS]


def _plan(
    pupil: Pupil,
    settings: KokoroSettings,
    corpus: Corpus,
    clips: tuple[Sequence[Clip], Sequence[Clip]],
    lessons: Lessons,
    speech_model: SpeechModel,
    notes: Mapping[str, Any],
) -> Plan:
    metadata = planning.metadata_of(settings, pupil.model.spec, corpus) | dict(notes)
    return Plan(
        build_recipe(pupil, settings, lessons, clips, speech_model, metadata),
        settings,
        corpus,
        shown=clips[1][:SAMPLES],
        voice=pupil.voice,
        base_speaks=True,
        main_loss="slm",
        learns_any_pitch=True,
        ranked_stages=schedule.RANKED,
    )
