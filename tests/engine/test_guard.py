import math
import random
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tenuto.engine import Callback, Checkpoint, Loss, Optimizer, Phase, Recipe, Stage, Watch
from tenuto.engine.guard.trends import Trend
from tenuto.errors import TrainingFailedError
from tests.engine.toys import ADAM, fit, height, slope, weights
from tests.support import assert_same_tensors, metrics, summary


class Fault(Callback):
    """Active from `step` on, until the run has rolled back `rollbacks` times."""

    def __init__(self, step, rollbacks=math.inf):
        self.step, self.rollbacks = step, rollbacks

    def age(self, context):
        return max(context.step - self.step + 1, 0) if self.rollbacks > 0 else 0

    def on_rollback(self, trainer, reason):
        self.rollbacks -= 1


def nan_while(fault):
    return lambda weight, context: {"loss": -weight * (math.nan if fault.age(context) else 1)}


def watching(recipe):
    (stage,) = recipe.stages
    phase = replace(stage.phases[0], watch={"kl": Watch()})
    return replace(recipe, stages=[replace(stage, phases=[phase])])


def with_batch_norm(batches):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    phase = Phase("fit", lambda context: {"loss": net(context.batch).square().mean()}, ["adam"])
    return Recipe(
        {"net": net}, {"adam": Optimizer(["net"], ADAM)}, [Stage("main", [phase])], batches
    )


def test_nan_reaches_no_weight_buffer_or_optimizer_state(tmp_path):
    first, second = torch.randn(2, 4, 2)
    clean, hit = with_batch_norm([first, second]), with_batch_norm([first, first / 0, second])
    states = [
        fit(recipe, tmp_path / name, epochs=1).optimizers["adam"].state_dict()["state"]
        for name, recipe in [("clean", clean), ("hit", hit)]
    ]
    assert_same_tensors(weights(hit), weights(clean))
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spoil", "place"),
    [
        (lambda net: net[1].register_forward_hook(lambda *a: a[2] / 0), "the output of net.1"),
        (lambda net: net[0].bias.register_hook(lambda g: g / 0), "the gradient of net.0.bias"),
    ],
)
def test_the_log_names_the_first_module_that_went_bad(tmp_path, spoil, place):
    recipe = with_batch_norm([torch.randn(4, 2)])
    spoil(recipe.parts["net"])
    fit(recipe, tmp_path, steps=1)
    assert f"first bad value: {place}" in metrics(tmp_path, "skip")[0]["reason"]


@pytest.mark.parametrize("size", [1, 3])
def test_an_item_that_keeps_failing_is_set_aside(tmp_path, size):
    recipe = slope(lambda weight, context: {"loss": (-weight / (context.batch != 4)).mean()})
    names = lambda batch: [f"clip-{value:g}" for value in batch]  # noqa: E731
    recipe = replace(recipe, data=torch.arange(6.0).split(size), item_names=names)
    progress = fit(recipe, tmp_path, epochs=20).progress
    assert (summary(tmp_path)["set_aside"], progress.skipped) == (["clip-4"], {"climb": 2})
    assert progress.updates == {"climb": 100 if size == 1 else 38}
    assert "Set aside clip-4" in (tmp_path / "train.log").read_text()


def test_repeated_skips_roll_back_and_the_run_finishes(tmp_path):
    recipe = slope(nan_while(fault := Fault(25, rollbacks=1)))
    recipe = replace(recipe, item_names=lambda batch: [str(batch)])
    fit(recipe, tmp_path, [fault], steps=40, checkpoint_every=10, log_every=1)
    assert height(recipe) == pytest.approx(4.0)
    assert (summary(tmp_path)["rollbacks"], summary(tmp_path)["set_aside"]) == (1, [])
    (line,) = metrics(tmp_path, "rollback")
    assert (line["from_step"], line["to_step"], line["change"]) == (33, 20, "a new data order")
    assert [line["step"] for line in metrics(tmp_path, "train")] == list(range(1, 41))


def test_a_lasting_fault_tries_order_then_precision_then_rate_and_gives_up(tmp_path):
    options = {
        "steps": 99,
        "checkpoint_every": 10,
        "precision": "bf16",
        "rehearse": True,
        "keep_checkpoints": 9,
    }
    with pytest.raises(
        TrainingFailedError, match=r"loss is nan.*Good checkpoints.*step-"
    ) as caught:
        fit(slope(nan_while(Fault(45))), tmp_path, **options)
    assert (caught.value.exit_code, summary(tmp_path)["status"]) == (3, "failed")
    tried = [(each["to_step"], each["change"]) for each in summary(tmp_path)["recoveries"]]
    assert tried == [
        (40, "a new data order"),
        (40, "a new data order, and fp32 for bf16"),
        (30, "a new data order, and 0.5 times the learning rate"),
        (30, "a new data order, and 0.25 times the learning rate"),
    ]
    assert Checkpoint.latest(tmp_path).step == 40
    fit(mended := slope(), tmp_path, **options)
    # Steps 31 to 40 stand from the last try, at a quarter of the rate.
    assert height(mended) == pytest.approx(89 * 0.1 + 10 * 0.025)


def test_going_further_back_keeps_the_first_choice(tmp_path):
    class Everywhere(Fault):
        def on_rollback(self, trainer, reason):
            self.step = 0

    fault = Everywhere(32)
    with pytest.raises(TrainingFailedError):
        fit(slope(nan_while(fault)), tmp_path, [fault], steps=99, checkpoint_every=10)
    assert Checkpoint.latest(tmp_path).step == 20
    assert Checkpoint(tmp_path / "abandoned/step-30").weights()["layer.weight"] == pytest.approx(3)


def test_a_rollback_passes_over_a_damaged_checkpoint(tmp_path):
    class Damaging(Fault):
        def on_stage_start(self, trainer):
            (tmp_path / "checkpoints/step-0/model.safetensors").write_bytes(b"")

    fault = Damaging(8, rollbacks=1)
    fit(slope(nan_while(fault)), tmp_path, [fault], steps=20, checkpoint_every=10)
    assert summary(tmp_path)["recoveries"][0]["to_step"] == 10


def test_a_rollback_really_changes_the_order_and_the_rate(tmp_path):
    fault, seen = Fault(0, rollbacks=2), {}

    def loss(weight, context):
        seen.setdefault(fault.rollbacks, {})[context.step] = context.batch.item()
        return nan_while(fault)(weight, context)

    fit(recipe := slope(loss, batches=8), tmp_path, [fault], steps=8)
    assert len({tuple(order.values()) for order in seen.values()}) == 3
    assert height(recipe) == pytest.approx(8 * 0.05)


def test_a_slow_rise_rolls_back_to_before_it_began(tmp_path):
    fault = Fault(400, rollbacks=1)

    def loss(weight, context):
        kl = 2 + 0.2 * torch.randn(()) + 0.01 * fault.age(context)
        return {"loss": -weight, "kl": Loss(kl, weight=0)}

    fit(watching(slope(loss)), tmp_path, [fault], steps=900, checkpoint_every=25)
    (rollback,) = summary(tmp_path)["recoveries"]
    assert "climb/kl rose from 2" in rollback["reason"]
    assert 100 <= rollback["to_step"] <= 400 < 600 < rollback["from_step"]
    assert len(list((tmp_path / "abandoned").iterdir())) == 1


@pytest.mark.parametrize("watch_losses", [True, False])
def test_a_lasting_rise_ends_the_run_unless_it_is_accepted(tmp_path, watch_losses):
    jump = lambda w, c: {"loss": -w, "kl": Loss(w * 0 + (c.step >= 100) * 50 + 1)}  # noqa: E731
    with pytest.raises(TrainingFailedError, match="kl rose") if watch_losses else nullcontext():
        fit(watching(slope(jump)), tmp_path, steps=200, watch_losses=watch_losses, max_rollbacks=1)
    assert summary(tmp_path)["status"] == ("failed" if watch_losses else "finished")


def test_a_stage_change_is_no_rise(tmp_path):
    recipe = watching(
        slope(lambda w, c: {"loss": -w, "kl": Loss(w * 0 + (c.step >= 150) * 50 + 1)})
    )
    stages = [replace(recipe.stages[0], name=name) for name in "ab"]
    fit(replace(recipe, stages=stages), tmp_path, steps=300)
    assert summary(tmp_path)["rollbacks"] == 0


@given(st.integers(0, 999), st.sampled_from([0.05, 0.5, 1.0]), st.sampled_from([-0.5, 0, 0.3]))
def test_noise_spikes_and_slow_healthy_drift_are_no_divergence(seed, noise, power):
    chance, trend = random.Random(seed), Trend(0)
    for step in range(1, 2000):
        spike = 100 if chance.random() < 0.05 else 1
        if trend.add(step, step**power * chance.lognormvariate(0, noise) * spike):
            assert trend.divergence(Watch()) is None


def test_a_rise_after_245000_steps_is_seen_with_little_history():
    chance, trend = random.Random(0), Trend(0)
    for step in range(1, 260_000):
        value = chance.gauss(1.5, 0.2) + max(step - 245_000, 0) / 2000
        if trend.add(step, value) and trend.divergence(Watch()):
            break
    assert 247_500 < step < 249_000
    assert 235_000 < trend.last_healthy_step(Watch()) < 245_200
    assert len(trend.blocks) < 400
    assert trend.divergence(Watch(after=step + 1)) is None


def test_a_collapsing_loss_scale_rolls_back(tmp_path):
    fault = Fault(30, rollbacks=1)

    def loss(weight, context):
        # The gradient doubles every third step, and the loss itself stays 0.
        steepness = 0.1 * 2 ** (fault.age(context) / 3)
        return {"loss": (weight - weight.detach()).half().float() * steepness}

    fit(slope(loss), tmp_path, [fault], steps=90, precision="fp16", checkpoint_every=10)
    (rollback,) = summary(tmp_path)["recoveries"]
    assert "loss scale of sgd fell from 65536 to 256" in rollback["reason"]
    assert rollback["to_step"] == 30


def test_a_poisoned_state_is_never_saved(tmp_path):
    class Poison(Callback):
        done = False

        def on_step_end(self, trainer, results):
            if trainer.progress.step == 20 and not self.done:
                self.done = True
                trainer.recipe.parts["layer"].weight.data.fill_(math.inf)

    fit(slope(), tmp_path, [Poison()], steps=25, checkpoint_every=10, keep_checkpoints=9)
    assert "layer.weight stopped being finite" in summary(tmp_path)["recoveries"][0]["reason"]
    saved = Checkpoint(tmp_path / "checkpoints/step-20").weights()["layer.weight"]
    assert saved.item() == pytest.approx(2.0)
