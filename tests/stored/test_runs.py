"""A run that an earlier Tenuto left half done goes on here as it did there."""

import json
import shutil

import numpy as np
import pytest
import torch

import tenuto
from tenuto.engine import Callback, Checkpoint
from tests.data.editing import add_clips, held_out
from tests.stored.runs import WENT_ON, losses_after, unpack
from tests.support import assert_same_tensors, summary

FORMATS = {
    "vits": "piper",
    "vits-fine-tune": "piper",
    "vits-rebuilding": "coqui",
    "styletts2": "styletts2",
    "xtts": "xtts",
}
# As for the stored curves.
TOLERANCES = {"styletts2": 3e-2}


def moments(optimizers):
    """Adam's state, from each optimizer's `state_dict`."""
    return {
        (name, weight, kind): tensor.clone()
        for name, optimizer in optimizers.items()
        for weight, state in optimizer["state"].items()
        for kind, tensor in state.items()
    }


class FirstStep(Callback):
    """What the first step starts from."""

    step = None

    def on_step_start(self, trainer):
        if self.step is None:
            self.step = trainer.progress.step
            weights = torch.nn.ModuleDict(trainer.recipe.parts).state_dict()
            self.weights = {name: tensor.clone() for name, tensor in weights.items()}
            self.moments = moments({n: each.state_dict() for n, each in trainer.optimizers.items()})


@pytest.mark.parametrize("name", FORMATS)
def test_it_resumes_to_its_end_and_speaks_and_exports(name, dataset, tmp_path):
    run, first = unpack(name, tmp_path), FirstStep()
    left, earlier_metrics = Checkpoint.latest(run), (run / "metrics.jsonl").read_text()
    weights, optimizers = left.weights(), left.training_state()["optimizers"]
    assert summary(run)["status"] == "interrupted"

    tenuto.train(dataset, run, callbacks=[first])

    assert first.step == left.step > 0
    assert_same_tensors(first.weights, weights)
    assert first.moments
    assert_same_tensors(first.moments, moments({n: o["optimizer"] for n, o in optimizers.items()}))
    assert (run / "metrics.jsonl").read_text().startswith(earlier_metrics)
    assert summary(run)["status"] == "finished"
    found, expected = losses_after(left.step, run), json.loads(WENT_ON.read_text())[name]
    assert found.keys() == expected.keys()
    share = TOLERANCES.get(name, 1e-3)
    for step, losses in expected.items():
        assert found[step].keys() == losses.keys()
        for key, value in losses.items():
            bounds = {"rel": 1e-4} if "learning_rate" in key else {"rel": share, "abs": share / 20}
            assert found[step][key] == pytest.approx(value, **bounds), (step, key)

    exported = tenuto.export(run, FORMATS[name], tmp_path / "export")
    for voice in (run, exported):
        samples = tenuto.say(voice, "Hello.").samples
        assert np.isfinite(samples).all()
        assert samples.std() > 0


@pytest.mark.parametrize("name", ["vits", pytest.param("xtts", marks=pytest.mark.full)])
def test_it_goes_on_with_changed_clips_and_holds_out_the_same(name, dataset, tmp_path):
    data = shutil.copytree(dataset, tmp_path / "data")
    manifest = data / "metadata.csv"
    manifest.write_text(manifest.read_text().replace("One, two.", "One, one."))
    # Of these names, some would be chosen for validation before the run's own.
    add_clips(data, range(6, 26))
    run = unpack(name, tmp_path)
    tenuto.train(data, run, steps=summary(run)["step"] + 2 + (name == "xtts"))
    assert summary(run)["status"] == "finished"
    assert "The data has changed" in (run / "train.log").read_text()
    assert held_out(run) == ["c4"]
