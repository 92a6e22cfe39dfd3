"""VITS as a recipe: its optimizers, and its stages `rebuild`, `warm_up` and `train`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import ExponentialLR

from tenuto.data.corpus import Clip, Corpus
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Optimizer, Phase, Recipe, Shared, Stage, Watch
from tenuto.engine.runtime.hardware import choose_device
from tenuto.models.clips import SpeechRecipe
from tenuto.models.planning import ramp
from tenuto.models.vits.convert.assembly import speaking_copy
from tenuto.models.vits.convert.piper_export import write_piper
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training import matching
from tenuto.models.vits.training.batch import Collator
from tenuto.models.vits.training.light import LightObjectives, LightObjectivesOnGpu, crop_frames
from tenuto.models.vits.training.objectives import Objectives
from tenuto.models.vits.training.rebuilding import OwnSpeech, rebuilding_losses
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.training.validation import validation
from tenuto.nn.compiling import compile_training_passes
from tenuto.text.sentences import stock_sentences

STAGE_THAT_TRAINS = {
    "posterior": "rebuild",
    "duration_posterior": "rebuild",
    "discriminator": "warm_up",
}

_RECONSTRUCTING = ("posterior", "decoder", "harmonics", "speakers")

# Each early stage's share of the budget, and its most steps. `train` has the rest.
_EARLY_STAGES = {
    "light": {"rebuild": (0.25, 1000), "warm_up": (0.03, 60)},
    "full": {"rebuild": (0.15, 3000), "warm_up": (0.08, 1000)},
}
# A step of `rebuild` is several times cheaper than one of `train`, so of steps it gets more.
_REBUILDING_SHARE_OF_STEPS = 0.6
_FEWEST_REBUILDING_CROPS = 12
# Factors on the posterior's rate. Either method's default settings give 2e-3.
_REBUILDING_BOOST = {"light": 5.0, "full": 20.0}
_MOST_TOKENS_TO_REBUILD_FROM = 400
_RAMP = ramp(rise=0.05, last=0.05)
# Crops are all of one length, so the method `light` is free to mix long clips with short.
_LENGTH_NOISE = {"full": 0.15, "light": 100.0}
# The mel loss can stay flat while the others run away. KL can start near zero, and the feature
# loss multiplies while a new discriminator learns, so they get room for that.
_WATCHED = {
    "mel": Watch(rise=0.5),
    "kl": Watch(rise=1.0, at_least=2.0),
    "duration": Watch(rise=1.0, at_least=1.0),
    "features": Watch(rise=2.0, at_least=3.0, after=1000),
}


def build_recipe(
    model: Vits, settings: VitsSettings, corpus: Corpus, metadata: Mapping[str, Any]
) -> Recipe:
    training, held_out = corpus.training, corpus.validation
    light = settings.recipe == "light"
    if settings.compile:
        compile_training_passes([model.decoder])
    device = choose_device(settings.device)
    of_light = LightObjectives if device.type == "cpu" else LightObjectivesOnGpu
    objectives = (of_light if light else Objectives)(model, settings)
    parts = {name: part for name, part in model.named_children() if name != "spectrogram"}
    fewest_frames = crop_frames(settings) if light else settings.segment_frames
    most_frames = fewest_frames if light else math.inf
    collate = Collator(training, model.spec, fewest_frames, device, most_frames)
    # Validation decodes a short clip to its batch's end, so that must not be rounded.
    unrounded = Collator(held_out, model.spec, fewest_frames, torch.device("cpu"), most_frames)
    rebuilt = [part for part, stage in metadata["ready_after"].items() if stage == "rebuild"]
    stages = _stages(objectives, list(parts), rebuilt, training)
    reconstructing = [part for part in _RECONSTRUCTING if part in parts]
    alignments = objectives.alignments if isinstance(objectives, LightObjectives) else None
    return SpeechRecipe(
        parts={"spectrogram": model.spectrogram, **parts},
        optimizers=_optimizers(settings, [part for part in parts if part != "discriminator"]),
        stages=[stage for stage in stages if stage.name in settings.stages],
        data=ClipBatches(
            training,
            settings.batch_size,
            collate,
            seed=settings.seed,
            device=settings.device,
            length_noise=_LENGTH_NOISE[settings.recipe],
        ),
        shared={
            "reconstruction": Shared(objectives.reconstruct, reconstructing),
            "outputs": Shared(objectives.discriminate, ["discriminator"], uses=["reconstruction"]),
        },
        evaluation=validation(Objectives(model, settings), held_out, unrounded),
        state={"alignments": alignments} if alignments else {},
        on_data_change=(lambda _: alignments.forget()) if alignments else None,
        metadata=metadata,
        compiles=settings.compile,
        export=lambda folder: write_piper(speaking_copy(model), folder, "rehearsal"),
    )


def adam(
    settings: VitsSettings,
    parts: Sequence[str],
    rate: float,
    betas: tuple[float, float],
    decay: float,
) -> Optimizer:
    """`rate` is a factor on the learning rate, and `decay` one on it for each epoch."""
    build = partial(
        torch.optim.AdamW,
        lr=settings.learning_rate * rate,
        betas=betas,
        eps=settings.epsilon,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    scheduler = partial(ExponentialLR, gamma=decay)
    return Optimizer(parts, build, settings.clip_norm, scheduler, schedule_per="epoch")


def _optimizers(settings: VitsSettings, generator_parts: Sequence[str]) -> dict[str, Optimizer]:
    generator = adam(settings, generator_parts, 1.0, settings.betas, settings.epoch_decay)
    faster = [part for part in ("posterior", "harmonics") if part in generator_parts]
    factors = dict.fromkeys(faster, settings.posterior_rate)
    return {
        "generator": replace(generator, rate_factors=factors),
        "discriminator": adam(
            settings,
            ["discriminator"],
            settings.discriminator_rate,
            settings.discriminator_betas,
            settings.discriminator_epoch_decay,
        ),
    }


def _stages(
    objectives: Objectives, parts: Sequence[str], rebuilt: Sequence[str], clips: Sequence[Clip]
) -> list[Stage]:
    model, settings = objectives.model, objectives.settings
    lengths = dict(_EARLY_STAGES[settings.recipe])
    if settings.minutes is None:
        lengths["rebuild"] = (_REBUILDING_SHARE_OF_STEPS, lengths["rebuild"][1])
    own_speech = OwnSpeech(
        model,
        _texts_to_rebuild_from(model, clips, settings.seed),
        max(2 * settings.batch_size, _FEWEST_REBUILDING_CROPS),
        settings.seed,
    )
    boost = _REBUILDING_BOOST[settings.recipe]
    speaking = [part for part in parts if part not in rebuilt]
    discriminating = Phase(
        "discriminator", objectives.discriminator, ["discriminator"], reads=["reconstruction"]
    )
    if settings.order == "alternating":
        generating = Phase(
            "generator", objectives.generator, ["generator"], uses=["reconstruction"]
        )
        phases = [discriminating, generating]
    else:
        both = ["reconstruction", "outputs"]
        phases = [
            replace(
                discriminating,
                loss=objectives.discriminator_from_outputs,
                uses=["outputs"],
                reads=(),
            ),
            Phase("generator", objectives.generator_from_outputs, ["generator"], uses=both),
        ]
    phases[-1] = replace(phases[-1], watch=_WATCHED)
    fixed_text = [] if settings.train_text else ["text_encoder", "durations"]
    rebuilding = partial(rebuilding_losses, model, rebuilt, settings.losses)

    # The rehearsal enters the stage too, with the same voice.
    stretch = cache(partial(matching.stretch_to_the_speakers_pace, model, clips))

    def match_the_speaker() -> None:
        own_speech.release()
        if settings.match_pace and not settings.train_text:
            model.durations.stretch(stretch())
        if settings.architecture.harmonics:
            # For a speaker who only whispers, the source stays silent.
            model.harmonics.usual_hz.fill_(matching.recorded_pitch(model, clips) or 0)

    return [
        Stage(
            "rebuild",
            [Phase("rebuild", rebuilding, ["generator"])],
            *lengths["rebuild"],
            frozen=speaking,
            eval_mode=speaking,
            rate=lambda progress: boost * _RAMP(progress),
            data=own_speech,
            purpose="restoring the parts that the base was published without",
        ),
        Stage(
            "warm_up",
            [replace(discriminating, name="warm_up")],
            *lengths["warm_up"],
            frozen=[part for part in parts if part != "discriminator"],
            eval_mode=fixed_text,
            on_enter=match_the_speaker,
            purpose="teaching the discriminator to tell real speech from generated",
        ),
        Stage(
            "train",
            phases,
            share=1 - sum(share for share, _ in lengths.values()),
            order=settings.order,
            frozen=fixed_text,
            eval_mode=fixed_text,
            rate=_RAMP if settings.schedule == "ramp" else None,
            rise_steps=settings.rise_steps,
            on_enter=None if "warm_up" in settings.stages else match_the_speaker,
            purpose="teaching the voice to sound like the recordings",
        ),
    ]


def _texts_to_rebuild_from(model: Vits, clips: Sequence[Clip], seed: int) -> list[list[int]]:
    """The data's own texts, and stock sentences where those are few."""
    generator, front_end = np.random.default_rng(seed), model.spec.front_end
    chosen = generator.permutation(len(clips))[:1000]
    texts = [clips[index].tokens[:_MOST_TOKENS_TO_REBUILD_FROM].tolist() for index in chosen]
    if len(texts) < 100:
        stock = map(front_end.utterance, stock_sentences())
        texts += [front_end.encode(symbols) for symbols in stock if not front_end.unknown(symbols)]
    return [texts[index] for index in generator.permutation(len(texts))]
