"""Quick looks at the model between the steps of the last stage, for faults that no loss shows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tenuto.engine import memory
from tenuto.engine.clock import Clock
from tenuto.engine.distributed import Ranks
from tenuto.engine.evaluation import undisturbed
from tenuto.engine.guard import Trouble, prolong_incident
from tenuto.engine.recipe import Glance, Occasion, Recipe
from tenuto.engine.training_state import TrainingState

logger = logging.getLogger(__name__)

_SECONDS_AFTER_NO_MEMORY = 60


@dataclass
class Lookout:
    recipe: Recipe
    state: TrainingState
    ranks: Ranks
    clock: Clock
    seed: int
    _due_at: float = field(default=0.0, init=False)
    _looked_at: int | None = field(default=None, init=False)

    def reset(self) -> None:
        self._due_at, self._looked_at = 0.0, None

    def look(self, occasion: Callable[[], Occasion], *, even_if_early: bool = False) -> None:
        """Raises `Trouble`. The first rank looks, and all act on what it saw."""
        progress, evaluation = self.state.progress, self.recipe.evaluation
        if not (evaluation and evaluation.glance) or progress.stage != self.recipe.stages[-1].name:
            return
        if self._looked_at == progress.step or (
            progress.seconds < self._due_at and not even_if_early
        ):
            return
        own: Glance | None = Glance()
        if self.ranks.is_first:
            with undisturbed(self.recipe, self.state.hardware, self.seed):
                own = memory.if_it_fits(partial(evaluation.glance, occasion()))
        if own is None:
            logger.warning("Step %d: out of memory for a look at the model.", progress.step)
            own = Glance(_SECONDS_AFTER_NO_MEMORY, progress.review_seconds)
        found = self.ranks.share("glance", own)[0]
        progress.review_seconds = found.closing_seconds
        self.clock.note_closing_cost("review", found.closing_seconds)
        self._due_at = self.clock.agree(progress) + found.wait_seconds
        self._looked_at = progress.step
        if found.fault:
            prolong_incident(progress.recovery, progress.step, found.last_healthy_step)
            raise Trouble(found.fault, found.last_healthy_step, found.advice)
