"""What `prepare` has done so far, kept so that it can resume."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tenuto.data.preparing.settings import PrepareSettings
from tenuto.errors import InputError


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PlannedClip(_Stored):
    name: str = Field(pattern=r"^[0-9]+_[\w-]+$")
    start: float
    end: float
    doubts: tuple[str, ...]

    @property
    def number(self) -> int:
        return int(self.name.partition("_")[0])


class Recording(_Stored):
    """It is noted once all its clips are written."""

    fingerprint: str
    path: str
    seconds: float
    clips: tuple[PlannedClip, ...]


class Transcript(_Stored):
    """It is noted once its row is in the manifest, so a row that is gone was removed on purpose."""

    name: str
    text: str
    confidence: float
    doubts: tuple[str, ...]


class _Line(_Stored):
    format: Literal[1] = 1
    settings: PrepareSettings | None = None
    recording: Recording | None = None
    transcript: Transcript | None = None


class Journal:
    """A file of JSON lines that only grows. Half a line, left by a crash, is dropped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings: PrepareSettings | None = None
        self.recordings: dict[str, Recording] = {}
        self.transcripts: dict[str, Transcript] = {}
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
        if len(whole) < len(content):
            os.truncate(path, len(whole))

    def note(self, *events: PrepareSettings | Recording | Transcript) -> None:
        fields = {PrepareSettings: "settings", Recording: "recording", Transcript: "transcript"}
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            for event in events:
                line = {"format": 1, fields[type(event)]: event.model_dump(mode="json")}
                file.write(json.dumps(line, ensure_ascii=False) + "\n")
                self._take(_Line.model_validate(line))
            file.flush()
            os.fsync(file.fileno())

    def _take(self, line: _Line) -> None:
        self.settings = line.settings or self.settings
        if line.recording:
            self.recordings[line.recording.fingerprint] = line.recording
        if line.transcript:
            self.transcripts[line.transcript.name] = line.transcript

    def clips(self) -> list[tuple[Recording, PlannedClip]]:
        return [(each, clip) for each in self.recordings.values() for clip in each.clips]
