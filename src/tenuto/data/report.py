"""What `check` found, for people and for programs."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tenuto.data.coverage import RARE_BELOW, Coverage
from tenuto.data.problems import Problem
from tenuto.data.prompting.sufficiency import Sufficiency
from tenuto.data.transcripts import Suspect
from tenuto.errors import InputError

_FORMAT = 1
_WARNINGS_OF_A_KIND = 20
# For the kinds whose name says little by itself.
_REASONS = {
    "row": "unreadable row",
    "length": "too long",
    "limits": "outside the model's limits",
    "pace": "text does not fit the audio",
    "text": "text cannot be spoken",
    "ipa": "phonemes and words mixed up",
    "transcript": "wrong text",
    "voice": "another speaker",
}


@dataclass(frozen=True, slots=True)
class UsableClip:
    audio: str
    text: str
    speaker: str | None
    seconds: float


@dataclass(frozen=True)
class DataReport:
    """`lost` has the clips and seconds that each kind of error costs.

    `suspects` are ranked, the worst first, and are None unless Whisper was asked.
    """

    clips: list[UsableClip]
    problems: list[Problem]
    lost: dict[str, tuple[int, float]]
    trainable: bool
    coverage: Coverage | None
    suspects: list[Suspect] | None
    sufficiency: Sufficiency | None = None

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def minutes(self) -> float:
        return sum(clip.seconds for clip in self.clips) / 60

    def as_json(self) -> dict[str, Any]:
        suspects = [
            {"file": each.problem.file, "line": each.problem.line}
            | {key: getattr(each, key) for key in ("audio", "text", "heard", "difference")}
            for each in self.suspects or ()
        ]
        return {
            "format": _FORMAT,
            "clips": list(map(asdict, self.clips)),
            "problems": list(map(asdict, self.problems)),
            "minutes": self.minutes,
            "lost": {kind: {"clips": n, "minutes": s / 60} for kind, (n, s) in self.lost.items()},
            "trainable": self.trainable,
            "coverage": self.coverage and asdict(self.coverage),
            "sufficiency": self.sufficiency and asdict(self.sufficiency),
            "suspects": None if self.suspects is None else suspects,
        }

    def lines(self, every_warning: bool = False) -> Iterator[str]:
        """The errors come last but for the summary, where a terminal still shows them."""
        seen: Counter[str] = Counter()
        ranked = {suspect.problem for suspect in self.suspects or ()}
        for problem in self.problems:
            if problem.severity == "warning" and problem not in ranked:
                seen[problem.kind] += 1
                if every_warning or seen[problem.kind] <= _WARNINGS_OF_A_KIND:
                    yield f"warning: {problem}"
        for kind, count in seen.items():
            if count > _WARNINGS_OF_A_KIND and not every_warning:
                yield f"... and {count - _WARNINGS_OF_A_KIND} more warnings ({kind}); see --all."
        for rank, suspect in enumerate(self.suspects or (), 1):
            yield f"suspect {rank}: {suspect.problem}"
        yield from (f"error: {problem}" for problem in self.errors)
        yield from self._summary()

    def _summary(self) -> Iterator[str]:
        speakers = len({clip.speaker for clip in self.clips})
        several = f" of {speakers} speakers" if speakers > 1 else ""
        yield f"Kept: {_counted(len(self.clips), 'clip')}{several}, {self.minutes:.1f} minutes."
        for kind, (clips, seconds) in sorted(self.lost.items(), key=lambda item: -item[1][1]):
            length = f"{seconds / 60:.1f} minutes" if seconds >= 60 else f"{seconds:.0f} s"
            reason = _REASONS.get(kind, kind)
            yield f"Left out ({reason}): {_counted(clips, 'clip')}, about {length}."
        if coverage := self.coverage:
            gaps = {"Never heard": coverage.missing, f"Under {RARE_BELOW} times": coverage.rare}
            shown = "".join(f" {name}: {' '.join(found)}." for name, found in gaps.items() if found)
            yield f"Phonemes: {len(coverage.counts)} different ones.{shown}"
        if sufficiency := self.sufficiency:
            yield from sufficiency.lines()
            if sufficiency.lacks_something or (coverage and (coverage.missing or coverage.rare)):
                yield "Give this dataset to `tenuto prompts`, for sentences that fill its gaps."
        if self.suspects == []:
            yield "Whisper hears every text as it is written, or nearly."
        errors, warnings = len(self.errors), len(self.problems) - len(self.errors)
        verdict = "" if self.trainable else " `train` would refuse this dataset."
        yield f"{_counted(errors, 'error')}, {_counted(warnings, 'warning')}.{verdict}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def refusal_as_json(data: Path, error: InputError) -> dict[str, Any]:
    """The same object for a dataset that could not be read at all. Line 0 is a whole file."""
    found = re.fullmatch(r"(.+?):(\d+): (.*)", str(error), re.DOTALL)
    file, line, message = found.groups() if found else (str(data), "0", str(error))
    problem = Problem(file, int(line), "error", "refused", message)
    return DataReport([], [problem], {}, False, None, None).as_json()
