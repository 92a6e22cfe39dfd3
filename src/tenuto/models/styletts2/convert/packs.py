"""Kokoro's voice files. A pack is [rows, channels], and row n - 1 suits n symbols."""

import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tenuto.errors import InputError
from tenuto.weights.pickles import read_torch_tensor

SUFFIXES = (".bin", ".pt", ".npz")

_MOST_BYTES = 64 * 2**20


def with_rows(pack: Tensor, rows: int) -> Tensor:
    """[any rows, channels] to [rows, channels], cut off or with its last row repeated."""
    return pack[torch.arange(rows).clamp(max=len(pack) - 1)]


def write_raw(pack: Tensor, path: Path) -> None:
    path.write_bytes(pack.numpy().astype("<f4").tobytes())


def files_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in SUFFIXES)
    return [path for path in found if path.is_file() and not _is_sherpas(path)]


def _is_sherpas(path: Path) -> bool:
    return f".{path.name}".endswith(".voices.bin") and not holds_several(path)


def holds_several(path: Path) -> bool:
    """Whether it is kokoro-onnx's kind of file, which names its voices itself."""
    return path.suffix.lower() in (".bin", ".npz") and zipfile.is_zipfile(path)


def read_packs(path: Path, channels: int, setting: str = "speaker") -> dict[str, Tensor]:
    """By name: the one pack of a raw float32 .bin or a .pt file, or all those of an .npz.

    An error begins with the `setting` that named the file.
    """
    where = f"{setting}: {path}"
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{where} is not a voice file of under 64 MB. Check the path.")
    if _is_sherpas(path):
        raise InputError(
            f"{where} is sherpa-onnx's file, which does not say where its voices begin. "
            "Give a file such as af_heart.bin."
        )
    with path.open("rb") as file:
        is_archive = file.read(4) == b"PK\x03\x04"
    # kokoro-onnx publishes its .npz under the name voices-v1.0.bin.
    if is_archive and (arrays := _arrays_in(path, where)):
        return {
            name: _checked(each, channels, f"{where} ({name})") for name, each in arrays.items()
        }
    if is_archive or path.suffix.lower() == ".pt":
        return {path.stem: _checked(read_torch_tensor(path), channels, where)}
    is_whole = path.stat().st_size % (4 * channels) == 0
    values = np.fromfile(path, "<f4", -1 if is_whole else 0)
    return {path.stem: _checked(torch.from_numpy(values).view(-1, channels), channels, where)}


def _arrays_in(path: Path, where: str) -> dict[str, Tensor]:
    """Empty for an archive of another kind."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if sum(entry.file_size for entry in entries) > _MOST_BYTES:
                raise ValueError("it unpacks to over 64 MB")
            arrays = {each.filename[:-4]: np.load(archive.open(each)) for each in entries}
        return {name: torch.from_numpy(array.astype(np.float32)) for name, array in arrays.items()}
    except Exception as error:  # A damaged archive can raise anything.
        raise InputError(
            f"{where} is not a readable voice file ({error}). Download or copy it again."
        ) from error


def _checked(values: Tensor, channels: int, where: str) -> Tensor:
    # Styles are small numbers. Other bytes, read as floats, are not.
    if not (values.shape[-1:] == (channels,) and values.any() and (values.abs() < 100).all()):
        raise InputError(
            f"{where} is not a Kokoro voice, which has rows of {channels} float32 values. "
            "Give a file such as af_heart.bin."
        )
    return values.float().reshape(-1, channels)
