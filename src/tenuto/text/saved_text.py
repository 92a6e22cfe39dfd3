"""A user's text file, line by line as it is saved, for changes that leave all else as it was."""

import codecs
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from tenuto.errors import InputError
from tenuto.files import read_bytes, replacing_durably
from tenuto.text.encodings import encoding_of

STUDIO_FOLDER = ".studio"

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def turn_to_change(folder: Path) -> AbstractContextManager[object]:
    """The studio may change a file while `prepare` adds to it, so there they take turns."""
    own = folder / STUDIO_FOLDER
    return FileLock(own / "lock") if own.is_dir() else nullcontext()


class SavedText:
    """Its encoding, byte-order mark, line ends and permissions stay, and so does a link to it.

    Lines are counted from 1, and are given and taken without their ends.
    """

    def __init__(self, path: Path, language: str) -> None:
        self.path, self.raw = path, read_bytes(path) if path.exists() else b""
        # Codecs that take the mark for a character give it back as it was.
        order = "le" if self.raw.startswith(codecs.BOM_UTF16_LE) else "be"
        exact = {"ascii": "utf-8", "utf-8-sig": "utf-8"} | {
            wide: f"{wide}-{order}" for wide in ("utf-16", "utf-32")
        }
        found = encoding_of(self.raw, language)
        self.encoding = exact.get(found, found)
        try:
            text = self.raw.decode(self.encoding).rstrip("\0\x1a")
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not {self.encoding} text. Save it as UTF-8.") from error
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self._lines: list[str] = _LINE.findall(text.removeprefix(self._mark))
        self._end = first[0] if (first := re.search("\r\n?|\n", text)) else "\n"

    @property
    def lines(self) -> list[str]:
        return [line.rstrip("\r\n") for line in self._lines]

    @property
    def text(self) -> str:
        return self._mark + "".join(self._lines)

    def replace(self, number: int, line: str) -> None:
        old = self._lines[number - 1]
        self._lines[number - 1] = line + old[len(old.rstrip("\r\n")) :]

    def remove(self, number: int) -> None:
        del self._lines[number - 1]

    def insert(self, number: int, line: str) -> None:
        """`line` gets this number, or is the last."""
        if self._lines and number > len(self._lines) and self._lines[-1][-1] not in "\r\n":
            self._lines[-1] += self._end
        self._lines.insert(number - 1, line + self._end)

    def append(self, line: str) -> None:
        self.insert(len(self._lines) + 1, line)

    def encoded(self) -> bytes:
        try:
            return self.text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path}: is saved as {self.encoding}, which has no "
                f"{self.text[error.start]!r}. Save it as UTF-8, or write that another way."
            ) from error

    @contextmanager
    def saving(self, content: bytes | None = None) -> Iterator[Path]:
        """Yields a draft beside the file, which replaces it unless the block raises."""
        with replacing_durably(self.path.resolve()) as draft:
            draft.write_bytes(self.encoded() if content is None else content)
            yield draft
            if self.path.exists():
                shutil.copymode(self.path, draft)
                if read_bytes(self.path) != self.raw:
                    raise InputError(f"{self.path}: another program has just saved it. Try again.")

    def save(self, content: bytes | None = None) -> None:
        with self.saving(content):
            pass
