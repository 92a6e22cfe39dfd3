"""A run's `metrics.jsonl`, thinned so that a run of any length takes the same memory."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.quality.scorecard import BY_A_MODEL, Scorecard, scorecard_in

_MOST_POINTS = 240
_MOST_EVENTS = 100
_PLACE = ("step", "stage", "epoch", "kind")


class Series:
    """Means of equally many values, as (step, value), with the true extremes beside them."""

    def __init__(self) -> None:
        self._sums: list[list[float]] = []
        self._width = 1
        self.first = self.last = math.nan
        self.lowest, self.highest = math.inf, -math.inf

    def add(self, step: int, value: float) -> None:
        if not self._sums:
            self.first = value
        self.last = value
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        if len(self._sums) == _MOST_POINTS and self._sums[-1][2] == self._width:
            pairs = zip(self._sums[::2], self._sums[1::2], strict=True)
            self._sums = [[a + b for a, b in zip(*pair, strict=True)] for pair in pairs]
            self._width *= 2
        if not self._sums or self._sums[-1][2] == self._width:
            self._sums.append([0, 0, 0])
        self._sums[-1] = [a + b for a, b in zip(self._sums[-1], (step, value, 1), strict=True)]

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(steps / count, values / count) for steps, values, count in self._sums]


@dataclass
class History:
    """`stages` has the step at which each began. `scorecards` are by step."""

    series: dict[str, Series] = field(default_factory=lambda: defaultdict(Series))
    stages: dict[str, int] = field(default_factory=dict)
    skips: list[dict[str, Any]] = field(default_factory=list)
    scorecards: dict[int, Scorecard] = field(default_factory=dict)
    last_step: int = 0

    def add(self, line: dict[str, Any]) -> None:
        step = int(line["step"])
        self.stages.setdefault(str(line["stage"]), self.last_step)
        self.last_step = max(self.last_step, step)
        if line["kind"] == "skip":
            self.skips = [*self.skips[1 - _MOST_EVENTS :], line]
        elif line["kind"] in ("train", "evaluation"):
            if "validation/voiced" in line:
                self._add_scorecard(step, scorecard_in(line))
            for name, value in line.items():
                if name not in _PLACE and isinstance(value, int | float) and math.isfinite(value):
                    self.series[name].add(step, value)

    def _add_scorecard(self, step: int, new: Scorecard) -> None:
        """A curve begins again where its judge changes, so that it has one scale."""
        last = next(reversed(self.scorecards.values()), new)
        changed = [name for name in BY_A_MODEL if last.judges.get(name) != new.judges.get(name)]
        for name in [*changed, "shortfall"] if changed else ():
            self.series.pop(f"validation/{name}", None)
            self.series.pop(f"validation/recordings/{name}", None)
        self.scorecards[step] = new


def read_history(run: Path) -> History:
    history, path = History(), run / "metrics.jsonl"
    if not path.is_file():
        return history
    with path.open("rb") as lines:
        for number, raw in enumerate(lines, 1):
            try:
                if raw.strip():
                    history.add(json.loads(raw))
            except (ValueError, KeyError, TypeError) as error:
                # A line without its end is being written just now.
                if raw.endswith(b"\n"):
                    raise InputError(
                        f"{path}:{number}: not a line of metrics ({error!r}). Remove that line."
                    ) from error
    return history
