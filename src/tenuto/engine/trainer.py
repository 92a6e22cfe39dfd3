"""The training loop."""

import logging
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from tenuto.engine import distributed, memory
from tenuto.engine.allocator import reusing_freed_memory
from tenuto.engine.batches import Portion, windows
from tenuto.engine.budget import Budget
from tenuto.engine.callbacks import Callback
from tenuto.engine.clock import Clock
from tenuto.engine.contract import check_recipe
from tenuto.engine.examiner import Examiner, describe, log_validation
from tenuto.engine.guard import Trouble
from tenuto.engine.keeper import Keeper
from tenuto.engine.lookout import Lookout
from tenuto.engine.precision import Hardware
from tenuto.engine.preparation import Preparation
from tenuto.engine.progress import Progress
from tenuto.engine.progress_bar import ProgressBar, clock_time
from tenuto.engine.recipe import Occasion, Recipe, Stage
from tenuto.engine.run_folder import RunFolder
from tenuto.engine.saver import Saver
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.signals import StopRequest
from tenuto.engine.supervision import Supervisor
from tenuto.engine.training_state import TrainingState
from tenuto.errors import (
    InputError,
    RecipeError,
    TrainingFailedError,
    TrainingInterruptedError,
    listed,
)
from tenuto.terminal import doing

logger = logging.getLogger(__name__)


class Trainer:
    """Trains `recipe` in the folder `out`, and resumes if that folder has a checkpoint.

    Under torchrun, every process makes the same Trainer and they train together. `started_at` is
    the `time.monotonic()` at which set-up began, for a budget in minutes that includes it. With
    `already_loaded`, the caller has put the parts, the optimizers and the recipe's state where
    they should be, and a resume takes only the run's progress from the checkpoint.
    """

    def __init__(
        self,
        recipe: Recipe,
        settings: TrainerSettings,
        out: Path | str | RunFolder,
        callbacks: Sequence[Callback] = (),
        *,
        started_at: float | None = None,
        already_loaded: bool = False,
    ) -> None:
        check_recipe(recipe, settings)
        self.recipe = recipe
        self.settings = settings
        self.status = "ready"
        self._ranks = ranks = distributed.join()
        if ranks.size > 1 and ":" in settings.device:
            raise InputError("device: each rank takes its own GPU. Use cuda or auto.")
        self._stop = StopRequest()
        self._clock = Clock(started_at, ranks, self._stop)
        self._budget = Budget(recipe, settings, ranks.size, self._clock)
        hardware = Hardware.choose(settings.device, settings.precision)
        self._state = TrainingState(recipe, hardware, settings.seed)
        self._folder = out if isinstance(out, RunFolder) else RunFolder(out, ranks.is_first)
        self._keeper = Keeper(self._folder, settings, self._state, ranks)
        self._examiner = Examiner(recipe, settings, self._state, ranks, self._clock)
        self._lookout = Lookout(recipe, self._state, ranks, self._clock, settings.seed)
        bars = [ProgressBar()] if ranks.is_first and self._budget.is_limited else []
        self._callbacks = [*bars, *callbacks]
        self._already_loaded = already_loaded
        self._preparation = Preparation(
            recipe, settings, self._state, ranks, self._clock, self._budget
        )
        # A cycle would keep the optimizers on the device until the next garbage collection.
        owner = weakref.proxy(self)
        self._saver = Saver(
            self._keeper,
            settings,
            self._state,
            self._clock,
            refresh_summary=lambda: owner._refresh_summary(),
            announce=lambda path: owner._emit("on_checkpoint", path),
        )
        self._seconds_per_step = 0.0
        self._reviewed_as_last = False

    @property
    def progress(self) -> Progress:
        return self._state.progress

    @property
    def rank(self) -> int:
        return self._ranks.rank

    @property
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {name: running.torch for name, running in self._state.optimizers.items()}

    def seconds_left(self) -> float:
        return self._budget.seconds_left(self.progress, self._seconds_per_step)

    def fit(self) -> Progress:
        """Train until the budget is used. Raises if a signal or a fault ends the run sooner."""
        if self.status != "ready":
            raise RecipeError("A Trainer runs once. Make a new one to resume.")
        with ExitStack() as stack:
            with self._ranks.together("open"):
                stack.enter_context(self._folder)
            stack.enter_context(self._stop)
            stack.callback(self._state.unfreeze)
            if (device := self._state.hardware.device).type == "cuda":
                stack.enter_context(torch.cuda.device(device))
            else:
                stack.enter_context(reusing_freed_memory())
            resumed = self._prepare()
            stack.callback(self._emit, "on_run_end")
            stack.callback(self._keeper.close)
            try:
                self._set_status("running", None)
                self._emit("on_run_start")
                with doing(self._activity, has_bar=self._budget.is_limited):
                    self._run(resumed)
            except (TrainingInterruptedError, KeyboardInterrupt) as error:
                self._set_status("interrupted", str(error) or "interrupted twice")
                raise
            except Exception as error:
                self._set_status("failed", f"{type(error).__name__}: {error}")
                if memory.is_out_of_memory(error):
                    raise TrainingFailedError(
                        f"Out of memory at step {self.progress.step}. Free some, or lower "
                        "batch_size. The same command then resumes from the last checkpoint."
                    ) from error
                raise
            self._set_status("finished", self._budget.stop_reason(self.progress))
        return self.progress

    def save_checkpoint(self) -> Path | None:
        """Save the run as it stands, from any callback. None if the disk is full."""
        self._require_open()
        return self._saver.save(essential=False)

    def evaluate(self) -> dict[str, float]:
        """Evaluate now, log the result, and save a checkpoint if it is the best so far."""
        self._require_open()
        metrics = self._evaluate()
        if self.progress.best_step == self.progress.step:
            self._saver.save(essential=False)
        return metrics

    def log_evaluation(self, values: Mapping[str, float]) -> None:
        """Add to the run's metrics what a callback measured by itself."""
        if metrics := self._keeper.metrics:
            log_validation(metrics, self.progress, values)

    def _time_left(self) -> str:
        return f", {clock_time(self.seconds_left())} left" if self._budget.is_limited else ""

    def _activity(self) -> str:
        left = self._time_left() if self._seconds_per_step else ""
        return f"Training, at step {self.progress.step}{left}"

    def _require_open(self) -> None:
        if self.status == "ready":
            raise RecipeError("The run has not begun. Call this from a callback, or fit 0 steps.")

    def _prepare(self) -> bool:
        """Resume or start, and rehearse. Returns whether the run is resumed."""
        settings, ranks = self.settings, self._ranks
        resumed = self._preparation.resume_or_start(self._keeper, self._already_loaded)
        self._saver.saved_at = self.progress.seconds
        self._examiner.forget_a_best_by_another_metric()
        if settings.rehearse and not self._budget_is_used():
            self._preparation.rehearse(self._folder)
        with ranks.together("begin"):
            if ranks.is_first:
                self._folder.write_config(settings.model_dump(mode="json"))
        self._keeper.begin()
        return resumed

    def _budget_is_used(self) -> bool:
        return self.progress.finished_budget == self._budget.limits or self._budget.steps == 0

    def _run(self, resumed: bool) -> None:
        if not resumed:
            if self.settings.evaluate_first:
                self._evaluate()
            self._saver.save(essential=True)
        if self._budget_is_used():
            logger.info("The budget is used. Raise steps or minutes to train on.")
            return
        while not self._budget_is_used():
            self.progress.finished_budget = None
            try:
                self._run_stage(*self.recipe.stages_from(self.progress.stage))
            except Trouble as trouble:
                self._roll_back(trouble)
        for phase, updates in self.progress.updates.items():
            if not updates:
                logger.warning("Phase %s never updated its weights.", phase)
        if set_aside := self.progress.recovery.set_aside:
            logger.warning("Set aside for giving non-finite values: %s", listed(set_aside, 100))

    def _roll_back(self, trouble: Trouble) -> None:
        self._saver.wait()
        precision = self._state.hardware.precision
        try:
            reason = self._keeper.roll_back(trouble)
        except TrainingFailedError as error:
            error.args = (f"{error} {trouble.advice}".strip(),)
            raise
        self._reviewed_as_last = False
        if self.settings.rehearse and self._state.hardware.precision != precision:
            # Wider activations may need smaller micro-batches.
            self._preparation.size_micro_batches_again()
        self._emit("on_rollback", reason)

    def _run_stage(self, stage: Stage, *following: Stage) -> None:
        state, progress = self._state, self.progress
        state.set_modes(stage)
        if not progress.stage_entered:
            progress.stage_first_step = progress.step
            progress.stage_first_second = self._clock.agree(progress)
            state.guard.reset()
            if stage.on_enter:
                stage.on_enter()
                self._ranks.copy_from_first(list(state.weights().values()))
            progress.stage_entered = True
        purpose = f": {stage.purpose}" if stage.purpose else ""
        logger.info("Stage %s, from step %d%s", stage.name, progress.step, purpose)
        self._seconds_per_step = 0.0
        self._emit("on_stage_start")
        most_items = self._preparation.micro_batch_size(stage)
        supervisor = Supervisor(self.recipe, stage, state, self._ranks, most_items)
        if stage.until is None:
            self._measure_epoch(stage)
        self._clock.agree(progress)
        self._lookout.reset()
        self._look()
        # A checkpoint from an epoch's last step has that epoch's end still before it.
        while not self._stage_is_over() or (
            0 < progress.batches_into_epoch == progress.batches_in_epoch
        ):
            self._run_epoch(stage, supervisor)
        self._look(even_if_early=True)
        self._log_training()
        if not following and self._owes_a_last_review():
            progress.evaluated_step = None
        self._evaluate_once()
        if not following:
            state.guard.approve_the_end(stage, progress, is_evaluated=bool(self.recipe.evaluation))
        self._emit("on_stage_end")
        if stage.name not in progress.finished_stages:
            progress.finished_stages.append(stage.name)
        if following:
            progress.stage, progress.stage_entered = following[0].name, False
            progress.epoch += progress.batches_into_epoch > 0
            progress.batches_into_epoch = 0
        else:
            progress.finished_budget = self._budget.limits
        self._saver.save(essential=not following)

    def _owes_a_last_review(self) -> bool:
        """The time can run out during an evaluation, whose review then expected more steps."""
        reviews = self.recipe.evaluation and self.recipe.evaluation.review
        settled = self._reviewed_as_last or self.progress.early_stop
        return bool(reviews and self._budget.seconds and not settled)

    def _measure_epoch(self, stage: Stage) -> None:
        progress, length = self.progress, len(self.recipe.data_of(stage))
        if progress.batches_into_epoch and progress.batches_in_epoch != length:
            logger.info("The batches have changed, so the current epoch begins again")
            progress.batches_into_epoch = 0
        progress.batches_in_epoch = length

    def _run_epoch(self, stage: Stage, supervisor: Supervisor) -> None:
        progress, settings = self.progress, self.settings
        self._emit("on_epoch_start")
        self._emit("on_train_epoch_start")
        if stage.until:
            self._measure_epoch(stage)
        portion = Portion(
            progress.epoch, progress.batches_into_epoch, order=progress.recovery.order
        )
        data = self.recipe.data_of(stage)
        steps = windows(data, portion, settings.seed, self._ranks, settings.grad_accum_steps)
        with closing(steps):
            self._clock.agree(progress)
            self._stop_if_asked()
            for window, taken in steps:
                self._take_step(stage, supervisor, window, taken)
                if self._stage_is_over():
                    break
                self._do_periodic_work()
                if progress.early_stop:
                    break
                # Before the next window is loaded, which may draw random numbers.
                if progress.batches_into_epoch < len(data):
                    self._stop_if_asked()
        self._emit("on_train_epoch_end")
        if progress.batches_into_epoch == len(data):
            for optimizer in self._state.optimizers.values():
                optimizer.end_epoch()
            progress.epoch, progress.batches_into_epoch = progress.epoch + 1, 0
            if settings.evaluate_every == "epoch" and self._evaluate_once():
                self._saver.save(essential=False)
        self._emit("on_epoch_end")

    def _take_step(
        self, stage: Stage, supervisor: Supervisor, window: list[Any], taken: int
    ) -> None:
        progress, began = self.progress, self.progress.seconds
        self._emit("on_step_start")
        # Taken at the middle of the step, so that neither end of a ramp has a rate of 0.
        rate = stage.rate(self._budget.stage_fraction(progress, 0.5)) if stage.rate else 1.0
        if progress.stage_step < stage.rise_steps:
            rate *= (progress.stage_step + 0.5) / stage.rise_steps
        result = supervisor.step(window, taken, rate)
        progress.step += 1
        progress.batches_into_epoch += taken
        seconds = self._clock.agree(progress) - began
        self._seconds_per_step += (seconds - self._seconds_per_step) / min(progress.stage_step, 20)
        if metrics := self._keeper.metrics:
            totals = {name: result.totals.get(name, 0.0) for name in self.recipe.logged_counts}
            metrics.add_step(result.phases, totals | {"wall_seconds": seconds})
            for each in result.phases:
                if each.outcome == "skipped":
                    details = {"phase": each.phase, "reason": each.reason}
                    metrics.write("skip", progress, {**details, **each.metrics})
        supervisor.review(result.phases, self.settings.watch_losses)
        if progress.step % self.settings.log_every == 0:
            self._log_training()
        self._emit("on_step_end", result.phases)

    def _do_periodic_work(self) -> None:
        self._saver.poll()
        self._look()
        step, every = self.progress.step, self.settings.evaluate_every
        if every != "epoch" and step % every == 0 and self._evaluate_once():
            # The summary names the best checkpoint, which must therefore be on the disk.
            self._saver.save(essential=False)
        else:
            self._saver.save_if_due()

    def _look(self, *, even_if_early: bool = False) -> None:
        self._lookout.look(lambda: self._occasion({}), even_if_early=even_if_early)

    def _stop_if_asked(self) -> None:
        if number := self._clock.signal_number:
            path = self._saver.save(essential=True)
            message = f"Stopped by a signal, and saved {path}. Run the same command to resume."
            error = TrainingInterruptedError(message, number)
            error.on_every_rank = True
            raise error

    def _evaluate_once(self) -> bool:
        """Evaluate unless this step has been. Returns whether that found a new best."""
        if self.progress.evaluated_step == self.progress.step:
            return False
        self._evaluate()
        return self.progress.best_step == self.progress.step

    def _evaluate(self) -> dict[str, float]:
        recipe, progress = self.recipe, self.progress
        if recipe.evaluation is None:
            return {}
        self._emit("on_evaluation_start")
        if recipe.evaluation.review:
            in_last_stage = progress.stage == recipe.stages[-1].name
            self._reviewed_as_last = in_last_stage and self._stage_is_over()
        values = self._examiner.examine(recipe.evaluation, self._keeper.metrics, self._occasion)
        self._emit("on_evaluation_end", values)
        return values

    def _occasion(self, values: Mapping[str, float]) -> Occasion:
        progress = self.progress
        expected = progress.seconds + self.seconds_left()
        if not self._seconds_per_step and self._preparation.planned_end is not None:
            expected = self._preparation.planned_end
        return Occasion(progress, values, expected, self._reviewed_as_last)

    def _log_training(self) -> None:
        metrics = self._keeper.metrics
        if metrics and (means := metrics.write_training(self.progress)) is not None:
            losses = {name: value for name, value in means.items() if name.count("/") == 1}
            left = self._time_left()
            logger.info("Step %d%s: losses %s", self.progress.step, left, describe(losses))

    def _stage_is_over(self) -> bool:
        return self._budget.stage_is_over(self.progress, self._seconds_per_step)

    def _set_status(self, status: str, stop_reason: str | None) -> None:
        self.status = status
        self._keeper.write_summary(status, stop_reason)
        if status == "finished":
            logger.info("Finished at step %d: %s", self.progress.step, stop_reason)
        elif stop_reason:
            logger.info("The run is %s at step %d", status, self.progress.step)

    def _refresh_summary(self) -> None:
        if self.status == "running":
            self._keeper.write_summary(self.status, None)

    def _emit(self, event: str, *arguments: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *arguments)
