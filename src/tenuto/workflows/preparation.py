"""Turning recordings into a dataset."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tenuto.data.preparing.dataset import Prepared, prepare_dataset
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors


@explaining_file_errors()
def prepare(
    recordings: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    language: str | None = None,
    script: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Prepared:
    """Cut, level and transcribe audio files, or folders of them, into the dataset `out`.

    `script` is the text that was read: plain text, a list of prompts, or subtitles.
    A second call resumes, adds recordings that are new, and keeps edits to `metadata.csv`.
    """
    given = dict(settings or {})
    if language is not None:
        if "language" in given:
            raise InputError("language: given both by its own option and by --set. Keep one.")
        given["language"] = language
    paths = [recordings] if isinstance(recordings, str | Path) else recordings
    read = None if script is None else Path(script)
    return prepare_dataset([Path(path) for path in paths], Path(out), given, read)
