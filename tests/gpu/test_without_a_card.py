"""What can be known of the GPU path on a CPU: where tensors are made, and what is read back."""

import pytest
import torch

import tenuto
from tests.engine.toys import fit, slope
from tests.gpu.watching import Watcher
from tests.models.styletts2.models import PHASES
from tests.support import QUICK, write_dataset

# On a GPU, Triton searches on the card.
SEARCH = {"nn/alignment/cpu.py:search_with_numba"}
# A clip's alignment is kept on the host, and frozen texts are looked up by their tokens.
LIGHT = {
    f"models/vits/training/light.py:{name}" for name in ("_durations", "_search", "encode_text")
}
# The predicted lengths decide the size of the crop.
SLM = {"models/styletts2/training/slm.py:_speak"}
FAST = QUICK | {"evaluate_first": False, "data.validation_clips": 1}


def test_the_watcher_sees_a_read_and_a_tensor_without_a_device(tmp_path, monkeypatch):
    watcher = Watcher(monkeypatch)
    reading = slope(lambda weight, context: {"loss": weight * weight.item()})
    fit(reading, tmp_path / "read", [watcher], steps=3)
    assert watcher.reads.total() == 3
    astray = slope(lambda weight, context: {"loss": (weight[None] * torch.ones(1)).sum()})
    with pytest.raises(RuntimeError, match="meta"):
        fit(astray, tmp_path / "astray", [watcher], steps=1)


@pytest.mark.parametrize(
    ("model", "steps", "phases", "allowed"),
    [
        ("vits", 1, {"generator", "discriminator"}, SEARCH),
        ("xtts", 3, {"dvae", "gpt", "decoder", "discriminator"}, set()),
        ("styletts2", 6, PHASES, SEARCH | SLM),
    ],
    ids=["vits", "xtts", "styletts2"],
)
def test_a_step_stays_on_its_device(tmp_path, monkeypatch, model, steps, phases, allowed):
    data, watcher = write_dataset(tmp_path / "data", speakers=["a", "b"]), Watcher(monkeypatch)
    options = {"model": model, "preset": "tiny", "steps": steps, "settings": FAST}
    tenuto.train(data, tmp_path / "run", callbacks=[watcher], **options)
    assert watcher.phases >= phases
    assert set(watcher.reads) == allowed


def test_so_does_a_fine_tuning_step(dataset, tiny_export, tmp_path, monkeypatch):
    watcher, settings = Watcher(monkeypatch), FAST | {"architecture.harmonics": 8}
    tenuto.train(
        dataset, tmp_path, base=tiny_export, steps=3, settings=settings, callbacks=[watcher]
    )
    assert watcher.phases == {"rebuild", "warm_up", "generator", "discriminator"}
    assert set(watcher.reads) == SEARCH | LIGHT


def test_a_revoicing_step_reads_nothing_back(dataset, tiny_export, tmp_path, monkeypatch):
    watcher = Watcher(monkeypatch)
    tenuto.train(dataset, tmp_path, base=tiny_export, steps=3, settings=FAST, callbacks=[watcher])
    assert watcher.phases == {"warm_up", "revoice"}
    assert not watcher.reads
