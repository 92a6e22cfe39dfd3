"""A lexicon's file as a table: which cell of each row is the word, and which its sound."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tenuto.text.composition import bare
from tenuto.text.tables import (
    MOST_TITLE_ROWS,
    PROSE_MARKS,
    SEPARATORS,
    Line,
    Row,
    below_heading,
    note_comments,
    sample_of,
    split_line,
    split_rows,
    table_lines,
)

# What a header says of a column of sounds. Without one, each cell has to show it.
Notation = Literal["phonemes", "respelling", "either"]

_CERTAINLY_WORDS = "words?|terms?|graphemes?"
_WORDS = (
    f"{_CERTAINLY_WORDS}|names?|text|phrases?|entry|token|spelling|written(form)?|original|from|"
    "wordorphrase|abbreviation|acronym|wort|begriff|mot|palabra"
)
_SOUNDS: dict[Notation, str] = {
    "phonemes": "phonemes?|(pronunciation)?ipa|ipapronunciation",
    "respelling": "respell(ings?|ed)?|soundslike|(say|read|speak|spoken)as",
    "either": "pronunciations?|pronounced(as)?|aussprache|prononciation|pronunciación",
}
# These are ordinary respellings too, so they make a header only beside a name for the words.
_PERHAPS_SOUNDS = "alias|phonetics?|reading|replacement|say|sound|spoken(form)?|to|transcription"
# A spreadsheet quotes a comment that has a comma. "#MeToo" in quotation marks is a word.
_COMMENT = re.compile(r'\s*(#|"#\s|```)')


@dataclass(frozen=True, slots=True)
class Cells:
    """One row. With a `fault`, which ends in its fix, the rest means nothing."""

    line: int
    word: str = ""
    spoken: str = ""
    notation: Notation = "either"
    fault: str | None = None


@dataclass(frozen=True)
class _Columns:
    word: int
    sounds: dict[int, Notation]
    count: int


def read_cells(path: Path, text: str) -> Iterator[Cells]:
    lines, separator = table_lines(path, unicodedata.normalize("NFC", text), is_key=bool)
    comments = [(number, line) for number, line in lines if _COMMENT.match(line)]
    lines = [(number, line) for number, line in lines if not _COMMENT.match(line)]
    if not lines:
        return
    note_comments(path, [number for number, _ in comments])
    separator = separator or _choose_separator(sample_of(lines))
    rows, marks, written = split_rows(path, lines, separator, "csv"), {}, dict(lines)
    for at, row in enumerate(rows):
        # A list that grew by hand may change its separator from line to line.
        if len(row.cells) == 1 or (separator in PROSE_MARKS and "|" in "".join(row.cells[:2])):
            marks[row.line], rows[at] = _alone(path, (row.line, written[row.line]))
    columns, rows = _without_heading(path, rows)
    columns = columns or _named_in_a_comment(comments, lines[0][0], separator)
    for row in rows:
        if _is_surely_a_header(row):
            yield Cells(row.line, fault="a header below other rows. Put it first, or remove it.")
        elif row is rows[0] and not columns and _may_be_a_header(row):
            fix = "If it is one, write word|pronunciation; if not, put that line above it."
            yield Cells(row.line, fault=f"this may be a header. {fix}")
        elif row.line in marks:
            yield _picked(row, _first_two(row), marks[row.line])
        else:
            yield _picked(row, columns or _first_two(row), separator)


def _without_heading(path: Path, rows: list[Row]) -> tuple[_Columns | None, list[Row]]:
    """The columns that a header names, and the rows below it."""
    for at, header in enumerate(rows[:MOST_TITLE_ROWS]):
        columns = _named(header.cells)
        # Above a header there are only titles. Below an entry, "name|say" is an entry too.
        if columns and all(row.filled < header.filled for row in rows[:at]):
            return columns, below_heading(path, rows, at + 1, header)
    return None, rows


def _choose_separator(sample: Sequence[str]) -> str:
    """The one that most lines have. Words hold commas sooner than bars, so those come last."""
    return max(SEPARATORS, key=lambda mark: sum(_splits(line, mark) for line in sample))


def _splits(line: str, mark: str) -> bool:
    return sum(bool(cell.strip()) for cell in split_line(line, mark)) > 1


def _named(cells: Sequence[str]) -> _Columns | None:
    """The columns, if `cells` are a header."""
    names = list(map(bare, cells))
    word = next((at for at, name in enumerate(names) if re.fullmatch(_WORDS, name)), None)
    sounds = {
        at: notation
        for notation, pattern in _SOUNDS.items()
        for at, name in enumerate(names)
        if re.fullmatch(pattern, name)
    }
    if word is None:
        # "IPA|eye pee ay" is an entry, and "Drug|IPA" a header.
        word = next((at for at, name in enumerate(names) if name), 0)
        sounds = {} if word in sounds else sounds
    elif not sounds:
        sounds = {at: "either" for at, n in enumerate(names) if re.fullmatch(_PERHAPS_SOUNDS, n)}
    return _Columns(word, sounds, len(cells)) if sounds else None


def _named_in_a_comment(comments: Sequence[Line], first: int, separator: str) -> _Columns | None:
    """Such a header only places the columns: "# word|phonemes" is also put over respellings."""
    for number, line in reversed(comments):
        cells = split_line(line, separator)
        is_above = number < first and re.fullmatch(_WORDS, bare(cells[0]))
        if is_above and (named := _named(cells)):
            return _Columns(named.word, dict.fromkeys(named.sounds, "either"), named.count)
    return None


def _may_be_a_header(row: Row) -> bool:
    word, *rest = [cell.strip() for cell in row.cells if cell.strip()] or [""]
    is_prose = all(re.fullmatch(r"[A-Za-z_ ()?]+", cell) for cell in rest)
    return bool(rest) and is_prose and bool(re.fullmatch(_CERTAINLY_WORDS, bare(word)))


def _is_surely_a_header(row: Row) -> bool:
    names = [bare(cell) for cell in row.cells]
    return any(re.fullmatch(_CERTAINLY_WORDS, name) for name in names) and any(
        re.fullmatch(pattern, name) for pattern in _SOUNDS.values() for name in names
    )


def _alone(path: Path, line: Line) -> tuple[str, Row]:
    """The line's own separator, and its cells by that."""
    number, text = line
    if mark := next((mark for mark in SEPARATORS if _splits(text, mark)), None):
        return mark, split_rows(path, [line], mark, "csv")[0]
    word, _, spoken = " ".join(text.strip("".join(SEPARATORS) + ' "').split()).partition(" ")
    # Nothing shows where the word ends in "New York" alone, or in a title.
    is_phonemes = re.search("[\u0250-\u02d0æðŋθ]|^[/[]", spoken)
    return " ", Row(number, (word, spoken) if is_phonemes else (text,))


def _first_two(row: Row) -> _Columns:
    word = next((at for at, cell in enumerate(row.cells) if cell.strip()), 0)
    return _Columns(word, {word + 1: "either"}, word + 2)


def _picked(row: Row, columns: _Columns, separator: str) -> Cells:
    at = next((at for at in columns.sounds if row.cell(at)), min(columns.sounds))
    word, spoken, later = row.cell(columns.word), row.cell(at), row.cells[at + 1 :]
    goes_on = separator in PROSE_MARKS and row.may_go_on(at)
    fault = None
    if goes_on and at == columns.count - 1 and all(cell.startswith(" ") for cell in later):
        spoken = separator.join([spoken, *later])
    elif separator == "," and later and word[-1:].isdecimal() and spoken[:1].isdecimal():
        fault = f"{word},{spoken} may be one word. Put it in quotation marks."
    elif len(row.cells) > columns.count:
        fault = (
            f"{len(row.cells)} columns, and no header names them all. Begin the file with one, as "
            f"in word|pronunciation|notes, or put a cell with {separator!r} in quotation marks."
        )
    elif goes_on:
        fault = f"the pronunciation may go on after the {separator!r}. Put it in quotation marks."
    # A spreadsheet pads rows with its own separator, and people add remarks after a #.
    spoken = re.sub(r"\s+#(\s.*)?$", "", spoken).rstrip(" \t;,")
    if not fault and (not word or not spoken or re.search(r"[|\t]", word + spoken)):
        fault = "expected a word and its pronunciation. Write word|phonemes."
    return Cells(row.line, word, spoken, columns.sounds[at], fault)
