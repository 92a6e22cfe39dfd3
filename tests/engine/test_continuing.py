"""A run that goes on after its end, or on changed data."""

import signal
from dataclasses import replace

import pytest

from tenuto.engine import Callback, Checkpoint, DataChange, Evaluation
from tenuto.engine.guard.health import Trouble
from tenuto.errors import TrainingInterruptedError
from tests.engine.toys import fit, height, slope
from tests.support import metrics, summary

QUARTER = DataChange(share=0.25)


def falling(change=None, edition=0, aim=None, stages=("main",), **fields):
    """Its weight sums its rates, and is best at `aim`."""
    recipe = slope(batches=2)
    layer = recipe.parts["layer"]
    measure = lambda _: {"gap": (layer.weight.sum() - aim).abs()}  # noqa: E731
    return replace(
        recipe,
        stages=[replace(recipe.stages[0], name=n, rate=lambda done: 1 - done) for n in stages],
        evaluation=aim and Evaluation(recipe.data, measure, ["gap"]),
        data_edition=edition or int(bool(change)),
        data_change=change,
        **fields,
    )


def rates(run, after):
    lines = [line for line in metrics(run, "train") if line["step"] > after]
    return [line["climb/learning_rate/sgd"] for line in lines]


class At(Callback):
    def __init__(self, step, action):
        self._step, self._action = step, action

    def on_step_end(self, trainer, results):
        if trainer.progress.step == self._step:
            self._step = None
            self._action()


def interrupt(recipe, run, step, **settings):
    with pytest.raises(TrainingInterruptedError):
        fit(recipe, run, [At(step, lambda: signal.raise_signal(signal.SIGTERM))], **settings)


def trouble():
    raise Trouble("it went wrong", last_healthy_step=0)


def test_a_finished_run_learns_a_change_at_a_fresh_rate_and_then_rests(tmp_path):
    fit(falling(), tmp_path, steps=20, log_every=1)
    assert fit(falling(QUARTER), tmp_path, steps=20, log_every=1).progress.step == 30
    assert rates(tmp_path, 20) == pytest.approx([0.05 * (0.95 - n / 10) for n in range(10)])
    assert fit(falling(edition=1), tmp_path, steps=20).progress.step == 30
    # The next change is measured by the budget that was given, and so is a new budget.
    assert fit(falling(DataChange(0.04), 2), tmp_path, steps=20).progress.step == 34
    assert fit(falling(edition=2), tmp_path, steps=25).progress.step == 34
    assert "has already taken 34 steps" in (tmp_path / "train.log").read_text()
    assert fit(falling(QUARTER, 3), tmp_path, steps=36).progress.step == 36
    assert fit(falling(DataChange(), 4), tmp_path, steps=36).progress.step == 36
    assert Checkpoint.latest(tmp_path).data_edition == 4


@pytest.mark.parametrize(("stopped", "end"), [(10, 20), (18, 28)])
def test_an_unfinished_run_keeps_its_budget_unless_too_little_is_left(tmp_path, stopped, end):
    interrupt(falling(), tmp_path, stopped, steps=20)
    assert fit(falling(QUARTER), tmp_path, steps=20).progress.step == end


def test_a_budget_in_epochs_or_minutes_grows_too(tmp_path):
    fit(falling(), tmp_path / "epochs", epochs=10)
    assert fit(falling(QUARTER), tmp_path / "epochs", epochs=10).progress.step == 30
    assert fit(falling(edition=1), tmp_path / "epochs", epochs=10).progress.step == 30

    def capped(*arguments):
        recipe = falling(*arguments)
        return replace(recipe, stages=[replace(recipe.stages[0], max_steps=8)])

    fit(capped(), tmp_path / "capped", minutes=10)
    assert fit(capped(QUARTER), tmp_path / "capped", minutes=10).progress.step == 12
    used = fit(falling(), tmp_path / "timed", minutes=0.001).progress
    later = fit(falling(QUARTER), tmp_path / "timed", minutes=0.001).progress
    assert later.course.extended_to[1] > used.seconds + 0.06
    assert later.step > used.step
    assert fit(falling(edition=1), tmp_path / "timed", minutes=0.001).progress.step == later.step


def test_what_is_added_resumes_exactly_and_passes_the_stages_that_relearn(tmp_path):
    calls = []

    def staged(*arguments):
        recipe = falling(*arguments, stages="abc", relearns_from="b", on_data_change=calls.append)
        entered = [replace(s, on_enter=lambda s=s: calls.append(s.name)) for s in recipe.stages]
        return replace(recipe, stages=entered)

    for name in ("straight", "stopped"):
        fit(staged(), tmp_path / name, steps=12, log_every=1)
    calls.clear()
    fit(straight := staged(QUARTER), tmp_path / "straight", steps=12, log_every=1)
    assert [line["stage"] for line in metrics(tmp_path / "straight", "train")[12:]] == [*"bbbccc"]
    interrupt(staged(QUARTER), tmp_path / "stopped", 14, steps=12)
    fit(stopped := staged(None, 1), tmp_path / "stopped", steps=12)
    assert height(stopped) == height(straight)
    assert [call.data_edition for call in calls] == [1, 1]


def test_a_rollback_to_before_a_change_meets_it_again(tmp_path):
    calls = []
    interrupt(falling(), tmp_path, 18, steps=20)
    recipe = falling(QUARTER, on_data_change=lambda progress: calls.append(progress.step))
    progress = fit(recipe, tmp_path, [At(21, trouble)], steps=20).progress
    assert (calls, progress.step) == ([18, 0], 28)
    assert Checkpoint.latest(tmp_path).data_edition == 1


RANKED = {"best_metric": "gap", "evaluate_every": 2, "keep_checkpoints": 1, "checkpoints_gb": 1e-9}


def test_neither_pruning_nor_a_rollback_takes_a_finished_model_away(tmp_path):
    first = fit(falling(aim=0.4), tmp_path, steps=10, **RANKED).progress
    often = RANKED | {"checkpoint_every": 1}
    later = fit(falling(aim=0.4), tmp_path, [At(16, trouble)], steps=20, **often).progress
    assert summary(tmp_path)["recoveries"][0]["to_step"] == 10
    assert (later.best_step, later.best_value) == (first.best_step, first.best_value)
    kept = {path.name for path in tmp_path.glob("checkpoints/*")}
    assert kept == {f"step-{first.best_step}", "step-20"}


@pytest.mark.parametrize(("withdraws", "best"), [(False, 10), (True, 12)])
def test_the_best_is_measured_again_and_counts_unless_it_learned_what_is_withdrawn(
    tmp_path, withdraws, best
):
    assert fit(falling(aim=5), tmp_path, steps=10, **RANKED).progress.best_step == 10
    recipe = falling(DataChange(0.25, withdraws), aim=-5)
    progress = fit(recipe, tmp_path, steps=10, **RANKED).progress
    assert progress.best_step == best
    weight = Checkpoint(tmp_path / f"checkpoints/step-{best}").weights()["layer.weight"]
    assert progress.best_value == pytest.approx(5 + weight.item())
    assert height(recipe) == pytest.approx(0.5 + 0.125)
