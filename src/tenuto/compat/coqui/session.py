"""A Coqui model as a recipe, and Coqui's epoch as callbacks of the engine's loop."""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import nn

from tenuto import engine
from tenuto.compat.coqui import startup
from tenuto.compat.coqui.averages import KeepAverage
from tenuto.compat.coqui.feed import Batch, Feed
from tenuto.compat.coqui.hooks import Hooks, by_name
from tenuto.compat.coqui.optimization import adopted_optimizers, schedulers_of
from tenuto.compat.coqui.passes import Passes
from tenuto.compat.coqui.reporting import is_due
from tenuto.compat.coqui.saving import abandon_after, has_checkpoint_at
from tenuto.compat.coqui.state import Position, RunState
from tenuto.engine import Optimizer, PhaseResult, Recipe, Stage, TrainerSettings
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.storage.folder import RunFolder
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.optimizers import LossScale, RunningOptimizer
from tenuto.engine.update.updater import Updater

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer

logger = logging.getLogger("trainer")

# The engine's checkpoints serve rollback and resume only, beside those that the config asks for.
_OWN_CHECKPOINTS, _OWN_GIGABYTES = 2, 5.0


class _Engine(engine.Trainer):
    @property
    def state(self) -> TrainingState:
        return self._state

    @property
    def signal_number(self) -> int | None:
        return self._stop.signal_number or self._clock.signal_number or None


class Session(engine.Callback):
    """`source` is what the trainer was continued from: "engine", "pth" or nothing."""

    def __init__(self, trainer: Trainer, hooks: Hooks, folder: RunFolder, ranks: Ranks) -> None:
        self._trainer = trainer
        self._hooks = hooks
        self._passes = Passes(trainer, hooks)
        self._feed = Feed(ranks)
        self._window: list[Batch] = []
        self._alone: Updater | None = None
        self.folder, self.ranks = folder, ranks
        self.state = RunState(trainer, self._feed, hooks.steps_itself)
        self.source: str | None = None
        self.running: _Engine | None = None
        self.is_training = False
        self._whole_epochs = True
        self._has_trained = self._is_resumed = False
        self._first = Position()
        self._evaluation_epoch: int | None = None
        self._adopted: dict[str, tuple[Any, ...]] = {}
        self._epoch_began = 0.0
        self._noise: randomness.RandomState = {}

    def recipe(self) -> Recipe:
        trainer = self._trainer
        self._adopted = adopted_optimizers(trainer, self._hooks)
        # Weights that an optimizer holds outside the model, such as a criterion's.
        held = (
            w for each in by_name(trainer.optimizer).values() for w in trainer.master_params(each)
        )
        in_model = set(trainer.model.parameters())
        others = nn.ParameterList([w for w in dict.fromkeys(held) if w not in in_model])
        return Recipe(
            parts={"model": trainer.model, "others": others},
            optimizers={name: Optimizer.adopt(*each) for name, each in self._adopted.items()},
            stages=[Stage("train", self._passes.phases(), until=lambda _: self._is_over())],
            data=self._feed,
            count=lambda batch: {"items": batch.items},
            state={"coqui": self.state},
            metadata={"trainer": "coqui"},
        )

    def settings(self) -> TrainerSettings:
        trainer = self._trainer
        window = 1 if self._hooks.steps_itself else trainer.grad_accum_steps
        return TrainerSettings(
            seed=trainer.config.training_seed % 2**32,
            device=trainer.device.type if self.ranks.size > 1 else str(trainer.device),
            precision=startup.precision_of(trainer.config, trainer.device),
            grad_accum_steps=window,
            log_every=max(trainer.config.print_step // window, 1),
            keep_checkpoints=_OWN_CHECKPOINTS,
            checkpoints_gb=_OWN_GIGABYTES,
            evaluate_first=False,
            # A Coqui hook may do anything, so none is called only to try it.
            rehearse=False,
            watch_losses=False,
        )

    def detached_state(self) -> tuple[Recipe, TrainingState]:
        """The engine's view of the trainer, outside a run."""
        recipe, settings = self.recipe(), self.settings()
        hardware = Hardware.choose(settings.device, settings.precision)
        return recipe, TrainingState(recipe, hardware, settings.seed)

    def step_alone(self, batch: Batch) -> tuple[Any, dict[str, float] | None]:
        """One batch through the engine's update, for a script that has a loop of its own."""
        self._window.append(batch)
        is_last = batch.index + 1 == batch.of
        if not is_last and len(self._window) < self.settings().grad_accum_steps:
            return None, None
        if self._alone is None or self._adopted != adopted_optimizers(self._trainer, self._hooks):
            recipe, state = self.detached_state()
            stage = recipe.stages[0]
            self._alone = Updater(recipe, stage, state.optimizers, state.hardware, None)
        window, self._window = self._window, []
        self._passes.open_window(window)
        results = self._alone.step(window, 0, 0, 1.0, self.ranks).phases
        for each in results:
            if each.is_fault:
                logger.warning("Skipped %s: %s", each.phase, each.reason)
        steps = self._trainer.total_steps_done + 1
        self.state.position = Position(self.state.epochs_done, batch.index + 1, batch.of, steps)
        return self._passes.close_window(results)

    def run(self, whole_epochs: bool) -> None:
        """Every epoch that is left, or only the training part of one."""
        trainer, state = self._trainer, self.state
        state.position = replace(state.position, steps=trainer.total_steps_done)
        self._whole_epochs, self._first, self._has_trained = whole_epochs, state.position, False
        self._evaluation_epoch, self._alone = None, None
        if self._is_over():
            if trainer.skip_train_epoch:
                self._evaluate_and_test()
            logger.info(" > All %d epochs are done. Raise epochs to train on.", self._first.epoch)
            return
        self._noise = randomness.capture(trainer.device)
        with self.ranks.together("earlier checkpoints"):
            self._is_resumed = self.folder.checkpoint_to_resume() is not None
        self.running = _Engine(
            self.recipe(), self.settings(), self.folder, [self], already_loaded=True
        )
        try:
            self.running.fit()
        finally:
            self.running, self.is_training, self._window = None, False, []
            self._passes.open_window([])

    def _is_over(self) -> bool:
        last = self._trainer.config.epochs if self._whole_epochs else self._first.epoch + 1
        return bool(self.state.position.epoch >= last)

    @property
    def _engine(self) -> _Engine:
        assert self.running
        return self.running

    def _tell_position(self) -> None:
        progress, at, size = self._engine.progress, self.state.position, self.ranks.size
        progress.epoch, progress.batches_into_epoch = at.epoch, at.batch * size
        progress.batches_in_epoch = (at.batches or 0) * size

    def _note_position(self, steps: int) -> None:
        progress, size = self._engine.progress, self.ranks.size
        batches = (progress.batches_into_epoch // size, progress.batches_in_epoch // size)
        self.state.position = Position(progress.epoch, *batches, steps)

    def on_run_start(self, _: engine.Trainer) -> None:
        trainer, running = self._trainer, self._engine
        # The first rank keeps Coqui's stream of noise. The others have one each from the engine.
        if self.source != "engine" and self.ranks.is_first:
            randomness.restore(self._noise, trainer.device)
        for optimizer in running.state.optimizers.values() if self.source == "pth" else ():
            optimizer.updated_this_epoch = self._first.batch > 0 or self._first.batches is None
            if trainer.scaler is not None:
                optimizer.scale = LossScale(trainer.scaler.get_scale())
        self.source = None
        running.progress.finished_budget = None
        self._tell_position()
        if self._is_resumed:
            # So that a rollback returns to the trainer as it is now.
            running.save_checkpoint()
        if self._whole_epochs and trainer.start_with_eval and self._first.steps:
            # A continued run has no epoch to spare for it.
            trainer.start_with_eval = False
            trainer.eval_epoch()

    def on_epoch_start(self, _: engine.Trainer) -> None:
        trainer, state = self._trainer, self.state
        at = state.position
        if self._whole_epochs:
            if at.batch:
                # As when this epoch first began: the counter advances only after the event.
                state.epochs_done = max(at.epoch - 1, 0)
            trainer.callbacks.fire("on_epoch_start", trainer)
            state.epochs_done = at.epoch
            trainer.keep_avg_eval = KeepAverage() if trainer.config.run_eval else None
            trainer.c_logger.print_epoch_start(at.epoch, trainer.config.epochs, trainer.output_path)
            if trainer.start_with_eval:
                self._evaluation_epoch = at.epoch
        if not at.batch or trainer.keep_avg_train is None:
            trainer.keep_avg_train = KeepAverage()

    def on_train_epoch_start(self, _: engine.Trainer) -> None:
        trainer = self._trainer
        skips = trainer.skip_train_epoch or self._evaluation_epoch == self.state.position.epoch
        self.is_training = not (skips and self._whole_epochs)
        if not self.is_training:
            self._feed.begin_epoch(None)
            return
        if trainer.train_loader is None:
            trainer.train_loader = self._feed.build_loader(
                lambda: trainer.get_train_dataloader(trainer.train_samples)
            )
        trainer.model.train()
        self._epoch_began = time.monotonic()
        trainer.callbacks.fire("on_train_epoch_start", trainer)
        trainer.c_logger.print_train_start()
        self._feed.begin_epoch(trainer.train_loader)
        self._find_place_in_epoch()
        self._level_ranks()

    def _find_place_in_epoch(self) -> None:
        at, batches = self.state.position, len(self._feed) // self.ranks.size
        if at.batches is None:
            # It adds up unless Coqui itself has resumed the run, and so repeated batches.
            batch = at.steps - at.epoch * batches
            at = replace(at, batch=batch if 0 < batch <= batches else 0, batches=batches)
            if not at.batch:
                logger.warning("The checkpoint's place is unknown: epoch %d restarts.", at.epoch)
        elif at.batch and at.batches != batches:
            logger.warning("The batches have changed: epoch %d restarts.", at.epoch)
            at = replace(at, batch=0, batches=batches)
        self.state.position = at
        self._tell_position()

    def _level_ranks(self) -> None:
        """Hooks may set weights from a rank's own data or noise, as GlowTTS's first steps do."""
        self.ranks.copy_from_first(list(self._trainer.model.parameters()))

    def on_step_start(self, _: engine.Trainer) -> None:
        self._window = self._feed.take_window()
        self._passes.open_window(self._window)
        # A callback may have replaced an optimizer or a scheduler, or changed grad_clip.
        optimizers = self._engine.state.optimizers
        for name, now in adopted_optimizers(self._trainer, self._hooks).items():
            if now != self._adopted[name]:
                before, self._adopted[name] = optimizers[name], now
                optimizers[name] = RunningOptimizer(name, Optimizer.adopt(*now), {})
                optimizers[name].load_progress(before.state_dict())

    def on_step_end(self, _: engine.Trainer, results: Sequence[PhaseResult]) -> None:
        trainer, config, state = self._trainer, self._trainer.config, self._engine.state
        self._has_trained = True
        if not self._hooks.steps_itself:
            gave_no_loss = any(not any(batch.losses.values()) for batch in self._window)
            if any(self.ranks.share("no loss", gave_no_loss)):
                self._level_ranks()
            if trainer.scaler is not None:
                lowest = min(each.scale.value for each in state.optimizers.values())
                trainer.scaler.load_state_dict(trainer.scaler.state_dict() | {"scale": lowest})
        before, saves = self.state.position.steps, self._passes.is_checkpoint_due()
        self._note_position((self._window[-1].number or 0) + 1)
        self._window = []
        self._passes.close_window(results)
        self._note_position(trainer.total_steps_done)
        done = range(before + 1, trainer.total_steps_done + 1)
        if config.run_eval and any(is_due(number, config.run_eval_steps) for number in done):
            trainer.eval_epoch()
        if saves and done:
            self._engine.save_checkpoint()

    def on_train_epoch_end(self, _: engine.Trainer) -> None:
        if not self.is_training:
            return
        trainer, seconds = self._trainer, time.monotonic() - self._epoch_began
        self.is_training = False
        trainer.callbacks.fire("on_train_epoch_end", trainer)
        if (
            self._hooks.steps_itself
            and self._hooks.old_form
            and trainer.config.scheduler_after_epoch
        ):
            for scheduler in schedulers_of(trainer):
                scheduler.step()
        means = trainer.keep_avg_train.avg_values if trainer.keep_avg_train else {}
        stats = {"epoch_time": seconds, **means}
        trainer.dashboard_logger.train_epoch_stats(trainer.total_steps_done, stats)
        if trainer.config.model_param_stats and self.ranks.is_first:
            trainer.dashboard_logger.model_weights(trainer.model, trainer.total_steps_done)

    def on_epoch_end(self, _: engine.Trainer) -> None:
        trainer = self._trainer
        self._note_position(trainer.total_steps_done)
        if not self.state.position.batch and not (trainer.skip_train_epoch and self._whole_epochs):
            self._feed.forget_order()
        if not self._whole_epochs:
            return
        self._evaluate_and_test()
        best_before = trainer.best_loss
        if self.ranks.is_first:
            trainer.save_best_model()
        is_best = self.ranks.share("best", trainer.best_loss is not best_before)[0]
        trainer.callbacks.fire("on_epoch_end", trainer)
        trainer.dashboard_logger.flush()
        trainer.start_with_eval = False
        if is_best and self._has_trained and not self._is_over():
            self._engine.save_checkpoint()

    def _evaluate_and_test(self) -> None:
        trainer, config = self._trainer, self._trainer.config
        if config.run_eval:
            trainer.eval_epoch()
        if trainer.epochs_done >= config.test_delay_epochs and self.ranks.is_first:
            trainer.test_run()
        means = trainer.keep_avg_eval if config.run_eval else trainer.keep_avg_train
        trainer.c_logger.print_epoch_end(trainer.epochs_done, means.avg_values if means else {})

    def on_stage_end(self, _: engine.Trainer) -> None:
        trainer = self._trainer
        if trainer.skip_train_epoch and not self._has_trained:
            # Evaluating a run must not use up its epochs.
            self.state.position = self._first
        ends_a_fit = self._whole_epochs and self._has_trained and self.ranks.is_first
        if ends_a_fit and trainer.config.save_checkpoints and not has_checkpoint_at(trainer):
            trainer.save_checkpoint()

    def on_rollback(self, _: engine.Trainer, reason: str) -> None:
        self._passes.open_window([])
        self._trainer.model.zero_grad()
        if self.ranks.is_first:
            abandon_after(self._trainer)

    def on_run_end(self, running: engine.Trainer) -> None:
        trainer = self._trainer
        if running.status != "interrupted":
            return
        # A second Ctrl-C comes in the middle of a step, whose weights are not worth saving.
        is_mid_step = self._engine.signal_number == signal.SIGINT and bool(self._window)
        if trainer.config.save_on_interrupt and self.ranks.is_first and not is_mid_step:
            trainer.save_checkpoint()
            trainer.update_training_dashboard_logger()
        trainer.callbacks.fire("on_keyboard_interrupt", trainer)
