"""Deciding what kind of dataset a path is."""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tenuto.audio.files import SUFFIXES
from tenuto.data.reading.finding import AudioFinder, is_hidden
from tenuto.data.reading.trees import Tree
from tenuto.data.reading.typed import name_and_text
from tenuto.errors import InputError, listed
from tenuto.files import refusing
from tenuto.text.encodings import read_any_text

logger = logging.getLogger(__name__)

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json")
_RARE_SUFFIXES = (".list", ".lst", ".psv", ".tab", ".ndjson", ".data")
_LINES_TRIED = 50
# The usual names, the best first, each with the name of the validation list that goes with it.
_STEMS = {
    "metadata": None,
    "manifest": None,
    "validated": None,
    "metadata_train": "metadata_eval",
    "train_list": "val_list",
}


def find_source(data: Path) -> Path | Tree:
    """The manifest at or in `data`, or else the tree of clips there."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder. Give a dataset folder or a manifest.")
    if not data.is_dir():
        if data.suffix.lower() in SUFFIXES:
            raise InputError(f"{data}: a recording, not a dataset. Make one with `tenuto prepare`.")
        return data
    lists = list(_lists_in(data))
    named = ([path for path in lists if _stem(path) == stem] for stem in _STEMS)
    found = next(filter(None, named), [])
    # Beside a table, metadata.json describes the dataset and lists no clips.
    found = [path for path in found if path.suffix.lower() != ".json"] or found
    found = [path for path in found if path.suffix.lower() in _SUFFIXES] or found
    if not found:
        tree = Tree(data)
        if tree.has_transcripts:
            return tree
        found = [path for path in lists if not path.name.lower().startswith(("readme", "licen"))]
        if len(found) > 1:
            finder = AudioFinder(data)
            found = [path for path in found if _names_audio(path, finder)] or found
            if len(found) == 1:
                logger.info("%s is taken for the manifest: it alone names audio files", found[0])
        if not found:
            fix = (
                "Transcribe its audio with `tenuto prepare`" if tree.has_audio else "Check the path"
            )
            raise InputError(f"{data}: has no metadata.csv and no transcripts. {fix}.")
    if len(found) > 1:
        names = listed([path.name for path in found])
        raise InputError(f"{data}: has {names}. Give the path of the manifest itself.")
    return found[0]


def validation_beside(manifest: Path) -> Path | None:
    """The list that XTTS's and StyleTTS 2's tools write beside their training list."""
    stem = _STEMS.get(_stem(manifest))
    return next((path for path in _lists_in(manifest.parent) if _stem(path) == stem), None)


def _lists_in(folder: Path) -> Iterator[Path]:
    suffixes = _SUFFIXES + _RARE_SUFFIXES
    with refusing(folder, "cannot be listed", "Check it."):
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return (path for path in paths if not is_hidden(path.name) and path.is_file())


def _names_audio(path: Path, finder: AudioFinder) -> bool:
    """Whether it could be a manifest, and not the notes or the lexicon beside one."""
    try:
        lines = read_any_text(path).split("\n")[:_LINES_TRIED]
    except InputError:
        return True  # Nothing rules it out.
    cells = (cell.strip() for line in lines for cell in re.split('[|\t;,"]', line)[:20])
    typed = (name_and_text(line)[0] for line in lines)
    return any(map(finder.knows, chain(cells, typed)))


def _stem(path: Path) -> str:
    """Notepad saves metadata.csv as metadata.csv.txt."""
    return path.stem.lower().removesuffix(".csv")
