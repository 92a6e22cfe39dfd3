"""One step under the guard: leaving out bad items, explaining skips, watching for trouble."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenuto.engine import guard
from tenuto.engine.diagnosis import diagnose
from tenuto.engine.distributed import Ranks
from tenuto.engine.recipe import Recipe, Stage
from tenuto.engine.stepping import PhaseResult
from tenuto.engine.training_state import TrainingState
from tenuto.engine.update import StageUpdater, StepResult

logger = logging.getLogger(__name__)

# Past this many faults in a row the items are not the cause, and trying each would waste time.
_FAULTS_WORTH_A_SEARCH = 4
# Each costs a failed pass, so after this many the smaller size stays for the stage.
_SPLITS_THAT_LAST = 5


class Supervisor:
    def __init__(
        self,
        recipe: Recipe,
        stage: Stage,
        state: TrainingState,
        ranks: Ranks,
        most_items: int | None,
    ) -> None:
        self._recipe = recipe
        self._stage = stage
        self._state = state
        self._ranks = ranks
        self._updater = StageUpdater(recipe, stage, state.optimizers, state.hardware, most_items)
        self._splits = 0

    def step(self, window: Sequence[Any], taken: int, rate_factor: float) -> StepResult:
        """Update on this rank's `window` of the `taken` batches, and count the outcomes."""
        progress = self._state.progress
        batches = [kept for batch in window if (kept := self._usable(batch)) is not None]
        position = (progress.step, progress.stage_step)
        rate_factor *= progress.recovery.rate_factor
        result = self._updater.step(batches, *position, rate_factor, self._ranks)
        if result.most_items != self._updater.most_items:
            self._splits += 1
            if self._splits >= _SPLITS_THAT_LAST:
                logger.info("Micro-batches now hold at most %s items", result.most_items)
                self._updater.most_items, self._splits = result.most_items, 0
        if any(each.is_fault for each in result.phases):
            faults = self._state.guard.faults_in_a_row()
            search = faults < _FAULTS_WORTH_A_SEARCH
            own = diagnose(self._updater, batches, result.start, position, search)
            found = self._ranks.share("diagnosis", own)
            a_batch = sum(len(each.items) for each in found) / taken
            items = a_batch * len(self._recipe.data_of(self._stage))
            guard.blame(progress.recovery, found, faults == 0, items)
            details = guard.describe(found)
            explained = [
                replace(r, reason=r.reason + details) if r.is_fault else r for r in result.phases
            ]
            result = replace(result, phases=explained)
        for each in result.phases:
            if each.outcome != "idle":
                counter = progress.updates if each.outcome == "updated" else progress.skipped
                counter[each.phase] = counter.get(each.phase, 0) + 1
            if each.outcome == "skipped":
                level = logging.WARNING if each.is_fault else logging.INFO
                logger.log(
                    level, "Step %d: skipped %s: %s", progress.step + 1, each.phase, each.reason
                )
        return result

    def review(self, results: Sequence[PhaseResult], watch_losses: bool) -> None:
        """Raises `Trouble`."""
        state = self._state
        scaled = state.optimizers if state.hardware.precision == "fp16" else {}
        scales = {name: optimizer.scale.value for name, optimizer in scaled.items()}
        if not watch_losses:
            results = [replace(each, metrics={}) for each in results]
        state.guard.observe(self._stage, state.progress.step, results, scales)

    def _usable(self, batch: Any) -> Any:
        """The batch without its set-aside items, or None if none is left."""
        set_aside = self._state.progress.recovery.set_aside
        if not set_aside or not self._recipe.item_names:
            return batch
        names = self._recipe.item_names(batch)
        rows = [row for row, name in enumerate(names) if name not in set_aside]
        if len(rows) == len(names):
            return batch
        return self._recipe.select(batch, rows) if rows else None
