"""VITS as a recipe: its optimizers, and its stages `rebuild`, `warm_up` and `train`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import ExponentialLR

from tenuto.data.corpus import Clip
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Optimizer, Phase, Recipe, Shared, Stage
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.batch import ClipBatch, Collator
from tenuto.models.vits.training.light import LightObjectives, crop_frames
from tenuto.models.vits.training.objectives import Objectives
from tenuto.models.vits.training.rebuilding import OwnSpeech, rebuilding_losses
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.training.validation import validation
from tenuto.text.sentences import stock_sentences

STAGE_THAT_TRAINS = {
    "posterior": "rebuild",
    "duration_posterior": "rebuild",
    "discriminator": "warm_up",
}

# Each early stage's share of the budget, and its most steps. `train` has the rest.
_EARLY_STAGES = {
    "light": {"rebuild": (0.25, 1500), "warm_up": (0.03, 60)},
    "full": {"rebuild": (0.15, 3000), "warm_up": (0.08, 1000)},
}
_REBUILDING_RATE = 2e-3
_MOST_TOKENS_TO_REBUILD_FROM = 400
_RAMP_RISE, _RAMP_FLOOR = 0.05, 0.05
# Crops are all of one length, so the light recipe is free to mix long clips with short.
_LENGTH_NOISE = {"full": 0.15, "light": 100.0}


def ramp(progress: float) -> float:
    fall = 1 - (1 - _RAMP_FLOOR) * (progress - _RAMP_RISE) / (1 - _RAMP_RISE)
    return min(progress / _RAMP_RISE, fall)


def build_recipe(
    model: Vits,
    settings: VitsSettings,
    clips: tuple[Sequence[Clip], Sequence[Clip]],
    metadata: Mapping[str, Any],
) -> Recipe:
    """`clips` holds the training and the validation clips."""
    training, held_out = clips
    light = settings.recipe == "light"
    objectives = (LightObjectives if light else Objectives)(model, settings)
    parts = {name: part for name, part in model.named_children() if name != "spectrogram"}
    collate = Collator(
        [*training, *held_out],
        model.spec,
        fewest_frames=crop_frames(settings) if light else settings.segment_frames,
        pin=settings.device.startswith("cuda"),
    )
    rebuilt = [part for part, stage in metadata["ready_after"].items() if stage == "rebuild"]
    stages = _stages(objectives, list(parts), rebuilt, training)
    reconstructing = [part for part in ("posterior", "decoder", "speakers") if part in parts]
    return Recipe(
        parts={"spectrogram": model.spectrogram, **parts},
        optimizers=_optimizers(settings, [part for part in parts if part != "discriminator"]),
        stages=[stage for stage in stages if stage.name in settings.stages],
        data=ClipBatches(
            training,
            settings.batch_size,
            collate,
            seed=settings.seed,
            length_noise=_LENGTH_NOISE[settings.recipe],
        ),
        shared={
            "reconstruction": Shared(objectives.reconstruct, reconstructing),
            "verdicts": Shared(objectives.judge, ["discriminator"], uses=["reconstruction"]),
        },
        evaluation=validation(Objectives(model, settings), held_out, collate),
        count=partial(_count, settings, model),
        logged_counts=["audio_seconds"],
        name_batch=lambda batch: ", ".join(batch.names),
        state={"alignments": objectives.alignments}
        if isinstance(objectives, LightObjectives)
        else {},
        metadata=metadata,
    )


def _count(settings: VitsSettings, model: Vits, batch: Any) -> Mapping[str, float]:
    counts: dict[str, float] = batch.counts
    if settings.recipe == "light" and isinstance(batch, ClipBatch):
        # Only the crops are trained on, so only they count as audio.
        audio = model.spec.audio
        cropped = counts["items"] * crop_frames(settings) * audio.hop_size / audio.sample_rate
        return counts | {"audio_seconds": min(counts["audio_seconds"], cropped)}
    return counts


def _optimizers(settings: VitsSettings, generator_parts: Sequence[str]) -> dict[str, Optimizer]:
    def adam(
        parts: Sequence[str], rate: float, betas: tuple[float, float], decay: float
    ) -> Optimizer:
        build = partial(
            torch.optim.AdamW,
            lr=settings.learning_rate * rate,
            betas=betas,
            eps=1e-9,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        scheduler = partial(ExponentialLR, gamma=decay)
        return Optimizer(parts, build, settings.clip_norm, scheduler, schedule_per="epoch")

    generator = adam(generator_parts, 1.0, settings.betas, settings.epoch_decay)
    return {
        "generator": replace(generator, rate_factors={"posterior": settings.posterior_rate}),
        "discriminator": adam(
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
    lengths = _EARLY_STAGES[settings.recipe]
    own_speech = OwnSpeech(
        model,
        _texts_to_rebuild_from(model, clips, settings.seed),
        2 * settings.batch_size,
        settings.seed,
    )
    boost = _REBUILDING_RATE / (settings.learning_rate * settings.posterior_rate)
    speaking = [part for part in parts if part not in rebuilt]
    judging = Phase(
        "discriminator", objectives.discriminator, ["discriminator"], reads=["reconstruction"]
    )
    if settings.order == "alternating":
        generating = Phase(
            "generator", objectives.generator, ["generator"], uses=["reconstruction"]
        )
        phases = [judging, generating]
    else:
        both = ["reconstruction", "verdicts"]
        phases = [
            replace(
                judging, loss=objectives.discriminator_from_verdicts, uses=["verdicts"], reads=()
            ),
            Phase("generator", objectives.generator_from_verdicts, ["generator"], uses=both),
        ]
    fixed_text = [] if settings.train_text else ["text_encoder", "durations"]
    rate: Callable[[float], float] | None = ramp if settings.schedule == "ramp" else None
    return [
        Stage(
            "rebuild",
            [Phase("rebuild", partial(rebuilding_losses, model, rebuilt), ["generator"])],
            *lengths["rebuild"],
            frozen=speaking,
            eval_mode=speaking,
            rate=lambda progress: boost * ramp(progress),
            data=own_speech,
        ),
        Stage(
            "warm_up",
            [replace(judging, name="warm_up")],
            *lengths["warm_up"],
            frozen=[part for part in parts if part != "discriminator"],
            on_enter=own_speech.release,
        ),
        Stage(
            "train",
            phases,
            share=1 - sum(share for share, _ in lengths.values()),
            order=settings.order,
            frozen=fixed_text,
            eval_mode=fixed_text,
            rate=rate,
            on_enter=own_speech.release,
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
