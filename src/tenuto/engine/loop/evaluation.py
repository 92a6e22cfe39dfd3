"""Evaluating a run where it stands, and keeping track of its best step.

The first rank measures and all act on what it found, so the result is the same on any number.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from tenuto.engine.guard.health import Trouble
from tenuto.engine.loop.budget import Budget
from tenuto.engine.loop.measuring import measure, non_finite_in, undisturbed
from tenuto.engine.loop.recovery import prolong_incident
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.recipe.evaluation import Evaluation, Glance, Occasion, Review
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.clock import Clock
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.storage.checkpoint import Checkpoint
from tenuto.engine.storage.metrics import MetricsLog
from tenuto.engine.storage.state import TrainingState
from tenuto.errors import DamagedCheckpointError, RecipeError
from tenuto.terminal import doing

logger = logging.getLogger(__name__)

_SECONDS_AFTER_NO_MEMORY = 60

Finding = TypeVar("Finding", Review, Glance)


@dataclass
class Evaluator:
    recipe: Recipe
    settings: TrainerSettings
    state: TrainingState
    metrics: MetricsLog
    ranks: Ranks
    clock: Clock
    budget: Budget
    emit: Callable[..., None]
    run: Path

    def __post_init__(self) -> None:
        self.begin_stage()

    def begin_stage(self) -> None:
        self._ends_stage = False
        self._glance_due_at = 0.0
        self._glanced_at: int | None = None

    def forget_a_best_by_another_metric(self) -> None:
        progress, settings = self.state.progress, self.settings
        ranking = [settings.best_metric, settings.best_is] if settings.best_metric else None
        if progress.best_metric != ranking:
            progress.best_metric, progress.best_step, progress.best_value = ranking, None, None

    def finds_a_new_best(self) -> bool:
        """Evaluates, unless this step has been."""
        progress = self.state.progress
        if progress.evaluated_step == progress.step:
            return False
        self.evaluate()
        return progress.best_step == progress.step

    def end_stage(self) -> None:
        progress, evaluation = self.state.progress, self.recipe.evaluation
        # The time can run out during an evaluation, whose review then expected more steps.
        is_timed_review = evaluation and evaluation.review and self.budget.seconds
        if is_timed_review and not (self._ends_stage or progress.early_stop):
            progress.evaluated_step = None
        self._ends_stage = True
        self.finds_a_new_best()

    def evaluate(self) -> dict[str, float]:
        progress, evaluation = self.state.progress, self.recipe.evaluation
        if evaluation is None:
            return {}
        self.emit("on_evaluation_start")
        in_last_stage = self.recipe.is_last(progress.stage)
        if evaluation.review:
            self._ends_stage |= self.budget.stage_is_over(progress)
        own = self._measure_and_review(evaluation) if self.ranks.is_first else (Review(), [])
        found, progress.spoiled = self.ranks.share("evaluation", own)[0]
        if progress.step == 0:
            progress.spoiled_at_first = progress.spoiled
        self._keep_time_for_the_last_review(found.closing_seconds)
        if found.stop and in_last_stage:
            progress.early_stop = found.stop
        progress.evaluated_step = progress.step
        self._rank(evaluation, found)
        self.clock.agree(progress)
        self.emit("on_evaluation_end", values := dict(found.values))
        return values

    def glance(self, *, even_if_early: bool = False) -> None:
        """A quick look in the last stage, for faults that no loss shows. Raises `Trouble`."""
        progress, evaluation = self.state.progress, self.recipe.evaluation
        if not (evaluation and evaluation.glance and self.recipe.is_last(progress.stage)):
            return
        is_due = even_if_early or progress.seconds >= self._glance_due_at
        if not is_due or self._glanced_at == progress.step:
            return
        own = self._ask(evaluation.glance, {}) if self.ranks.is_first else Glance()
        if own is None:
            logger.warning("Step %d: out of memory for a look at the model.", progress.step)
            own = Glance(_SECONDS_AFTER_NO_MEMORY, progress.review_seconds)
        found = self.ranks.share("glance", own)[0]
        self._keep_time_for_the_last_review(found.closing_seconds)
        self._glance_due_at = self.clock.agree(progress) + found.wait_seconds
        self._glanced_at = progress.step
        if found.fault:
            prolong_incident(progress.recovery, progress.step, found.last_healthy_step)
            raise Trouble(found.fault, found.last_healthy_step, found.advice)

    def _measure_and_review(self, evaluation: Evaluation) -> tuple[Review, list[str]]:
        """Also returns the names of the values and sounds that are not finite."""
        progress, began = self.state.progress, self.clock.now()
        with doing("Trying the model on held-out data"):
            values, media = measure(
                self.recipe, evaluation, self.state.hardware, progress.step, self.settings.seed
            )
        logger.info("Step %d, on held-out data: %s", progress.step, describe(values))
        self.metrics.write_media(progress.step, media)
        self.clock.note_closing_cost("evaluation", self.clock.now() - began)
        found = self._review(evaluation, values)
        found = replace(found, values={**values, **found.values})
        self.metrics.write_validation(progress, found.values, found.notes)
        return found, non_finite_in(values, media)

    def _review(self, evaluation: Evaluation, values: Mapping[str, float]) -> Review:
        step = self.state.progress.step
        found = self._ask(evaluation.review, values) if evaluation.review else Review()
        if found is None:
            logger.warning("Step %d: out of memory, so it is not reviewed.", step)
            return Review()
        if unknown := found.values.keys() - set(evaluation.metrics):
            raise RecipeError(f"The review returned {min(unknown)!r}. Add it to the `metrics`.")
        if found.values:
            logger.info("Step %d: %s", step, found.in_words or describe(found.values))
        return found

    def _ask(
        self,
        question: Callable[[Occasion], Finding],
        values: Mapping[str, float],
        looks_back: bool = False,
    ) -> Finding | None:
        """None if it ran out of memory."""
        progress = self.state.progress
        expected = self.budget.expected_seconds(progress)
        ends_run = self._ends_stage and self.recipe.is_last(progress.stage)
        occasion = Occasion(progress, values, expected, ends_run, self._ends_stage, looks_back)
        with undisturbed(self.recipe, self.state.hardware, self.settings.seed):
            return memory.if_it_fits(partial(question, occasion))

    def _keep_time_for_the_last_review(self, seconds: float) -> None:
        self.state.progress.review_seconds = seconds
        self.clock.note_closing_cost("review", seconds)

    def _rank(self, evaluation: Evaluation, found: Review) -> None:
        """Only values that were measured alike are compared."""
        progress, course = self.state.progress, self.state.progress.course
        value = found.values.get(self.settings.best_metric or "", math.nan)
        if progress.newly_spoiled or not math.isfinite(value):
            if found.forget_best:
                progress.best_step, progress.best_value = None, None
            return
        best = None if found.forget_best else progress.best_step
        if best is not None and best <= course.outdated_until and not found.is_flawed:
            logger.info("Step %d learned from data that has changed, so it no longer counts", best)
        elif best is not None and not progress.best_is_stale:
            self._note(progress.step, value)
            return
        rivals = {
            step
            for step in (best, course.earlier_best)
            if step is not None and step != progress.step
            if step > course.outdated_until or found.is_flawed
        }
        own = {s: self._look_back(evaluation, s) for s in sorted(rivals) if self.ranks.is_first}
        values = self.ranks.share("rivals", own)[0]
        if (step := progress.best_step) in values and values[step] is None:
            logger.warning("Step %d could not be judged again, so it stays the best.", step)
            progress.best_is_stale = True
            return
        progress.best_step, progress.best_value, progress.best_is_stale = None, None, False
        for step, each in {**values, progress.step: value}.items():
            self._note(step, math.nan if each is None else each)

    def _look_back(self, evaluation: Evaluation, step: int) -> float | None:
        """An earlier checkpoint's value today. NaN if it is lost, and None if that failed."""
        state, metric = self.state, self.settings.best_metric or ""
        try:
            weights = Checkpoint(self.run / "checkpoints" / f"step-{step}").weights()
        except DamagedCheckpointError as error:
            logger.warning("%s So step %d no longer counts.", error, step)
            return math.nan
        with doing(f"Judging step {step} again"), state.with_weights(weights):
            plain = replace(evaluation, media=None)
            values, _ = measure(self.recipe, plain, state.hardware, step, self.settings.seed)
            if metric not in values and evaluation.review:
                values |= (self._ask(evaluation.review, values, True) or Review()).values
        if metric in values:
            logger.info("Step %d, judged again: %s %.4g", step, metric, values[metric])
        return values.get(metric)

    def _note(self, step: int, value: float) -> None:
        progress, sign = self.state.progress, 1 if self.settings.best_is == "lowest" else -1
        if math.isfinite(value) and (
            progress.best_value is None or sign * value < sign * progress.best_value
        ):
            progress.best_step, progress.best_value = step, value


def describe(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items()) or "no values"
