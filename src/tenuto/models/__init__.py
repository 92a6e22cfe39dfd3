"""The models. Each is a folder that exports a `FAMILY`, and has one line here."""

from importlib import import_module

from tenuto.errors import InputError
from tenuto.models.interface import Family

# A source is offered to each in turn. VITS takes the widest range of files, so it stays last.
_MODULES = {
    "xtts": "tenuto.models.xtts.family",
    "styletts2": "tenuto.models.styletts2.family",
    "vits": "tenuto.models.vits.family",
}

DEFAULT_MODEL = "vits"


def family(name: str) -> Family:
    if name not in _MODULES:
        raise InputError(f"model: {name!r} is not available. Choose from: {', '.join(_MODULES)}.")
    found: Family = import_module(_MODULES[name]).FAMILY
    return found


def families() -> list[Family]:
    return [family(name) for name in _MODULES]
