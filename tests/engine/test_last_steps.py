"""Faults outside the steps: in an evaluation, in the rehearsal, and as the run ends."""

from dataclasses import replace

import pytest
import torch

from tenuto.engine import Audio, Callback, Evaluation, Review
from tenuto.errors import InputError, TrainingFailedError
from tests.engine.toys import fit, gan, height, sequences, slope
from tests.support import metrics, summary


def no_memory(*_):
    return torch.empty(2**60)


def test_an_evaluation_that_does_not_fit_is_split_and_gives_the_same_mean(tmp_path):
    def measure(context):
        return no_memory() if len(context.batch) > 2 else {"mean": context.batch.mean()}

    evaluation = Evaluation([torch.arange(7.0), torch.tensor([11.0])], measure, ["mean"])
    fit(replace(slope(), evaluation=evaluation), tmp_path, steps=1, rehearse=True)
    assert [line["validation/mean"] for line in metrics(tmp_path, "evaluation")] == [4, 4]


@pytest.mark.parametrize("part", ["measure", "media", "review", "glance"])
def test_no_memory_in_any_part_of_an_evaluation_costs_only_that_part(tmp_path, part, caplog):
    recipe = gan(sequences([2]))
    evaluation = replace(recipe.evaluation, review=lambda _: Review())
    recipe = replace(recipe, evaluation=replace(evaluation, **{part: no_memory}))
    fit(recipe, tmp_path, steps=3, rehearse=True)
    assert (summary(tmp_path)["status"], summary(tmp_path)["step"]) == ("finished", 3)
    assert ("validation/distance" in metrics(tmp_path, "evaluation")[-1]) == (part != "measure")
    assert "Step 3: out of memory" in caplog.text


def test_no_memory_elsewhere_ends_the_run_with_a_fix(tmp_path):
    greedy = type("Greedy", (Callback,), {"on_step_end": no_memory})
    with pytest.raises(TrainingFailedError, match=r"Out of memory at step 1\. Free some"):
        fit(slope(), tmp_path, [greedy()], steps=3)


def test_steps_that_wreck_the_model_in_the_rehearsal_name_the_learning_rate(tmp_path):
    recipe = slope()
    recipe = replace(recipe, export=lambda _: [0][int(height(recipe) > 0)])
    with pytest.raises(InputError, match=r"^learning_rate: the rehearsal's few steps wrecked"):
        fit(recipe, tmp_path, steps=3, rehearse=True)
    assert height(recipe) == 0


def overflowing(kind, limit):
    """Its weight stays finite, but past `limit` nothing that is made of it does."""

    def loss(weight, context):
        return {"loss": -weight * (torch.nan if kind == "loss" and weight > limit else 1)}

    def value(wanted):
        return torch.tensor(torch.inf if kind == wanted and height(recipe) > limit else 0.0)

    recipe = slope(loss)
    evaluation = Evaluation(
        [torch.zeros(1)],
        lambda _: {"error": value("metric"), "never": torch.tensor(torch.nan)},
        ["error", "never"],
        lambda: {"speech": Audio(value("sound").expand(9), 8000)},
    )
    return replace(recipe, evaluation=None if kind == "loss" else evaluation)


@pytest.mark.parametrize("kind", ["metric", "sound", "loss"])
def test_a_run_that_diverges_in_its_last_steps_is_rolled_back(tmp_path, kind):
    recipe = overflowing(kind, 0.55)
    fit(recipe, tmp_path, steps=8)
    assert (summary(tmp_path)["status"], summary(tmp_path)["rollbacks"]) == ("finished", 2)
    assert height(recipe) == pytest.approx(8 * 0.05)


def test_it_fails_if_no_rollback_helps(tmp_path):
    with pytest.raises(TrainingFailedError, match="finished model gives NaN or infinity for error"):
        fit(overflowing("metric", 0), tmp_path, steps=2)
    assert summary(tmp_path)["status"] == "failed"
