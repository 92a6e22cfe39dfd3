"""Kokoro's stages, from StyleTTS 2's phases and its own two."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Context, Optimizer, Phase, Recipe, Shared, Stage
from tenuto.engine.runtime import distributed
from tenuto.models.clips import SpeechRecipe
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.convert.onnx_exports import write_graph
from tenuto.models.styletts2.networks.decoder import Decoder
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.training import slm
from tenuto.models.styletts2.training.adversary import discriminator_phase
from tenuto.models.styletts2.training.kokoro import passes, schedule
from tenuto.models.styletts2.training.kokoro.lessons import Lessons
from tenuto.models.styletts2.training.kokoro.objectives import Objectives
from tenuto.models.styletts2.training.kokoro.pupil import Pupil, voice_in
from tenuto.models.styletts2.training.kokoro.settings import KokoroSettings
from tenuto.models.styletts2.training.kokoro.validation import validation
from tenuto.models.styletts2.training.optimizers import PARTS_OF
from tenuto.models.styletts2.training.texts import load_texts
from tenuto.nn.recomputing import recompute_activations

_PARTS_OF = {
    "packs": ["packs"],
    "predictor": ["predictor"],
    "acoustic": ["decoder"],
    **{name: PARTS_OF[name] for name in ("discriminator", "slm_discriminator")},
}
_BETAS = (0.8, 0.98)
_RISE_STEPS = 8
# A style's bias does what a larger pack would, and so moves at more like a pack's rate.
_STYLE_BIAS_RATE = 30
# The melody is learned in far fewer steps than the sound.
_PROSODY_EVERY = 2
# These run nothing that the phase before them changes.
_SHARING_A_TURN = ("prosody", "slm_discriminator")


def build_recipe(
    pupil: Pupil,
    settings: KokoroSettings,
    lessons: Lessons,
    clips: tuple[Sequence[Clip], Sequence[Clip]],
    speech_model: SpeechModel,
    metadata: Mapping[str, Any],
) -> Recipe:
    """`clips` are those to train on, and the held-out ones."""
    model, (training, held_out) = pupil.model, clips
    if settings.activation_checkpointing:
        recompute_activations([*model.costly_layers(), *speech_model.layers()])
    _choose_what_learns(model.decoder, settings.train_vocoder, len(model.spec.speakers))
    objectives = Objectives(pupil, speech_model, settings.losses)
    shared = passes.shared_values(pupil, settings.crop_frames, settings.round_crops)
    phases = {
        "pack": [
            objectives.prosody_phase("pack_prosody", "packs", _PROSODY_EVERY),
            objectives.sound_phase("pack_sound", ["packs"]),
        ],
        "prosody": [objectives.prosody_phase("prosody", "predictor")],
        "sound": [objectives.sound_phase("generator", ["acoustic"])],
    }
    if "joint" in settings.stages:
        phases |= _adversarial_phases(pupil, settings, objectives, speech_model, training, shared)
    seconds = sum(clip.audio.samples for clip in training) / SAMPLE_RATE
    stages = [_stage(name, phases[name], pupil, settings, seconds) for name in settings.stages]
    used = {name for stage in stages for phase in stage.phases for name in phase.optimizers}

    def export(folder: Path) -> Path:
        voice = voice_in(model.spec, pupil.weights(), None, "The rehearsal")
        return write_graph(voice.model, next(iter(voice.packs.values())), folder / "a.onnx", {})

    return SpeechRecipe(
        parts=pupil.parts,
        optimizers={name: _optimizer(name, pupil, settings) for name in _PARTS_OF if name in used},
        stages=stages,
        data=ClipBatches(
            training,
            settings.batch_size,
            partial(lessons.collate, device=model.device),
            seed=settings.seed,
            device=settings.device,
        ),
        shared=shared,
        evaluation=validation(pupil, objectives, lessons, held_out),
        metadata=metadata,
        relearns_from=schedule.relearning_stage(settings.stages),
        # A pack is exported as it is.
        export=None if settings.stages == ("pack",) else export,
    )


def _adversarial_phases(
    pupil: Pupil,
    settings: KokoroSettings,
    objectives: Objectives,
    speech_model: SpeechModel,
    clips: Sequence[Clip],
    shared: dict[str, Shared],
) -> dict[str, list[Phase]]:
    """Of `warm_up` and `joint`. Their speech-model step's speech is added to `shared`."""

    def style(context: Context, _read: Tensor, token_counts: Tensor, _are_own: bool) -> Tensor:
        return torch.cat(pupil.packs(context.batch.speakers, token_counts), dim=1)

    model = pupil.model
    styling = slm.Styling(style, parts=["packs"], reads=[], learners=["predictor"])
    texts = load_texts(settings.slm, model.spec, clips)
    step = slm.SlmStep(
        model, settings.slm, speech_model, texts, styling, round_crops=settings.round_crops
    )
    shared[slm.SPEECH] = step.shared_speech()
    discriminator = discriminator_phase(model, "reconstruction")
    slm_generator, slm_discriminator = step.phases(settings.slm.generator_every)
    return {
        "warm_up": [discriminator, slm_discriminator],
        "joint": [
            discriminator,
            objectives.sound_phase("generator", ["acoustic"], adversarial=True),
            # Adam would scale the speech-model step's gradients up again if they came alone.
            objectives.prosody_phase("prosody", "predictor", settings.slm.generator_every),
            slm_generator,
            slm_discriminator,
        ],
    }


def _stage(
    name: str, phases: list[Phase], pupil: Pupil, settings: KokoroSettings, seconds: float
) -> Stage:
    learning = {part for phase in phases for owner in phase.optimizers for part in _PARTS_OF[owner]}
    frozen = [part for part in pupil.parts if part not in learning]
    plan = schedule.STAGES[name]
    return Stage(
        name,
        [replace(phase, shares_turn=phase.name in _SHARING_A_TURN) for phase in phases],
        plan.share,
        schedule.most_steps(name, settings, seconds, distributed.join().size),
        frozen=frozen,
        eval_mode=["bert", "text_encoder", "decoder", "packs", "calibration"],
        rate=plan.rate,
        rise_steps=_RISE_STEPS,
        purpose=plan.purpose,
    )


def _is_style_bias(name: str) -> bool:
    return name.endswith("_norm.bias")


def _choose_what_learns(decoder: Decoder, trains_vocoder: bool, speakers: int) -> None:
    """The vocoder keeps the sound clean, and a backward pass can skip its source's branch."""
    for name, weight in decoder.named_parameters():
        # A pitch in hertz is hundreds of times as large as any other input.
        if "source" in name or name.startswith(("pitch_input", "energy_input")):
            learns = False
        elif name.endswith("_norm.weight"):
            # What a style does to each layer is all that tells speakers apart.
            learns = speakers > 1
        else:
            learns = trains_vocoder or _is_style_bias(name) or not name.startswith("vocoder.")
        weight.requires_grad_(learns)


def _optimizer(name: str, pupil: Pupil, settings: KokoroSettings) -> Optimizer:
    factors = {"packs": settings.pack_rate, "predictor": settings.predictor_rate, "acoustic": 1.0}
    rate = settings.learning_rate * factors.get(name, settings.discriminator_rate)
    adam = partial(torch.optim.Adam, lr=rate, betas=_BETAS, fused=True)
    if name != "acoustic":
        return Optimizer(_PARTS_OF[name], adam, clip_norm=1.0 if name in factors else None)
    biases = {w for key, w in pupil.model.decoder.named_parameters() if _is_style_bias(key)}

    def with_faster_biases(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        (group,) = groups
        slow = {**group, "params": [w for w in group["params"] if w not in biases]}
        fast = {**group, "params": [w for w in group["params"] if w in biases]}
        return adam([slow, fast | {"lr": rate * _STYLE_BIAS_RATE}])

    return Optimizer(_PARTS_OF[name], with_faster_biases)
