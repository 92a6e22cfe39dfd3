"""Compiled training: no graph breaks, few graphs, and the same losses and gradients as without."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._inductor import config

import tenuto
from tests.support import QUICK, metrics

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _plain_kernels():
    """Scalar kernels, built in this process, compile sooner. The graphs are the same."""
    with config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


# A decoder has one graph. The GPT's layers share two: for the first length, and for any other.
@pytest.mark.parametrize(
    ("model", "stages", "most_graphs"), [("vits", None, 1), ("xtts", ["dvae", "gpt", "decoder"], 3)]
)
def test_a_compiled_run(dataset, tmp_path, monkeypatch, model, stages, most_graphs):
    torch.compiler.reset()
    counters.clear()
    # A backend that only traces would hide the lengths that this one pins.
    backend = CompileCounterWithBackend("inductor")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    logged = []
    for compiles in (False, True):
        # At the preset's own rate, ten steps grow mere rounding past the bound.
        settings = QUICK | {"compile": compiles, "learning_rate": 1e-4}
        run = tmp_path / str(compiles)
        options = {"model": model, "preset": "tiny", "stages": stages, "steps": 10}
        tenuto.train(dataset, run, settings=settings | {"evaluate_first": False}, **options)
        lines = metrics(run, "train")
        logged.append({key: line[key] for line in lines for key in line if "/" in key})
    print(f"{backend.frame_count} graphs, and these breaks: {dict(counters['graph_break'])}")
    assert not counters["graph_break"]
    assert 0 < backend.frame_count <= most_graphs
    # Not the weights: where a gradient is only rounding, Adam still takes a whole step.
    assert any("grad_norm" in key for key in logged[0])
    assert logged[1] == pytest.approx(logged[0], rel=1e-3)
