import pytest
import torch

import tenuto
from tests.models.styletts2.models import train
from tests.support import write_dataset


@pytest.fixture(scope="session")
def two_speakers(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("speakers"), speakers=["Ana", "Zoë B"])


@pytest.fixture(scope="session")
def style_run(two_speakers, tmp_path_factory):
    """Both stages on two speakers, with a checkpoint after each part. Tests must not change it."""
    run = tmp_path_factory.mktemp("runs") / "pair"
    train(two_speakers, run, 8, {"keep_checkpoints": 10, "rehearse": True, "log_every": 1})
    return run


@pytest.fixture(scope="session")
def style_export(style_run, tmp_path_factory):
    return tenuto.export(style_run, "styletts2", tmp_path_factory.mktemp("export"))


@pytest.fixture
def reference_file(style_export, tmp_path):
    """Saves the export as the reference would have: without our entry. Returns its path."""

    def save(edit=None, name="epoch_2nd_00009.pth"):
        content = torch.load(style_export)
        del content["tenuto"]
        if edit:
            edit(content["net"])
        for config in ("config.yml", "Utils/PLBERT/config.yml"):
            (tmp_path / "theirs" / config).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "theirs" / config).write_bytes((style_export.parent / config).read_bytes())
        torch.save(content, tmp_path / "theirs" / name)
        return tmp_path / "theirs" / name

    return save
