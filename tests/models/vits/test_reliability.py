"""Tiny VITS under faults: the short form of the campaigns in `benchmarks`."""

import math
from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

import tenuto
from benchmarks import kills
from benchmarks.faults import LAYERS, Fault, objective, run_with
from tenuto.engine import Callback, Checkpoint
from tenuto.errors import InputError
from tenuto.models.vits.voice import VitsVoice
from tests.models.vits.models import small_model
from tests.support import QUICK, assert_same_tensors, metrics, summary


@pytest.mark.full
def test_kills_leave_the_run_bit_identical(dataset, tmp_path):
    assert kills.campaign(dataset, tmp_path, kills=3)


@pytest.mark.full
def test_a_run_finishes_through_passing_faults(dataset, tmp_path):
    faults = [
        Fault("nan_activations", 3, target=LAYERS[2]),
        Fault("infinite_gradient", 5, target=LAYERS[4]),
        Fault("out_of_memory", 7),
        Fault("full_disk", 9, 4),
        Fault("damaged_checkpoint", 18),
        Fault("nan_activations", 32, 8, LAYERS[1]),
    ]
    hit, progress = run_with(faults, dataset, tmp_path / "hit", 50, checkpoint_every=5)
    calm, _ = run_with([], dataset, tmp_path / "calm", 50)
    assert all(fault.fired for fault in faults)
    assert (progress.step, len(progress.recovery.rollbacks), hit.poisoned_checkpoints) == (50, 1, 0)
    # The rollback draws a new data order, which may well end better.
    assert objective(hit.losses) < 1.1 * objective(calm.losses)
    log = (tmp_path / "hit/train.log").read_text()
    assert "loss kl is nan; first bad value: the output of flow.couplings.2.input" in log
    assert all(words in log for words in ("out of memory", "Falling back", "in the step: c"))


@pytest.mark.full
def test_an_fp16_run_whose_loss_scale_collapses_recovers(dataset, tmp_path):
    """The prior narrows and the loss scale falls, on the way to NaN in alignment search."""

    class Decay(Callback):
        over = False

        def on_step_start(self, trainer):
            if trainer.progress.step >= 30 and not self.over:
                trainer.recipe.parts["text_encoder"].to_prior.bias.data[32:] -= 0.4

        def on_rollback(self, trainer, reason):
            self.over = True

    settings = QUICK | {
        "precision": "fp16",
        "batch_size": 1,
        "segment_frames": 8,
        "checkpoint_every": 10,
    }
    tenuto.train(dataset, tmp_path, preset="tiny", steps=60, settings=settings, callbacks=[Decay()])
    (rollback,) = summary(tmp_path)["recoveries"]
    assert "loss scale of generator fell" in rollback["reason"]
    assert rollback["to_step"] <= 30
    assert summary(tmp_path)["status"] == "finished"
    first, last = (line["validation/kl"] for line in metrics(tmp_path, "evaluation"))
    assert last < first


@pytest.mark.full
def test_a_slow_divergence_under_a_flat_mel_loss_is_rolled_back(dataset, tmp_path):
    drift = Fault("slow_divergence", 100, math.inf, "duration")
    hit, progress = run_with([drift], dataset, tmp_path, 280, segment_frames=8)
    (rollback,) = progress.recovery.rollbacks
    assert "generator/duration rose" in rollback["reason"]
    assert rollback["to_step"] <= 120
    assert hit.losses["duration"] < 3


@pytest.mark.parametrize("from_onnx", [False, True])
def test_the_rehearsal_leaves_no_trace(dataset, tiny_export, tmp_path, from_onnx):
    start = {"base": tiny_export} if from_onnx else {"preset": "tiny"}
    for rehearse in (False, True):
        settings = QUICK | {"rehearse": rehearse, "batch_size": 3}
        tenuto.train(dataset, tmp_path / str(rehearse), steps=6, settings=settings, **start)
    assert_same_tensors(*(Checkpoint.latest(tmp_path / n).weights() for n in ("False", "True")))


@pytest.mark.parametrize(("order", "turns"), [("alternating", 2), ("simultaneous", 1)])
def test_the_host_reads_the_device_once_a_turn(dataset, tmp_path, order, turns):
    reads = Counter()
    watched = ("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero")

    class Count(TorchFunctionMode, Callback):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in watched:
                reads[function.__name__] += 1
            return function(*arguments, **options or {})

        def on_step_start(self, trainer):
            self.__enter__()

        def on_step_end(self, trainer, results):
            self.__exit__(None, None, None)

    settings = QUICK | {"order": order, "grad_accum_steps": 2, "clip_norm": 5}
    tenuto.train(dataset, tmp_path, preset="tiny", steps=3, settings=settings, callbacks=[Count()])
    assert reads == {"tolist": 3 * turns}


def test_another_tools_poisoned_checkpoint_names_the_last_healthy_one(tmp_path):
    content = torch.load(VitsVoice(small_model()).write("coqui", tmp_path, "x"))
    for step in (9000, 240000, 245000, 246000):
        if step == 245000:
            content["model"]["text_encoder.proj.bias"][3] = math.nan
        torch.save(content, tmp_path / f"checkpoint_{step}.pth")
    with pytest.raises(InputError, match=r"not finite.*beside it is .*checkpoint_240000\.pth"):
        tenuto.load_voice(tmp_path / "checkpoint_246000.pth")
