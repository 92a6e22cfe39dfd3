"""A manifest's rows, split at the separator that sets off its files' names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from tenuto.data.reading.finding import AudioFinder
from tenuto.data.reading.typed import name_and_text
from tenuto.data.settings import DataSettings
from tenuto.text.tables import (
    PROSE_MARKS,
    SEPARATORS,
    Row,
    sample_of,
    split_line,
    split_rows,
    table_lines,
)


def split_table(
    path: Path, text: str, settings: DataSettings, finder: AudioFinder
) -> tuple[list[Row], str]:
    """The rows, and their separator."""
    by_name = {"tab": "\t", "\\t": "\t", "space": " "}.get(settings.separator or "")
    lines, separator = table_lines(path, text, finder.knows, by_name or settings.separator)
    separator = separator or _choose_separator(sample_of(lines), finder)
    if separator == " ":
        return [Row(n, tuple(name_and_text(line))) for n, line in lines], separator
    return split_rows(path, lines, separator, settings.quotes, settings.columns is None), separator


def _choose_separator(sample: Sequence[str], finder: AudioFinder) -> str:
    """Text may hold any separator, but only the table's own sets off a column of files' names."""
    splits = {mark: [split_line(line, mark) for line in sample] for mark in SEPARATORS}
    splits[" "] = [cells[:1] * len(cells) for cells in map(name_and_text, sample)]
    names = {
        mark: [[cell.strip(' "\t') for cell in cells[:12]] for cells in rows if len(cells) > 1]
        for mark, rows in splits.items()
    }
    finder.widen([name for rows in names.values() for row in rows[:10] for name in row])

    def fit(mark: str) -> tuple[float, int, bool, int]:
        column = max(zip_longest(*names[mark], fillvalue=""), key=finder.evidence, default=())
        torn_quotes = sum(cell.count('"') % 2 for cells in splits[mark] for cell in cells)
        # Any line has a first word, so a real separator that fits half as well is preferred.
        evidence = finder.evidence(column) / (2.1 if mark == " " else 1)
        # Of "Hi;wavs/a.wav", the whole also reads as a path. The shortest names are the true ones.
        return evidence, -torn_quotes, mark not in PROSE_MARKS, -sum(map(len, column))

    fits = {mark: fit(mark) for mark in splits}
    if any(evidence for evidence, *_ in fits.values()):
        return max(fits, key=fits.__getitem__)
    firsts = Counter(
        "|" if "|" in line else first[0] for line in sample if (first := re.search("[|\t;,]", line))
    )
    return firsts.most_common(1)[0][0] if firsts else "|"
