"""Adding rows to a manifest that its owner may have edited, or saved in another way."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenuto.data.reading.delimited import read_sheet
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.settings import Column, DataSettings
from tenuto.errors import InputError
from tenuto.files import write_text
from tenuto.text.encodings import read_any_text


def as_cell(text: str) -> str:
    """`text` without what a CSV reader would take for quoting, or a spreadsheet for a formula."""
    text = " ".join(re.sub(r'["|\ufffd]', " ", text).split())
    return re.sub(r"(^|[,;])[=+\-@]+ ?", lambda found: found[1] and f"{found[1]} ", text).strip()


class Metadata:
    """No row that is there is ever changed. New ones follow its separator and columns."""

    def __init__(self, path: Path, language: str) -> None:
        self.path, self._language = path, language
        self._text, self._separator = "", "|"
        self._columns: Sequence[Column] = ("audio", "text")
        self._texts: dict[str, str] = {}

    def texts(self) -> Mapping[str, str]:
        """The text of each clip that is listed now, by the clip's name."""
        text = read_any_text(self.path, None, self._language) if self.path.exists() else ""
        if text != self._text:
            self._text, self._texts = text, {}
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
            name = (finder.find(written, record.place) or Path(written)).stem
            self._texts[name] = record.cells.get("text", "")

    def add(self, texts: Mapping[str, str]) -> None:
        listed = self.texts()
        new = {name: text for name, text in texts.items() if text and name not in listed}
        if not new:
            return
        rows = "".join(self._row(name, text) for name, text in new.items())
        text = self._text + ("\n" if self._text[-1:] not in ("", "\n") else "") + rows
        write_text(self.path, text)
        self._text = text
        self._texts |= new

    def _row(self, name: str, text: str) -> str:
        needs_quotes = self._separator in text and self._separator != " "
        cells = {"audio": name, "text": f'"{text}"' if needs_quotes else text}
        return self._separator.join(cells.get(column, "") for column in self._columns) + "\n"
