"""Reading and writing files with errors that name them."""

import codecs
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from tenuto.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20


def cache_folder(name: str) -> Path:
    """A folder under `TENUTO_CACHE` (default: the user's cache folder), made if needed."""
    root = os.environ.get("TENUTO_CACHE") or platformdirs.user_cache_dir("tenuto")
    return make_folder(Path(root).expanduser() / name)


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot make this folder ({error.strerror}). Choose another place."
        ) from error
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so no reader sees half a file."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_bytes(path: Path) -> bytes:
    """The content of a file that is meant to be text."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: over {MAX_TEXT_BYTES >> 20} MB, the limit for a text file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: Path) -> str:
    """Read UTF-8 or UTF-16 text, with every kind of line end turned into a newline."""
    raw = read_bytes(path)
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds NUL bytes). Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON ({error.msg}). Correct or restore the file."
        ) from error
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object. Correct or restore the file.")
    return value
