import pytest

from tenuto.models.xtts.voice import XttsVoice
from tests.models.xtts.models import small_model, train


@pytest.fixture(scope="session")
def base_run(dataset, tmp_path_factory):
    """A finished run of all three stages. Tests must not change it."""
    settings = {"checkpoint_every": 1, "keep_checkpoints": 9, "grad_accum_steps": 2}
    return train(dataset, tmp_path_factory.mktemp("xtts") / "run", settings, steps=7)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A folder as coqui-tts reads it, and the model that is in it."""
    folder, model = tmp_path_factory.mktemp("published"), small_model(("en", "de"))
    model.spec = model.spec.changed(licence="Not for profit.")
    XttsVoice(model).write("xtts", folder, "any")
    return folder, model
