"""Finding the audio file that a row names, however its path was written."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from tenuto.audio.files import SUFFIXES
from tenuto.errors import InputError, listed
from tenuto.files import refusing

logger = logging.getLogger(__name__)

_USUAL_FOLDERS = ("wavs", "wav", "audio", "clips")
_MOST_CHARACTERS, _MOST_PARTS, _MOST_SUBFOLDERS = 1000, 40, 200
_NUMBER = re.compile(r"([0-9]{1,18})(?:\.0)?")


def is_hidden(name: str) -> bool:
    """That includes what macOS leaves in archives and on other systems' disks."""
    return name.startswith(".") or name == "__MACOSX"


def _loose(name: str) -> str:
    """Windows and macOS ignore case and composition; a spreadsheet drops leading zeros."""
    name = unicodedata.normalize("NFC", name).casefold()
    return str(int(number[1])) if (number := _NUMBER.fullmatch(name)) else name


def _split_suffix(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if dot + suffix.lower() in SUFFIXES else (name, "")


class _Folder:
    """Listed once, since a row has too many possible spellings to ask the disk for each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.subfolders: dict[str, _Folder | None] = {}
        self._files: dict[str, tuple[str, ...]] = {}
        with refusing(path, "cannot be listed", "Check it."), os.scandir(path) as found:
            for item in found:
                if item.is_dir():
                    self.subfolders[item.name] = None
                elif (split := _split_suffix(item.name))[1] and item.is_file():
                    key = _loose(split[0])
                    self._files[key] = (*self._files.get(key, ()), item.name)
        self._loose_subfolders = {_loose(name): name for name in self.subfolders}

    def below(self, parts: Sequence[str]) -> "_Folder | None":
        if not parts:
            return self
        name = parts[0] if parts[0] in self.subfolders else None
        if (name := name or self._loose_subfolders.get(_loose(parts[0]))) is None:
            return None
        folder = self.subfolders[name] = self.subfolders[name] or _Folder(self.path / name)
        return folder.below(parts[1:])

    def holders(self, depth: int) -> Iterator[tuple[str, "_Folder"]]:
        """For each audio file in the folders below, its loose name and its folder."""
        for name in sorted(self.subfolders) if depth else ():
            if not is_hidden(name) and (folder := self.below([name])):
                yield from ((key, folder) for key in folder._files)
                yield from folder.holders(depth - 1)

    def files(self, name: str) -> list[str]:
        """The files that `name` may stand for, the likeliest first."""
        stem, suffix = _split_suffix(name)
        # Where Windows hides suffixes, people type a second one.
        found = self._files.get(_loose(stem)) or self._files.get(_loose(name), ())
        if name in found:
            return [name]
        if suffix:
            found = tuple(f for f in found if _split_suffix(f)[1] == suffix) or found
        exact = [file for file in found if _split_suffix(file)[0] == stem]
        return sorted(exact or found, key=lambda f: (SUFFIXES.index(_split_suffix(f)[1]), f))


class AudioFinder:
    """Looks in `root` and its usual subfolders. With `is_given`, `root` itself comes first."""

    def __init__(self, root: Path, is_given: bool = False) -> None:
        if not root.is_dir():
            raise InputError(f"data.audio_root: {root} is not a folder. Correct the path.")
        self.root, self._is_given = root, is_given
        self._top = _Folder(root)
        usual = [found for name in _USUAL_FOLDERS if (found := self._top.below([name]))]
        self._places = [self._top, *usual] if is_given else [*usual, self._top]
        self._nested: dict[str, list[_Folder]] = {}
        self._told: set[str] = set()

    def knows(self, written: str) -> bool:
        return any(self._candidates(written))

    def evidence(self, column: Sequence[str]) -> int:
        """How strongly these cells name files. A counter or a speaker's number may fit 1.wav."""
        known = list(filter(self.knows, column))
        numbers = set(filter(_NUMBER.fullmatch, known))
        names = (name for name in known if name not in numbers)
        return len(numbers) + sum(1 if re.search('[|\t"]', name) else 3 for name in names)

    def widen(self, names: Sequence[str]) -> None:
        """If none of `names` is found, take up the one subfolder that has them, or those in wavs.

        Only then: a single clip in another folder was more likely put aside on purpose.
        """
        if any(map(self.knows, names)):
            return
        usual, fitting = self._places, []
        for name in sorted(self._top.subfolders)[:_MOST_SUBFOLDERS]:
            if not is_hidden(name) and os.access(self.root / name, os.R_OK):
                self._places = [folder for folder in [self._top.below([name])] if folder]
                fitting += self._places if any(map(self.knows, names)) else []
        self._places = usual + fitting
        if len(fitting) > 1:
            raise InputError(
                f"{self.root}: the audio is in {listed([each.path.name for each in fitting])}. "
                "Choose with --set data.audio_root=FOLDER, or write the folder in each row."
            )
        if fitting:
            logger.info("The audio is taken from %s", fitting[0].path)
            return
        for place in usual:
            for key, folder in place.holders(2 if self._is_given or place is not self._top else 0):
                self._nested.setdefault(key, []).append(folder)

    def find(self, written: str, place: str) -> Path | None:
        found = next(filter(None, self._candidates(written)), None)
        if found is None:
            return None
        path, *others = found
        others = [other for other in others if not other.samefile(path)]
        if self._nested and any(other.parent != path.parent for other in others):
            raise InputError(
                f"{place}: {written!r} may be {path} or {others[-1]}. Write the folder in each "
                "row, or choose one with --set data.audio_root=FOLDER."
            )
        if others and "several" not in self._told:
            self._told.add("several")
            logger.warning(
                "%s: %r is taken for %s, not %s; other rows likewise. To choose, write the suffix "
                "or set data.audio_root.",
                *(place, written, path, others[0]),
            )
        elif "inexact" not in self._told and not _is_spelled(path, written):
            self._told.add("inexact")
            logger.info("%s: %r is taken for %s; other rows likewise", place, written, path)
        return path

    def _candidates(self, written: str) -> Iterator[list[Path]]:
        if not written or len(written) > _MOST_CHARACTERS or "\0" in written:
            return
        for spelling in _spellings(written):
            *folders, name = [part for part in spelling.split("/") if part not in ("", ".")] or [""]
            if len(folders) > _MOST_PARTS:
                return
            is_absolute = bool(re.match("/|~/|[A-Za-z]:/", spelling))
            if is_absolute or ".." in folders or not _split_suffix(name)[1]:
                yield self._outside(spelling) if folders else []
            # The dataset may have moved, so leading folders go, until one is there.
            for start in range(len(folders) + 1):
                places = [found for top in self._places if (found := top.below(folders[start:]))]
                paths = [place.path / file for place in places for file in place.files(name)]
                if self._is_given:
                    paths = [path for path in paths if path.parent == paths[0].parent]
                yield paths
                if places:
                    break
            if self._nested and not folders:
                holders = self._nested.get(_loose(_split_suffix(name)[0]), ())
                yield [place.path / file for place in holders for file in place.files(name)]

    def _outside(self, spelling: str) -> list[Path]:
        start = Path.home() / spelling[2:] if spelling.startswith("~/") else self.root / spelling
        paths = (Path(f"{start}{suffix}") for suffix in ("", *SUFFIXES))
        # Unlike pathlib, this answers False to a name that is too long.
        return [path for path in paths if os.path.isfile(path)][:1]  # noqa: PTH113


def _spellings(written: str) -> Iterable[str]:
    """As written, then as Explorer, Finder and a terminal copy a path."""
    if re.fullmatch(r"[\w.-]+", written):
        return [written]
    bare = written.strip("\"'“” \u202a\u202c")
    url = unquote(re.sub("^file:(//(localhost)?)?(/(?=[A-Za-z]:))?", "", bare))
    spellings = (written, bare, re.sub(r"\\([ ()&'])", r"\1", bare), url.replace("\0", ""))
    return dict.fromkeys(spelling.replace("\\", "/") for spelling in spellings)


def _is_spelled(path: Path, written: str) -> bool:
    whole, tail = path.as_posix(), written.replace("\\", "/").removeprefix("./")
    return whole.endswith(tail) or whole.removesuffix(path.suffix).endswith(tail)
