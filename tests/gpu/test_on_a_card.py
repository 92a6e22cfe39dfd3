"""Real runs on a GPU, from generated data and with no network."""

import numpy as np
import pytest
import torch

import tenuto
from tenuto.engine import Checkpoint
from tests.models.vits.models import quiet_speech
from tests.models.vits.test_harmonics import with_source
from tests.support import CARD, relative_error, run_python, summary

pytestmark = pytest.mark.gpu

FORMATS = {"vits": "piper", "styletts2": "styletts2", "kokoro": "kokoro-onnx", "xtts": "xtts"}
SETTINGS = {"device": CARD, "batch_size": 2, "data.validation_clips": 1}


def assert_usable(run, progress, format, folder):
    assert summary(run)["status"] == "finished"
    assert min(progress.updates.values()) > 0
    assert all(each.isfinite().all() for each in Checkpoint.latest(run).weights().values())
    assert np.isfinite(tenuto.say(run, "Good morning.").samples).all()
    assert tenuto.export(run, format, folder).exists()


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
@pytest.mark.parametrize("model", FORMATS)
def test_every_stage_trains_and_resumes(dataset, tmp_path, model, precision):
    # In fp16 each optimizer first spends steps on finding its loss scale.
    steps, run = 90 if precision == "fp16" else 12, tmp_path / "run"
    options = {"model": model, "preset": "tiny", "settings": SETTINGS | {"precision": precision}}
    tenuto.train(dataset, run, steps=steps, **options)
    progress = tenuto.train(dataset, run, steps=steps + 2, **options)
    assert (progress.step, progress.recovery.rollbacks) == (steps + 2, [])
    assert_usable(run, progress, FORMATS[model], tmp_path / "export")


@pytest.mark.parametrize("recipe", ["light", "full"])
def test_a_published_voice_is_fine_tuned(dataset, tiny_export, tmp_path, recipe):
    settings = SETTINGS | {"recipe": recipe, "architecture.harmonics": 8, "quality.share": 0}
    settings |= {"architecture.discriminator_channels": 32, "precision": "fp32"}
    progress = tenuto.train(dataset, tmp_path / "run", base=tiny_export, steps=9, settings=settings)
    assert_usable(tmp_path / "run", progress, "piper", tmp_path / "export")


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_a_published_voice_is_revoiced(dataset, tiny_export, tmp_path, precision):
    settings, run = SETTINGS | {"precision": precision, "quality.share": 0}, tmp_path / "run"
    progress = tenuto.train(dataset, run, base=tiny_export, steps=150, settings=settings)
    assert_usable(run, progress, "piper", tmp_path / "export")


def test_the_card_speaks_as_the_cpu_does(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = with_source()
    expected = quiet_speech(model)
    assert relative_error(quiet_speech(model.to(CARD)).cpu(), expected) < 1e-2


def test_two_cards_train_together(dataset, tmp_path):
    if CARD == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    options = ["--preset=tiny", "--steps=24", "--devices=2", "--set=batch_size=2"]
    run_python(
        "-m", "tenuto", "train", dataset, "--out", tmp_path, *options, f"--set=device={CARD}"
    )
    assert summary(tmp_path)["updates"]["generator"] >= 8
