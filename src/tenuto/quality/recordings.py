"""The few recordings that a run keeps, to be compared and played without its dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from tenuto.audio.files import Samples, read_sound, write_wav
from tenuto.files import read_json_object, write_json
from tenuto.quality.judge import Utterance
from tenuto.validation import Frozen, validated

FOLDER = "recordings"
_INDEX = "index.json"
_LONGEST_SECONDS = 120


@dataclass(frozen=True)
class Recording:
    """`samples`: [samples]. `shown` is its number among the evaluation's samples, if it has one."""

    text: str
    speaker: str | None
    held_out: bool
    samples: Samples
    sample_rate: int
    shown: int | None = None

    def utterance(self) -> Utterance:
        return Utterance.of(self.text, self.samples, self.sample_rate)


class _Entry(Frozen):
    file: str = Field(pattern=r"^\d+\.wav$")
    text: str
    speaker: str | None
    held_out: bool
    shown: int | None


class _Index(BaseModel):
    format: int = Field(le=1)
    recordings: list[_Entry]


def keep_recordings(run: Path, recordings: Sequence[Recording]) -> None:
    entries = []
    for number, each in enumerate(recordings, 1):
        fields = {name: getattr(each, name) for name in _Entry.model_fields.keys() - {"file"}}
        entries.append(_Entry(file=f"{number}.wav", **fields))
        write_wav(run / FOLDER / entries[-1].file, each.samples, each.sample_rate)
    write_json(run / FOLDER / _INDEX, _Index(format=1, recordings=entries).model_dump())


def kept_recordings(run: Path) -> list[Recording]:
    """Empty for a folder that has none."""
    if not (path := run / FOLDER / _INDEX).is_file():
        return []
    found = []
    for entry in validated(_Index, read_json_object(path), path).recordings:
        sound = read_sound(run / FOLDER / entry.file, _LONGEST_SECONDS)
        fields = entry.model_dump(exclude={"file"})
        found.append(Recording(samples=sound.mono, sample_rate=sound.sample_rate, **fields))
    return found
