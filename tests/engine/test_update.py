from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

from tenuto.engine import Loss
from tenuto.engine.runtime.hardware import choose_device, choose_precision
from tenuto.engine.update.optimizers import LossScale
from tenuto.errors import InputError
from tests.engine.toys import fit, gan, height, sequences, slope, weights
from tests.support import metrics, summary

HALVING = partial(ExponentialLR, gamma=0.5)


def test_a_scheduler_per_step_really_steps(tmp_path):
    recipe = slope(scheduler=HALVING)
    fit(recipe, tmp_path, steps=3, grad_accum_steps=2)
    assert height(recipe) == pytest.approx(0.1 + 0.05 + 0.025)


def test_a_lone_scheduler_per_epoch_steps_after_whole_epochs(tmp_path):
    recipe = slope(scheduler=HALVING, schedule_per="epoch")
    trainer = fit(recipe, tmp_path, steps=9)
    assert height(recipe) == pytest.approx(4 * 0.1 + 4 * 0.05 + 0.025)
    assert trainer.optimizers["sgd"].param_groups[0]["lr"] == pytest.approx(0.025)


def test_a_stage_rate_and_a_part_factor_multiply_the_schedule(tmp_path):
    recipe = slope(scheduler=HALVING, rate_factors={"layer": 2})
    fit(replace(recipe, stages=[replace(recipe.stages[0], rate=lambda at: at)]), tmp_path, steps=2)
    assert height(recipe) == pytest.approx(0.2 * 0.25 + 0.1 * 0.75)


def test_a_rise_is_counted_in_steps_of_its_stage_across_a_resume(tmp_path):
    for steps, factors in [(2, [1 / 6, 3 / 6]), (5, [1 / 6, 3 / 6, 5 / 6, 1, 1])]:
        recipe = slope()
        first = replace(recipe.stages[0], name="first", max_steps=1)
        rising = replace(recipe.stages[0], rate=lambda _: 2, rise_steps=3)
        fit(replace(recipe, stages=[first, rising]), tmp_path, steps=1 + steps)
        assert height(recipe) == pytest.approx(0.1 + 0.2 * sum(factors))


def test_each_optimizer_has_its_own_clipping(tmp_path):
    recipe = gan(sequences([4]))
    clipped = replace(recipe.optimizers["critic"], clip_norm=0.01)
    before = weights(recipe)
    fit(replace(recipe, optimizers={**recipe.optimizers, "critic": clipped}), tmp_path, steps=1)

    def moved(part):
        changes = [(t - before[n]).flatten() for n, t in weights(recipe).items() if part in n]
        return float(torch.cat(changes).norm())

    (line,) = metrics(tmp_path, "train")
    assert line["critic/grad_norm/critic"] > 0.1
    assert moved("critic") == pytest.approx(0.1 * 0.01, rel=1e-3)
    assert moved("generator") == pytest.approx(
        0.1 * line["generator/grad_norm/generator"], rel=1e-3
    )


def test_a_weight_of_zero_is_logged_but_not_trained_on(tmp_path):
    recipe = slope(lambda weight, _: {"loss": -weight, "watched": Loss(weight * 50 + 7, weight=0)})
    fit(recipe, tmp_path, steps=1)
    assert height(recipe) == pytest.approx(0.1)
    assert metrics(tmp_path, "train")[0]["climb/watched"] == 7


def flagged(weight, context):
    context.flag("the moon is wrong", context.batch == 1)
    return {"loss": -weight}


FAULTS = {
    "loss loss is nan": lambda w, c: {"loss": -w * (torch.nan if c.batch == 1 else 1)},
    "gradient of optimizer sgd": lambda w, c: {
        "loss": (w - w.detach()).sqrt() if c.batch == 1 else -w
    },
    "the moon is wrong": flagged,
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_bad_update_is_skipped_and_logged(tmp_path, reason):
    recipe = slope(FAULTS[reason], scheduler=HALVING)
    fit(replace(recipe, item_names=lambda batch: [f"clip-{batch.item():g}"]), tmp_path, steps=3)
    assert height(recipe) == pytest.approx(0.1 + 0.05)
    assert (summary(tmp_path)["updates"], summary(tmp_path)["skipped"]) == ({"climb": 2}, 1)
    (skip,) = metrics(tmp_path, "skip")
    assert skip["step"] == 2
    assert reason in skip["reason"]
    assert "clip-1" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_half_precision_computes_in_half_and_follows_fp32(tmp_path, precision, dtype):
    data, seen = sequences([3, 5, 2, 4]), set()
    exact, half = gan(data), gan(data)
    half.parts["generator"].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    fit(exact, tmp_path / "exact", steps=4, grad_accum_steps=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tenuto.engine.update.optimizers.LossScale", partial(LossScale, 256.0))
        fit(half, tmp_path / "half", steps=4, grad_accum_steps=2, precision=precision)
    assert seen == {dtype}
    torch.testing.assert_close(weights(half), weights(exact), rtol=0, atol=0.01)


def test_an_fp16_overflow_lowers_only_its_own_optimizers_scale(tmp_path):
    recipe = gan(sequences([4]), build=partial(torch.optim.SGD, lr=1e-7))
    critic, generator = recipe.stages[0].phases
    quiet = replace(critic, loss=lambda c: {"loss": critic.loss(c)["loss"].float() / 100})
    loud = replace(generator, loss=lambda c: {"loss": c["fake"].float().square().mean() * 1e3})
    stage = replace(recipe.stages[0], phases=[quiet, loud])
    progress = fit(replace(recipe, stages=[stage]), tmp_path, steps=20, precision="fp16").progress
    (line,) = metrics(tmp_path, "train")
    assert progress.skipped.keys() == {"generator"}
    assert line["critic/loss_scale/critic"] == 2**16
    assert line["generator/loss_scale/generator"] == 2 ** (16 - progress.skipped["generator"])


def test_the_loss_scale_recovers_and_never_reaches_zero():
    scale = LossScale()
    for _ in range(100):
        scale.record_overflow(scale.value)
    assert scale.value == 1
    for _ in range(LossScale.GROW_AFTER):
        scale.record_update()
    assert scale.value == 2


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "fp16"), ((8, 6), "bf16")])
def test_precision_follows_the_card(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_precision("auto", torch.device("cuda")) == expected
    assert choose_precision("auto", torch.device("cpu")) == "fp32"


@pytest.mark.parametrize("name", ["cuda:99", "tpu", "cuda:x"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match="device"):
        choose_device(name)
