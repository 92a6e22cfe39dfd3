"""The reference's crashes and silent skips, and real ranks and kills."""

import signal
import subprocess
import sys

import pytest
import torch
from torch.nn.utils import parametrize

from benchmarks.kills import outcome
from tenuto.engine import Checkpoint, Optimizer, Phase, Recipe, Shared, Stage
from tenuto.errors import StaleGraphError
from tests.engine.toys import fit
from tests.models.styletts2.models import PHASES, small_model, train
from tests.models.styletts2.worker import KILLED_RUN
from tests.support import LOOPBACK, ROOT, assert_same_tensors, run_python, summary, torchrun

WORKER = ["-m", "tests.models.styletts2.worker"]


class CrashingOrder:
    """Build both speech-model losses, step the discriminator, then go backward for the other."""

    def __init__(self):
        self.parts = {"judge": small_model().slm_discriminator, "voice": torch.nn.Linear(16, 16)}
        self.states = torch.randn(2, 3, 9, 16)

    def both_losses(self, _=None):
        judge, generated = self.parts["judge"], self.parts["voice"](self.states)
        return {
            "judge": judge(generated.detach()).square().mean(),
            "voice": (1 - judge(generated)).square().mean(),
        }

    def without_weight_norm(self):
        for layer in list(self.parts["judge"].modules()):
            if parametrize.is_parametrized(layer):
                parametrize.remove_parametrizations(layer, "weight")
        return self

    def recipe(self, declared):
        kept = {}

        def phase(name):
            def loss(context):
                if name == "judge":
                    kept.update(context["losses"] if declared else self.both_losses())
                return {"loss": kept[name]}

            return Phase(name, loss, [name], uses=["losses"] * declared)

        shared = {"losses": Shared(self.both_losses, list(self.parts))} if declared else {}
        adam = {name: Optimizer([name], torch.optim.AdamW) for name in self.parts}
        stage = Stage("joint", [phase("judge"), phase("voice")])
        return Recipe(self.parts, adam, [stage], [self.states], shared)


def test_that_order_crashes_in_plain_torch():
    order = CrashingOrder()
    losses = order.both_losses()
    losses["judge"].backward()
    torch.optim.AdamW(order.parts["judge"].parameters()).step()
    with pytest.raises(RuntimeError, match=r"modified by an inplace operation: .*\[1, 1, 1\]"):
        losses["voice"].backward()


@pytest.mark.parametrize("declared", [True, False])
def test_the_engine_names_both_phases_of_that_order_before_any_step(tmp_path, declared):
    order = CrashingOrder() if declared else CrashingOrder().without_weight_norm()
    with pytest.raises(StaleGraphError, match=r"'voice'.*'judge'"):
        fit(order.recipe(declared), tmp_path, steps=3, rehearse=True)
    assert Checkpoint.latest(tmp_path) is None


def test_an_undeclared_graph_that_needs_no_changed_tensor_gives_the_right_gradient(tmp_path):
    """Weight norm leaves a copy in the graph. Only the judge's own gradient needs the original."""
    order, seen = CrashingOrder(), []
    weight = order.parts["voice"].weight
    (expected,) = torch.autograd.grad(order.both_losses()["voice"], weight)
    weight.register_hook(lambda gradient: seen.append(gradient.clone()))
    fit(order.recipe(declared=False), tmp_path, steps=1)
    torch.testing.assert_close(seen, [expected])


@pytest.mark.full
def test_two_ranks_at_batch_1_with_accumulation_update_every_phase_alike(two_speakers, tmp_path):
    run_python(*torchrun(1, 2), *WORKER, "ranks", two_speakers, tmp_path / "run", **LOOPBACK)
    updates = summary(tmp_path / "run")["updates"]
    assert updates.keys() == PHASES | {"pitch_extractor"}
    assert min(updates.values()) > 0
    assert_same_tensors(*(torch.load(tmp_path / f"rank-{rank}.pt") for rank in "01"))


@pytest.mark.full
def test_killed_inside_the_joint_stage_it_resumes_bit_identically(two_speakers, tmp_path):
    command = [sys.executable, *WORKER, "killed", two_speakers, tmp_path / "killed"]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == -signal.SIGKILL
    saved = Checkpoint.latest(tmp_path / "killed")
    assert saved.finished_stages[-1] == "diffusion"
    assert saved.training_state()["progress"]["updates"]["slm_generator"] == 1
    for name in ("killed", "undisturbed"):
        train(two_speakers, tmp_path / name, **KILLED_RUN)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "undisturbed")
