"""Datasets without a manifest: VCTK, LibriTTS, and audio with a text file beside each."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tenuto.audio.files import SUFFIXES
from tenuto.data.reading.finding import is_hidden
from tenuto.data.reading.records import Record
from tenuto.data.settings import Column, DataSettings
from tenuto.errors import InputError
from tenuto.text.encodings import read_any_text

logger = logging.getLogger(__name__)

MAX_FILES = 3_000_000

# The best first.
_TEXT_ENDINGS = (
    ".normalized.txt",
    ".original.txt",
    *(f"{s}.txt" for s in SUFFIXES),
    ".txt",
    ".lab",
)
_VCTK_FOLDERS = re.compile(r"txt|wav(\d\d(_silence_trimmed)?)?")
_NOT_A_TRANSCRIPT = re.compile(r"readme|licen[sc]e|copying|notes?|update|speaker-info", re.I)
_ORPHAN = "no audio file of this name. Restore it, or remove the transcript."


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts take2 before take10."""
    return [(len(n.lstrip("0")), n.lstrip("0") + rest) for n, rest in _runs(name.casefold())]


def _runs(name: str) -> list[tuple[str, str]]:
    return re.findall(r"([0-9]*)([^0-9]*)", name)


def walk(root: Path) -> Iterator[Path]:
    """The visible files under `root`, in order. Links are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Check it.")

    seen, count = set(), 0
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted((s for s in subfolders if not is_hidden(s)), key=natural_order)
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{root}: holds over {MAX_FILES:,} files. Give a smaller folder.")
        for name in sorted(names, key=lambda name: (natural_order(name), name)):
            if not is_hidden(name):
                yield Path(folder, name)


class Tree:
    """The audio files under a folder, each paired with the text of the same name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._is_vctk = (root / "txt").is_dir()
        self._audio: dict[str, list[Path]] = {}
        self._texts: dict[str, tuple[int, Path]] = {}
        for path in walk(root):
            name = path.name.lower()
            if path.suffix.lower() in SUFFIXES:
                self._audio.setdefault(self._key(path, path.stem), []).append(path)
            elif ending := next((e for e in _TEXT_ENDINGS if name.endswith(e)), None):
                key, ranked = (
                    self._key(path, name[: -len(ending)]),
                    (_TEXT_ENDINGS.index(ending), path),
                )
                self._texts[key] = min(self._texts.get(key, ranked), ranked)

    def _key(self, path: Path, stem: str) -> str:
        folders = path.parts[len(self._root.parts) : -1]
        if self._is_vctk and folders and _VCTK_FOLDERS.fullmatch(folders[0].removesuffix("s")):
            folders, stem = folders[1:], re.sub("_mic[12]$", "", stem)
        return unicodedata.normalize("NFC", "/".join([*folders, stem])).casefold()

    @property
    def has_audio(self) -> bool:
        return bool(self._audio)

    @property
    def has_transcripts(self) -> bool:
        return not self._audio.keys().isdisjoint(self._texts)

    def records(self, settings: DataSettings, language: str) -> Iterator[Record]:
        is_libri = any(rank < 2 for rank, _ in self._texts.values())
        folders = {key.rpartition("/")[0] for key in self._audio}
        by_folder = settings.speaker_folders
        if by_folder is None:
            by_folder = is_libri or (self._is_vctk and folders != {""})
            if len(folders) > 1 and not by_folder:
                logger.warning(
                    "%s: the clips of %d folders count as one speaker. If each folder is a "
                    "speaker, add --set data.speaker_folders=true; if not, false.",
                    *(self._root, len(folders)),
                )
        kind = "LibriTTS" if is_libri else "VCTK" if self._is_vctk else "audio with text files"
        speakers = ", a speaker for each folder" if by_folder else ""
        logger.info("%s: %d clips, read as %s%s", self._root, len(self._audio), kind, speakers)
        if twice := next((paths for paths in self._audio.values() if len(paths) > 1), None):
            first, second = sorted(twice, key=_preference)[:2]
            logger.info("%s is used, not %s; other clips likewise", first, second.name)
        for key, paths in self._audio.items():
            audio = min(paths, key=_preference)
            cells: dict[Column, str] = {"audio": audio.relative_to(self._root).as_posix()}
            if by_folder:
                cells["speaker"] = audio.stem.split("_")[0] if is_libri else audio.parent.name
            yield self._record(key, audio, cells, settings.encoding, language)
        for key, (_, path) in self._texts.items():
            is_among_clips = key.rpartition("/")[0] in folders or path.parent != self._root
            if key not in self._audio and is_among_clips and not _NOT_A_TRANSCRIPT.match(path.name):
                yield Record(f"{path}:1", {"audio": path.stem}, fault=_ORPHAN)

    def _record(
        self, key: str, audio: Path, cells: dict[Column, str], encoding: str | None, language: str
    ) -> Record:
        if key not in self._texts:
            fault = f"no transcript. Write it in {audio.stem}.txt, or remove the file."
            return Record(f"{audio}:1", cells, audio, fault)
        path = self._texts[key][1]
        try:
            cells["text"] = read_any_text(path, encoding, language).strip()
        except InputError as error:
            fault = re.sub(r"^(:\d+)?: ", "", str(error).removeprefix(str(path)))
            return Record(f"{path}:1", cells, audio, fault)
        return Record(f"{path}:1", cells, audio)


def _preference(path: Path) -> tuple[int, str]:
    return SUFFIXES.index(path.suffix.lower()), path.name
