"""Mending how a word is said."""

import re
import unicodedata
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, make_folder
from tenuto.quality.verdict import config_of
from tenuto.text.encodings import read_any_text
from tenuto.text.lexicon import read_lexicon
from tenuto.text.lexicon_table import read_cells
from tenuto.text.saved_text import SavedText
from tenuto.workflows.workspace.folder import Workspace

LEXICON = "words.txt"


class Lexicon:
    """The workspace's `words.txt`, which may also be edited by hand."""

    def __init__(self, workspace: Workspace, language: str) -> None:
        self.path = workspace.bounds.require(workspace.outputs / LEXICON)
        self._workspace, self._language = workspace, language

    @property
    def file(self) -> Path | None:
        """None while it has no entry."""
        return self.path if self._lines() else None

    def entries(self) -> dict[str, str]:
        with self._workspace.speaking:
            return read_lexicon(self.file, self._language)

    def set(self, word: str, spoken: str | None) -> None:
        """`spoken` is another spelling, or phonemes. None removes the word."""
        word, spoken = " ".join(word.split()), spoken and " ".join(spoken.split())
        if spoken is not None and not all(map(_is_a_cell, (word, spoken))):
            raise InputError(
                'Give a word and how it sounds, without | or ", and not beginning with # = + - @.'
            )
        with self._workspace.speaking, explaining_file_errors(self.path):
            make_folder(self.path.parent)
            others = {key: value for key, value in self.entries().items() if key != _key(word)}
            file, lines = SavedText(self.path, self._language), self._lines()
            for number in sorted((n for n in lines if lines[n] == _key(word)), reverse=True):
                file.remove(number)
            if spoken is None:
                file.save()
                return
            if not file.lines:
                # Without it, a first entry such as "word|werd" could be a header.
                file.append("word|pronunciation")
            file.append(f"{word}|{spoken}")
            with file.saving() as draft:
                try:
                    found = read_lexicon(draft, self._language)
                except InputError as error:
                    raise InputError(re.sub(r"^.*?:\d+: ", f"{word}: ", str(error))) from error
                if not found.pop(_key(word), None) or found != others:
                    raise InputError(f"{self.path}: has a form that cannot take this. Edit it.")

    def _lines(self) -> dict[int, str]:
        """The word on each line that has one."""
        if not self.path.exists():
            return {}
        text = read_any_text(self.path, None, self._language)
        return {cells.line: _key(cells.word) for cells in read_cells(self.path, text)}


def lexicon_for(workspace: Workspace, run: Path) -> Lexicon:
    return Lexicon(workspace, str(config_of(run).get("language", "en-us")))


def _key(word: str) -> str:
    return " ".join(unicodedata.normalize("NFC", word).split()).strip('"“” ').replace("’", "'")


def _is_a_cell(text: str) -> bool:
    return text.isprintable() and bool(re.fullmatch(r'[^#=+\-@|"][^|"]*', text))
