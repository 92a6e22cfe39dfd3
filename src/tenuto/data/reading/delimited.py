"""Manifests in rows and columns: LJSpeech, Piper, Coqui, StyleTTS 2 and Common Voice."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tenuto.data.reading.columns import column_named, columns_by_content, columns_by_name
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.reading.records import Record
from tenuto.data.reading.table import split_table
from tenuto.data.settings import Column, DataSettings
from tenuto.errors import InputError, listed
from tenuto.text.tables import MOST_TITLE_ROWS, PROSE_MARKS, Row, below_heading, note_comments

logger = logging.getLogger(__name__)

_MOST_COLUMNS = 100


@dataclass(frozen=True)
class Sheet:
    """The rows of clips, and what their cells mean."""

    path: Path
    rows: list[Row]
    columns: Sequence[Column]
    separator: str
    has_given_columns: bool

    def records(self) -> Iterator[Record]:
        width, mark = len(self.columns), self.separator
        for row in self.rows:
            cells, extra, fault = list(row.cells[:width]), row.cells[width:], None
            is_prose = mark in PROSE_MARKS and all(cell.startswith(" ") for cell in extra)
            if extra and is_prose and self.columns[-1] == "text":
                cells[-1] = mark.join([cells[-1], *extra])
            elif extra:
                fault = (
                    f"{len(row.cells)} columns, where others have {width}. "
                    f"Remove the {mark!r} from the text, or put the text in quotation marks."
                )
            elif not self.has_given_columns and self._text_may_go_on(row):
                fault = f"its text may go on after the {mark!r}. Put the text in quotation marks."
            # Of two text columns the later, LJSpeech's normalised text, wins where it is filled.
            filled = {
                kind: c.strip() for kind, c in zip(self.columns, cells, strict=False) if c.strip()
            }
            yield Record(
                f"{self.path}:{row.line}", dict.fromkeys(self.columns, "") | filled, None, fault
            )

    def _text_may_go_on(self, row: Row) -> bool:
        """In "a,Yes, sir" under "file,text,notes", the last cell is hardly a note."""
        if self.separator not in PROSE_MARKS or "text" not in self.columns:
            return False
        at = self.columns.index("text")
        is_a_speaker = (
            "speaker" in self.columns[at + 1 : at + 2] and row.cell(at + 1) in self._speakers
        )
        return at > 0 and row.may_go_on(at) and not is_a_speaker

    @cached_property
    def _speakers(self) -> set[str]:
        """Those that some row names where they cannot be the end of its text."""
        at = self.columns.index("speaker")
        return {row.cell(at) for row in self.rows if not row.may_go_on(at - 1)}


def read_sheet(path: Path, text: str, settings: DataSettings, finder: AudioFinder) -> Sheet:
    rows, separator = split_table(path, text, settings, finder)
    comments = {row.line for row in rows if _is_comment(row, finder)}
    note_comments(path, sorted(comments))
    rows = [row for row in rows if row.line not in comments]
    header, rows = _without_heading(path, rows, finder)
    if not rows:
        raise InputError(f"{path}: lists no clip. Write one line for each, as file|text.")
    columns = settings.columns or _find_columns(path, header, rows, separator, finder)
    names = [header.cell(at) if header else "" for at in range(len(columns))]
    kinds = [
        "preferred text" if kind == "text" and kind in columns[:at] else kind
        for at, kind in enumerate(columns)
    ]
    meanings = [f"{k} ({name!r:.40})" if name else k for k, name in zip(kinds, names, strict=True)]
    where = "after the name" if separator == " " else f"at {separator!r}"
    logger.info("%s: %d rows, split %s, read as %s", path, len(rows), where, "|".join(meanings))
    return Sheet(path, rows, columns, separator, bool(settings.columns))


def _names_audio(row: Row, finder: AudioFinder) -> bool:
    return any(finder.knows(cell.strip()) for cell in row.cells[:_MOST_COLUMNS])


def _is_comment(row: Row, finder: AudioFinder) -> bool:
    if not row.cell(0).startswith("#") or _is_header(row):
        return False
    # A clip that was put aside so would still be found, as if "# wavs" were a folder.
    is_put_aside = bool(re.search(r"[\\/]", row.cell(0))) and finder.knows(row.cell(0).lstrip("# "))
    return is_put_aside or not _names_audio(row, finder)


def _is_header(row: Row) -> bool:
    kinds = set(map(column_named, row.cells))
    return len(kinds - {"unused"}) > 1 and bool(kinds & {"audio", "text", "phonemes"})


def _without_heading(
    path: Path, rows: list[Row], finder: AudioFinder
) -> tuple[Row | None, list[Row]]:
    """The header, and the rows below it and below any title."""
    top = rows[:MOST_TITLE_ROWS]
    first_clip = next((at for at, row in enumerate(top) if _names_audio(row, finder)), None)
    above = top[:first_clip]
    header = next((row for row in above if _is_header(row)), None)
    start = above.index(header) + 1 if header else 0
    if header is None and first_clip:
        clip = top[first_clip]
        at = next(at for at in range(len(clip.cells)) if finder.knows(clip.cell(at)))
        while start < first_clip and not _could_be_a_clip(top[start], at, rows[first_clip:]):
            start += 1
        if start and len(top[start - 1].cells) >= len(clip.cells) > 1:
            header = top[start - 1]
    return header, below_heading(path, rows, start, header)


def _could_be_a_clip(row: Row, audio: int, clips: Sequence[Row]) -> bool:
    """Whether `row` may be a clip whose file is missing, which must be reported as one."""

    def shape(name: str) -> tuple[bool, bool]:
        return " " in name, bool(re.search(r"\d", name))

    if re.fullmatch(r"\S+\.\w{3,4}", row.cell(audio)) and len(row.cells) > 1:
        return True
    is_filled = row.filled > 1 or " " not in row.cell(audio)
    same_shape = shape(row.cell(audio)) in {shape(clip.cell(audio)) for clip in clips[:200]}
    is_wordy = any(len(cell.split()) > 3 for cell in row.cells[audio + 1 :])
    return is_wordy or (is_filled and same_shape)


def _find_columns(
    path: Path, header: Row | None, rows: Sequence[Row], separator: str, finder: AudioFinder
) -> list[Column]:
    widths = Counter(len(row.cells) for row in rows)
    usual = max(widths, key=lambda width: (widths[width], width))
    width = min(max(usual, len(header.cells) if header else 0), _MOST_COLUMNS)
    sample = rows[:: max(len(rows) // 50, 1)]
    found = [finder.evidence([row.cell(at) for row in sample]) for at in range(width + 1)]
    if header and (named := columns_by_name(header.cells[:width], found)):
        return named
    titles = [column_named(name) for name in header.cells] if header else []

    def by_content(width: int) -> list[Column] | None:
        fitting = [row for row in rows if len(row.cells) <= width] or rows
        return columns_by_content([[row.cell(at) for row in fitting] for at in range(width)], found)

    # LJSpeech's normalised column may be empty in most rows.
    if widths[width + 1] and (wider := by_content(width + 1)) and wider[-2:] == ["text", "text"]:
        return wider
    typical = next(row for row in rows if len(row.cells) == usual)
    # In "a,Yes, sir" the second cell is either a speaker or the start of the text.
    spaced = [cell.startswith(" ") for cell in typical.cells[1:]]
    may_be_prose = (
        separator in PROSE_MARKS and any(spaced) and not spaced[0] and 1 not in typical.closed
    )
    columns = by_content(width)
    if (
        columns
        and not (may_be_prose and "speaker" in columns)
        and not (titles.count("text") > 1 and columns.count("text") < 2)
        and ("speaker", "text") not in zip(titles, columns, strict=False)
    ):
        if not header:
            _warn_of_a_guessed_speaker(path, columns, rows)
        return columns
    shown = ", ".join(f"{cell.strip()!r:.30}" for cell in typical.cells[:8])
    raise InputError(
        f"{path}:{typical.line}: cannot tell which of the {usual} columns ({shown}) is the text, "
        "and which a speaker or something else. Name them in their order, as in "
        "--set data.columns=[audio,text,speaker] (also: phonemes, ids, unused)."
    )


def _warn_of_a_guessed_speaker(path: Path, columns: Sequence[Column], rows: Sequence[Row]) -> None:
    """No tool writes names after the text without a header. They may be moods, or remarks."""
    if "speaker" in columns and "text" in columns[: (at := columns.index("speaker"))]:
        names = list(dict.fromkeys(row.cell(at) for row in rows))
        if not all(map(str.isdecimal, names)):
            logger.warning(
                "%s: column %d (%s) is taken for speakers. If it is not, add --set "
                "data.columns=[%s].",
                *(path, at + 1, listed([f"{name!r:.30}" for name in names], 4)),
                ",".join(columns).replace("speaker", "unused"),
            )
