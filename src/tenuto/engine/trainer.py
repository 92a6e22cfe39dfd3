"""The trainer, which puts a run together from the engine's parts, and the hooks into a run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch

from tenuto.engine.guard.health import Trouble
from tenuto.engine.loop import plan
from tenuto.engine.loop.budget import Budget
from tenuto.engine.loop.continuing import Continuation
from tenuto.engine.loop.evaluation import Evaluator
from tenuto.engine.loop.progress_bar import showing_progress
from tenuto.engine.loop.recovery import roll_back
from tenuto.engine.loop.rehearsal import Rehearsal
from tenuto.engine.loop.stages import StageLoop
from tenuto.engine.recipe.checks import check_recipe
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime import distributed, memory
from tenuto.engine.runtime.clock import Clock
from tenuto.engine.runtime.hardware import Hardware, name_of, warn_of_an_unused_card
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.runtime.signals import StopRequest
from tenuto.engine.storage.folder import RunFolder
from tenuto.engine.storage.metrics import MetricsLog
from tenuto.engine.storage.saving import Checkpointer
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.step import PhaseResult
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
        self._already_loaded = already_loaded
        self._ranks = ranks = distributed.join()
        if ranks.size > 1 and ":" in settings.device:
            raise InputError("device: each rank takes its own GPU. Use cuda or auto.")
        self._stop = StopRequest()
        self._clock = clock = Clock(started_at, ranks, self._stop)
        self._budget = budget = Budget(recipe, settings, ranks.size, clock)
        warn_of_an_unused_card(settings.device)
        hardware = Hardware.choose(settings.device, settings.precision)
        if ranks.size > 1 and hardware.device.type == "mps":
            raise InputError("devices: a Mac has one GPU. Use one device, or device=cpu.")
        self._state = state = TrainingState(recipe, hardware, settings.seed)
        self._folder = out if isinstance(out, RunFolder) else RunFolder(out, ranks.is_first)
        self._metrics = metrics = MetricsLog(self._folder.path, ranks.is_first)
        self._events = events = _Events(callbacks)
        announce = partial(events.emit, "on_checkpoint")
        self._checkpointer = Checkpointer(
            self._folder, settings, state, metrics, ranks, clock, announce
        )
        self._evaluator = Evaluator(
            recipe, settings, state, metrics, ranks, clock, budget, events.emit, self._folder.path
        )
        self._continuation = Continuation(recipe, state, budget)
        # By stage: the most items that a micro-batch may hold, as the rehearsal found.
        self._most_items: Mapping[str, int | None] = {}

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
        return self._budget.seconds_left(self.progress)

    def fit(self) -> Progress:
        """Train until the budget is used. Raises if a signal or a fault ends the run sooner."""
        if self.status != "ready":
            raise RecipeError("A Trainer runs once. Make a new one to resume.")
        with ExitStack() as stack:
            with self._ranks.together("open"):
                stack.enter_context(self._folder)
            stack.enter_context(self._stop)
            stack.enter_context(self._events.sent_by(self))
            stack.callback(self._state.unfreeze)
            if (device := self._state.hardware.device).type == "cuda":
                stack.enter_context(torch.cuda.device(device))
            resumed = self._resume_or_start()
            stack.enter_context(memory.capped(device, memory.usable_bytes(device)))
            if self.settings.rehearse and not self._budget.is_used(self.progress):
                self._rehearse()
            elif self._continuation.change:
                self._clock.agree(self.progress)
                self._continuation.set_out()
            with self._ranks.together("begin"):
                self._folder.write_config(self.settings.model_dump(mode="json"))
            self._checkpointer.discard_what_follows()
            stack.callback(self._events.emit, "on_run_end")
            stack.callback(self._checkpointer.close)
            with self._recording_the_status():
                self._events.emit("on_run_start")
                self._run(resumed)
        return self.progress

    def save_checkpoint(self) -> Path | None:
        """Save the run as it stands, from any callback. None if the disk is full."""
        self._require_open()
        with self._events.sent_by(self):
            return self._checkpointer.save()

    def evaluate(self) -> dict[str, float]:
        """Evaluate now, log the result, and save a checkpoint if it is the best so far."""
        self._require_open()
        with self._events.sent_by(self):
            metrics = self._evaluator.evaluate()
        if self.progress.best_step == self.progress.step:
            self.save_checkpoint()
        return metrics

    def log_evaluation(self, values: Mapping[str, float]) -> None:
        """Add to the run's metrics what a callback measured by itself."""
        self._require_open()
        self._metrics.write_validation(self.progress, values, {})

    def _require_open(self) -> None:
        if self.status == "ready":
            raise RecipeError("The run has not begun. Call this from a callback, or fit 0 steps.")

    def _resume_or_start(self) -> bool:
        """Returns whether the run is resumed. It writes nothing."""
        state, ranks = self._state, self._ranks
        if len(set(ranks.share("recipe", repr((self.settings, self.recipe.metadata))))) > 1:
            raise InputError("The ranks have different settings or data. Give all the same.")
        if not (resumed := self._checkpointer.resume(self._already_loaded)):
            state.reseed(ranks)
            ranks.copy_from_first(list(state.weights().values()))
        if spoiled := state.non_finite():
            raise InputError(f"The weights to start from are not finite: {listed(spoiled)}.")
        self._clock.continue_from(self.progress)
        self._continuation.take_up()
        self._evaluator.forget_a_best_by_another_metric()
        device, precision = state.hardware.device, state.hardware.precision
        # NCCL takes its memory at first use, which must come before batches are sized.
        ranks.add_up([torch.zeros(1, device=device)])
        logger.info("Training on %d x %s in %s", ranks.size, name_of(device), precision)
        return resumed

    def _rehearse(self) -> None:
        ranks, settings, began = self._ranks, self.settings, self._clock.now()
        logger.info("Rehearsing each stage, so that a fault shows now and not hours into the run")
        with ranks.together("rehearsal"), doing("Rehearsing"):
            scratch = self._folder.path / ".rehearsal" if ranks.is_first else None
            findings = Rehearsal(self.recipe, settings, self._state).run(scratch)
        self._most_items = findings.most_items
        self._clock.note_closing_cost("checkpoint", findings.checkpoint_seconds)
        self._clock.agree(self.progress)
        self._continuation.set_out()
        logger.info("The rehearsal took %.1f s", self._clock.now() - began)
        with ranks.together("plan"):
            if ranks.is_first:
                plan.check_disk(self._folder.path, settings, findings.checkpoint_bytes)
                batches = f"{settings.grad_accum_steps} on each of {ranks.size} device(s)"
                self._budget.planned_end = plan.announce(
                    self.recipe, self._budget, self.progress, findings, batches
                )

    def _run(self, resumed: bool) -> None:
        budget = self._budget

        def activity() -> str:
            return f"Training, at step {self.progress.step}{budget.time_left(self.progress)}"

        with (
            showing_progress(budget, self._ranks.is_first) as show,
            doing(activity, has_bar=budget.is_limited),
        ):
            if not resumed:
                if self.settings.evaluate_first:
                    self._evaluator.evaluate()
                self._checkpointer.save(essential=True)
            elif change := self._continuation.change:
                self._continuation.announce()
                self._metrics.write("data", self.progress, {"change": change.description})
                self._checkpointer.save(essential=True)
            if budget.is_used(self.progress):
                logger.info("The budget is used. Raise steps or minutes to train on.")
                return
            while not budget.is_used(self.progress):
                try:
                    self._run_stage(show)
                except Trouble as trouble:
                    self._roll_back(trouble)
        for phase, updates in self.progress.updates.items():
            if not updates:
                logger.warning("Phase %s never updated its weights.", phase)
        if set_aside := self.progress.recovery.set_aside:
            logger.warning("Set aside for giving non-finite values: %s", listed(set_aside, 100))

    def _run_stage(self, show: Callable[[Progress], None]) -> None:
        loop = StageLoop(
            self.recipe,
            self.settings,
            self._state,
            self._metrics,
            self._ranks,
            self._clock,
            self._budget,
            self._checkpointer,
            self._evaluator,
            self._events.emit,
            show,
        )
        loop.run(self._most_items.get(self.progress.stage, self.settings.micro_batch_size))

    def _roll_back(self, trouble: Trouble) -> None:
        precision = self._state.hardware.precision
        roll_back(trouble, self._checkpointer, self.settings.max_rollbacks)
        if self.settings.rehearse and self._state.hardware.precision != precision:
            # Wider activations may need smaller micro-batches.
            with self._ranks.together("rehearsal"):
                rehearsal = Rehearsal(self.recipe, self.settings, self._state)
                self._most_items = rehearsal.run(None).most_items
        self._events.emit("on_rollback", trouble.description)

    @contextmanager
    def _recording_the_status(self) -> Iterator[None]:
        try:
            self._set_status("running", None)
            yield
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

    def _set_status(self, status: str, stop_reason: str | None) -> None:
        self.status = status
        self._folder.write_summary(status, self.progress, stop_reason)
        if status == "finished":
            logger.info("Finished at step %d: %s", self.progress.step, stop_reason)
        elif stop_reason:
            logger.info("The run is %s at step %d", status, self.progress.step)


class Callback:
    """Override the events you need. They nest: run, stage, epoch, training part, step.

    A stage that ends cuts its epoch short, and that epoch's end events still fire. A resumed run
    fires the start events of the stage and epoch that it continues. Callbacks fire on every rank.
    """

    def on_run_start(self, trainer: Trainer) -> None: ...

    def on_run_end(self, trainer: Trainer) -> None:
        """Fires however the run ends; `trainer.status` tells how."""

    def on_stage_start(self, trainer: Trainer) -> None: ...

    def on_stage_end(self, trainer: Trainer) -> None: ...

    def on_epoch_start(self, trainer: Trainer) -> None: ...

    def on_epoch_end(self, trainer: Trainer) -> None:
        """Fires after the epoch's schedulers and its evaluation, if it has one."""

    def on_train_epoch_start(self, trainer: Trainer) -> None: ...

    def on_train_epoch_end(self, trainer: Trainer) -> None: ...

    def on_step_start(self, trainer: Trainer) -> None: ...

    def on_step_end(self, trainer: Trainer, results: Sequence[PhaseResult]) -> None: ...

    def on_evaluation_start(self, trainer: Trainer) -> None: ...

    def on_evaluation_end(self, trainer: Trainer, metrics: Mapping[str, float]) -> None: ...

    def on_rollback(self, trainer: Trainer, reason: str) -> None:
        """The run is back at a checkpoint, and goes on as a resumed run does."""

    def on_checkpoint(self, trainer: Trainer, path: Path) -> None:
        """The checkpoint is on the disk. After a save in the background, the run is past it."""


class _Events:
    """Carries events to the callbacks, and holds the trainer only while that is at work.

    A lasting cycle would keep the optimizers on the device until the next garbage collection.
    """

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = list(callbacks)
        self._senders: list[Trainer] = []

    @contextmanager
    def sent_by(self, trainer: Trainer) -> Iterator[None]:
        self._senders.append(trainer)
        try:
            yield
        finally:
            self._senders.pop()

    def emit(self, event: str, *arguments: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self._senders[-1], *arguments)
