"""The training loop."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from tenuto.engine import randomness
from tenuto.engine.batches import Batches, epoch_of, windows
from tenuto.engine.budget import Budget
from tenuto.engine.callbacks import Callback
from tenuto.engine.checkpoints import Checkpoint, CheckpointWriter
from tenuto.engine.contract import check_recipe
from tenuto.engine.evaluation import evaluate
from tenuto.engine.metrics import MetricsLog
from tenuto.engine.precision import Hardware
from tenuto.engine.progress import Progress
from tenuto.engine.progress_bar import ProgressBar, clock_time
from tenuto.engine.recipe import Recipe, Stage
from tenuto.engine.run_folder import RunFolder
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.signals import StopRequest
from tenuto.engine.training_state import TrainingState
from tenuto.engine.update import PhaseResult, StageUpdater
from tenuto.errors import RecipeError, TrainingFailedError, TrainingInterruptedError, listed

logger = logging.getLogger(__name__)


class Trainer:
    """Trains `recipe` in the folder `out`, and resumes if that folder has a checkpoint.

    `started_at` is the `time.monotonic()` at which set-up began, for a budget in minutes that
    includes it. The recipe and settings are checked here, before anything is written.
    """

    def __init__(
        self,
        recipe: Recipe,
        settings: TrainerSettings,
        out: Path | str | RunFolder,
        callbacks: Sequence[Callback] = (),
        *,
        started_at: float | None = None,
    ) -> None:
        self._clock_zero = time.monotonic() if started_at is None else started_at
        check_recipe(recipe, settings)
        self.recipe = recipe
        self.settings = settings
        self.status = "ready"
        self._budget = Budget(recipe, settings)
        self._hardware = Hardware.choose(settings.device, settings.precision)
        self._state = TrainingState(recipe, self._hardware)
        self._folder = out if isinstance(out, RunFolder) else RunFolder(out)
        self._callbacks = [ProgressBar(), *callbacks]
        self._stop = StopRequest()
        self._seconds_per_step = 0.0
        self._closing_costs: dict[str, float] = {}
        self._last_checkpoint_step: int | None = None

    @property
    def progress(self) -> Progress:
        return self._state.progress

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
            stack.enter_context(self._folder)
            stack.enter_context(self._stop)
            stack.callback(self._state.unfreeze)
            if self._hardware.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self._hardware.device))
            self._start_or_resume()
            stack.enter_context(closing(self._metrics))
            stack.callback(self._emit, "on_run_end")
            try:
                self._set_status("running", None)
                self._emit("on_run_start")
                self._run()
            except (TrainingInterruptedError, KeyboardInterrupt) as error:
                self._set_status("interrupted", str(error) or "interrupted twice")
                raise
            except Exception as error:
                self._set_status("failed", f"{type(error).__name__}: {error}")
                raise
            self._set_status("finished", self._budget.stop_reason(self.progress))
        return self.progress

    def save_checkpoint(self) -> Path:
        """Save the run as it stands. Any callback may call this."""
        self._require_open()
        began = self._tick()
        progress = self.progress
        path = self._checkpoints.write(
            progress.step,
            self._state.weights(),
            self._state.state_dict() | {"metrics": self._metrics.state_dict()},
            {
                "stage": progress.stage,
                "finished_stages": progress.finished_stages,
                "metadata": self.recipe.metadata,
            },
        )
        self._checkpoints.prune(self.settings.keep_checkpoints, progress.best_step)
        self._last_checkpoint_step = progress.step
        if self.status == "running":
            self._folder.write_summary(self.status, progress, None)
        self._note_closing_cost("checkpoint", began)
        self._emit("on_checkpoint", path)
        return path

    def evaluate(self) -> dict[str, float]:
        """Evaluate now, log the result, and save a checkpoint if it is the best so far."""
        self._require_open()
        metrics = self._evaluate()
        self._save_if(self.progress.best_step == self.progress.step)
        return metrics

    def _require_open(self) -> None:
        if self.status == "ready":
            raise RecipeError("The run has not begun. Call this from a callback, or fit 0 steps.")

    def _start_or_resume(self) -> None:
        self._checkpoints = CheckpointWriter(self._folder.path)
        randomness.seed_everything(self.settings.seed)
        checkpoint = Checkpoint.latest(self._folder.path)
        saved_metrics = self._state.restore(checkpoint)["metrics"] if checkpoint else None
        self._last_checkpoint_step = checkpoint.step if checkpoint else None
        progress, settings = self.progress, self.settings
        self._clock_zero -= progress.seconds
        ranking = [settings.best_metric, settings.best_is] if settings.best_metric else None
        if progress.best_metric != ranking:
            progress.best_metric, progress.best_step, progress.best_value = ranking, None, None
        self._folder.write_config(settings.model_dump(mode="json"))
        self._metrics = MetricsLog(self._folder.path, saved_metrics, progress.step)
        logger.info("Training on %s in %s", self._hardware.device, self._hardware.precision)

    def _run(self) -> None:
        progress, stages = self.progress, self.recipe.stages
        if self._last_checkpoint_step is None:
            if self.settings.evaluate_first:
                self._evaluate()
            self.save_checkpoint()
        if progress.finished_budget == self._budget.limits or self._budget.steps == 0:
            logger.info("The budget is used. Raise steps or minutes to train on.")
            return
        progress.finished_budget = None
        for index in range([stage.name for stage in stages].index(progress.stage), len(stages)):
            self._run_stage(stages[index], stages[index + 1] if stages[index + 1 :] else None)
        for phase, updates in progress.updates.items():
            if not updates:
                logger.warning("Phase %s never updated its weights.", phase)

    def _run_stage(self, stage: Stage, following: Stage | None) -> None:
        progress = self.progress
        self._state.set_modes(stage)
        if not progress.stage_entered:
            progress.stage_first_step, progress.stage_first_second = progress.step, self._tick()
            if stage.on_enter:
                stage.on_enter()
            progress.stage_entered = True
        logger.info("Stage %s, from step %d", stage.name, progress.step)
        self._seconds_per_step = 0.0
        self._emit("on_stage_start")
        updater = StageUpdater(self.recipe, stage, self._state.optimizers, self._hardware)
        data = self.recipe.data if stage.data is None else stage.data
        over = self._stage_is_over()
        # A checkpoint from an epoch's last step has that epoch's end still before it.
        while not over or progress.batches_into_epoch >= len(data):
            over = self._run_epoch(stage, updater, data, over)
        self._log_training()
        self._evaluate_once()
        self._emit("on_stage_end")
        if stage.name not in progress.finished_stages:
            progress.finished_stages.append(stage.name)
        if following:
            progress.stage, progress.stage_entered = following.name, False
            progress.epoch += progress.batches_into_epoch > 0
            progress.batches_into_epoch = 0
        else:
            progress.finished_budget = self._budget.limits
        self.save_checkpoint()

    def _run_epoch(self, stage: Stage, updater: StageUpdater, data: Batches, over: bool) -> bool:
        """Returns whether the stage is over."""
        progress, settings = self.progress, self.settings
        self._emit("on_epoch_start")
        self._emit("on_train_epoch_start")
        batches = epoch_of(data, progress.epoch, progress.batches_into_epoch, settings.seed)
        with closing(batches):
            began = self._tick()
            for window in windows(batches, settings.grad_accum_steps):
                self._stop_if_asked()
                self._take_step(stage, updater, window, began)
                if over := self._stage_is_over():
                    break
                self._do_periodic_work()
                began = self._tick()
        if not over and progress.batches_into_epoch != len(data):
            raise RecipeError(
                f"The data of stage {stage.name!r} has a length of {len(data)}, but gave "
                f"{progress.batches_into_epoch} batches in this epoch. It must be re-iterable."
            )
        self._emit("on_train_epoch_end")
        if progress.batches_into_epoch >= len(data):
            for optimizer in self._state.optimizers.values():
                optimizer.end_epoch()
            progress.epoch, progress.batches_into_epoch = progress.epoch + 1, 0
            if settings.evaluate_every == "epoch":
                self._save_if(self._evaluate_once())
        self._emit("on_epoch_end")
        return over

    def _take_step(
        self, stage: Stage, updater: StageUpdater, window: list[Any], began: float
    ) -> None:
        progress = self.progress
        self._emit("on_step_start")
        # Taken at the middle of the step, so that neither end of a ramp has a rate of 0.
        rate = stage.rate(self._budget.stage_fraction(progress, 0.5)) if stage.rate else 1.0
        results = updater.step(window, progress.step, progress.stage_step, rate)
        progress.step += 1
        progress.batches_into_epoch += len(window)
        seconds = self._tick() - began
        self._seconds_per_step += (seconds - self._seconds_per_step) / min(progress.stage_step, 20)
        totals = {
            name: sum(self.recipe.count(batch)[name] for batch in window)
            for name in self.recipe.logged_counts
        }
        self._metrics.add_step(results, totals | {"wall_seconds": seconds})
        for result in results:
            self._count_outcome(result, window)
        if progress.step % self.settings.log_every == 0:
            self._log_training()
        self._emit("on_step_end", results)

    def _count_outcome(self, result: PhaseResult, window: list[Any]) -> None:
        progress, phase = self.progress, result.phase
        if result.outcome == "updated":
            progress.updates[phase] = progress.updates.get(phase, 0) + 1
            progress.skipped_in_a_row[phase] = 0
        if result.outcome != "skipped":
            return
        for counter in (progress.skipped, progress.skipped_in_a_row):
            counter[phase] = counter.get(phase, 0) + 1
        name_batch = self.recipe.name_batch
        batches = f" [{listed([name_batch(batch) for batch in window])}]" if name_batch else ""
        logger.warning("Step %d: skipped %s: %s%s", progress.step, phase, result.reason, batches)
        self._metrics.write(
            "skip", progress, {"phase": phase, "reason": result.reason, **result.metrics}
        )
        if progress.skipped_in_a_row[phase] >= self.settings.give_up_after_skips:
            raise TrainingFailedError(
                f"Phase {phase} was skipped {progress.skipped_in_a_row[phase]} times in a row, "
                f"last because {result.reason}. Try precision=fp32 or a lower learning_rate. "
                f"The last checkpoint is step-{self._last_checkpoint_step}."
            )

    def _do_periodic_work(self) -> None:
        step, every = self.progress.step, self.settings.evaluate_every
        is_best = every != "epoch" and step % every == 0 and self._evaluate_once()
        self._save_if(is_best or step % self.settings.checkpoint_every == 0)

    def _stop_if_asked(self) -> None:
        if self._stop.signal_number is not None:
            path = self.save_checkpoint()
            raise TrainingInterruptedError(
                f"Stopped by a signal, and saved {path}. Run the same command to resume.",
                self._stop.signal_number,
            )

    def _save_if(self, wanted: bool) -> None:
        if wanted:
            self.save_checkpoint()

    def _evaluate_once(self) -> bool:
        """Evaluate unless this step has been. Returns whether that found a new best."""
        if self.progress.evaluated_step == self.progress.step:
            return False
        self._evaluate()
        return self.progress.best_step == self.progress.step

    def _evaluate(self) -> dict[str, float]:
        progress, settings = self.progress, self.settings
        if self.recipe.evaluation is None:
            return {}
        began = self._tick()
        self._emit("on_evaluation_start")
        metrics, media = evaluate(
            self.recipe, self.recipe.evaluation, self._hardware, progress.step, settings.seed
        )
        progress.evaluated_step = progress.step
        named = {f"validation/{name}": value for name, value in metrics.items()}
        self._metrics.write("evaluation", progress, named)
        self._metrics.write_media(progress.step, media)
        logger.info("Step %d, validation: %s", progress.step, _describe(metrics))
        value = metrics.get(settings.best_metric or "", math.nan)
        sign = 1 if settings.best_is == "lowest" else -1
        if math.isfinite(value) and (
            progress.best_value is None or sign * value < sign * progress.best_value
        ):
            progress.best_step, progress.best_value = progress.step, value
        self._note_closing_cost("evaluation", began)
        self._emit("on_evaluation_end", metrics)
        return metrics

    def _log_training(self) -> None:
        if (means := self._metrics.write_training(self.progress)) is not None:
            losses = {name: value for name, value in means.items() if name.count("/") == 1}
            left = clock_time(self.seconds_left())
            logger.info("Step %d, %s left: %s", self.progress.step, left, _describe(losses))

    def _stage_is_over(self) -> bool:
        self._tick()
        return self._budget.stage_is_over(self.progress, self._seconds_per_step)

    def _note_closing_cost(self, work: str, began: float) -> None:
        self._closing_costs[work] = self._tick() - began
        # Later checkpoints also hold optimizer state, and the process has yet to exit.
        self._budget.closing_seconds = 2 * sum(self._closing_costs.values()) + 2

    def _tick(self) -> float:
        self.progress.seconds = time.monotonic() - self._clock_zero
        return self.progress.seconds

    def _set_status(self, status: str, stop_reason: str | None) -> None:
        self.status = status
        self._folder.write_summary(status, self.progress, stop_reason)
        if stop_reason:
            logger.info("Run %s at step %d: %s", status, self.progress.step, stop_reason)

    def _emit(self, event: str, *arguments: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *arguments)


def _describe(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items()) or "no values"
