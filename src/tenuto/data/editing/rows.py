"""A dataset's rows, good and bad, each with the line that it stands on."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tenuto.caching import digest
from tenuto.data.editing.bounds import OUTSIDE, Bounds
from tenuto.data.manifest import read_listing
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError

# The reader refuses these, but here they are a dataset that has just begun.
_EMPTY = ("lists no clip", "has no metadata.csv")


@dataclass(frozen=True, slots=True)
class Row:
    """`id` follows from the name and the text, so it no longer fits once they have changed.

    With `has_sounds`, the row gives phonemes or token ids, which count instead of its text.
    """

    id: str
    name: str
    text: str
    speaker: str | None
    audio: Path | None
    file: Path
    line: int
    fault: str | None = None
    has_sounds: bool = False

    @property
    def meaning(self) -> tuple[str, str, str | None]:
        return self.name, self.text, self.speaker

    @property
    def is_outside(self) -> bool:
        return self.fault == OUTSIDE


def read_rows(data: Path, language: str, bounds: Bounds) -> list[Row]:
    """In the order of their lines. Of a row outside `bounds`, only the name is told."""
    try:
        listing = read_listing(data, DataSettings(), language)
    except InputError as error:
        if any(words in str(error) for words in _EMPTY):
            return []
        raise
    holds, seen, rows = bounds.holds_quickly(), Counter[tuple[str, str]](), []
    files: dict[str, Path | None] = {}

    def add(
        place: str,
        meaning: tuple[str, str, str | None],
        audio: Path | None,
        fault: str | None,
        has_sounds: bool,
    ) -> None:
        (name, text, speaker), (file, _, line) = meaning, place.rpartition(":")
        if file not in files:
            files[file] = Path(file) if holds(Path(file)) else None
        if not files[file] or (audio and not holds(audio)):
            text, audio, fault = text if files[file] else "", None, OUTSIDE
        seen[name, text] += 1
        key, path = digest(name, text, seen[name, text])[:16], files[file] or Path(file)
        rows.append(Row(key, name, text, speaker, audio, path, int(line), fault, has_sounds))

    for each in listing.entries:
        meaning = each.name, each.text or each.phonemes or "", each.speaker
        add(each.place, meaning, each.audio, None, bool(each.phonemes or each.token_ids))
    for problem, audio in listing.unread:
        name, _, fault = problem.message.partition(": ")
        place = f"{problem.file}:{problem.line}"
        add(place, (name if fault else "", "", None), audio, fault or name, False)
    order = {path or Path(file): at for at, (file, path) in enumerate(files.items())}
    return sorted(rows, key=lambda row: (order[row.file], row.line))
