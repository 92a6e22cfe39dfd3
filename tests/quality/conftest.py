import pytest

from tenuto.quality import naturalness, speaker, whisper


@pytest.fixture
def no_extra(monkeypatch):
    """As an installation without the judging models."""
    monkeypatch.setattr(whisper, "find_spec", lambda name: None)
    for module in (naturalness, speaker):
        monkeypatch.setattr(module, "find_weights", lambda: None)
