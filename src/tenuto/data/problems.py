"""What is wrong with a dataset, and where."""

import re
import sys
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Problem:
    """An error leaves its clip out of training; a warning does not. `message` ends in the fix."""

    file: str
    line: int
    severity: Severity
    kind: str
    message: str

    @classmethod
    def at(cls, place: str, severity: Severity, kind: str, message: str) -> "Problem":
        """`place` is "file:line"."""
        file, _, line = place.rpartition(":")
        return cls(sys.intern(file), int(line), severity, kind, message)

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.message}")


def printable(text: str) -> str:
    """`text` with nothing in it that a terminal would obey."""
    return re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)
