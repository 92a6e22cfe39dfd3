"""From a command's arguments to the request that a model is given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.models import DEFAULT_MODEL, families, family
from tenuto.models.interface import Family, Plan, TrainingRequest
from tenuto.models.settings import layered
from tenuto.workflows.base_choice import ChosenBase
from tenuto.workflows.configuration import read_config
from tenuto.workflows.voices import open_voice


def given_settings(
    arguments: Mapping[str, Any], settings: Mapping[str, Any], config: str | Path | None
) -> dict[str, Any]:
    named = {key: value for key, value in arguments.items() if value is not None}
    if twice := [key for key in named if key in settings]:
        raise InputError(f"{twice[0]}: given both by its own option and by --set. Keep one.")
    return layered({} if config is None else _read_any_config(Path(config)), {**settings, **named})


def _read_any_config(path: Path) -> dict[str, Any]:
    translations = (candidate.read_foreign_config(path) for candidate in families())
    return next((found for found in translations if found is not None), None) or read_config(path)


def first_request(
    data: Path, given: Mapping[str, Any], nearest: ChosenBase | None
) -> tuple[Family, TrainingRequest]:
    """The model and the request of a run that has not begun."""
    chosen = family(str(given.get("model", DEFAULT_MODEL)))
    if given.get("base") is None:
        return chosen, TrainingRequest(data, given)
    found, voice = nearest.opened if nearest else open_voice(str(given["base"]))
    if given.get("model", found.name) != found.name:
        raise InputError(f"model: the base is a {found.name} voice. Leave out --model.")
    return found, TrainingRequest(data, given, base=voice)


def first_plan(data: Path, given: Mapping[str, Any], nearest: ChosenBase | None = None) -> Plan:
    chosen, request = first_request(data, given, nearest)
    return chosen.plan_training(request)
