"""Adding rows to a manifest that its owner may have edited, or saved in another way."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenuto.data.problems import printable
from tenuto.data.reading.delimited import read_sheet
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.settings import Column, DataSettings
from tenuto.errors import InputError, listed
from tenuto.text.appending import append_lines
from tenuto.text.encodings import read_any_text
from tenuto.text.tables import in_quotes


def as_cell(text: str, *, quotes: bool = False) -> str:
    """`text` without what a spreadsheet would take for a formula, and without `quotes` if false."""
    text = " ".join(re.sub("[|\ufffd]" if quotes else '["|\ufffd]', " ", text).split())
    starts_a_formula = r'(^|[,;])("*)[=+\-@][=+\-@ ]*'
    return re.sub(starts_a_formula, lambda m: (m[1] and f"{m[1]} ") + m[2], text).strip()


class Metadata:
    """No byte that is there is ever changed. New rows follow its separator and columns."""

    def __init__(self, path: Path, language: str, speaker: str | None = None) -> None:
        self.path, self._language, self._speaker = path, language, speaker
        self._text, self._separator = "", "|"
        self._columns: Sequence[Column] = ("audio", "text")
        self._texts: dict[str, str] = {}
        self._written: dict[str, str] = {}
        self._speakers: dict[str, list[Path]] = {}

    def texts(self) -> Mapping[str, str]:
        """The text of each clip that is listed now, by the clip's name."""
        text = read_any_text(self.path, None, self._language) if self.path.exists() else ""
        if text != self._text:
            self._text, self._texts, self._written, self._speakers = text, {}, {}, {}
            if text.strip():
                self._parse()
        return self._texts

    def _parse(self) -> None:
        finder = AudioFinder(self.path.parent)
        try:
            sheet = read_sheet(self.path, self._text, DataSettings(), finder)
        except InputError as error:
            raise InputError(
                f"{self.path}: was edited into a form that `prepare` cannot add to. Give it a "
                f"header such as audio|text|speaker. The reader says: {error}"
            ) from error
        self._separator, self._columns = sheet.separator, sheet.columns
        for record in sheet.records():
            written = record.cells["audio"]
            file = finder.find(written, record.place)
            name = (file or Path(written)).stem
            self._texts[name] = record.cells.get("text", "")
            self._written[name] = written
            self._speakers.setdefault(record.cells.get("speaker", ""), []).extend(
                [file] if file else []
            )

    def without_audio(self) -> set[str]:
        finder = AudioFinder(self.path.parent)
        return {name for name in self.texts() if not finder.knows(self._written.get(name, name))}

    def speaker(self) -> str:
        """Whose the new rows are. Empty where the manifest names no speakers."""
        self.texts()
        names = sorted(filter(None, self._speakers))
        if self._speaker and "speaker" not in self._columns:
            raise InputError(
                f"speaker: {self.path} has no column of speakers. Add one, or leave this out."
            )
        if not self._speaker and len(names) > 1:
            raise InputError(
                f"{self.path}: has the speakers {printable(listed(names))}. Say "
                "whose the new clips are, with --set speaker=NAME."
            )
        return self._speaker or next(iter(names), "")

    def files_of_the_speaker(self) -> list[Path]:
        """The listed clips of the speaker whose the new rows are."""
        speaker = self.speaker()
        return self._speakers.get(speaker, [])

    def add(self, texts: Mapping[str, str]) -> None:
        present = self.texts()
        if new := {name: text for name, text in texts.items() if text and name not in present}:
            speaker = self.speaker()
            rows = [self._row(name, text, speaker) for name, text in new.items()]
            append_lines(self.path, rows, self._language)
            self._text = read_any_text(self.path, None, self._language)
            self._texts |= new

    def _row(self, name: str, text: str, speaker: str) -> str:
        cells, mark = {"audio": name, "text": text, "speaker": speaker}, self._separator
        row = (cells.get(column, "") for column in self._columns)
        return mark.join(in_quotes(cell) if mark in cell and mark != " " else cell for cell in row)
