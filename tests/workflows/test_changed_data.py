"""The same `train` command, after the dataset has changed."""

import shutil
import signal

import numpy as np
import pytest
import torch

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.errors import InputError, TrainingInterruptedError
from tests.data.editing import add_clips, correct, edit_rows, held_out, record, remove
from tests.models.xtts.models import SMALL
from tests.support import (
    LOOPBACK,
    QUICK,
    assert_same_tensors,
    contents,
    metrics,
    run_python,
    summary,
    write_dataset,
)

SETTINGS = QUICK | {
    "evaluate_first": False,
    "log_every": 1,
    "keep_checkpoints": 9,
    "data.validation_clips": 1,
}
LIGHT = {"recipe": "light", "architecture.discriminator_channels": 4}
MODELS = {
    "vits": ({"preset": "tiny", "steps": 3}, {}),
    "revoice": ({"steps": 4}, {}),
    "light": ({"steps": 4}, LIGHT),
    "styletts2": ({"model": "styletts2", "preset": "tiny", "steps": 5}, {}),
    "kokoro": ({"model": "kokoro", "preset": "tiny", "steps": 5}, {}),
    "xtts": ({"model": "xtts", "preset": "tiny", "steps": 4}, {"architecture": SMALL}),
}
KEPT_OF_THE_CLIPS = {
    "revoice": "revoicer.usual_hz",
    "styletts2": "references.mels",
    "xtts": "speakers.recordings",
}


@pytest.fixture
def data(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


@pytest.fixture
def command(data, tmp_path, request):
    def train(model="vits", callbacks=(), run="run", **changes):
        options, settings = MODELS[model]
        if "preset" not in options:
            options = options | {"base": request.getfixturevalue("tiny_run")}
        options = options | {"settings": SETTINGS | settings | changes, "callbacks": callbacks}
        return tenuto.train(data, tmp_path / run, **options)

    return train


class Watcher(Callback):
    """Notes the weights at the start, and the clips that are trained on."""

    def __init__(self, stop_at=None):
        self.clips, self._stop_at = {}, stop_at

    def on_run_start(self, trainer):
        recipe = trainer.recipe
        weights = torch.nn.ModuleDict(recipe.parts).state_dict()
        self.weights = {name: tensor.clone() for name, tensor in weights.items()}
        for phase in {phase.name: phase for s in recipe.stages for phase in s.phases}.values():
            object.__setattr__(phase, "loss", self._noting(phase.loss))

    def _noting(self, loss):
        def noted(context):
            self.clips |= {clip.name: clip.text for clip in context.batch.origin.clips}
            return loss(context)

        return noted

    def on_step_start(self, trainer):
        if trainer.progress.step + 1 == self._stop_at:
            signal.raise_signal(signal.SIGTERM)


def change_in_all_three_ways(data):
    correct(data, "c3", "One, three.")
    remove(data, "c0")
    add_clips(data, range(6, 26))


@pytest.mark.parametrize(
    "model",
    [
        *("vits", "revoice", "xtts"),
        *(pytest.param(name, marks=pytest.mark.full) for name in ("light", "styletts2", "kokoro")),
    ],
)
def test_a_finished_run_goes_on_after_all_three_changes(model, command, data, tmp_path):
    run, watcher = tmp_path / "run", Watcher()
    end = command(model).step
    weights, kept_apart = Checkpoint.latest(run).weights(), held_out(run)
    change_in_all_three_ways(data)
    record(data, "c5", 250, seconds=1.4)
    later = command(model, [watcher]).step

    assert end < later <= 2 * end
    assert summary(run)["status"] == "finished"
    assert_same_tensors(watcher.weights, weights)
    assert held_out(run) == kept_apart == ["c4"]
    assert not watcher.clips.keys() & {"c0", "c4"}
    assert any(int(name[1:]) > 5 for name in watcher.clips)
    assert watcher.clips.get("c3", "One, three.") == "One, three."
    log = (run / "train.log").read_text()
    assert "1 gone or left out (c0); 1 with another text (c3); 1 with other audio (c5); " in log
    assert "; 20 new (c6, c7," in log
    assert f"for up to {later - end} more steps, beyond the budget" in log
    stages = [line["stage"] for line in metrics(run, "train") if line["step"] > end]
    assert stages[0] == {"xtts": "gpt", "kokoro": "sound"}.get(model, stages[-1])
    if kept := KEPT_OF_THE_CLIPS.get(model):
        assert not torch.equal(Checkpoint.latest(run).weights()[kept], weights[kept])
    assert_same_tensors(Checkpoint(run / f"checkpoints/step-{end}").weights(), weights)
    assert np.isfinite(tenuto.say(run, "Hello.").samples).all()
    assert command(model).step == later


@pytest.mark.full
@pytest.mark.parametrize("model", ["revoice", "kokoro"])
def test_the_data_may_change_in_every_stage(model, command, data, tmp_path):
    """Each stop is followed by a change, which the rehearsal meets first."""
    run, step = tmp_path / "run", 0
    for number in range(MODELS[model][0]["steps"] - 1):
        with pytest.raises(TrainingInterruptedError):
            command(model, [Watcher(stop_at=step + 1)], rehearse=number == 2)
        step = summary(run)["step"]
        correct(data, "c3", "One" + ", two" * (number % 2 * 2) + ".")
        record(data, "c5", 300 + number, 1 + number / 10)
        remove(data, f"c{number + 5}" if number else "c0")
        add_clips(data, [number + 6])
    assert command(model).step > step
    assert (summary(run)["skipped"], held_out(run)) == (0, ["c4"])
    assert len(metrics(run, "data")) == MODELS[model][0]["steps"] - 1


class Killed(BaseException):
    pass


class Killer(Callback):
    def on_run_start(self, trainer):
        raise Killed


@pytest.mark.full
def test_a_kill_before_the_next_checkpoint_or_a_lost_note_changes_nothing(command, data, tmp_path):
    command()
    for name in ("killed", "undone"):
        shutil.copytree(tmp_path / "run", tmp_path / name)
    rows = (data / "metadata.csv").read_text()
    change_in_all_three_ways(data)
    for name in ("killed", "undone"):
        with pytest.raises(Killed):
            command(callbacks=[Killer()], run=name)
    assert command().step == command(run="killed").step == 6
    assert_same_tensors(*(Checkpoint.latest(tmp_path / n).weights() for n in ("run", "killed")))

    (tmp_path / "run/resume.json").unlink()
    assert (command().step, held_out(tmp_path / "run")) == (6, ["c4"])
    (data / "metadata.csv").write_text(rows)
    assert command(run="undone").step == 3


def another_speaker(data):
    edit_rows(data, lambda row: [row[0], "Bo" if row[0] == "c1" else "Ana", row[1]])


def other_recordings(data):
    for number in range(6):
        record(data, f"c{number}", 300 + number)


@pytest.mark.parametrize(
    ("change", "message", "has_a_note"),
    [
        (another_speaker, r"new speaker: Ana \(c0.*Bo \(c1\)", True),
        (lambda data: correct(data, "c1", "Go [[ʬa]]."), "text of c1 needs .*ʬ", True),
        (other_recordings, "another dataset", True),
        (other_recordings, "another dataset", False),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name_and_nothing_is_lost(
    data, tiny_run, tmp_path, change, message, has_a_note
):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    if not has_a_note:
        (run / "resume.json").unlink()
    before = contents(run)
    change(data)
    with pytest.raises(InputError, match=f"{message}.*--from RUN --out NEW"):
        tenuto.train(data, run)
    log = {run / "train.log": b""}
    assert contents(run) | log == before | log


def test_a_speaker_may_leave(command, data, tmp_path, caplog):
    shutil.rmtree(data)
    write_dataset(data, speakers=["Ana", "Bo"])
    end = command("revoice").step
    remove(data, "c0", "c2", "c4")
    assert command("revoice").step > end
    assert "No clip of Ana is left" in caplog.text
    for speaker in ("Ana", "Bo"):
        assert tenuto.say(tmp_path / "run", "Hello.", speaker=speaker).samples.any()


@pytest.mark.full
def test_two_ranks_take_up_a_change_together(command, data, tmp_path):
    command(best_metric="mel")
    add_clips(data, range(6, 12))
    run_python("-m", "tenuto", "train", data, f"--out={tmp_path}/run", "--devices=2", **LOOPBACK)
    assert (summary(tmp_path / "run")["status"], summary(tmp_path / "run")["step"]) == (
        "finished",
        6,
    )
    assert "Step 3, judged again: mel" in (tmp_path / "run/train.log").read_text()
