"""What `prepare` has done so far, kept so that it can resume."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.reading.finding import is_hidden
from tenuto.errors import InputError
from tenuto.files import make_folder

_STATE, _FILE = ".prepare", "journal.jsonl"


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PlannedClip(_Stored):
    """With a script it has its `text`, and either its `words` there or a reason `aside`."""

    name: str = Field(pattern=r"^[0-9]+_[\w-]+$")
    start: float
    end: float
    doubts: tuple[str, ...]
    text: str | None = None
    words: tuple[int, int] | None = None
    aside: str | None = None

    @property
    def number(self) -> int:
        return int(self.name.partition("_")[0])


class Recording(_Stored):
    """It is noted once all its clips are written. `script` identifies the one that it followed."""

    fingerprint: str
    path: str
    seconds: float
    clips: tuple[PlannedClip, ...]
    script: str | None = None


class Transcript(_Stored):
    """It is noted once its row is in the manifest, so a row that is gone was removed on purpose."""

    name: str
    text: str
    confidence: float
    doubts: tuple[str, ...]


class Aside(_Stored):
    """Without a `reason`, the clip has been taken back."""

    name: str
    reason: str | None


class _Line(_Stored):
    format: Literal[1] = 1
    settings: PrepareSettings | None = None
    recording: Recording | None = None
    transcript: Transcript | None = None
    aside: Aside | None = None


class Journal:
    """A file of JSON lines that only grows. Half a line, left by a crash, is dropped.

    `aside` has the reason for each clip that is set aside.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings: PrepareSettings | None = None
        self.recordings: dict[str, Recording] = {}
        self.transcripts: dict[str, Transcript] = {}
        self.aside: dict[str, str] = {}
        content = path.read_bytes() if path.exists() else b""
        whole = content[: content.rfind(b"\n") + 1]
        for number, line in enumerate(whole.splitlines(), 1):
            try:
                self._take(_Line.model_validate_json(line))
            except ValidationError as error:
                raise InputError(
                    f"{path}:{number}: damaged, or written by a later Tenuto. The dataset can be "
                    "used as it is; prepare further recordings into another folder."
                ) from error
        self._whole_bytes = len(whole) if len(whole) < len(content) else None

    @property
    def language(self) -> str:
        return (self.settings and self.settings.language) or "en"

    def note(self, *events: PrepareSettings | Recording | Transcript | Aside) -> None:
        if self._whole_bytes is not None:
            os.truncate(self.path, self._whole_bytes)
            self._whole_bytes = None
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            for event in events:
                kind = type(event).__name__.removeprefix("Prepare").lower()
                line = {"format": 1, kind: event.model_dump(mode="json")}
                file.write(json.dumps(line, ensure_ascii=False) + "\n")
                self._take(_Line.model_validate(line))
            file.flush()
            os.fsync(file.fileno())

    def _take(self, line: _Line) -> None:
        self.settings = line.settings or self.settings
        if line.recording:
            self.recordings[line.recording.fingerprint] = line.recording
            self.aside |= {clip.name: clip.aside for clip in line.recording.clips if clip.aside}
        if line.aside and line.aside.reason:
            self.aside[line.aside.name] = line.aside.reason
        elif line.aside:
            self.aside.pop(line.aside.name, None)
        if line.transcript:
            self.transcripts[line.transcript.name] = line.transcript

    def clips(self) -> list[tuple[Recording, PlannedClip]]:
        return [(each, clip) for each in self.recordings.values() for clip in each.clips]


def read_journal(out: Path) -> Journal:
    """Only to look at: another `prepare` may be writing it."""
    return Journal(out / _STATE / _FILE)


@contextmanager
def opened(out: Path) -> Iterator[Journal]:
    """The journal of the dataset `out`, which nobody else may change meanwhile."""
    try:
        present = [path.name for path in make_folder(out).iterdir()]
        if _STATE not in present and not all(map(is_hidden, present)):
            raise InputError(
                f"{out}: holds files that `prepare` did not write. Choose a new folder."
            )
        with FileLock(make_folder(out / _STATE) / "lock", timeout=0):
            yield read_journal(out)
    except Timeout as error:
        raise InputError(f"{out}: another `prepare` is working here. Wait for it.") from error
    except OSError as error:
        raise InputError(
            f"{error.filename or out}: cannot be written ({error.strerror}). Free some space or "
            "close the program that has it open, and run the command again."
        ) from error
