"""Runs on the simulated card, which needs a process of its own. Each returns what it saw.

python -m tests.gpu.scenarios SCENARIO FOLDER ARGUMENTS_AS_JSON
"""

import json
import logging
import math
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.engine.guard.health import Trouble
from tenuto.engine.update.optimizers import LossScale
from tenuto.workflows import evaluation
from tests import support
from tests.gpu.simulated import on_a_card
from tests.gpu.simulated.counting import Counting, summary

# Two steps for each stage. A base is the export of a tiny VITS.
RUNS = {
    "vits": {"model": "vits", "preset": "tiny", "steps": 2},
    "revoice": {"base": "base", "steps": 4},
    "light": {"base": "base", "recipe": "light", "steps": 6, "architecture.harmonics": 8},
    "styletts2": {"model": "styletts2", "preset": "tiny", "steps": 6},
    "kokoro": {"model": "kokoro", "preset": "tiny", "steps": 5},
    "xtts": {"model": "xtts", "preset": "tiny", "steps": 5},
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


def whole_life(folder, name, precisions, kind="cuda"):
    """Every stage, a rollback, a resume, speech and its evaluation."""
    seen, steps = {}, RUNS[name]["steps"]
    # From 65,536, fp16 would spend ten steps of each stage on finding its scale.
    low_scale = patch.object(LossScale.__init__, "__defaults__", (4.0, 0))
    one_phrase = patch.object(evaluation, "SHORT_PHRASES", ["Yes."])
    with on_a_card(kind=kind) as card, low_scale, one_phrase:
        for precision in precisions:
            counting = Counting(card)
            options = {"device": kind, "precision": precision, "rehearse": False}
            train(folder, name, precision, counting, RollsBackOnce(), **options)
            progress = train(folder, name, precision, **options, steps=steps + 1)
            voice = tenuto.load_voice(folder / precision)
            voice.device = kind
            card.take_tally()
            speech = voice.say("Good morning.")
            spoke_on_the_card = card.take_tally().operators > 0
            judges = {"device": kind, "whisper": "tiny", "speaker_model": "cepstral"}
            scores = tenuto.evaluate(voice, sentences=["Hello."], settings=judges).voice
            weights = Checkpoint.latest(folder / precision).weights().values()
            seen[precision] = {
                "extra_steps": progress.step - steps,
                "rollbacks": len(progress.recovery.rollbacks),
                "idle_phases": sorted(progress.updates.keys() - counting.phases),
                "is_finite": all(each.isfinite().all() for each in weights),
                "speaks": spoke_on_the_card and bool(np.abs(speech.samples).max() > 0),
                "is_judged": math.isfinite(scores.cer + scores.naturalness),
                "stages": {stage: summary(each) for stage, each in counting.steps.items()},
            }
    return {"precisions": seen, "lacking": card.lacking}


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
    with on_a_card(gigabytes=sum(peaks) / 2e9, spills=True) as card:
        train(folder, name, "tight", sizes := Sizes(), **{"data.validation_clips": 2})
    evaluations = support.metrics(folder / "tight", "evaluation")
    return {
        "peaks": peaks,
        "most_items": sizes.most_items,
        "has_spilled": card.memory.has_spilled,
        "status": support.summary(folder / "tight")["status"],
        "fewest_values": min(sum(isinstance(v, float) for v in e.values()) for e in evaluations),
        "warnings": [
            line for line in (folder / "tight/train.log").open() if "out of memory" in line.lower()
        ],
    }


def main(scenario, folder, arguments):
    logging.getLogger("tenuto").setLevel(logging.INFO)
    print(json.dumps(globals()[scenario](Path(folder), **json.loads(arguments))))


if __name__ == "__main__":
    main(*sys.argv[1:])
