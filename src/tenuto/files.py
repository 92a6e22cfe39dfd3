"""Reading and writing files with errors that name them."""

import codecs
import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from pathvalidate import sanitize_filename

from tenuto.busy_files import is_busy, once_free
from tenuto.errors import InputError, TenutoError

MAX_TEXT_BYTES = 256 * 2**20

_NO_ROOM = "Free some space, or choose another place."
_CLOSE_IT = "Close the program that has it open, or check who may write it."
_FIXES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _NO_ROOM),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "Check who may read and write it."),
    **dict.fromkeys((errno.ELOOP, errno.ENOTDIR, errno.EISDIR), "Check the path."),
    errno.ENAMETOOLONG: "Give a shorter name, or check the order of the arguments.",
}
# Libraries that write in C++ or Rust, and shutil's copying of trees, give only words.
_NO_ROOM_WORDS = (
    *("No space left on device", "File too large", "quota exceeded", "not enough space"),
    *("PytorchStreamWriter failed", "unexpected pos", "iostream error"),
)
_LONGEST_PATH_SHOWN = 200


@contextmanager
def explaining_file_errors(place: object = "A file") -> Iterator[None]:
    """Turn what the system refuses, such as a full disk, into an error that names the fix.

    `place` stands in where the system names no file. This also serves as a decorator.
    """
    try:
        yield
    except TenutoError:
        raise
    except UnicodeEncodeError as error:
        if not "\ud800" <= error.object[error.start] <= "\udfff":
            raise
        near = error.object[max(error.start - 40, 0) : error.end + 40]
        raise InputError(f"{near!r}: has a byte that is not UTF-8. Type it again.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FIXES:
            path = str(error.filename2 or error.filename or place)
            path = path[:_LONGEST_PATH_SHOWN] + "..." * (len(path) > _LONGEST_PATH_SHOWN)
            fix = _CLOSE_IT if is_busy(error) else _FIXES[error.errno]
            raise InputError(f"{path}: {error.strerror}. {fix}") from error
        if any(words in str(error) for words in _NO_ROOM_WORDS):
            raise InputError(f"{place}: cannot be written, for lack of room. {_NO_ROOM}") from error
        raise


@contextmanager
def refusing(path: Path, problem: str, fix: str) -> Iterator[None]:
    """Turn any `OSError` into an error that says "path: problem (the system's reason). fix"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {problem} ({error.strerror or error}). {fix}") from error


def cache_root() -> Path:
    root = os.environ.get("TENUTO_CACHE") or platformdirs.user_cache_dir("tenuto")
    return Path(root).expanduser()


def cache_folder(name: str) -> Path:
    """A folder under `TENUTO_CACHE` (default: the user's cache folder), made if needed."""
    return make_folder(cache_root() / name)


def as_stem(name: str) -> str:
    """Letters, digits and dashes, which any system and any program takes in a file's name."""
    return sanitize_filename(re.sub(r"[^\w-]+", "_", name)[:100])


def make_folder(path: Path) -> Path:
    with refusing(path, "cannot make this folder", "Choose another place."):
        path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so no reader sees half a file."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield scratch
        once_free(scratch.replace, path)
    finally:
        scratch.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Make a file, or a folder's list of names, survive a power cut."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing_durably(path: Path) -> Iterator[Path]:
    """As `replacing`, and the file is on the disk when the block ends."""
    with replacing(path) as scratch:
        yield scratch
        flush(scratch)
    flush(path.parent)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_bytes(path: Path) -> bytes:
    """The content of a file that is meant to be text."""
    with refusing(path, "cannot be read", "Check the path."):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: over {MAX_TEXT_BYTES >> 20} MB, the limit for a text file.")
        return path.read_bytes()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
