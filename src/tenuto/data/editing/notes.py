"""What the studio remembers of a dataset, beside its manifest."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tenuto.errors import InputError
from tenuto.files import read_json_object, replacing_durably
from tenuto.text.saved_text import SavedText
from tenuto.validation import Frozen, validated


class Step(Frozen):
    """One line of `file`, which is relative to the dataset, went from `old` to `new`.

    None is no line. `above` is the line before it, which shows its place when others have moved.
    """

    label: str
    file: str
    line: int
    old: str | None
    new: str | None
    above: str | None = None

    def backwards(self, label: str) -> "Step":
        return self.model_copy(update={"label": label, "old": self.new, "new": self.old})

    def apply(self, file: SavedText) -> bool:
        """False, and nothing is changed, if the line is no longer as this step found it."""
        lines = file.lines

        def nearest(wanted: str | None) -> int | None:
            numbers = (number for number, line in enumerate(lines, 1) if line == wanted)
            return min(numbers, key=lambda number: abs(number - self.line), default=None)

        if self.old is None and self.new is not None:
            file.insert(above + 1 if (above := nearest(self.above)) else self.line, self.new)
        elif (number := nearest(self.old)) is None:
            return False
        elif self.new is None:
            file.remove(number)
        else:
            file.replace(number, self.new)
        return True


class LeftOut(Frozen):
    """`step` removed its row. `audio` is relative to the dataset."""

    id: str
    name: str
    text: str
    audio: str | None
    step: Step


class Notes(BaseModel):
    """`steps` can be undone, the last first. `doubts` are about takes, by their names."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    language: str | None = None
    steps: list[Step] = Field(default_factory=list)
    left_out: list[LeftOut] = Field(default_factory=list)
    doubts: dict[str, list[str]] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Notes":
        try:
            return validated(cls, read_json_object(path), path) if path.exists() else cls()
        except InputError as error:
            raise InputError(
                f"{path}: damaged, or written by a later Tenuto. Delete it: it holds only the "
                "dataset's language, and what can be undone."
            ) from error

    def write(self, path: Path) -> None:
        with replacing_durably(path) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")
