"""Settings as the user gives them: a YAML file, and `key=value` assignments."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.files import read_text
from tenuto.models.settings import overlaid
from tenuto.yaml_text import parse_yaml


def read_config(path: Path) -> dict[str, Any]:
    settings = parse_yaml(read_text(path), path)
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}:1: expected settings. Write one a line, as `batch_size: 8`.")
    return nested(settings or {})


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write key=value, such as batch_size=8.")
        settings[key.strip()] = parse_yaml(value, f"--set {key}")
    return settings


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys become groups: {"losses.mel": 1} gives {"losses": {"mel": 1}}."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        first, *inner = key.split(".")
        for name in reversed(inner):
            value = {name: value}
        result = overlaid(result, {first: value})
    return result
