"""The loop: a stage, its epochs, and their steps."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tenuto.engine.guard.supervision import GuardedUpdater
from tenuto.engine.loop.budget import Budget
from tenuto.engine.loop.evaluation import Evaluator, describe
from tenuto.engine.recipe.batches import Portion, windows
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime.clock import Clock
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.storage.metrics import MetricsLog
from tenuto.engine.storage.saving import Checkpointer
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.step import PhaseResult
from tenuto.engine.update.updater import Updater
from tenuto.errors import TrainingInterruptedError

logger = logging.getLogger(__name__)


@dataclass
class StageLoop:
    """Runs the stage that the run stands in, from where it stands to its end. Raises `Trouble`."""

    recipe: Recipe
    settings: TrainerSettings
    state: TrainingState
    metrics: MetricsLog
    ranks: Ranks
    clock: Clock
    budget: Budget
    checkpointer: Checkpointer
    evaluator: Evaluator
    emit: Callable[..., None]
    show: Callable[[Progress], None]

    def __post_init__(self) -> None:
        self.progress = self.state.progress
        self.stage, *self._following = self.recipe.stages_from(self.progress.stage)
        self._data = self.recipe.data_of(self.stage)

    def run(self, most_items: int | None) -> None:
        state, progress = self.state, self.progress
        self._enter()
        self.emit("on_stage_start")
        plain = Updater(self.recipe, self.stage, state.optimizers, state.hardware, most_items)
        updater = GuardedUpdater(plain, state.guard, progress, self.ranks)
        if self.stage.until is None:
            self._measure_epoch()
        self.clock.agree(progress)
        self.evaluator.glance()
        # A checkpoint from an epoch's last step has that epoch's end still before it.
        while not self._is_over() or 0 < progress.batches_into_epoch == progress.batches_in_epoch:
            self._run_epoch(updater)
        self.evaluator.glance(even_if_early=True)
        self._log_training()
        self.evaluator.end_stage()
        if not self._following:
            is_evaluated = bool(self.recipe.evaluation)
            state.guard.approve_the_end(self.stage, progress, is_evaluated=is_evaluated)
        self.emit("on_stage_end")
        self._leave()

    def _run_epoch(self, updater: GuardedUpdater) -> None:
        progress, settings, data = self.progress, self.settings, self._data
        self.emit("on_epoch_start")
        self.emit("on_train_epoch_start")
        if self.stage.until:
            self._measure_epoch()
        portion = Portion(
            progress.epoch, progress.batches_into_epoch, order=progress.recovery.order
        )
        steps = windows(data, portion, settings.seed, self.ranks, settings.grad_accum_steps)
        with closing(steps):
            self.clock.agree(progress)
            self._stop_if_asked()
            for window, taken in steps:
                self._take_step(updater, window, taken)
                if self._is_over():
                    break
                self._do_periodic_work()
                if progress.early_stop:
                    break
                # Before the next window is loaded, which may draw random numbers.
                if progress.batches_into_epoch < len(data):
                    self._stop_if_asked()
        self.emit("on_train_epoch_end")
        if progress.batches_into_epoch == len(data):
            for optimizer in self.state.optimizers.values():
                optimizer.end_epoch()
            progress.epoch, progress.batches_into_epoch = progress.epoch + 1, 0
            if settings.evaluate_every == "epoch" and self.evaluator.finds_a_new_best():
                self.checkpointer.save()
        self.emit("on_epoch_end")

    def _take_step(self, updater: GuardedUpdater, window: list[Any], taken: int) -> None:
        progress, began = self.progress, self.progress.seconds
        if not progress.has_met_the_data:
            self._meet_the_data()
        self.emit("on_step_start")
        result = updater.step(window, taken, self._rate_factor())
        progress.step += 1
        progress.batches_into_epoch += taken
        seconds = self.clock.agree(progress) - began
        self.budget.note_step(progress, seconds)
        totals = {name: result.window.totals.get(name, 0.0) for name in self.recipe.logged_counts}
        self.metrics.add_step(progress, result.phases, totals | {"wall_seconds": seconds})
        self._check_health(result.phases)
        if progress.step % self.settings.log_every == 0:
            self._log_training()
        self.show(progress)
        self.emit("on_step_end", result.phases)

    def _meet_the_data(self) -> None:
        """No sooner, since a checkpoint of this step must keep the weights that were judged."""
        if self.recipe.on_data_change:
            self.recipe.on_data_change(self.progress)
            self.ranks.copy_from_first(list(self.state.weights().values()))
        self.progress.has_met_the_data = True

    def _rate_factor(self) -> float:
        """Taken at the middle of the step, so that neither end of a ramp has a rate of 0."""
        stage, progress = self.stage, self.progress
        rate = 1.0
        if stage.rate:
            rate = stage.rate(self.budget.stage_fraction(progress, 0.5)) * progress.course.strength
        if progress.stage_step < stage.rise_steps:
            rate *= (progress.stage_step + 0.5) / stage.rise_steps
        return rate

    def _check_health(self, results: Sequence[PhaseResult]) -> None:
        scaled = self.state.optimizers if self.state.hardware.precision == "fp16" else {}
        scales = {name: optimizer.scale.value for name, optimizer in scaled.items()}
        if not self.settings.watch_losses:
            results = [replace(each, metrics={}) for each in results]
        self.state.guard.observe(self.stage, self.progress.step, results, scales)

    def _do_periodic_work(self) -> None:
        self.checkpointer.collect(wait=False)
        self.evaluator.glance()
        step, every = self.progress.step, self.settings.evaluate_every
        if every != "epoch" and step % every == 0 and self.evaluator.finds_a_new_best():
            # The summary names the best checkpoint, which must therefore be on the disk.
            self.checkpointer.save()
        else:
            self.checkpointer.save_if_due()

    def _enter(self) -> None:
        state, progress, stage = self.state, self.progress, self.stage
        progress.finished_budget = None
        state.set_modes(stage)
        if not progress.stage_entered:
            progress.stage_first_step = progress.step
            progress.stage_first_second = self.clock.agree(progress)
            state.guard.reset()
            if stage.on_enter and stage.name not in progress.finished_stages:
                stage.on_enter()
                self.ranks.copy_from_first(list(state.weights().values()))
            progress.stage_entered = True
        purpose = f": {stage.purpose}" if stage.purpose else ""
        logger.info("Stage %s, from step %d%s", stage.name, progress.step, purpose)
        self.budget.seconds_per_step = 0.0
        self.evaluator.begin_stage()

    def _leave(self) -> None:
        progress = self.progress
        if self.stage.name not in progress.finished_stages:
            progress.finished_stages.append(self.stage.name)
        if self._following:
            progress.stage, progress.stage_entered = self._following[0].name, False
            progress.epoch += progress.batches_into_epoch > 0
            progress.batches_into_epoch = 0
        else:
            progress.finished_budget = self.budget.limits
            progress.course.earlier_end = progress.course.earlier_best = None
        self.checkpointer.save(essential=not self._following)

    def _measure_epoch(self) -> None:
        progress, length = self.progress, len(self._data)
        if progress.batches_into_epoch and progress.batches_in_epoch != length:
            logger.info("The batches have changed, so the current epoch begins again")
            progress.batches_into_epoch = 0
        progress.batches_in_epoch = length

    def _is_over(self) -> bool:
        return self.budget.stage_is_over(self.progress)

    def _stop_if_asked(self) -> None:
        if number := self.clock.signal_number:
            path = self.checkpointer.save(essential=True)
            message = f"Stopped by a signal, and saved {path}. Run the same command to resume."
            error = TrainingInterruptedError(message, number)
            error.on_every_rank = True
            raise error

    def _log_training(self) -> None:
        if (means := self.metrics.write_training(self.progress)) is not None:
            losses = {name: value for name, value in means.items() if name.count("/") == 1}
            left = self.budget.time_left(self.progress)
            logger.info("Step %d%s: losses %s", self.progress.step, left, describe(losses))
