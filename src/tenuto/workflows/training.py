"""Training a voice."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tenuto.engine import Callback, Checkpoint, Progress, Trainer
from tenuto.engine.run_folder import RunFolder
from tenuto.errors import InputError
from tenuto.models import DEFAULT_MODEL, family
from tenuto.models.interface import Family, TrainingRequest
from tenuto.models.settings import layered
from tenuto.workflows.configuration import nested, read_config
from tenuto.workflows.voices import open_voice


def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | None = None,
    preset: str | None = None,
    base: str | Path | None = None,
    language: str | None = None,
    stages: Sequence[str] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    devices: int = 1,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    started_at: float | None = None,
) -> Progress:
    """Train on `data` in the run folder `out`, or resume the run that is there.

    `settings` takes any setting by its dotted name, and overrides the `config` file.
    `started_at` is the `time.monotonic()` from which `minutes` counts, if not this call.
    """
    started_at = time.monotonic() if started_at is None else started_at
    if devices != 1:
        raise InputError("devices: Tenuto trains on one device. Leave out --devices.")
    arguments = {
        "model": model,
        "preset": preset,
        "base": None if base is None else str(base),
        "language": language,
        "stages": stages,
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
    }
    given = _given(arguments, nested(settings or {}), config)
    with RunFolder(out) as folder:
        found, request = _request(Path(data), given, folder)
        recipe, resolved = found.plan_training(request)
        del request  # The base's weights are copied by now.
        return Trainer(recipe, resolved, folder, callbacks, started_at=started_at).fit()


def _given(
    arguments: Mapping[str, Any], settings: Mapping[str, Any], config: str | Path | None
) -> dict[str, Any]:
    named = {key: value for key, value in arguments.items() if value is not None}
    if twice := [key for key in named if key in settings]:
        raise InputError(f"{twice[0]}: given both by its own option and by --set. Keep one.")
    return layered({} if config is None else read_config(Path(config)), {**settings, **named})


def _request(
    data: Path, given: Mapping[str, Any], folder: RunFolder
) -> tuple[Family, TrainingRequest]:
    if checkpoint := Checkpoint.latest(folder.path):
        if "model" not in checkpoint.metadata:
            raise InputError(f"{folder.path}: holds a run of another recipe. Choose a new folder.")
        stored = read_config(folder.config_file)
        request = TrainingRequest(data, given, checkpoint=checkpoint, stored=stored)
        return family(checkpoint.metadata["model"]), request
    chosen = family(str(given.get("model", DEFAULT_MODEL)))
    if given.get("base") is None:
        return chosen, TrainingRequest(data, given)
    found, voice = open_voice(str(given["base"]))
    if given.get("model", found.name) != found.name:
        raise InputError(f"model: the base is a {found.name} voice. Leave out --model.")
    return found, TrainingRequest(data, given, base=voice)
