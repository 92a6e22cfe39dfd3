"""The result of `evaluate`: for people, for programs, and as a run keeps it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from tenuto.engine.storage.checkpoint import MANIFEST
from tenuto.files import file_sha256, make_folder, read_json_object, write_json
from tenuto.quality.judge import Misheard
from tenuto.quality.scorecard import Scorecard
from tenuto.quality.scores import LABELS, MEANINGS, Scores
from tenuto.validation import validated

_FORMAT = 1
_FOLDER = "evaluations"
_MISHEARD_SHOWN = 10


@dataclass(frozen=True)
class Assessment(Scorecard):
    """`short_phrases` is the share of them that Whisper heard rightly.

    `real_time_factor` is the seconds that a second of speech takes to make. `missing` maps each
    score that could not be measured to the reason.
    """

    sentences: int
    recordings_used: int
    short_phrases: float | None
    real_time_factor: float
    misheard: list[Misheard]
    missing: dict[str, str]

    @property
    def shortfall(self) -> float:
        """From 0, as good as the recordings, to 1. Only a clean voice is under 0.5."""
        return self.comparison.shortfall

    @property
    def flaws(self) -> list[str]:
        return self.comparison.flaws

    def as_json(self) -> dict[str, Any]:
        return {"format": _FORMAT, "shortfall": self.shortfall, "flaws": self.flaws, **asdict(self)}

    def lines(self) -> Iterator[str]:
        beside = self.recordings or Scores()
        rows = [("", f"Voice ({self.sentences})", f"Recordings ({self.recordings_used})", "")]
        rows += [
            (LABELS[name][0], self.voice.shown(name), beside.shown(name), MEANINGS[name])
            for name in LABELS
        ]
        phrases = "-" if self.short_phrases is None else f"{self.short_phrases:.0%}"
        rows += [
            ("Short phrases heard", phrases, "-", "Of phrases such as 'OK', those understood"),
            (
                "Real-time factor",
                f"{self.real_time_factor:.2g}",
                "-",
                "Seconds to make a second of speech",
            ),
            (
                "Shortfall (0 is best)",
                f"{self.shortfall:.2f}",
                "-",
                "Its distance from the recordings, up to 1",
            ),
        ]
        yield from ("{:<23}{:<17}{:<17}{}".format(*row).rstrip() for row in rows)
        yield ""
        yield from filter(None, [self.credits])
        for each in self.misheard[:_MISHEARD_SHOWN]:
            yield f"Misheard: {each.text!r} as {each.heard!r}"
        if (more := len(self.misheard) - _MISHEARD_SHOWN) > 0:
            yield f"... and {more} more; see --json."
        for name, reason in self.missing.items():
            yield f"{LABELS[name][0]} is not measured. {reason}"
        if self.flaws:
            yield f"{self.comparison.complaint} {self.comparison.advice}"
        else:
            yield "No flaw shows in what was measured."


class _Stored(BaseModel):
    format: int = Field(le=_FORMAT)
    checkpoint: str
    voice: Scores
    recordings: Scores | None
    judges: dict[str, str]


def store_assessment(run: Path, step: int, assessment: Assessment) -> Path:
    path = make_folder(run / _FOLDER) / f"step-{step}.json"
    write_json(path, assessment.as_json() | {"checkpoint": file_sha256(_manifest(run, step))})
    return path


def stored_scorecard(run: Path, step: int) -> Scorecard | None:
    path, manifest = run / _FOLDER / f"step-{step}.json", _manifest(run, step)
    if not path.is_file() or not manifest.is_file():
        return None
    stored = validated(_Stored, read_json_object(path), path)
    # After a rollback, the same step has other weights.
    if stored.checkpoint != file_sha256(manifest):
        return None
    return Scorecard(stored.voice, stored.recordings, stored.judges)


def _manifest(run: Path, step: int) -> Path:
    """It holds the weights' checksum, so it tells one checkpoint from any other."""
    return run / f"checkpoints/step-{step}" / MANIFEST
