"""Tenuto replaces only what it wrote for the same purpose, or the one file that the user named.

Whatever chooses a file's name in a folder of the user's asks here first.
"""

import filecmp
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field

from tenuto.busy_files import once_free
from tenuto.errors import InputError, listed
from tenuto.files import file_sha256, make_folder, read_json_object, write_json
from tenuto.validation import Frozen, validated

_LEDGER = ".tenuto-files.json"


def is_vacant(path: Path) -> bool:
    """Whether nothing is there, or only an empty folder."""
    return not any(path.iterdir()) if path.is_dir() else not (path.exists() or path.is_symlink())


def changes_nothing(draft: Path, target: Path) -> bool:
    return target.is_file() and filecmp.cmp(draft, target, shallow=False)


def refuse_to_replace(folder: Path, names: Iterable[str], why: str, fix: str) -> None:
    """Raises if there are any `names`."""
    if names := sorted(names):
        raise InputError(f"{folder}: {why}, so {listed(names, 5)} will not be replaced. {fix}")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`, from which files can be moved without copying."""
    scratch = Path(tempfile.mkdtemp(dir=make_folder(folder), prefix=".writing-"))
    try:
        yield scratch
    finally:
        once_free(shutil.rmtree, scratch)


class _Written(Frozen):
    """`purposes` are hashed, since they may hold a path and the folder may be passed on."""

    sha256: str
    purposes: frozenset[str]


class _Stored(Frozen):
    format: Literal[1] = 1
    files: dict[str, _Written] = Field(default_factory=dict)


class Ledger:
    """What Tenuto wrote into a folder, and what for. A file that was edited since is the user's.

    Names are relative to the folder, with forward slashes.
    """

    def __init__(self, folder: Path, kept_in: Path | None = None) -> None:
        self.folder, self._path = folder, (kept_in or folder) / _LEDGER
        self._files = self._read()

    def owns(self, name: str, purpose: str) -> bool:
        """Whether the file is as it was written, and serves no other purpose as well."""
        written, path = self._files.get(name), self.folder / name
        is_listed = written is not None and written.purposes == {_hashed(purpose)}
        return is_listed and path.is_file() and self._is_unchanged(name, file_sha256(path))

    def may_write(self, name: str, purpose: str, draft: Path | None = None) -> bool:
        path = self.folder / name
        if not (path.exists() or path.is_symlink()):
            above = (self.folder / parent for parent in Path(name).parents)
            return all(each.is_dir() or not each.exists() for each in above)
        return self.owns(name, purpose) or (draft is not None and changes_nothing(draft, path))

    def require(self, purposes: Mapping[str, str], why: str, fix: str) -> None:
        """Raises unless each name may be written for its purpose, whatever the content."""
        taken = [name for name, purpose in purposes.items() if not self.may_write(name, purpose)]
        refuse_to_replace(self.folder, taken, why, fix)

    def place(self, drafts: Mapping[str, tuple[Path, str]], why: str, fix: str) -> None:
        """Move each draft to its name, for its purpose. If one may not go there, none does."""
        taken = [n for n, (draft, goal) in drafts.items() if not self.may_write(n, goal, draft)]
        refuse_to_replace(self.folder, taken, why, fix)
        try:
            for name, (draft, purpose) in drafts.items():
                path, digest, purposes = self.folder / name, file_sha256(draft), {_hashed(purpose)}
                if not changes_nothing(draft, path):
                    once_free(draft.replace, make_folder(path.parent) / path.name)
                elif self._is_unchanged(name, digest):
                    purposes |= self._files[name].purposes
                self._files[name] = _Written(sha256=digest, purposes=frozenset(purposes))
        finally:
            # Another export into this folder may have ended meanwhile.
            own = {name: self._files[name] for name in drafts if name in self._files}
            self._files = self._read() | own
            write_json(self._path, _Stored(files=self._files).model_dump(mode="json"))

    def _is_unchanged(self, name: str, digest: str) -> bool:
        return name in self._files and self._files[name].sha256 == digest

    def _read(self) -> dict[str, _Written]:
        if not self._path.exists():
            return {}
        try:
            return validated(_Stored, read_json_object(self._path), self._path).files
        except InputError as error:
            raise InputError(
                f"{self._path}: damaged, or written by a later Tenuto. Delete it: it only lists "
                "the files that may be replaced."
            ) from error


def _hashed(purpose: str) -> str:
    return hashlib.sha256(purpose.encode(errors="backslashreplace")).hexdigest()[:16]
