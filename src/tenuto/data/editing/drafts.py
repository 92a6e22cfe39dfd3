"""Changing one line of a manifest, and reading it back before it is saved."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from tenuto.data.editing.notes import LeftOut, Notes, Step
from tenuto.data.editing.rows import Row
from tenuto.errors import InputError
from tenuto.text.saved_text import SavedText


class _MisreadError(Exception):
    """A draft would not be read as it was meant."""


@dataclass(frozen=True)
class Edit:
    """One change to `file`, which has these `rows` and lies in the dataset's `folder`.

    It is refused unless its row means what was asked, and every other row what it meant before.
    """

    file: SavedText
    rows: list[Row]
    folder: Path
    notes: Notes
    read: Callable[[Path], list[Row]]

    def step(self, label: str, row: Row | None, new: str | None) -> Step:
        """That which makes `new` the line of `row`, or else the last line."""
        lines, name = [None, *self.file.lines, None], os.path.relpath(self.file.path, self.folder)
        number = row.line if row else len(lines) - 1
        old, above = lines[number], lines[number - 1]
        return Step(label=label, file=name, line=number, old=old, new=new, above=above)

    def note_as_left_out(self, row: Row) -> Step:
        """Gives the step that removes it."""
        step = self.step(f"Leave out {row.name}", row, None)
        audio = row.audio and os.path.relpath(row.audio, self.folder)
        gone = LeftOut(id=row.id, name=row.name, text=row.text, audio=audio, step=step)
        self.notes.left_out = [*(each for each in self.notes.left_out if each.id != row.id), gone]
        return step

    def remove(self, row: Row, keep_notes: Callable[[], None]) -> None:
        """The notes are kept first, so that no crash can lose the row."""
        self.refuse_a_json_list()
        others = [each for each in self.rows if each is not row]
        if self._try(self.note_as_left_out(row), others, keep_notes) is None:
            raise InputError(
                f"{self.file.path}:{row.line}: without this line, the other rows would be read "
                "otherwise. Give each row one line and the file a header, or edit the file."
            )

    def change(self, label: str, old: Row | None, wanted: Row, lines: Iterable[str]) -> Row:
        """Make `old` the `wanted` row, or add that, by the first of `lines` that does so."""
        expected = [wanted if row is old else row for row in self.rows] + [wanted] * (old is None)
        for line in dict.fromkeys(lines):
            if found := self._try(self.step(label, old, line), expected):
                return replace(found[expected.index(wanted)], file=self.file.path)
        raise InputError(
            f"{self.file.path}: cannot take this change in the form that it has. Give each row one "
            "line, leave quotation marks and separators out of the text, or edit the file."
        )

    def rewrite(self, label: str, row: Row, text: str) -> None:
        """For a file that holds only the text of one clip."""
        if not self.file.lines or any(map(str.strip, self.file.lines[1:])):
            raise InputError(f"{self.file.path}: is not one line of text. Edit it in an editor.")
        (step := self.step(label, row, text)).apply(self.file)
        self.file.save()
        self.notes.steps.append(step)

    def refuse_a_json_list(self) -> None:
        if re.match(r"\W*?\[\s*\{", self.file.text):
            raise InputError(
                f"{self.file.path}: is one JSON list, so rows cannot be added or removed here. "
                "Save it with one object on each line, and no brackets around them."
            )

    def _try(
        self, step: Step, expected: list[Row], before_saving: Callable[[], None] = lambda: None
    ) -> list[Row] | None:
        """The file's rows after `step`. None, and nothing is saved, unless they are `expected`."""
        step.apply(changed := deepcopy(self.file))
        with suppress(_MisreadError):
            with changed.saving() as draft:
                try:
                    found = self.read(draft)
                except InputError as error:
                    raise _MisreadError from error
                if len(found) != len(expected) or not all(map(_fits, found, expected)):
                    raise _MisreadError
                before_saving()
            self.notes.steps.append(step)
            return found
        return None


def _fits(found: Row, expected: Row) -> bool:
    """A row that could not be read before has not told its speaker."""
    known = 2 if expected.fault else 3
    return found.meaning[:known] == expected.meaning[:known] and (
        not found.fault or bool(expected.fault)
    )
