"""Splitting a table into rows of cells, however it was saved. It knows nothing of their meaning."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tenuto.errors import InputError, listed

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 20_000
MOST_TITLE_ROWS = 12
SEPARATORS = ("|", "\t", ";", ",")
PROSE_MARKS = (",", ";")

_SAMPLED_LINES = 60
_MOST_LINES_IN_A_CELL = 8
_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')

Line = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Row:
    """`cells` keep their spaces. Empty ones at the end are dropped.

    `closed` are those whose end CSV's quotation marks put beyond doubt.
    """

    line: int
    cells: tuple[str, ...]
    closed: tuple[int, ...] = ()

    def cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def may_go_on(self, index: int) -> bool:
        """In "a,Yes, sir" only the space tells that the second comma may be the text's own."""
        spaced = [c.startswith(" ") and not c.isspace() for c in self.cells[index : index + 2]]
        return spaced == [False, True] and index not in self.closed


def table_lines(
    path: Path, text: str, is_key: Callable[[str], bool], separator: str | None = None
) -> tuple[list[Line], str | None]:
    """The lines that hold anything, and their separator, if it is given or a `sep=;` names it.

    `is_key` says whether a row could begin with that cell.
    """
    # Rules, as under the header of a Markdown table, count as empty.
    blank = "".join(SEPARATORS) + ' "\xa0-=:'
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(blank)]
    for number, line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}:{number}: over {MAX_LINE_CHARACTERS:,} characters. Write one row a line."
            )
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?[|\t;,]*', lines[0][1])):
        return lines[1:], separator or hint[1]
    if separator is None and (restored := _unpacked(lines, is_key)):
        logger.info("%s: each row lies in one cell of a spreadsheet, and is unpacked", path)
        return table_lines(path, restored, is_key)
    return lines, separator


def sample_of(lines: Sequence[Line]) -> list[str]:
    return [line for _, line in lines[:: max(len(lines) // _SAMPLED_LINES, 1)]]


def split_rows(
    path: Path,
    lines: Sequence[Line],
    separator: str,
    quotes: Literal["csv", "text"] | None,
    may_be_aligned: bool = True,
) -> list[Row]:
    """A row is one line, unless CSV quoting plainly goes on: a stray mark swallows no row."""
    quoting = quotes != "text"
    if quoting:
        lines = list(_joined(path, lines, separator))
    rows = [split_line(line, separator, quoting) for _, line in lines]
    if separator == "\t" and may_be_aligned:
        rows = _without_aligning_tabs(rows)
    if separator in PROSE_MARKS:
        rows = _with_prose_mended(path, rows, separator)
    is_csv = quotes == "csv" or (quoting and _is_csv(path, rows, separator))
    result = []
    for (number, _), cells in zip(lines, rows, strict=True):
        closed: tuple[int, ...] = ()
        if quoting and any('"' in cell for cell in cells):
            whole_row = is_csv or bool(_QUOTED.fullmatch(cells[0]))
            bare = [_unquoted(cell, separator, whole_row) for cell in cells]
            closed = tuple(at for at, cell in enumerate(cells) if cell != bare[at])
            cells = bare
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            result.append(Row(number, tuple(cells), closed))
    return result


def note_comments(path: Path, lines: Sequence[int]) -> None:
    if lines:
        logger.info("%s: comments, so not read: line %s", path, listed(list(map(str, lines))))


def below_heading(path: Path, rows: Sequence[Row], start: int, header: Row | None) -> list[Row]:
    """The rows from `start` on. Those above it, titles and perhaps `header`, are logged."""
    for row in rows[:start]:
        role = "a header" if row is header else "a title"
        logger.info("%s:%d: taken for %s: %.80r", path, row.line, role, " ".join(row.cells))
    # Files that were joined repeat their header.
    return [row for row in rows[start:] if not header or row.cells != header.cells]


def _unpacked(lines: Sequence[Line], is_key: Callable[[str], bool]) -> str | None:
    """Undo a spreadsheet that opened `a|b` rows as CSV, and quoted or padded them on saving.

    None for any other table.
    """
    sample = sample_of(lines)
    if sum("|" in line for line in sample) * 2 <= len(sample):
        return None
    for mark in (",", ";", "\t"):
        rows = [split_line(line, mark) for line in sample]
        if len(set(map(len, rows))) > 1:
            continue
        firsts = [found[1] for row in rows if (found := _QUOTED.fullmatch(row[0]))]
        is_quoted = any("|" in first and is_key(first.split("|")[0]) for first in firsts)
        is_padded = len(rows) > 1 and any(line.endswith(mark * 2) for line in sample)
        if is_quoted or (is_padded and all("|" in row[0] for row in rows)):
            restored = [""] * lines[-1][0]
            for number, line in lines:
                cells = (_unquoted(cell, mark, True) for cell in split_line(line, mark))
                restored[number - 1] = mark.join(cells).rstrip(mark)
            text = "\n".join(restored)
            return text if len(text) < sum(len(line) + 1 for _, line in lines) - 1 else None
    return None


def split_line(line: str, separator: str, quoting: bool = True) -> list[str]:
    """The cells with their quotation marks, which protect a separator only as CSV has them."""
    if not quoting or '"' not in line:
        return line.split(separator)
    cells, start = [], 0
    while start <= len(line):
        quoted = _QUOTED.match(line, start)
        if quoted and (quoted.end() == len(line) or line.startswith(separator, quoted.end())):
            end = quoted.end()
        elif (end := line.find(separator, start)) < 0:
            end = len(line)
        cells.append(line[start:end])
        start = end + len(separator)
    return cells


def _joined(path: Path, lines: Sequence[Line], separator: str) -> Iterator[Line]:
    """Join the lines of a quoted cell, unless one of them could be a row of its own."""
    mark = re.escape(separator)
    opens = re.compile(rf'(?:^|{mark} ?)"(?:[^"]|"")*+$')
    goes_on = re.compile(rf'((?:[^"]|"")*+)("(?={mark}|$))?')
    own_row = re.compile(rf"{mark}\S|^\S*[\d_./]\S*{mark}" if separator in PROSE_MARKS else mark)
    index = 0
    while index < len(lines):
        number, line = lines[index]
        index += 1
        while line.count('"') % 2 and opens.search(line):
            rest = [text for _, text in lines[index : index + _MOST_LINES_IN_A_CELL]]
            parts = [found for text in rest if (found := goes_on.match(text))]
            last = next(
                (n for n, part in enumerate(parts) if '"' in part.string[part.end(1) :]), -1
            )
            if (
                last < 0
                or not parts[last][2]
                or any(own_row.search(p[1]) for p in parts[: last + 1])
            ):
                break
            logger.info("%s:%d: a quoted cell goes on for %d lines", path, number, last + 2)
            line, index = " ".join([line, *rest[: last + 1]]), index + last + 1
            if len(line) > MAX_LINE_CHARACTERS:
                break
        yield number, line


def _without_aligning_tabs(rows: list[list[str]]) -> list[list[str]]:
    """Two columns may be lined up with as many tabs as each row needs."""
    filled = [[cell for cell in cells if cell.strip()] for cells in rows]
    return filled if all(len(cells) == 2 for cells in filled) else rows


def _with_prose_mended(path: Path, rows: list[list[str]], mark: str) -> list[list[str]]:
    """In a list typed without quoting, a comma before a space belongs to the text."""

    def mended(cells: list[str]) -> list[str]:
        result = cells[:2]
        for index, cell in enumerate(cells[2:], 3):
            is_prose = cell.startswith(" ") or (not cell and index == len(cells))
            if is_prose and not _QUOTED.fullmatch(result[-1]):
                result[-1] += mark + cell
            else:
                result.append(cell)
        return result

    def evenness(table: list[list[str]]) -> int:
        return max(Counter(len(cells) for cells in table if len(cells) > 1).values(), default=0)

    spaced = [any(cell.startswith(" ") for cell in cells[2:]) for cells in rows]
    if not any(spaced) or sum(len(c) > 1 and c[1].startswith(" ") for c in rows) * 2 > len(rows):
        return rows
    candidate = list(map(mended, rows))
    if evenness(candidate) <= evenness(rows):
        return rows
    logger.info("%s: a %r before a space is taken for part of the text", path, mark)
    return candidate


def _is_needed(inner: str, separator: str) -> bool:
    return separator in inner or '""' in inner


def _is_csv(path: Path, rows: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether a cell such as "Yes." is in CSV's quotation marks, or in the author's."""
    marked = [cell for cells in rows for cell in cells if '"' in cell]
    inner = [found[1] for cell in marked if (found := _QUOTED.fullmatch(cell))]
    needless = [text for text in inner if not _is_needed(text, separator)]
    if not needless:
        return False
    plain = [cell.strip() for cells in rows for cell in cells if '"' not in cell]
    always = sum(any('"' in cell for cell in cells) for cells in rows) >= max(len(rows) - 1, 2)
    # Excel quotes what has a comma or a semicolon, whatever the separator.
    for_commas = any(
        all(mark in text for text in needless) and not any(mark in cell for cell in plain)
        for mark in PROSE_MARKS
    )
    names_quoted = any(_QUOTED.fullmatch(cells[0]) for cells in rows)
    is_csv = len(inner) == len(marked) and (
        always or for_commas or names_quoted or len(needless) < len(inner)
    )
    logger.info(
        "%s: quotation marks around a whole cell are taken for %s (data.quotes=%s changes that)",
        *(path, *(("CSV quoting", "text") if is_csv else ("text", "csv"))),
    )
    return is_csv


def _unquoted(cell: str, separator: str, is_csv: bool) -> str:
    found = _QUOTED.fullmatch(cell)
    if found and (is_csv or _is_needed(found[1], separator)):
        return found[1].replace('""', '"').strip()
    return cell


def in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
