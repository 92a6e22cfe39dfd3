"""A run's wall time, the same on every rank, so that all take the same decisions by it."""

import time

from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.runtime.signals import StopRequest

# A review takes long, and about the same time each time.
_MARGINS = {"review": 1.25}


class Clock:
    def __init__(self, started_at: float | None, ranks: Ranks, stop: StopRequest) -> None:
        self._zero = time.monotonic() if started_at is None else started_at
        self._ranks = ranks
        self._stop = stop
        self._closing_costs: dict[str, float] = {}
        # What the last evaluation and checkpoint will need, to be kept out of the stages' time.
        self.closing_seconds = 0.0
        self.signal_number = 0

    def continue_from(self, progress: Progress) -> None:
        self._zero -= progress.seconds
        self.note_closing_cost("review", progress.review_seconds)

    def now(self) -> float:
        """This rank's own reading."""
        return time.monotonic() - self._zero

    def note_closing_cost(self, work: str, seconds: float) -> None:
        self._closing_costs[work] = seconds

    def agree(self, progress: Progress) -> float:
        """Set `progress.seconds` to the latest rank's reading, and learn of any rank's signal."""
        # Later checkpoints may be larger, and the process has yet to exit.
        costs = self._closing_costs.items()
        closing = sum(_MARGINS.get(work, 2) * seconds for work, seconds in costs) + 2
        own = (self.now(), closing, self._stop.signal_number or 0)
        seconds, closings, signals = zip(*self._ranks.share("clock", own), strict=True)
        progress.seconds, self.closing_seconds = max(seconds), max(closings)
        self.signal_number = max(signals)
        return float(progress.seconds)
