"""The folder that the studio works in, and what lies in it."""

import os
import re
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pathvalidate import is_valid_filename

from tenuto.audio.files import SUFFIXES
from tenuto.caching import digest
from tenuto.data.editing.bounds import Bounds
from tenuto.data.editing.dataset import MANIFEST, PREPARE_FOLDER
from tenuto.data.editing.dataset import Dataset as Dataset
from tenuto.data.reading.finding import AudioFinder, is_hidden
from tenuto.data.reading.sources import find_source
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, flush, make_folder
from tenuto.ownership import is_vacant
from tenuto.text.espeak import phonemise
from tenuto.text.saved_text import STUDIO_FOLDER
from tenuto.workflows.workspace.jobs import Job

_DEPTH, _MOST_FOLDERS, _MOST_LISTS, _BYTES_TRIED = 4, 2000, 20, 2000
_LISTS = (".csv", ".tsv", ".txt", ".jsonl", ".json", ".list", ".lst", ".psv", ".tab", ".ndjson")
_USUAL_LIST = re.compile(r"(metadata(_train)?|validated|train_list)\.(csv|tsv|txt|jsonl)(\.txt)?")


class Workspace:
    """Datasets and runs are named by their paths from `root`, with forward slashes.

    Nothing outside `root` is read or written, but for Tenuto's cache and that of the hub.
    """

    def __init__(self, root: str | Path) -> None:
        with explaining_file_errors(root):
            self.bounds = Bounds(make_folder(Path(root).expanduser()))
        self.root = self.bounds.root
        # espeak-ng and the random state are one for the whole process.
        self.speaking = threading.RLock()
        self._datasets: dict[str, Dataset] = {}

    @property
    def outputs(self) -> Path:
        """Where new things go. Among text files and audio, they would pass for clips."""
        is_tree = _is_tree(*_contents(self.root))
        return self.root / STUDIO_FOLDER if is_tree else self.root

    def path_of(self, name: str) -> Path:
        parts = name.split("/")
        if (
            len(name) > 1000
            or re.search(r"[\0\\\ud800-\udfff]|^\w:", name)
            or {"", ".."} & {*parts}
        ):
            raise InputError(f"{name!r:.80} is not a name in the studio's folder.")
        with explaining_file_errors(name):
            return self.bounds.require(self.root.joinpath(*parts))

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def plain(self, message: str) -> str:
        """With paths as short as the user knows them."""
        return message.replace(f"{self.root}{os.sep}", "")

    def job(self, task: str, subject: Path) -> Job:
        name = f"{task}-{digest(self.name_of(subject))[:16]}"
        folder = self.root / STUDIO_FOLDER / "jobs" / name
        return Job(self.bounds.require_all_in(folder), self.root)

    def contents(self) -> tuple[list[str], list[str]]:
        """The datasets, and the runs. Links to folders are not followed."""
        datasets: list[Path] = []
        runs: list[Path] = []
        for folder, folders, files in self._walk():
            if _is_run(files):
                runs.append(folder)
                folders.clear()
            elif found := _datasets_in(folder, folders, files):
                datasets += found
                folders[:] = [name for name in folders if name == "runs" or folder == self.root]
        # LibriTTS has its clips two folders down, and other sets a folder for each speaker.
        trees = [each for each in datasets if each.is_dir() and _is_tree(*_contents(each))]
        above = {top for each in trees for top in each.parents if self.root in top.parents}
        datasets += [top for top in above if sum(top in each.parents for each in trees) > 1]
        runs.sort(key=lambda run: -run.stat().st_mtime)
        return sorted(map(self.name_of, datasets)), list(map(self.name_of, runs))

    def dataset(self, name: str) -> Dataset:
        path = self.path_of(name)
        is_a_list = os.path.isfile(path) and path.suffix.lower() in _LISTS  # noqa: PTH113
        if not is_a_list and not os.path.isdir(path):  # noqa: PTH112
            raise InputError(f"{name}: no such dataset. Choose another.")
        return self._datasets.setdefault(name, Dataset(path, self.bounds))

    def run(self, name: str) -> Path:
        if not _is_run(_contents(path := self.path_of(name))[1]):
            raise InputError(f"{name}: no such run. Choose another.")
        return self.bounds.require_all_in(path)

    def new_dataset(self, name: str, language: str) -> Dataset:
        """An empty one, which `prepare` can add to as well."""
        with self.speaking, explaining_file_errors(name):
            phonemise("a", language)  # Raises for a language that it lacks.
            make_folder((folder := self.vacancy(self.outputs, name)) / PREPARE_FOLDER)
            (folder / MANIFEST).touch()
            (dataset := self.dataset(self.name_of(folder))).set_language(language)
            flush(folder.parent)
        return dataset

    def vacancy(self, parent: Path, name: str) -> Path:
        """The place for a new folder, under a name that any system takes."""
        if not re.fullmatch(r"\w[\w .-]{0,59}", name) or not is_valid_filename(name):
            raise InputError("A name has up to 60 letters, digits, spaces or dashes.")
        if name.lower() == "runs" or not is_vacant(self.bounds.require(parent / name)):
            raise InputError(f"{name}: this name is taken. Give another.")
        return parent / name

    def _walk(self) -> Iterator[tuple[Path, list[str], set[str]]]:
        """Level by level. The caller may take folders out of the list."""
        queue = [self.root, self.root / STUDIO_FOLDER]
        for folder in islice(queue, _MOST_FOLDERS):
            folders, files = _contents(folder) if self.bounds.holds(folder) else ([], set())
            yield folder, folders, set() if folder.name == STUDIO_FOLDER else files
            if len(folder.relative_to(self.root).parts) < _DEPTH:
                own = ("jobs", "uploads", "takes") if folder.name == STUDIO_FOLDER else ()
                queue += [folder / n for n in folders if n not in own and not is_hidden(n)]


def _contents(folder: Path) -> tuple[list[str], set[str]]:
    """Its folders, without links, and its files. Both are empty if it cannot be listed."""
    _, folders, files = next(os.walk(folder), ("", [], []))
    own = (name for name in folders if name.isprintable() and not (folder / name).is_symlink())
    return sorted(own), set(files)


def _is_run(files: set[str]) -> bool:
    """Also one that is setting up, or failed to."""
    others = {name for name in files if not is_hidden(name)} - {"train.log", "summary.json"}
    return "train.log" in files and (not others or {"summary.json", "config.yaml"} <= files)


def _is_tree(folders: list[str], files: set[str]) -> bool:
    names = [name.lower() for name in files]
    if any(map(_USUAL_LIST.fullmatch, names)):
        return False
    clips = {name.partition(".")[0] for name in names if name.endswith(SUFFIXES)}
    texts = {name.partition(".")[0] for name in names if name.endswith((".txt", ".lab"))}
    is_vctk = "txt" in folders and any(name.startswith("wav") for name in folders)
    return is_vctk or len(clips & texts) * 2 > max(len(clips), 2)


def _datasets_in(folder: Path, folders: list[str], files: set[str]) -> list[Path]:
    """By names alone, where those settle it."""
    if PREPARE_FOLDER in folders or any(_USUAL_LIST.fullmatch(name.lower()) for name in files):
        return [folder]
    if _is_tree(folders, files):
        return [folder]
    lists = [folder / name for name in sorted(files) if name.lower().endswith(_LISTS)]
    lists = [path for path in lists if not path.is_symlink() and not is_hidden(path.name)]
    places = (_contents(folder / name)[1] for name in ["", *folders[:_MOST_LISTS]])
    if not lists or not any(name.lower().endswith(SUFFIXES) for names in places for name in names):
        return []
    lists = list(filter(_names_clips, lists[:_MOST_LISTS]))
    try:
        return [folder] if lists and find_source(folder) in lists else lists
    except InputError:
        return lists  # Each is a dataset of its own.


def _names_clips(path: Path) -> bool:
    """Whether its first lines name audio that is there. What cannot be read is no dataset."""
    try:
        with path.open("rb") as file:
            start = file.read(_BYTES_TRIED).replace(b"\0", b"").decode(errors="ignore")
        cells = [cell for cell in re.split(r'[|\t;,"\r\n]|: ', start) if 0 < len(cell) < 300]
        words = [*cells, *(cell.split(" ")[0] for cell in cells)]
        (finder := AudioFinder(path.parent)).widen(words)
        return finder.evidence(words) >= 3
    except (InputError, OSError):
        return False
