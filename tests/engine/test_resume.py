import json
import os
import signal
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR, MultiStepLR
from torch.utils.data import DataLoader

from tenuto.engine import Callback, Checkpoint, Optimizer
from tenuto.engine.storage.state_file import load_state, save_state
from tenuto.errors import InputError, TrainingInterruptedError
from tests.engine.toys import ADAM, fit, gan, height, sequences, slope, weights
from tests.support import assert_same_tensors, metrics, summary

SETTINGS = {"steps": 14, "grad_accum_steps": 2, "log_every": 3, "evaluate_every": 4}


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_start(self, trainer):
        if trainer.progress.step + 1 == self.step:
            self.action()


def two_stages(entered):
    loader = DataLoader(sequences([2, 3, 1, 4, 2]), batch_size=None, shuffle=True)
    schedule = partial(MultiStepLR, milestones=[1, 3])
    recipe = gan(loader, build=ADAM, noisy=True, scheduler=schedule, schedule_per="epoch")
    stages = [replace(recipe.stages[0], name=n, on_enter=partial(entered.append, n)) for n in "ab"]
    return replace(recipe, stages=stages)


def without_times(run):
    lines = metrics(run, "train") + metrics(run, "evaluation")
    return [{key: line[key] for key in line if key != "wall_seconds"} for line in lines]


@pytest.mark.parametrize("step", [1, 3, 7, 8, 13])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_is_identical(tmp_path, step, number):
    fit(straight := two_stages([]), tmp_path / "straight", **SETTINGS)
    entered, run = [], tmp_path / "run"
    with pytest.raises(TrainingInterruptedError) as caught:
        fit(two_stages(entered), run, [At(step, partial(os.kill, os.getpid(), number))], **SETTINGS)
    assert caught.value.exit_code == 128 + number
    assert (summary(run)["status"], Checkpoint.latest(run).step) == ("interrupted", step)

    fit(resumed := two_stages(entered), run, **SETTINGS)
    assert_same_tensors(weights(resumed), weights(straight))
    assert without_times(run) == without_times(tmp_path / "straight")
    assert entered == ["a", "b"]


def test_a_crash_keeps_the_folder_and_logs_no_step_twice(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(slope(), tmp_path, [At(5, lambda: 1 / 0)], steps=6, checkpoint_every=3, log_every=1)
    assert summary(tmp_path)["status"] == "failed"
    fit(slope(), tmp_path, steps=6, log_every=1)
    assert [line["step"] for line in metrics(tmp_path, "train")] == [1, 2, 3, 4, 5, 6]


def test_a_finished_run_trains_on_only_with_a_larger_budget(tmp_path):
    fit(slope(), tmp_path, steps=3)
    assert fit(slope(), tmp_path, steps=3).progress.step == 3
    fit(longer := slope(), tmp_path, steps=5)
    assert height(longer) == pytest.approx(0.5)


def test_a_budget_in_epochs_survives_a_change_of_their_length(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(slope(), tmp_path, [At(25, lambda: 1 / 0)], epochs=10, checkpoint_every=4)
    progress = fit(slope(), tmp_path, epochs=10, grad_accum_steps=2).progress
    assert (progress.epoch, progress.step) == (10, 24 + 4 * 2)


def test_a_repeated_sigterm_still_saves(tmp_path):
    twice = [At(2, partial(os.kill, os.getpid(), signal.SIGTERM))] * 2
    with pytest.raises(TrainingInterruptedError):
        fit(slope(), tmp_path, twice, steps=9)
    assert Checkpoint.latest(tmp_path).step == 2


def test_a_new_learning_rate_applies_on_top_of_the_saved_schedule(tmp_path):
    def recipe(rate):
        build, halving = partial(torch.optim.SGD, lr=rate), partial(ExponentialLR, gamma=0.5)
        return replace(slope(), optimizers={"sgd": Optimizer(["layer"], build, scheduler=halving)})

    fit(recipe(0.1), tmp_path, steps=1)
    fit(changed := recipe(1.0), tmp_path, steps=3)
    assert height(changed) == pytest.approx(0.1 + 0.5 + 0.25)


def test_another_recipes_checkpoint_is_refused(tmp_path):
    fit(slope(), tmp_path, steps=1)
    with pytest.raises(InputError, match="another recipe: the optimizers were"):
        fit(gan(sequences([2])), tmp_path, steps=2)


def test_a_damaged_or_newer_checkpoint_is_named(tmp_path):
    fit(slope(), tmp_path, steps=1)
    folder = tmp_path / "checkpoints/step-1"
    content = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(content[:-1] + b"?")
    with pytest.raises(InputError, match=r"model\.safetensors: missing or damaged"):
        Checkpoint(folder).weights()
    (folder / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Checkpoint(folder)


def test_training_state_keeps_its_types_without_a_pickle(tmp_path):
    plain = {0: (1, [2.5, None]), "counts": Counter({3: 2}), "best": float("inf"), "tensor": True}
    save_state(tmp_path / "s", {"plain": plain, "array": np.arange(3), "step": torch.tensor(4.0)})
    loaded = load_state(tmp_path / "s")
    assert repr(loaded["plain"]) == repr(plain)
    assert repr(loaded["array"]) == repr(np.arange(3))
    assert torch.equal(loaded["step"], torch.tensor(4.0))
