"""The result of `evaluate`, for people and for programs."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from tenuto.quality.judge import Misheard
from tenuto.quality.scores import LABELS, MEANINGS, Scores, compare, credits

_FORMAT = 1
_MISHEARD_SHOWN = 10


@dataclass(frozen=True)
class Assessment:
    """`short_phrases` is the share of them that Whisper heard rightly.

    `real_time_factor` is the seconds that a second of speech takes to make. `missing` maps each
    score that could not be measured to the reason, and `judges` each that a model gave to its name.
    """

    voice: Scores
    recordings: Scores | None
    sentences: int
    recordings_used: int
    short_phrases: float | None
    real_time_factor: float
    misheard: list[Misheard]
    missing: dict[str, str]
    judges: dict[str, str] = field(default_factory=dict)

    @property
    def shortfall(self) -> float:
        """From 0, as good as the recordings, to 1. Only a clean voice is under 0.5."""
        return compare(self.voice, self.recordings).shortfall

    @property
    def flaws(self) -> list[str]:
        return compare(self.voice, self.recordings).flaws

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
        yield from filter(None, [credits(self.judges)])
        for each in self.misheard[:_MISHEARD_SHOWN]:
            yield f"Misheard: {each.text!r} as {each.heard!r}"
        if (more := len(self.misheard) - _MISHEARD_SHOWN) > 0:
            yield f"... and {more} more; see --json."
        for name, reason in self.missing.items():
            yield f"{LABELS[name][0]} is not measured. {reason}"
        comparison = compare(self.voice, self.recordings)
        if comparison.flaws:
            yield f"The voice {'; '.join(comparison.flaws)}. {comparison.advice}"
        else:
            yield "No flaw shows in what was measured."
