"""Deciding what kind of dataset a path is."""

from collections.abc import Iterator
from pathlib import Path

from tenuto.audio.files import SUFFIXES
from tenuto.data.reading.finding import is_hidden
from tenuto.data.reading.trees import Tree
from tenuto.errors import InputError, listed

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json")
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
    if not found:
        tree = Tree(data)
        if tree.has_transcripts:
            return tree
        found = [path for path in lists if not path.name.lower().startswith(("readme", "licen"))]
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
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES)
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check it.") from error
    return (path for path in paths if not is_hidden(path.name) and path.is_file())


def _stem(path: Path) -> str:
    """Notepad saves metadata.csv as metadata.csv.txt."""
    return path.stem.lower().removesuffix(".csv")
