"""How a changed or new row may be written in a manifest. Whoever writes it reads it back."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from tenuto.audio.files import SUFFIXES
from tenuto.data.editing.rows import Row
from tenuto.data.manifest import tidy
from tenuto.data.reading.delimited import read_sheet
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.reading.json_lines import is_json
from tenuto.data.settings import Column, DataSettings
from tenuto.text.tables import in_quotes, split_line

# Enough to tell the separator and the columns.
_FIRST_LINES, _SPREAD_LINES = 20, 200
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')


class Spelling:
    """Each method gives lines to try, the likeliest first."""

    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        step = max(len(lines) // _SPREAD_LINES, 1)
        text = "\n".join([*lines[:_FIRST_LINES], *lines[_FIRST_LINES::step]])
        self.is_json = is_json(text)
        self._separator = "|"
        self._columns: Sequence[Column] = ("audio", "text")
        if text.strip() and not self.is_json:
            sheet = read_sheet(path, text, DataSettings(), AudioFinder(path.parent))
            self._separator, self._columns = sheet.separator, sheet.columns

    @property
    def _has_cells(self) -> bool:
        return not self.is_json and self._separator != " "

    def changed(
        self, line: str, column: Literal["audio", "text"], old: str, new: str
    ) -> Iterator[str]:
        if self.is_json:
            after = json.dumps(new, ensure_ascii="\\u" in line)
            yield _JSON_STRING.sub(lambda s: after if _says(s[0], old) else s[0], line)
            return
        if self._has_cells:
            yield from self._with_cell(line, column, new)
        # A typed list, or a text that has the separator in it without quotation marks.
        head, found, tail = (line.partition if column == "audio" else line.rpartition)(old or "\0")
        if found:
            yield head + new + tail

    def added(self, name: str, text: str, like: Row | None, like_line: str) -> Iterator[str]:
        """A row of the same speaker as `like`, without what else that row says of its own clip."""
        speaker = (like and like.speaker) or ""
        if like and self.is_json:
            values = {tidy(like.name): name, like.text: text, speaker: speaker}
            own = json.JSONDecoder(strict=False).raw_decode(like_line.strip())[0]
            said = {key: tidy(str(value)) for key, value in own.items()}
            fields = {
                key: values[value] for key, value in said.items() if value and value in values
            }
            yield json.dumps(fields, ensure_ascii=like_line.isascii())
        elif like and not self._has_cells:
            for renamed in self.changed(like_line, "audio", like.name, name):
                yield from self.changed(renamed, "text", like.text, text)
        else:
            cells = {"audio": name, "speaker": speaker}
            filled = [cells.get(column, "") for column in self._columns]
            line = self._separator.join(in_quotes(c) if self._separator in c else c for c in filled)
            yield from self._with_cell(line, "text", text)

    def _with_cell(self, line: str, column: Column, value: str) -> Iterator[str]:
        """Of LJSpeech's two texts, the one that counts is changed, and the other if it is alike."""
        mark, width = self._separator, len(self._columns)
        cells = split_line(line, mark)
        cells += [""] * (width - len(cells))
        if self._columns[-1] == column and any(cells[width:]):
            cells[width - 1 :] = [mark.join(cells[width - 1 :])]
        places = [at for at, kind in enumerate(self._columns) if kind == column]
        if not places:
            return
        old = next((cells[at] for at in reversed(places) if cells[at].strip()), cells[places[0]])
        is_quoted = len(old) > 1 and old[0] == old[-1] == '"'
        is_torn = mark in value or (mark == "," and '"' in value)
        wants_quotes = is_quoted or (is_torn and mark not in old)
        for spelled in (in_quotes(value), value) if wants_quotes else (value, in_quotes(value)):
            changed = [spelled if at in places and c == old else c for at, c in enumerate(cells)]
            yield mark.join(changed)


def name_like(row: Row, path: Path) -> str:
    """`path` lies beside the row's audio, and is written as that is."""
    folder = re.sub(r"[^/\\]*$", "", row.name)
    return folder + (path.name if row.name.lower().endswith(SUFFIXES) else path.stem)


def _says(json_string: str, value: str) -> bool:
    """Whatever its escapes and spaces. Whisper begins each text with a space."""
    return tidy(json.loads(json_string, strict=False)) == tidy(value)
