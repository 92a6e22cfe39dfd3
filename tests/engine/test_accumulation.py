from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from tenuto.engine import Loss, Optimizer, Phase, Recipe, Shared, Stage
from tests.engine import toys
from tests.engine.toys import fit, gan, joined, sequences, weights
from tests.support import assert_same_tensors, metrics

ORDERS = ["alternating", "simultaneous"]


def descend(module, loss):
    gradients = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    pairs = list(zip(module.parameters(), gradients, strict=True))
    return lambda: [weight.data.sub_(0.1 * gradient) for weight, gradient in pairs]


def by_hand(batches, order):
    recipe = gan(batches)
    generator, critic = recipe.parts["generator"], recipe.parts["critic"]
    for batch in batches:
        fake = generator(batch["noise"])
        step_critic = descend(critic, toys.critic_loss(critic, batch, fake.detach()))
        if order == "alternating":
            step_critic()
        adversarial, distance = toys.generator_losses(critic, batch, fake)
        descend(generator, adversarial + 3 * distance)()
        if order == "simultaneous":
            step_critic()
    return weights(recipe)


def test_a_phase_that_shares_a_turn_sees_the_weights_from_before_it(tmp_path):
    recipe = gan(batches := sequences([3, 4]))
    critic, generator = recipe.stages[0].phases
    stage = replace(recipe.stages[0], phases=[critic, replace(generator, shares_turn=True)])
    fit(replace(recipe, stages=[stage]), tmp_path, epochs=1)
    torch.testing.assert_close(weights(recipe), by_hand(batches, "simultaneous"), rtol=0, atol=1e-6)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("sizes", [[1, 5, 2, 7], [3, 1, 4, 2, 6, 1]], ids=["full", "short last"])
def test_a_window_equals_one_large_batch(tmp_path, order, sizes):
    small = sequences(sizes)
    large = [joined(small[start : start + 4]) for start in range(0, len(small), 4)]
    accumulated, whole = gan(small, order), gan(large, order)
    fit(accumulated, tmp_path / "a", epochs=3, grad_accum_steps=4, log_every=1)
    fit(whole, tmp_path / "b", epochs=3, log_every=1)
    for actual in (accumulated, whole):
        torch.testing.assert_close(weights(actual), by_hand(large * 3, order), rtol=0, atol=1e-6)
    logged = [[line["generator/distance"] for line in metrics(tmp_path / r, "train")] for r in "ab"]
    assert logged[0] == pytest.approx(logged[1], abs=1e-5)


def test_the_two_orders_differ():
    batches = sequences([4, 4])
    first, second = (by_hand(batches, order)["generator.0.weight"] for order in ORDERS)
    assert (first - second).abs().max() > 1e-3


@pytest.mark.parametrize("order", ORDERS)
def test_skipped_micro_batches_do_not_dilute_the_rest(tmp_path, order):
    batches = sequences([2, 5, 3, 4])
    recipe = gan(batches, order)
    stage = recipe.stages[0]
    picky = [
        replace(
            phase, loss=lambda c, loss=phase.loss: None if len(c.batch["real"]) == 5 else loss(c)
        )
        for phase in stage.phases
    ]
    fit(
        replace(recipe, stages=[replace(stage, phases=picky)]),
        tmp_path,
        steps=1,
        grad_accum_steps=4,
    )
    expected = by_hand([joined([batches[0], *batches[2:]])], order)
    torch.testing.assert_close(weights(recipe), expected, rtol=0, atol=1e-6)


def test_counts_that_only_the_forward_pass_knows(tmp_path):
    def loss(weight, context):
        index = context.batch.item()
        return {"found": Loss(-weight * index, count=index), "plain": -weight}

    recipe = toys.slope(loss)
    fit(recipe, tmp_path, steps=1, grad_accum_steps=4)
    assert toys.height(recipe) == pytest.approx(0.1 * ((1 + 4 + 9) / 6 + 1))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(("moving", "still"), [("generator", "critic"), ("critic", "generator")])
def test_no_weight_moves_under_a_phase_that_does_not_own_it(tmp_path, order, window, moving, still):
    recipe = gan(sequences([2, 3, 4]), order, build=torch.optim.AdamW)
    phase = next(phase for phase in recipe.stages[0].phases if phase.name == moving)
    # With the graph, so that each loss really reaches the other player's weights.
    stage = Stage("main", [replace(phase, uses=["fake"], reads=[])], order=order)
    before = weights(recipe)
    fit(replace(recipe, stages=[stage]), tmp_path, steps=3, grad_accum_steps=window)
    for name, tensor in weights(recipe).items():
        assert torch.equal(tensor, before[name]) == name.startswith(still), name
    assert all(w.grad is None for part in recipe.parts.values() for w in part.parameters())


def test_one_pass_of_the_critic_can_serve_both_players(tmp_path):
    batches = sequences([1, 5, 2])
    recipe = gan(batches)
    critic, calls = recipe.parts["critic"], []

    def score(context):
        calls.append(context.step)
        return critic(context.batch["real"]), critic(context["fake"])

    def judge(context):
        real, fake = context["scores"]
        return {"loss": (real - 1).square().mean() + fake.square().mean()}

    def fool(context):
        distance = toys.per_frame((context["fake"] - context.batch["real"]).abs(), context.batch)
        adversarial = (context["scores"][1] - 1).square().mean()
        return {"adversarial": adversarial, "distance": Loss(distance, 3.0, per="frames")}

    phases = [
        Phase("generator", fool, ["generator"], uses=["fake", "scores"]),
        Phase("critic", judge, ["critic"], uses=["scores"]),
    ]
    shared = {**recipe.shared, "scores": Shared(score, ["critic"], uses=["fake"])}
    stages = [Stage("main", phases, order="simultaneous")]
    fit(replace(recipe, shared=shared, stages=stages), tmp_path, steps=1, grad_accum_steps=3)
    assert calls == [0, 0, 0]
    expected = by_hand([joined(batches)], "simultaneous")
    torch.testing.assert_close(weights(recipe), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("window", "passes"), [(1, 1), (3, 6)])
def test_a_replay_repeats_the_noise_and_advances_no_buffer(tmp_path, window, passes):
    def make_generator():
        torch.manual_seed(2)
        return nn.Sequential(spectral_norm(nn.Linear(3, 3)), nn.BatchNorm1d(3), nn.Dropout(0.5))

    generator, critic, seen, calls = make_generator(), nn.Linear(3, 1), {}, []
    batches = [torch.randn(size, 3) for size in (4, 6, 5)][:window]

    def generate(context):
        calls.append(None)
        return generator(context.batch) + torch.randn(len(context.batch), 3)

    def loss(name, context):
        seen.setdefault(name, []).append(context["fake"].detach())
        return {"loss": critic(context["fake"]).square().mean()}

    phases = [
        Phase("critic", lambda c: loss("critic", c), ["critic"], reads=["fake"]),
        Phase("generator", lambda c: loss("generator", c), ["generator"], uses=["fake"]),
    ]
    parts = {"generator": generator, "critic": critic}
    optimizers = {name: Optimizer([name], toys.SGD) for name in parts}
    shared = {"fake": Shared(generate, ["generator"])}
    recipe = Recipe(parts, optimizers, [Stage("main", phases)], batches, shared)
    fit(recipe, tmp_path, steps=1, grad_accum_steps=window)

    assert len(calls) == passes
    assert torch.equal(torch.cat(seen["critic"]), torch.cat(seen["generator"]))
    once = make_generator()
    for batch in batches:
        once(batch)
    assert_same_tensors(dict(generator.named_buffers()), dict(once.named_buffers()))
