"""One step under the guard: leaving out bad items, and explaining and counting skips."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenuto.engine.guard.diagnosis import blame, diagnose, explanation
from tenuto.engine.guard.health import Guard
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.update.step import PhaseResult
from tenuto.engine.update.updater import StepResult, Updater

logger = logging.getLogger(__name__)

# Past this many faults in a row the items are not the cause, and trying each would waste time.
_FAULTS_WORTH_A_SEARCH = 4
# Each costs a failed pass, so after this many the smaller size stays for the stage.
_SPLITS_THAT_LAST = 5


class GuardedUpdater:
    def __init__(self, updater: Updater, guard: Guard, progress: Progress, ranks: Ranks) -> None:
        self._updater, self._recipe = updater, updater.recipe
        self._guard, self._progress, self._ranks = guard, progress, ranks
        self._splits = 0

    def step(self, window: Sequence[Any], taken: int, rate_factor: float) -> StepResult:
        """Update on this rank's `window` of the `taken` batches."""
        progress = self._progress
        batches = [kept for batch in window if (kept := self._usable(batch)) is not None]
        rate_factor *= progress.recovery.rate_factor
        result = self._updater.step(
            batches, progress.step, progress.stage_step, rate_factor, self._ranks
        )
        if result.most_items != self._updater.most_items:
            self._note_split(result.most_items)
        if any(each.is_fault for each in result.phases):
            result = self._explained(result, taken)
        for each in result.phases:
            self._count(each)
        return result

    def _usable(self, batch: Any) -> Any:
        """The batch without its set-aside items, or None if none is left."""
        set_aside = self._progress.recovery.set_aside
        if not set_aside or not self._recipe.item_names:
            return batch
        names = self._recipe.item_names(batch)
        rows = [row for row, name in enumerate(names) if name not in set_aside]
        if len(rows) == len(names):
            return batch
        return self._recipe.select(batch, rows) if rows else None

    def _note_split(self, most_items: int | None) -> None:
        self._splits += 1
        if self._splits >= _SPLITS_THAT_LAST:
            logger.info("Micro-batches now hold at most %s items", most_items)
            self._updater.most_items, self._splits = most_items, 0

    def _explained(self, result: StepResult, taken: int) -> StepResult:
        faults = self._guard.faults_in_a_row()
        search = faults < _FAULTS_WORTH_A_SEARCH
        own = diagnose(self._updater, result.window, self._progress.stage_step, search)
        found = self._ranks.share("diagnosis", own)
        a_batch = sum(len(each.items) for each in found) / taken
        items = a_batch * len(self._recipe.data_of(self._updater.stage))
        blame(self._progress.recovery, found, faults == 0, items)
        details = explanation(found)
        phases = [replace(r, reason=r.reason + details) if r.is_fault else r for r in result.phases]
        return replace(result, phases=phases)

    def _count(self, result: PhaseResult) -> None:
        progress, phase = self._progress, result.phase
        if result.outcome == "updated":
            progress.updates[phase] = progress.updates.get(phase, 0) + 1
        elif result.outcome == "skipped":
            progress.skipped[phase] = progress.skipped.get(phase, 0) + 1
            level = logging.WARNING if result.is_fault else logging.INFO
            logger.log(level, "Step %d: skipped %s: %s", progress.step + 1, phase, result.reason)
