"""What each of two ranks runs under torchrun. It saves what that rank saw, for the tests."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

import tenuto
from tenuto.engine import Callback
from tenuto.engine.runtime import distributed
from tenuto.errors import TenutoError
from tests.engine import toys
from tests.engine.test_background_saves import Saves, disk_that_fails
from tests.engine.test_guard import Fault, with_batch_norm
from tests.engine.test_joint_stage import joint_recipe
from tests.engine.test_resume import At, two_stages
from tests.engine.toys import fit, gan, sequences, slope, weights

# Seven batches for two ranks: in the last step the second rank has none.
UNEVEN = [1, 4, 1, 2, 1, 5, 3]


def vits_gradients(data, run, batch_size):
    """The first step's gradients, with every clip given the same fixed noise."""
    gradients = {}

    class Capture(Callback):
        def on_run_start(self, trainer):
            def note(optimizer, *_):
                for group in optimizer.param_groups:
                    gradients[group["part"]] = torch.cat(
                        [w.grad.flatten() for w in group["params"]]
                    )

            for optimizer in trainer.optimizers.values():
                optimizer.register_step_pre_hook(note)

    def noise(like):
        _, channels, length = like.shape
        return (torch.arange(channels)[:, None] * 7.0 + torch.arange(length)).sin().expand_as(like)

    settings = {"batch_size": batch_size, "device": "cpu", "rehearse": False}
    settings |= {"architecture.text_dropout": 0, "architecture.duration_dropout": 0}
    with patch.multiple(torch, randn_like=noise, rand=lambda n, **_: torch.full((n,), 0.5)):
        tenuto.train(data, run, preset="tiny", steps=1, settings=settings, callbacks=[Capture()])
    return gradients


def gradient_sends(folder):
    """For each step, whether each bucket left during a backward pass."""
    steps, begin = [], distributed.Ranks.begin_adding

    class Count(Callback):
        def on_step_start(self, trainer):
            steps.append([])

    def noted(ranks, bucket):
        steps[-1].append(torch._C._current_graph_task_id() != -1)
        return begin(ranks, bucket)

    with patch.object(distributed.Ranks, "begin_adding", noted):
        fit(gan(sequences([2] * 12)), folder, [Count()], steps=3, grad_accum_steps=2)
    return steps


def saves_in_the_background(run, failures):
    """The steps that were announced, or the error, where only the first rank meets the disk."""
    seen = Saves()
    try:
        with disk_that_fails(failures):
            fit(slope(), run, [seen], steps=12, checkpoint_every=2, save_in_background=True)
    except TenutoError as error:
        return type(error).__name__
    return list(seen.announced_at)


def scenarios(folder, rank):
    yield "sends", gradient_sends(folder / "sends")
    for order in ("alternating", "simultaneous"):
        fit(recipe := gan(sequences(UNEVEN), order), folder / order, epochs=2, rehearse=True)
        yield order, weights(recipe)
    fit(recipe := joint_recipe(sequences(UNEVEN)), folder / "joint", epochs=1)
    yield "joint", weights(recipe)

    seen = []
    recipe = slope(lambda weight, c: seen.append(c.batch.item()) or {"loss": -weight}, batches=7)
    fit(recipe, folder / "shards", epochs=1, grad_accum_steps=2)
    yield "shards", seen

    fault = Fault(12, rollbacks=1)
    recipe = slope(lambda w, c: {"loss": -w * (torch.nan if rank and fault.age(c) else 1)})
    saving = {"checkpoint_every": 5, "save_in_background": True}
    progress = fit(recipe, folder / "nan", [fault], steps=30, **saving).progress
    yield "nan", (toys.height(recipe), progress.skipped, len(progress.recovery.rollbacks))

    for name, failures in (("saves", 1), ("failed saves", 99)):
        yield name, saves_in_the_background(folder / name, failures)

    recipe = gan(sequences(UNEVEN))
    hungry = lambda _, inputs: torch.empty(2**60) if rank and len(inputs[0]) > 1 else None  # noqa: E731
    recipe.parts["critic"].register_forward_pre_hook(hungry)
    fit(recipe, folder / "memory", epochs=2)
    yield "memory", weights(recipe)

    recipe = with_batch_norm(torch.randn(4, 3, 2).unbind())
    net = recipe.parts["net"]
    net[0].weight.data.add_(rank)
    second = replace(
        recipe.stages[0], name="second", on_enter=lambda: nn.init.normal_(net[2].weight)
    )
    fit(replace(recipe, stages=[*recipe.stages, second]), folder / "stages", minutes=0.04)
    yield "stages", weights(recipe)

    fit(recipe := two_stages([]), folder / "straight", steps=10)
    yield "straight", weights(recipe)
    try:
        stop = At(4, lambda: rank and os.kill(os.getpid(), signal.SIGTERM))
        fit(two_stages([]), folder / "resumed", [stop], steps=10)
    except TenutoError as error:
        yield "exit code", error.exit_code
    fit(recipe := two_stages([]), folder / "resumed", steps=10)
    yield "resumed", weights(recipe)


if __name__ == "__main__":
    folder, data, rank = Path(sys.argv[1]), Path(sys.argv[2]), int(os.environ["RANK"])
    # The toys get several buckets a phase, as real models do.
    with patch.object(distributed, "_BUCKET_BYTES", 64):
        seen = dict(scenarios(folder, rank))
    seen["vits"] = vits_gradients(data, folder / "vits", batch_size=3)
    torch.save(seen, folder / f"rank-{rank}.pt")
