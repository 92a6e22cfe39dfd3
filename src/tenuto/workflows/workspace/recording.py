"""Getting speech into a dataset: something to read, and recordings to import."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from pathvalidate import sanitize_filename

from tenuto.audio.files import SUFFIXES
from tenuto.busy_files import once_free
from tenuto.caching import digest
from tenuto.data.editing.dataset import MANIFEST, PREPARE_FOLDER, Dataset
from tenuto.data.originals import ORIGINALS
from tenuto.data.preparing.aside import ASIDE
from tenuto.data.prompting.passages import sentences_in
from tenuto.data.reading.trees import natural_order
from tenuto.errors import InputError
from tenuto.files import cache_folder, explaining_file_errors, make_folder, replacing
from tenuto.text.composition import bare
from tenuto.text.languages import is_english
from tenuto.text.saved_text import STUDIO_FOLDER
from tenuto.workflows.prompting import prompts
from tenuto.workflows.workspace.folder import Workspace
from tenuto.workflows.workspace.reviewing import require_language

WHISPERS = ("tiny", "base", "small", "large-v3-turbo")

_MINUTES_AT_ONCE = 10
# So many clips have every sound, and reading them all would keep the speaker waiting.
_MOST_CLIPS_COUNTED = 500
_SCRIPTS = "script"


def sentences_to_read(workspace: Workspace, dataset: Dataset) -> list[str] | None:
    """Those that the dataset lacks most come first. None if its language needs a text."""
    text = workspace.bounds.require(dataset.own / "reading.txt")
    language = require_language(dataset, rows := dataset.rows())
    if not text.is_file() and not is_english(language):
        return None
    is_counted = 0 < len(rows) <= _MOST_CLIPS_COUNTED and not any(r.is_outside for r in rows)
    with workspace.speaking:
        found = prompts(
            dataset.path if is_counted else None,
            language=language,
            minutes=_MINUTES_AT_ONCE * (1 if is_counted or not rows else 6),
            file=text if text.is_file() else None,
        )
    known = {bare(row.text) for row in rows}
    return [sentence for sentence in found if bare(sentence) not in known]


def read_from(workspace: Workspace, dataset: Dataset, text: bytes) -> None:
    """Take the sentences from this text file's content, from now on."""
    path = make_folder(workspace.bounds.require(dataset.own)) / "reading.txt"
    with workspace.speaking, explaining_file_errors(path), replacing(path) as draft:
        draft.write_bytes(text)
        try:
            sentences_in(draft, dataset.language)
        except InputError as error:
            raise InputError(str(error).replace(str(draft), "The text")) from error


class Import:
    """Files that are handed over one by one, and then prepared together. `batch` names them.

    They are copies, and go once they are prepared or another batch is.
    """

    def __init__(self, workspace: Workspace, dataset: Dataset, batch: str) -> None:
        if not re.fullmatch(r"[a-z0-9-]{1,40}", batch):
            raise InputError("A batch's name has up to 40 small letters, digits or dashes.")
        if dataset.source() != dataset.folder / MANIFEST:
            raise InputError(
                f"{dataset.path}: recordings are added to a {MANIFEST}, which this dataset does "
                "not use. Import them into a new dataset."
            )
        self._workspace, self._dataset = workspace, dataset
        self._job = workspace.job("prepare", dataset.path)
        # `prepare` takes no recording from the dataset's own folder.
        self._uploads = (
            cache_folder("uploads") / digest(str(workspace.root))
            if dataset.folder == workspace.root
            else workspace.bounds.require_all_in(
                workspace.root / STUDIO_FOLDER / "uploads" / self._job.folder.name
            )
        )
        self._folder = self._uploads / batch

    @contextmanager
    def receiving(self, name: str, *, is_script: bool = False) -> Iterator[BinaryIO]:
        """The file counts only if the block ends well. It replaces none of the same name."""
        path = Path(sanitize_filename(name.lstrip(". ")[-120:], "_") or "file")
        if not is_script and path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{name:.120}: not audio. Give WAV, FLAC, MP3, OGG or M4A files.")
        folder = make_folder(self._folder / _SCRIPTS if is_script else self._folder)
        others = (f"{path.stem}-{number}{path.suffix}" for number in count(2))
        free = next(each for each in chain([path.name], others) if not (folder / each).exists())
        with explaining_file_errors(name), replacing(folder / free) as draft, draft.open("wb") as f:
            yield f

    def start(self, whisper: str | None = None, speaker: str | None = None) -> None:
        workspace, dataset = self._workspace, self._dataset
        recordings = sorted(filter(Path.is_file, self._folder.glob("[!.]*")), key=_by_number)
        scripts = list(self._folder.glob(f"{_SCRIPTS}/[!.]*"))
        if not recordings or len(scripts) > 1:
            raise InputError("Give at least one recording, and at most one script.")
        if whisper not in (None, *WHISPERS):
            raise InputError(f"whisper: choose from {', '.join(WHISPERS)}.")
        folders = (dataset.folder / name for name in (PREPARE_FOLDER, "wavs", ASIDE, ORIGINALS))
        for place in (*folders, *dataset.folder.glob("*.txt")):
            workspace.bounds.require_all_in(place)
        make_folder(dataset.folder / PREPARE_FOLDER)
        make_folder(workspace.bounds.require(dataset.own))
        given = {"whisper": whisper, "speaker": speaker}
        self._job.start(
            "prepare",
            uploads=str(self._folder),
            recordings=list(map(str, recordings)),
            out=workspace.name_of(dataset.folder),
            language=require_language(dataset, dataset.rows()),
            script=str(scripts[0]) if scripts else None,
            settings={key: value for key, value in given.items() if value},
        )
        for earlier in self._uploads.iterdir():
            if earlier != self._folder:
                once_free(shutil.rmtree, earlier)


def resume_import(workspace: Workspace, dataset: Dataset) -> None:
    """Go on with the last batch, after it was stopped or failed."""
    before = workspace.job("prepare", dataset.path).arguments
    Import(workspace, dataset, Path(before.get("uploads", "none")).name).start(
        before.get("settings", {}).get("whisper"), before.get("settings", {}).get("speaker")
    )


def _by_number(path: Path) -> list[tuple[int, str]]:
    return natural_order(path.name)
