"""A clip as its source gives it, before its cells are checked."""

from dataclasses import dataclass
from pathlib import Path

from tenuto.data.settings import Column


@dataclass(frozen=True, slots=True)
class Record:
    """`cells` has each column that the source has, even if empty here. A tree knows `audio`."""

    place: str
    cells: dict[Column, str]
    audio: Path | None = None
    fault: str | None = None
