import shutil
from types import SimpleNamespace

import pytest

from tenuto.errors import InputError
from tenuto.listening import naturalness, speaker, whisper
from tenuto.workflows import ranking


@pytest.fixture
def no_hub(monkeypatch):
    """As a machine that cannot download the speaker model."""

    def refuse(repository, file, fix):
        raise InputError(f"{file} could not be downloaded from {repository}. {fix}")

    monkeypatch.setattr(speaker, "download", refuse)


@pytest.fixture
def no_extra(monkeypatch, no_hub):
    """As an installation without the judging models."""
    monkeypatch.setattr(whisper, "find_spec", lambda name: None)
    monkeypatch.setattr(naturalness, "find_weights", lambda: None)


@pytest.fixture
def free(monkeypatch):
    """Judging seems to take no time, so that every evaluation has it and every step is watched."""
    for module in ("ranking", "trial"):
        clock = SimpleNamespace(monotonic=lambda: 0.0)
        monkeypatch.setattr(f"tenuto.workflows.{module}.time", clock)
    monkeypatch.setattr(ranking, "_FIRST_GUESS_SECONDS", 0.0)
    monkeypatch.setattr(ranking, "_LOADING_GUESS_SECONDS", 0.0)


@pytest.fixture
def own_run(tiny_run, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(tiny_run, tmp_path / "my-voice")
