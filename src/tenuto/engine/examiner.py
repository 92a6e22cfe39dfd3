"""Evaluating a run where it stands, and keeping track of its best step."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tenuto.engine.clock import Clock
from tenuto.engine.distributed import Ranks
from tenuto.engine.evaluation import evaluate, non_finite_in, review
from tenuto.engine.metrics import MetricsLog
from tenuto.engine.progress import Progress
from tenuto.engine.recipe import Evaluation, Occasion, Recipe, Review
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.training_state import TrainingState
from tenuto.terminal import doing

logger = logging.getLogger(__name__)

OccasionOf = Callable[[Mapping[str, float]], Occasion]


@dataclass(frozen=True)
class Examiner:
    recipe: Recipe
    settings: TrainerSettings
    state: TrainingState
    ranks: Ranks
    clock: Clock

    def forget_a_best_by_another_metric(self) -> None:
        progress, settings = self.state.progress, self.settings
        ranking = [settings.best_metric, settings.best_is] if settings.best_metric else None
        if progress.best_metric != ranking:
            progress.best_metric, progress.best_step, progress.best_value = ranking, None, None

    def examine(
        self, evaluation: Evaluation, metrics: MetricsLog | None, occasion: OccasionOf
    ) -> dict[str, float]:
        """Only the rank with `metrics` measures, so the result is the same on any number."""
        progress = self.state.progress
        own = self._measure(evaluation, metrics, occasion) if metrics else (Review(), [])
        found, progress.spoiled = self.ranks.share("evaluation", own)[0]
        if progress.step == 0:
            progress.spoiled_at_first = progress.spoiled
        progress.review_seconds = found.closing_seconds
        self.clock.note_closing_cost("review", found.closing_seconds)
        if found.stop and progress.stage == self.recipe.stages[-1].name:
            progress.early_stop = found.stop
        if found.forget_best:
            progress.best_step, progress.best_value = None, None
        progress.evaluated_step = progress.step
        if not progress.newly_spoiled:
            self._note(found.values.get(self.settings.best_metric or "", math.nan))
        self.clock.agree(progress)
        return dict(found.values)

    def _measure(
        self, evaluation: Evaluation, metrics: MetricsLog, occasion: OccasionOf
    ) -> tuple[Review, list[str]]:
        """Also returns the names of the values and sounds that are not finite."""
        progress, seed, began = self.state.progress, self.settings.seed, self.clock.now()
        subject = self.recipe, evaluation, self.state.hardware
        with doing("Trying the model on held-out data"):
            values, media = evaluate(*subject, progress.step, seed)
        logger.info("Step %d, on held-out data: %s", progress.step, describe(values))
        metrics.write_media(progress.step, media)
        self.clock.note_closing_cost("evaluation", self.clock.now() - began)
        found = review(*subject, occasion(values), seed) if evaluation.review else Review()
        if found.values:
            logger.info("Step %d: %s", progress.step, found.in_words or describe(found.values))
        found = replace(found, values={**values, **found.values})
        log_validation(metrics, progress, found.values, found.notes)
        return found, non_finite_in(values, media)

    def _note(self, value: float) -> None:
        progress, sign = self.state.progress, 1 if self.settings.best_is == "lowest" else -1
        if math.isfinite(value) and (
            progress.best_value is None or sign * value < sign * progress.best_value
        ):
            progress.best_step, progress.best_value = progress.step, value


def log_validation(
    metrics: MetricsLog,
    progress: Progress,
    values: Mapping[str, float],
    notes: Mapping[str, str] | None = None,
) -> None:
    named = {f"validation/{name}": value for name, value in values.items()}
    metrics.write("evaluation", progress, {**named, **(notes or {})})


def describe(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items()) or "no values"
