"""Settings as the user gives them: a YAML file, and `key=value` assignments."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.files import read_text
from tenuto.models.settings import nested
from tenuto.yaml_text import parse_yaml


def read_config(path: Path) -> dict[str, Any]:
    settings = parse_yaml(_as_meant(read_text(path), path), path)
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}:1: expected settings. Write one a line, as `batch_size: 8`.")
    return nested(settings or {})


def _as_meant(text: str, path: Path) -> str:
    """Without what a web page or an editor puts into YAML: fences, no-break spaces and tabs."""
    text = re.sub(r"(?m)^```\w* *$", "", text)
    before_a_value = r"(?m)^[^\S\n]*(?:[\w.]+[^\S\n]*:|-)?[^\S\n]*"
    text = re.sub(before_a_value, lambda start: start[0].replace("\xa0", " "), text)
    indents = list(re.finditer(r"(?m)^([ \t]+)[^\s#]", text))
    tab = next((found for found in indents if "\t" in found[1]), None)
    if tab and any(" " in found[1] for found in indents):
        line = text.count("\n", 0, tab.start()) + 1
        raise InputError(f"{path}:{line}: indented with a tab, and others with spaces. Use spaces.")
    # YAML takes a tab neither before a name nor before its value.
    return re.sub(r"(?m)^\t*(?:[\w.]+:\t+)?", lambda start: start[0].replace("\t", "  "), text)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write key=value, such as batch_size=8.")
        settings[key.strip()] = _value_of(value, f"--set {key}")
    return settings


def _value_of(text: str, source: str) -> Any:
    """A list, a group, a quoted text, a number, true, false or null. Anything else is as typed."""
    bare = text.strip()
    if not text or re.fullmatch(r"""[\[{].+|".*"|'.*'|[-+]?[\w.][\w.+-]*|~""", bare, re.DOTALL):
        return parse_yaml(bare, source) if bare.strip(".") else bare or None
    return bare or text
