"""Opening a torch checkpoint without running the code that its pickle names."""

import pickle
import types
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tenuto.errors import InputError


class Inert(dict[Any, Any]):
    """Stands in for any class or function in a pickle. It keeps items, and does nothing."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__()

    def __setstate__(self, state: object) -> None: ...

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: object) -> None:
        self[len(self)] = item


_ALLOWED: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh objects each time, because a pickle can set attributes on what it is given.
        if allowed := _ALLOWED.get((module, name)):
            return lambda *arguments: allowed(*arguments)
        return type("Inert", (Inert,), {})


def read_torch_file(path: Path) -> dict[str, Any]:
    """The file's top-level dict, with tensors on the CPU and foreign objects as `Inert`."""
    restricted = types.ModuleType("restricted_pickle")
    vars(restricted)["Unpickler"] = _Unpickler
    try:
        # torch.load would hand a TorchScript archive, or its pre-1.6 format, to other loaders.
        with path.open("rb") as stream:
            starts_as_zip = stream.read(4) == b"PK\x03\x04"
        with zipfile.ZipFile(path) as archive:
            scripted = any(name.lower().endswith("constants.pkl") for name in archive.namelist())
        if scripted or not starts_as_zip:
            raise ValueError("it is not a plain torch.save archive")
        content = torch.load(path, "cpu", pickle_module=restricted, weights_only=False)
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path}: not a readable torch checkpoint ({error}). Download or copy it again."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, not a checkpoint's dict.")
    return content
