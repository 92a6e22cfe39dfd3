"""StyleTTS 2's joint stage, with toy networks."""

from dataclasses import replace

import pytest
import torch

from tenuto.engine import Loss, Optimizer, Phase, Recipe, Shared, Stage
from tenuto.errors import StaleGraphError
from tests.engine.toys import SGD, count, critic_loss, fit, joined, mlp, sequences, weights

NAMES = ("predictor", "decoder", "critic", "speech_critic")


def make_parts():
    torch.manual_seed(3)
    return {name: mlp(1 if "critic" in name else 3) for name in NAMES}


def speak(parts, inputs):
    return parts["decoder"](parts["predictor"](inputs))


def long_items(batch):
    kept = batch["mask"].sum((1, 2)) >= 5
    return {name: tensor[kept] for name, tensor in batch.items()} if kept.any() else None


def main_loss(parts, batch, audio):
    return (parts["critic"](audio) - 1).square().mean() + (audio - batch["real"]).abs().mean()


def joint_recipe(data):
    parts = make_parts()

    def sample(context):
        kept = long_items(context.batch)
        return kept and (kept, speak(parts, -kept["noise"]))

    def slm_generator(context):
        if context["sample"] is None:
            return None
        _, audio = context["sample"]
        return {"loss": Loss((parts["speech_critic"](audio) - 1).square().mean(), count=len(audio))}

    def slm_critic(context):
        if context["sample"] is None:
            return None
        kept, audio = context["sample"]
        assert not audio.requires_grad
        return {"loss": Loss(critic_loss(parts["speech_critic"], kept, audio), count=len(audio))}

    def damp():
        for weight in parts["predictor"].parameters():
            weight.grad *= 0.25

    def judge(context):
        return {"loss": critic_loss(parts["critic"], context.batch, context["audio"])}

    def generate(context):
        return {"loss": main_loss(parts, context.batch, context["audio"])}

    phases = [
        Phase("critic", judge, ["critic"], reads=["audio"]),
        Phase("main", generate, ["predictor", "decoder"], uses=["audio"]),
        Phase("slm_generator", slm_generator, ["predictor"], uses=["sample"], edit_gradients=damp),
        Phase("slm_critic", slm_critic, ["speech_critic"], reads=["sample"], every=2),
    ]
    speaking = ["predictor", "decoder"]
    shared = {
        "audio": Shared(lambda context: speak(parts, context.batch["noise"]), speaking),
        "sample": Shared(sample, speaking),
    }
    optimizers = {name: Optimizer([name], SGD) for name in parts}
    return Recipe(parts, optimizers, [Stage("joint", phases)], data, shared, count=count)


def by_hand(batches):
    parts = make_parts()

    def descend(loss, names, rate=0.1):
        owned = [weight for name in names for weight in parts[name].parameters()]
        for weight, gradient in zip(owned, torch.autograd.grad(loss, owned), strict=True):
            weight.data -= rate * gradient

    for step, batch in enumerate(batches):
        audio = speak(parts, batch["noise"])
        descend(critic_loss(parts["critic"], batch, audio.detach()), ["critic"])
        descend(main_loss(parts, batch, audio), ["predictor", "decoder"])
        if kept := long_items(batch):
            audio = speak(parts, -kept["noise"])
            descend((parts["speech_critic"](audio) - 1).square().mean(), ["predictor"], 0.025)
            if step % 2 == 0:
                loss = critic_loss(parts["speech_critic"], kept, audio.detach())
                descend(loss, ["speech_critic"])
    return weights(replace(joint_recipe(batches), parts=parts))


@pytest.mark.parametrize("window", [1, 3])
def test_the_joint_stage_equals_its_hand_written_loop(tmp_path, window):
    small = sequences([1, 4, 1, 2, 1, 5, 1, 1, 3, 2, 1, 6])
    large = [joined(small[start : start + window]) for start in range(0, len(small), window)]
    usable = [long_items(batch) is not None for batch in large]
    assert 0 < sum(long_items(batch) is not None for batch in small) < len(small)

    recipe = joint_recipe(small)
    progress = fit(recipe, tmp_path, epochs=1, grad_accum_steps=window).progress

    torch.testing.assert_close(weights(recipe), by_hand(large), rtol=0, atol=1e-6)
    assert progress.updates == {
        "critic": len(large),
        "main": len(large),
        "slm_generator": sum(usable),
        "slm_critic": sum(usable[::2]),
    }
    assert progress.skipped == {}


def test_a_stale_graph_is_refused_at_the_start_with_both_phases(tmp_path):
    recipe = joint_recipe(sequences([2]))
    critic, main, slm_generator, _ = recipe.stages[0].phases
    stale = Stage("joint", [critic, main, replace(slm_generator, uses=["audio"])])
    with pytest.raises(StaleGraphError, match=r"'slm_generator' uses .* after phase 'main'"):
        fit(replace(recipe, stages=[stale]), tmp_path / "run", steps=1)
    assert not (tmp_path / "run").exists()
