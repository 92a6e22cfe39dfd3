import gc
import json
import re
import weakref
from dataclasses import replace

import pytest
import torch
from torch import nn

from tenuto.engine import Callback, Checkpoint, Evaluation, Progress, Trainer, TrainerSettings
from tenuto.engine.loop.budget import Budget
from tenuto.engine.storage.folder import RunFolder
from tenuto.errors import InputError
from tests.engine.toys import fit, gan, height, sequences, slope, weights
from tests.support import assert_same_tensors, contents, metrics, run_python, summary


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def __getattribute__(self, name):
        if name.startswith("on_"):
            return lambda *_: self.events.append(name.removeprefix("on_"))
        return super().__getattribute__(name)


def staged(recipe, **stages):
    return replace(
        recipe, stages=[replace(recipe.stages[0], name=n, **s) for n, s in stages.items()]
    )


def measuring(recipe, values):
    def measure(context):
        value = values.get(context.step)
        return {} if value is None else {"score": torch.tensor(float(value))}

    return replace(recipe, evaluation=Evaluation([torch.ones(1)], measure, ["score"]))


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in (run / "checkpoints").iterdir())


def test_callbacks_fire_once_each_and_nest(tmp_path):
    recorder = Recorder()
    fit(measuring(slope(batches=2), {}), tmp_path, [recorder], steps=3, evaluate_every="epoch")
    step, evaluation = ["step_start", "step_end"], ["evaluation_start", "evaluation_end"]
    assert recorder.events == [
        *["run_start", *evaluation, "checkpoint", "stage_start"],
        *[
            "epoch_start",
            "train_epoch_start",
            *step,
            *step,
            "train_epoch_end",
            *evaluation,
            "epoch_end",
        ],
        *["epoch_start", "train_epoch_start", *step, "train_epoch_end", "epoch_end"],
        *[*evaluation, "stage_end", "checkpoint", "run_end"],
    ]


def test_a_trainer_frees_its_optimizers_without_waiting_for_the_collector(tmp_path):
    # The first run of a process imports much, and what that leaves is not the trainer's.
    fit(slope(), tmp_path / "first", steps=1)
    gc.disable()
    try:
        trainer = Trainer(slope(), TrainerSettings(steps=2, device="cpu"), tmp_path / "second")
        trainer.fit()
        optimizer = weakref.ref(next(iter(trainer.optimizers.values())))
        del trainer
        assert optimizer() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("steps", "lengths"), [(3, [1, 1, 1]), (10, [2, 2, 6]), (100, [20, 5, 75])]
)
def test_stages_scale_to_the_steps(tmp_path, steps, lengths):
    recipe = staged(slope(), a={"share": 2}, b={"share": 2, "max_steps": 5}, c={"share": 6})
    fit(recipe, tmp_path, steps=steps, log_every=1)
    taken = [line["stage"] for line in metrics(tmp_path, "train")]
    assert [taken.count(name) for name in "abc"] == lengths


def test_the_time_left_heeds_stages_that_end_before_the_minutes():
    recipe = staged(slope(), a={"max_steps": 10}, b={"max_steps": 20})
    budget = Budget(recipe, TrainerSettings(minutes=60), 1, clock=None)
    for pace, left in ((2.0, 52), (1000.0, 3600)):
        budget.seconds_per_step = pace
        assert budget.seconds_left(Progress(stage="a", step=4)) == left


def test_too_few_steps_for_the_stages_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot reach every stage"):
        fit(staged(slope(), a={}, b={}), tmp_path, steps=1)


def test_minutes_include_the_set_up_and_scale_the_stages(tmp_path, monkeypatch):
    class Clock(Callback):
        now = 1020.0

        def monotonic(self):
            return self.now

        def on_step_start(self, trainer):
            self.now += 1

    monkeypatch.setattr("tenuto.engine.runtime.clock.time", clock := Clock())
    recipe = staged(slope(), a={"share": 1}, b={"share": 3})
    settings = TrainerSettings(minutes=2, log_every=1, rehearse=False)
    Trainer(recipe, settings, tmp_path, [clock], started_at=1000.0).fit()
    taken = [line["stage"] for line in metrics(tmp_path, "train")]
    assert 115 <= clock.now - 1000 <= 120
    assert taken.count("a") == pytest.approx(len(taken) / 4, abs=1)
    assert summary(tmp_path)["stop_reason"] == "time budget reached"
    assert len(saved_steps(tmp_path)) > 4


def test_stages_set_modes_and_freezing_and_evaluation_restores_them(tmp_path):
    recipe, seen = gan(sequences([2])), {}
    generator = recipe.parts["generator"]

    class Watch(Callback):
        def on_step_end(self, trainer, results):
            state = (generator.training, generator[0].weight.requires_grad)
            seen.setdefault(trainer.progress.stage, set()).add(state)

    still = {
        "phases": recipe.stages[0].phases[:1],
        "frozen": ["generator"],
        "eval_mode": ["generator"],
    }
    fit(staged(recipe, a=still, b={}, c=still), tmp_path, [Watch()], steps=6, evaluate_every=1)
    assert seen == {"a": {(False, False)}, "b": {(True, True)}, "c": {(False, False)}}
    assert generator[0].weight.requires_grad


@pytest.mark.parametrize(("best_is", "step"), [("lowest", 3), ("highest", 2)])
def test_the_best_checkpoint_is_kept_though_its_metric_starts_late(tmp_path, best_is, step):
    recipe = measuring(slope(), {2: 9, 3: 1, 4: "nan", 5: 4, 6: 5, 7: 6})
    options = {"best_metric": "score", "best_is": best_is, "keep_checkpoints": 2}
    fit(recipe, tmp_path, steps=7, evaluate_every=1, checkpoint_every=1, **options)
    assert {step, 6, 7} <= set(saved_steps(tmp_path)) < set(range(8))
    best = Checkpoint(tmp_path / summary(tmp_path)["best"]["checkpoint"])
    assert best.weights()["layer.weight"].item() == pytest.approx(0.1 * step)
    assert metrics(tmp_path, "evaluation")[4]["validation/score"] is None


def test_evaluation_repeats_exactly_and_does_not_disturb_training(tmp_path):
    data = sequences([3, 4])
    often, never = gan(data, noisy=True), gan(data, noisy=True)
    fit(often, tmp_path / "often", steps=5, evaluate_every=1)
    fit(replace(never, evaluation=None), tmp_path / "never", steps=5)
    assert_same_tensors(weights(often), weights(never))

    class Twice(Callback):
        def on_run_start(self, trainer):
            self.results = [trainer.evaluate(), trainer.evaluate()]

    fit(gan(data, noisy=True), tmp_path / "twice", [twice := Twice()], steps=0)
    assert twice.results[0] == twice.results[1] != {}


def test_a_run_of_no_steps_evaluates_and_saves(tmp_path):
    fit(measuring(slope(), {0: 3}), tmp_path, steps=0, best_metric="score")
    assert saved_steps(tmp_path) == [0]
    assert summary(tmp_path)["status"] == "finished"
    assert summary(tmp_path)["best"]["value"] == 3


@pytest.mark.parametrize(
    "event", [n for n in vars(Callback) if n.startswith("on_") and n != "on_rollback"]
)
def test_any_callback_can_save_and_the_run_resumes_from_there(tmp_path, event):
    class Stop(Exception):
        pass

    def save_then_die(trainer, *_):
        if not saved:
            saved.append(None)
            trainer.save_checkpoint()
            raise Stop

    def recipe():
        halving = lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)  # noqa: E731
        return measuring(
            staged(slope(None, 2, scheduler=halving, schedule_per="epoch"), a={}, b={}), {}
        )

    callback, saved = Callback(), []
    setattr(callback, event, save_then_die)
    with pytest.raises(Stop):
        fit(recipe(), tmp_path, [callback], steps=6)
    fit(resumed := recipe(), tmp_path, steps=6)
    assert height(resumed) == pytest.approx(0.1 * 2 + 0.05 + 0.05 * 2 + 0.025)


def test_training_lines_hold_means_and_totals_since_the_last(tmp_path):
    recipe = slope(lambda weight, context: {"loss": 0 * weight + context.batch.sum()})
    recipe = replace(
        recipe, count=lambda _: {"items": 1, "seconds": 2.5}, logged_counts=["seconds"]
    )
    fit(recipe, tmp_path, steps=4, log_every=3)
    lines = metrics(tmp_path, "train")
    assert [(x["step"], x["climb/loss"], x["seconds"]) for x in lines] == [(3, 1, 7.5), (4, 3, 2.5)]
    assert all(line["wall_seconds"] > 0 for line in lines)


def test_a_phase_that_never_updates_is_reported(tmp_path):
    fit(slope(lambda *_: None), tmp_path, steps=2)
    assert summary(tmp_path)["updates"] == {"climb": 0}
    assert "climb never updated" in (tmp_path / "train.log").read_text()


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path), pytest.raises(InputError, match="another process"):
        fit(slope(), tmp_path, steps=1)


@pytest.mark.parametrize("beside", ["notes.txt", "train.log", ".lock", "checkpoints/last.ckpt"])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "summary.json",
        "report.html",
        "recordings/1.wav",
        "evaluations/step-9.json",
        "checkpoints/step-9/a.pt",
    ],
)
def test_someone_elses_files_are_not_overwritten(tmp_path, name, beside):
    for path in (tmp_path / name, tmp_path / beside):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"status": "mine"}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"not a run, so .*{name.split('/')[0]}"):
        fit(slope(), tmp_path, steps=1)
    assert contents(tmp_path) == before


def test_a_start_that_failed_does_not_make_a_folder_a_run(tmp_path):
    with RunFolder(tmp_path):
        pass
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="not a run"):
        fit(slope(), tmp_path, steps=1)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_run_that_died_after_writing_its_settings_starts_again_beside_other_files(tmp_path):
    (tmp_path / "nohup.out").write_text("mine")
    with RunFolder(tmp_path) as folder:
        folder.write_config({"steps": 1})
    assert fit(slope(), tmp_path, steps=1).progress.step == 1
    assert (tmp_path / "nohup.out").read_text() == "mine"


def test_tied_weights_are_saved(tmp_path):
    recipe = slope()
    twin = nn.Linear(1, 1, bias=False)
    twin.weight = recipe.parts["layer"].weight
    recipe.parts["layer"].twin = twin
    fit(recipe, tmp_path, steps=1)
    assert Checkpoint.latest(tmp_path).weights()["layer.twin.weight"].item() == pytest.approx(0.1)


def test_a_terminal_gets_a_bar_with_the_time_left(tmp_path):
    script = "import sys; sys.stderr = sys.stdout; from tests.engine.toys import *; "
    shown = run_python(
        "-c",
        script + f"fit(slope(), {json.dumps(str(tmp_path))}, steps=3)",
        TTY_COMPATIBLE="1",
        TERM="xterm",
    )
    assert re.search(r"main, step 3.*100%.*0:00:00 left", shown)


def test_the_example_gan_learns_its_ring(tmp_path):
    run_python("examples/gan.py", tmp_path)
    first, *_, last = (line["validation/off_ring"] for line in metrics(tmp_path, "evaluation"))
    assert last < 0.2 < 1 < first
