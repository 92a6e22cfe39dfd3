"""Opening a torch checkpoint without running the code that its pickle names."""

import pickle
import types
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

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


_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _LegacyUnpickler(_Unpickler):
    """Its tensors are views of `storages`, which are filled from the bytes after the pickle."""

    def __init__(self, stream: BinaryIO, file_bytes: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self._room = file_bytes

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _LEGACY_STORAGES:
            return _LEGACY_STORAGES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda flat, offset, size, stride, *_: torch.as_strided(
                flat, size, stride, offset
            )
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":
            return pid[1]
        _, dtype, key, _, count, view = pid
        if view is not None:
            raise ValueError("it was saved before torch 0.4")
        if key not in self.storages:
            self._room -= count * dtype.itemsize
            if self._room < 0:
                raise ValueError("it is cut off")
            self.storages[key] = torch.empty(count, dtype=dtype)
        return self.storages[key]


def _read_legacy(stream: BinaryIO, file_bytes: int) -> object:
    """The format before torch 1.6: five pickles, then each storage's length and bytes.

    torch's own reader of it can be made to write files, whatever the unpickler.
    """
    if _Unpickler(stream).load() != _LEGACY_MAGIC:
        raise ValueError("it was not written by torch.save")
    _version, _platform = _Unpickler(stream).load(), _Unpickler(stream).load()
    unpickler = _LegacyUnpickler(stream, file_bytes)
    content = unpickler.load()
    keys = _Unpickler(stream).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise ValueError("its list of tensors is damaged")
    for storage in map(unpickler.storages.__getitem__, keys):
        count, raw = int.from_bytes(stream.read(8), "little"), stream.read(storage.nbytes)
        if count != len(storage) or len(raw) != storage.nbytes:
            raise ValueError("it is cut off")
        if raw:
            storage.view(torch.uint8).numpy().data[:] = raw
    return content


def _read_archive(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    # torch.load would hand a TorchScript archive to another loader.
    if any(entry.filename.lower().endswith("constants.pkl") for entry in entries):
        raise ValueError("it is not a plain torch.save archive")
    restricted = types.ModuleType("restricted_pickle")
    vars(restricted)["Unpickler"] = _Unpickler
    # Mapped, an optimizer's state that nobody reads costs no memory.
    mapped = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
    return torch.load(path, "cpu", pickle_module=restricted, weights_only=False, mmap=mapped)


def _read(path: Path) -> object:
    try:
        with path.open("rb") as stream:
            start = stream.read(4)
            if start == b"PK\x03\x04":
                return _read_archive(path)
            if not start.startswith(pickle.PROTO):
                raise ValueError("it was not written by torch.save")
            stream.seek(0)
            return _read_legacy(stream, path.stat().st_size)
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path}: not a readable torch checkpoint ({error}). Download or copy it again."
        ) from error


def read_torch_file(path: Path) -> dict[str, Any]:
    """The file's top-level dict, with tensors on the CPU and foreign objects as `Inert`.

    The tensors may be mapped from the file, so copy those that are to outlive it.
    """
    if not isinstance(content := _read(path), dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, not a checkpoint's dict.")
    return content


def read_torch_tensor(path: Path) -> Tensor:
    """The tensor of a file that holds nothing else."""
    if not isinstance(content := _read(path), Tensor):
        raise InputError(f"{path}: holds a {type(content).__name__}, not a single tensor.")
    return content.detach().clone()
