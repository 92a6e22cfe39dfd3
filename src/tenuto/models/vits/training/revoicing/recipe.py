"""`revoice` as a recipe. In `warm_up` the base still speaks, and in `train` the revoicer does."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from tenuto.data.corpus import Corpus
from tenuto.engine import (
    Audio,
    Context,
    Evaluation,
    Image,
    Loss,
    Phase,
    Progress,
    Recipe,
    Stage,
    Watch,
)
from tenuto.engine.runtime.hardware import choose_device
from tenuto.models.clips import SpeechRecipe, affordable
from tenuto.models.planning import ramp
from tenuto.models.vits.convert.assembly import speaking_copy
from tenuto.models.vits.convert.piper_export import write_piper
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.revoicer import LEARNER
from tenuto.models.vits.training.recipe import adam
from tenuto.models.vits.training.revoicing import objectives
from tenuto.models.vits.training.revoicing.batches import CROP_FRAMES, Collator, Crops
from tenuto.models.vits.training.revoicing.following import Follower
from tenuto.models.vits.training.revoicing.lessons import Lessons
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.training.validation import SAMPLES, OneByOne, spoken_sample
from tenuto.weights.stored import digest_of

logger = logging.getLogger(__name__)

STAGES = ("warm_up", "train")

_WARM_UP_SHARE, _MOST_WARM_UP_STEPS = 0.15, 300
# So that even a run of a few minutes has a voice to hear within its first.
_WARM_UP_SHARE_OF_MINUTES = 0.04
_FALL = ramp(rise=0, last=0.05)
# By then the clips are learned, and a fast machine would only go on to learn them by heart.
_MOST_EPOCHS, _FEWEST_STEPS = 150, 4000
# Measuring this many minutes of speech takes about a fifth of a minute on two slow cores.
_MINUTES_HEARD_A_MINUTE, _FEWEST_MINUTES_HEARD = 4, 10
_FEWEST_BATCHES_AN_EPOCH, _BATCH_STEP = 100, 12


def notes(base: Vits, settings: VitsSettings) -> dict[str, Any]:
    """What a run keeps from its start: which base is cached, and how much speech it measures."""
    return {"base": digest_of(base.state_dict()), "minutes_heard": _minutes_heard(settings)}


def _minutes_heard(settings: VitsSettings) -> float | None:
    minutes = settings.minutes
    return minutes and max(_MINUTES_HEARD_A_MINUTE * minutes, _FEWEST_MINUTES_HEARD)


def batch_size_for(settings: VitsSettings, frames: float) -> int:
    """The default `batch_size`, lowered as far as the CPU's for few `frames` of speech.

    A GPU's would leave them few updates in `_MOST_EPOCHS`, or go over them far more often in
    `_FEWEST_STEPS`.
    """
    if minutes := _minutes_heard(settings):
        frames = min(frames, minutes * 60 * settings.audio.sample_rate / settings.audio.hop_size)
    crops = int(frames / (CROP_FRAMES * _FEWEST_BATCHES_AN_EPOCH * settings.grad_accum_steps))
    return min(max(crops - crops % _BATCH_STEP, _BATCH_STEP), settings.batch_size)


def build_recipe(
    model: Vits, settings: VitsSettings, corpus: Corpus, metadata: Mapping[str, Any]
) -> Recipe:
    """`model` has its weights already, and `metadata` has the run's `notes`."""
    frame_rate = settings.audio.sample_rate / settings.audio.hop_size
    training = affordable(corpus.training, metadata["minutes_heard"], frame_rate)
    held_out = corpus.validation
    learner = copy.deepcopy(model.revoicer.predictors)
    model.requires_grad_(False).eval().to(choose_device(settings.device))
    lessons = Lessons(model, [*training, *held_out], metadata["base"])
    collate = Collator(lessons, model.spec, model.device)
    follower = Follower(model.revoicer, learner, lessons, collate, (training, held_out))

    def losses(context: Context) -> dict[str, Loss]:
        return objectives.losses(learner, context.batch)

    def media() -> dict[str, Audio | Image]:
        shown: dict[str, Audio | Image] = {}
        for number, clip in enumerate(held_out[:SAMPLES], 1):
            owners = torch.repeat_interleave(lessons[clip].durations)
            shown |= spoken_sample(model, clip, number)
            shown[f"alignment/{number}"] = Image(F.one_hot(owners, len(clip.tokens)).T)
        return shown

    def on_data_change(progress: Progress) -> None:
        if progress.stage == "train" and progress.stage_entered:
            follower.take_the_habits()

    crops = Crops(training, settings.batch_size, collate, settings.seed)
    parts = dict(model.named_children())
    learning = Phase("revoice", losses, [LEARNER], watch={"envelope": Watch(0.5)})
    share = _WARM_UP_SHARE if settings.minutes is None else _WARM_UP_SHARE_OF_MINUTES
    stages = [
        Stage(
            "warm_up",
            [replace(learning, name="warm_up")],
            share,
            _MOST_WARM_UP_STEPS,
            eval_mode=list(parts),
            rise_steps=settings.rise_steps,
            purpose="a first sketch of the speaker, while the base still speaks",
        ),
        Stage(
            "train",
            [replace(learning, after_update=follower.follow)],
            1 - share,
            _enough_steps(len(crops), settings),
            eval_mode=list(parts),
            rate=_FALL if settings.schedule == "ramp" else None,
            rise_steps=settings.rise_steps,
            on_enter=follower.take_over,
            purpose="learning the speaker's rhythm, melody and sound",
        ),
    ]
    validation = OneByOne(held_out, collate.whole)
    return SpeechRecipe(
        parts={**parts, LEARNER: learner},
        optimizers={LEARNER: adam(settings, [LEARNER], 1.0, settings.betas, settings.epoch_decay)},
        stages=[stage for stage in stages if stage.name in settings.stages],
        data=crops,
        evaluation=Evaluation(validation, losses, objectives.METRICS, media),
        state={"follower": follower},
        on_data_change=on_data_change,
        metadata=metadata,
        export=lambda folder: write_piper(speaking_copy(model), folder, "rehearsal"),
    )


def _enough_steps(batches_an_epoch: int, settings: VitsSettings) -> int | None:
    """Minutes are a limit, but steps and epochs are an order."""
    if settings.steps is not None or settings.epochs is not None:
        return None
    steps = max(_MOST_EPOCHS * batches_an_epoch // settings.grad_accum_steps, _FEWEST_STEPS)
    logger.info(
        "These clips are learned after about %d steps, so the run ends then even with minutes "
        "left. Give --steps to train for longer.",
        steps,
    )
    return steps
