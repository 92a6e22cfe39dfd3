"""Splitting a manifest into rows of cells, however it was saved."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import read_text

_SEPARATORS = "|\t;,"
MAX_LINE_CHARACTERS = 20_000


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]


def read_table(path: Path) -> list[Row]:
    """The non-empty rows. A row is one line, so a stray quotation mark swallows nothing."""
    numbered = enumerate(read_text(path).split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip(_SEPARATORS + ' "\xa0\x1a')]
    for number, line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}:{number}: over {MAX_LINE_CHARACTERS:,} characters. Write one clip a line."
            )
    if lines and (hint := re.fullmatch(r"sep=(.)", lines[0][1])):
        separator, lines = hint[1], lines[1:]
    else:
        # Text may hold any separator, but the one that ends the first cell is the table's.
        firsts = Counter(
            "|" if "|" in line else found[0]
            for _, line in lines
            if (found := re.search(f"[{_SEPARATORS}]", line))
        )
        separator = firsts.most_common(1)[0][0] if firsts else "|"
    cell = re.compile(
        r' *"((?:[^"]|"")*)" *(?=SEP|$)|((?:(?!SEP).)*)'.replace("SEP", re.escape(separator))
    )
    return [Row(number, _cells(line, cell)) for number, line in lines]


def _cells(line: str, cell: re.Pattern[str]) -> tuple[str, ...]:
    """Quotation marks are CSV quoting only where they enclose a whole cell as CSV would."""
    cells, position = [], 0
    while position <= len(line) and (found := cell.match(line, position)):
        quoted, plain = found.groups()
        cells.append((plain if quoted is None else quoted.replace('""', '"')).strip())
        position = found.end() + 1
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)
