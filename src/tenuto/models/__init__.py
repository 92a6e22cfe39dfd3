"""The models. Each is a folder that exports a `FAMILY`.

Tenuto's own have a line here. `TENUTO_MODELS` lists the folders of any others, as `PATH` does.
"""

import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from tenuto.errors import InputError
from tenuto.models.interface import Family

# A source is offered to each in turn. VITS takes the widest range of files, so it stays last.
_MODULES = {
    "xtts": "tenuto.models.xtts.family",
    "styletts2": "tenuto.models.styletts2.family",
    "kokoro": "tenuto.models.styletts2.kokoro_family",
    "vits": "tenuto.models.vits.family",
}

DEFAULT_MODEL = "vits"


def family(name: str) -> Family:
    folders = _added_folders()
    if name in folders:
        return _family_in(folders[name])
    if name not in _MODULES:
        raise InputError(
            f"model: {name!r} is not available. Choose from: {', '.join([*_MODULES, *folders])}. "
            "A model of your own needs its folder in TENUTO_MODELS."
        )
    found: Family = import_module(_MODULES[name]).FAMILY
    return found


def families() -> list[Family]:
    return [family(name) for name in [*_added_folders(), *_MODULES]]


def _added_folders() -> dict[str, Path]:
    """Only the user names code to run. A checkpoint holds no more than its model's name."""
    folders: dict[str, Path] = {}
    for entry in filter(None, os.environ.get("TENUTO_MODELS", "").split(os.pathsep)):
        folder = Path(entry).expanduser().resolve()
        if not (folder / "__init__.py").is_file():
            raise InputError(f"TENUTO_MODELS: {folder} has no __init__.py. Give a model's folder.")
        if folder.name in _MODULES or folders.setdefault(folder.name, folder) != folder:
            raise InputError(f"TENUTO_MODELS: two models are named {folder.name}. Rename {folder}.")
    return folders


def _family_in(folder: Path) -> Family:
    name = f"tenuto_model_{folder.name}"
    if not hasattr(sys.modules.get(name), "FAMILY"):
        spec = spec_from_file_location(name, folder / "__init__.py")
        assert spec
        assert spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    found = getattr(sys.modules[name], "FAMILY", None)
    if not isinstance(found, Family) or found.name != folder.name:
        raise InputError(f"{folder / '__init__.py'}: set FAMILY = Family({folder.name!r}, ...).")
    return found
