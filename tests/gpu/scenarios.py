"""Runs on the simulated card. Each returns what it saw, and finds `data` and `base` beside it."""

import math
import os
from unittest.mock import patch

import numpy as np
import torch

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.engine.guard.health import Trouble
from tenuto.engine.loop import audition
from tenuto.engine.update.optimizers import LossScale
from tenuto.workflows import evaluation
from tenuto.workflows.configuration import read_config
from tests import support
from tests.gpu.simulated import on_a_card
from tests.gpu.simulated.card import Card
from tests.gpu.simulated.counting import Counting, summary

# Two steps for each stage. A base is the export of a tiny VITS.
RUNS = {
    "vits": {"model": "vits", "preset": "tiny", "steps": 2},
    "revoice": {"base": "base", "steps": 4},
    "light": {"base": "base", "recipe": "light", "steps": 6, "architecture.harmonics": 8},
    "styletts2": {"model": "styletts2", "preset": "tiny", "steps": 6},
    "kokoro": {"model": "kokoro", "preset": "tiny", "steps": 5},
    "xtts": {"model": "xtts", "preset": "tiny", "steps": 9},
}
_SMALL = {"batch_size": 2, "data.validation_clips": 1, "quality.share": 0, "evaluate_first": False}


def train(folder, name, run, *callbacks, **settings):
    given = _SMALL | RUNS[name] | settings
    if "base" in given:
        given["base"] = str(folder.parent / "base")
    return tenuto.train(folder.parent / "data", folder / run, settings=given, callbacks=callbacks)


class RollsBackOnce(Callback):
    has_raised = False

    def on_step_end(self, trainer, results):
        if trainer.recipe.is_last(trainer.progress.stage) and not self.has_raised:
            self.has_raised = True
            raise Trouble("a test asks for it", trainer.progress.step - 1)


def _life(card, folder, name, run, **options):
    """Every stage, a rollback, a resume, speech and its evaluation."""
    counting, steps, kind = Counting(card), RUNS[name]["steps"], card.device.type
    # From 65,536, fp16 would spend ten steps of each stage on finding its scale.
    with patch.object(LossScale.__init__, "__defaults__", (4.0, 0)):
        train(folder, name, run, counting, RollsBackOnce(), rehearse=False, **options)
        progress = train(folder, name, run, steps=steps + 1, **options)
    voice = tenuto.load_voice(folder / run)
    voice.device = kind
    card.take_tally()
    speech = voice.say("Good morning.")
    spoke_on_the_card = card.take_tally().operators > 0
    judges = {"device": kind, "whisper": "tiny", "speaker_model": "cepstral"}
    with patch.object(evaluation, "SHORT_PHRASES", []):
        scores = tenuto.evaluate(voice, sentences=["Hello."], settings=judges).voice
    weights = Checkpoint.latest(folder / run).weights().values()
    return {
        "extra_steps": progress.step - steps,
        "rollbacks": len(progress.recovery.rollbacks),
        "idle_phases": sorted(progress.updates.keys() - counting.phases),
        "is_finite": all(each.isfinite().all() for each in weights),
        "speaks": spoke_on_the_card and bool(np.abs(speech.samples).max() > 0),
        "is_judged": math.isfinite(scores.cer + scores.naturalness),
        "stages": {stage: summary(each) for stage, each in counting.steps.items()},
    }


def whole_life(folder, name, precisions):
    with on_a_card() as card:
        return {each: _life(card, folder, name, each, precision=each) for each in precisions}


def _speed(times_the_cpus):
    """The simulated card's own time says nothing."""
    on_the_cpu = {"cpu": times_the_cpus, "mps": 1.0}
    return patch.object(
        audition._Performer,
        "seconds_for",
        lambda own, _: on_the_cpu[own.state.hardware.device.type],
    )


def _verdict(run):
    log = [line for line in (run / "train.log").read_text().splitlines() if "Apple's" in line]
    return {"device": read_config(run / "config.yaml")["device"], "log": "\n".join(log)}


def on_a_mac(folder, name):
    with on_a_card(kind="mps") as card, _speed(3):
        life = _life(card, folder, name, "run")
    return _verdict(folder / "run") | {"life": life, "lacking": card.lacking}


def on_a_poor_mac(folder):
    def spoiling(victim, spoil, launch=Card._launch):
        def spoiled(card, operator, *arguments):
            found = launch(card, operator, *arguments)
            return spoil(found) if operator.overloadpacket is victim else found

        return patch.object(Card, "_launch", spoiled)

    def missing(_):
        raise NotImplementedError("no such kernel")

    faults = {
        "wrong forward": spoiling(torch.ops.aten.tanh, lambda found: found / 2),
        "wrong backward": spoiling(torch.ops.aten.tanh_backward, lambda found: found * 2),
        "slow": _speed(0.9),
        "broken": spoiling(torch.ops.aten.tanh, missing),
    }
    for run, fault in faults.items():
        own_cache = patch.dict(os.environ, TENUTO_CACHE=str(folder / f"cache of {run}"))
        with on_a_card(kind="mps"), own_cache, _speed(3), fault:
            train(folder, "vits", run, steps=1, rehearse=False)
    return {run: _verdict(folder / run) for run in faults}


class Sizes(Callback):
    def on_run_start(self, trainer):
        self.most_items = trainer._most_items


def on_a_tight_card(folder, name):
    """Halfway between what a step needs for one clip at a time and for two. It would spill."""
    peaks = []
    for items in (1, 2):
        with on_a_card() as card:
            counting = Counting(card)
            train(folder, name, f"{items}", counting, micro_batch_size=items, rehearse=False)
        peaks.append(max(each.peak_bytes for stage in counting.steps.values() for each in stage))
    # Tenuto leaves 5% of a card to CUDA's libraries.
    with on_a_card(gigabytes=sum(peaks) / 2e9 / 0.95, spills=True) as card:
        train(folder, name, "tight", sizes := Sizes(), **{"data.validation_clips": 2})
    evaluations = support.metrics(folder / "tight", "evaluation")
    return {
        "peaks": peaks,
        "most_items": sizes.most_items,
        "has_spilled": card.memory.has_spilled,
        "status": support.summary(folder / "tight")["status"],
        "is_evaluated": all(any("validation/" in key for key in each) for each in evaluations),
        "warnings": [
            line for line in (folder / "tight/train.log").open() if "out of memory" in line.lower()
        ],
    }


def judged_in_training(folder, gigabytes):
    """Whisper tiny and Distill-MOS take 0.17 GB, and more as they listen."""
    judging = {"quality.share": 1, "quality.whisper": "tiny", "quality.sentences": 1}
    judging |= {"quality.speaker_model": "cepstral", "rehearse": False}
    with on_a_card(gigabytes=gigabytes) as card:
        train(folder, "vits", "run", left := LeftOnTheCard(card), **judging)
    return {
        "scores": support.metrics(folder / "run", "evaluation")[-1],
        "peak_bytes": card.memory.peak,
        "bytes_left": left.bytes,
        "log": (folder / "run/train.log").read_text(),
    }


class LeftOnTheCard(Callback):
    def __init__(self, card):
        self._card = card

    def on_evaluation_end(self, trainer, metrics):
        self.bytes = self._card.memory.used
