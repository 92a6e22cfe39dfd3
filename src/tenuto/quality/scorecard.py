"""A voice's scores beside those of the recordings, and their form in a line of metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tenuto.quality.scores import LABELS, Comparison, Scores, compare

# The scores whose scale is that of the model that gave them.
BY_A_MODEL = ("likeness", "naturalness")

# Of metrics that do not name their judges.
_RETIRED = {"likeness": "Resemblyzer", "naturalness": "DNSMOS"}


@dataclass(frozen=True)
class Scorecard:
    """`judges` names the model behind each score of `BY_A_MODEL`."""

    voice: Scores
    recordings: Scores | None
    judges: dict[str, str]

    @property
    def is_current(self) -> bool:
        return self.judges != _RETIRED

    @property
    def comparison(self) -> Comparison:
        """It leaves out the scores of retired judges, for which it has no limits."""
        return compare(self.voice if self.is_current else self.voice_beside({}), self.recordings)

    def voice_beside(self, judges: Mapping[str, str]) -> Scores:
        """Without the scores that cannot be compared with those of `judges`."""
        others = (name for name in BY_A_MODEL if self.judges.get(name) != judges.get(name))
        return replace(self.voice, **dict.fromkeys(others))

    @property
    def credits(self) -> str:
        """Says which model gave each score."""
        return " ".join(f"{LABELS[name][0]} is by {model}." for name, model in self.judges.items())

    @property
    def in_words(self) -> str:
        theirs = self.recordings or Scores()
        scores = [
            f"{LABELS[name][0].lower()} {self.voice.shown(name)} ({theirs.shown(name)})"
            for name in self.voice.measured()
        ]
        return f"the voice (and the recordings): {', '.join(scores)}"


def scorecard_in(line: Mapping[str, Any]) -> Scorecard:
    """From a line of `metrics.jsonl`."""
    voice = Scores(**{name: line.get(f"validation/{name}") for name in LABELS})
    recordings = Scores(**{name: line.get(f"validation/recordings/{name}") for name in LABELS})
    named = {name: line[key] for name in BY_A_MODEL if (key := f"judges/{name}") in line}
    return Scorecard(voice, recordings, named or _RETIRED)
