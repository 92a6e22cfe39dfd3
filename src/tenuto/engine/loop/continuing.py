"""Going on with a run that had finished, or whose data has changed."""

import logging
import math
from dataclasses import dataclass

from tenuto.engine.loop.budget import Budget
from tenuto.engine.recipe.declarations import DataChange, Recipe
from tenuto.engine.storage.state import TrainingState
from tenuto.terminal import clock_time

logger = logging.getLogger(__name__)

# With this much of its budget left, a run has the time and the rate to learn a change.
_ENOUGH_LEFT = 0.2
_LEAST_STRENGTH = 0.25


@dataclass
class Continuation:
    """For a run that has just been loaded. It writes nothing."""

    recipe: Recipe
    state: TrainingState
    budget: Budget

    def __post_init__(self) -> None:
        self.change: DataChange | None = None
        # The share of the budget that a change adds, and whether the stage begins again for it.
        self._added, self._begins_again = 0.0, False

    def take_up(self) -> None:
        progress, budget = self.state.progress, self.budget
        course, had_finished = progress.course, progress.finished_budget is not None
        asked_before, course.asked = course.asked, budget.asked
        if is_new := asked_before not in (None, budget.asked):
            course.extended_to, course.strength = None, 1.0
        budget.continue_from(progress)
        is_new |= asked_before is None and progress.finished_budget not in (None, budget.limits)
        if progress.data_edition != self.recipe.data_edition:
            self.change = self.recipe.data_change or DataChange()
        goes_on = is_new or (self.change and self.change.share)
        if had_finished and goes_on and progress.step:
            course.earlier_end = progress.step
            course.earlier_best = progress.best_step or progress.step
        if self.change:
            meet_the_data(self.recipe.data_edition, self.state)
            if self.change.withdraws:
                course.outdated_until = progress.step
            if self.change.share and budget.is_limited and budget.steps != 0:
                self._make_room(self.change.share, had_finished, is_new)
        if had_finished and is_new and not self._added and not budget.share_left(progress):
            logger.warning(
                "The run has already taken %d steps and %.1f minutes, and a budget counts all of "
                "that. Give a larger one to train on.",
                progress.step,
                progress.seconds / 60,
            )

    def _make_room(self, changed: float, had_finished: bool, has_new_budget: bool) -> None:
        progress, recipe = self.state.progress, self.recipe
        # The root gives a small change more than its share, and no change more than the whole.
        needed, left = math.sqrt(changed), self.budget.share_left(progress)
        is_in_last_stage = recipe.is_last(progress.stage) and progress.stage_entered
        if is_in_last_stage and not has_new_budget:
            left = 0 if had_finished else min(left, 1 - self.budget.stage_fraction(progress))
        # A budget that was given just now is taken at its word.
        if not left or (left < min(needed, _ENOUGH_LEFT) and not has_new_budget):
            self._added = needed
        goes_back = recipe.relearns_from in progress.finished_stages and (
            progress.stage != recipe.relearns_from
        )
        if not (self._added or had_finished or goes_back):
            return
        self._begins_again = True
        if is_in_last_stage and (progress.best_step or 0) > progress.stage_first_step:
            progress.course.earlier_best = progress.best_step
        if goes_back and recipe.relearns_from:
            progress.stage, progress.stage_entered = recipe.relearns_from, True
        progress.finished_budget, progress.early_stop = None, None
        progress.course.strength = max(needed, left, _LEAST_STRENGTH)
        self.set_out()

    def set_out(self) -> None:
        """Count from now. Call it again after slow work that should not use up what is added."""
        progress = self.state.progress
        if self._begins_again:
            progress.stage_first_step, progress.stage_first_second = progress.step, progress.seconds
        if self._added:
            self.budget.extend(progress, self._added)

    def announce(self) -> None:
        if not (self.change and self.change.share):
            return
        progress, (steps, seconds) = self.state.progress, self.budget.limits
        more = [] if steps is None else [f"{steps - progress.step:.0f} more steps"]
        more += [] if seconds is None else [clock_time(max(seconds - progress.seconds, 0))]
        logger.info(
            "To learn from the changed data, the run goes on from its weights for up to %s%s%s.",
            " or ".join(more),
            ", beyond the budget that was given" if self._added else ", within its budget",
            f". Stage {progress.stage} begins again" if self._begins_again else "",
        )


def meet_the_data(edition: int, state: TrainingState) -> None:
    """Drop what a checkpoint from before a change knows of the data. No weight moves."""
    progress = state.progress
    progress.data_edition, progress.has_met_the_data = edition, False
    progress.best_is_stale = progress.best_step is not None
    progress.epoch += progress.batches_into_epoch > 0
    progress.batches_into_epoch = 0
    # A corrected item gets another chance, and other data has other losses.
    progress.recovery.strikes, progress.recovery.set_aside = {}, []
    state.guard.reset()
