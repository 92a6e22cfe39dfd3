"""Coqui's epoch, as callbacks of the engine's loop."""

import signal
import time
from collections.abc import Sequence
from dataclasses import replace

from tenuto import engine
from tenuto.compat.coqui.api.averages import KeepAverage
from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.model import present
from tenuto.compat.coqui.bridge.feed import Batch
from tenuto.compat.coqui.bridge.optimizers import adopted_optimizers
from tenuto.compat.coqui.bridge.reporting import is_due
from tenuto.compat.coqui.bridge.session import Session
from tenuto.compat.coqui.bridge.state import Position
from tenuto.compat.coqui.checkpoints import saving
from tenuto.engine import Optimizer, PhaseResult
from tenuto.engine.runtime import randomness
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.optimizers import LossScale, RunningOptimizer


class _Engine(engine.Trainer):
    @property
    def state(self) -> TrainingState:
        return self._state

    @property
    def signal_number(self) -> int | None:
        return self._stop.signal_number or self._clock.signal_number or None


class Epochs(engine.Callback):
    """One run of the engine: every epoch that is left, or only the training part of one."""

    def __init__(self, session: Session, whole_epochs: bool) -> None:
        self._session, self._whole_epochs = session, whole_epochs
        self._trainer, self._hooks, self._ranks = session.trainer, session.hooks, session.ranks
        self._state, self._passes = session.state, session.passes
        self._first = replace(session.state.position, steps=session.trainer.total_steps_done)
        self._noise = randomness.capture(session.hooks.device)
        self._window: list[Batch] = []
        self._has_trained = self._is_resumed = False
        self._evaluation_epoch: int | None = None
        self._epoch_began = 0.0

    def run(self) -> None:
        session = self._session
        self._state.position = self._first
        if self._is_over():
            if self._trainer.skip_train_epoch:
                self._evaluate_and_test()
            logger.info(" > All %d epochs are done. Raise epochs to train on.", self._first.epoch)
            return
        with self._ranks.together("earlier checkpoints"):
            self._is_resumed = session.folder.checkpoint_to_resume() is not None
        recipe, settings = session.recipe(lambda _: self._is_over()), session.settings()
        session.running = _Engine(recipe, settings, session.folder, [self], already_loaded=True)
        try:
            session.running.fit()
        finally:
            session.running, session.is_training = None, False
            session.drop_window()

    @property
    def _engine(self) -> _Engine:
        assert isinstance(self._session.running, _Engine)
        return self._session.running

    def _is_over(self) -> bool:
        last = self._trainer.config.epochs if self._whole_epochs else self._first.epoch + 1
        return bool(self._state.position.epoch >= last)

    def _tell_position(self) -> None:
        progress, at, size = self._engine.progress, self._state.position, self._ranks.size
        progress.epoch, progress.batches_into_epoch = at.epoch, at.batch * size
        progress.batches_in_epoch = (at.batches or 0) * size

    def _note_position(self, steps: int) -> None:
        progress, size = self._engine.progress, self._ranks.size
        batches = (progress.batches_into_epoch // size, progress.batches_in_epoch // size)
        self._state.position = Position(progress.epoch, *batches, steps)

    def on_run_start(self, _: engine.Trainer) -> None:
        trainer, running = self._trainer, self._engine
        source, self._session.source = self._session.source, None
        # The first rank keeps Coqui's stream of noise. The others have one each from the engine.
        if source != "engine" and self._ranks.is_first:
            randomness.restore(self._noise, self._hooks.device)
        for optimizer in running.state.optimizers.values() if source == "pth" else ():
            optimizer.updated_this_epoch = self._first.batch > 0 or self._first.batches is None
            if trainer.scaler is not None:
                optimizer.scale = LossScale(trainer.scaler.get_scale())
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
        trainer, state = self._trainer, self._state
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
        skips = trainer.skip_train_epoch or self._evaluation_epoch == self._state.position.epoch
        self._session.is_training = not (skips and self._whole_epochs)
        if not self._session.is_training:
            self._state.feed.begin_epoch(None)
            return
        if trainer.train_loader is None:
            trainer.train_loader = self._state.feed.build_loader(
                lambda: trainer.get_train_dataloader(trainer.train_samples)
            )
        trainer.model.train()
        self._epoch_began = time.monotonic()
        trainer.callbacks.fire("on_train_epoch_start", trainer)
        trainer.c_logger.print_train_start()
        self._state.feed.begin_epoch(trainer.train_loader)
        self._find_place_in_epoch()
        self._level_ranks()

    def _find_place_in_epoch(self) -> None:
        at, batches = self._state.position, len(self._state.feed) // self._ranks.size
        if at.batches is None:
            # It adds up unless Coqui itself has resumed the run, and so repeated batches.
            batch = at.steps - at.epoch * batches
            at = replace(at, batch=batch if 0 < batch <= batches else 0, batches=batches)
            if not at.batch:
                logger.warning("The checkpoint's place is unknown: epoch %d restarts.", at.epoch)
        elif at.batch and at.batches != batches:
            logger.warning("The batches have changed: epoch %d restarts.", at.epoch)
            at = replace(at, batch=0, batches=batches)
        self._state.position = at
        self._tell_position()

    def _level_ranks(self) -> None:
        """Hooks may set weights from a rank's own data or noise, as GlowTTS's first steps do."""
        self._ranks.copy_from_first(list(self._trainer.model.parameters()))

    def on_step_start(self, _: engine.Trainer) -> None:
        self._window = self._state.feed.take_window()
        self._passes.open_window(self._window)
        # A callback may have replaced an optimizer or a scheduler, or changed grad_clip.
        optimizers = self._engine.state.optimizers
        for name, now in adopted_optimizers(self._trainer, self._hooks).items():
            if now != self._session.adopted[name]:
                before, self._session.adopted[name] = optimizers[name], now
                optimizers[name] = RunningOptimizer(name, Optimizer.adopt(*now), {})
                optimizers[name].load_progress(before.state_dict())

    def on_step_end(self, _: engine.Trainer, results: Sequence[PhaseResult]) -> None:
        trainer, config, state = self._trainer, self._trainer.config, self._engine.state
        self._has_trained = True
        if not self._hooks.steps_itself:
            gave_no_loss = any(not any(batch.losses.values()) for batch in self._window)
            if any(self._ranks.share("no loss", gave_no_loss)):
                self._level_ranks()
            if trainer.scaler is not None:
                lowest = min(each.scale.value for each in state.optimizers.values())
                trainer.scaler.load_state_dict(trainer.scaler.state_dict() | {"scale": lowest})
        before, saves = self._state.position.steps, self._passes.is_checkpoint_due()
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
        if not self._session.is_training:
            return
        trainer, hooks = self._trainer, self._hooks
        seconds = time.monotonic() - self._epoch_began
        self._session.is_training = False
        trainer.callbacks.fire("on_train_epoch_end", trainer)
        if hooks.steps_itself and hooks.old_form and trainer.config.scheduler_after_epoch:
            for scheduler in present(trainer.scheduler):
                scheduler.step()
        means = trainer.keep_avg_train.avg_values if trainer.keep_avg_train else {}
        stats = {"epoch_time": seconds, **means}
        trainer.dashboard_logger.train_epoch_stats(trainer.total_steps_done, stats)
        if trainer.config.model_param_stats and self._ranks.is_first:
            trainer.dashboard_logger.model_weights(trainer.model, trainer.total_steps_done)

    def on_epoch_end(self, _: engine.Trainer) -> None:
        trainer = self._trainer
        self._note_position(trainer.total_steps_done)
        if not self._state.position.batch and not (trainer.skip_train_epoch and self._whole_epochs):
            self._state.feed.forget_order()
        if not self._whole_epochs:
            return
        self._evaluate_and_test()
        best_before = trainer.best_loss
        if self._ranks.is_first:
            trainer.save_best_model()
        is_best = self._ranks.share("best", trainer.best_loss is not best_before)[0]
        trainer.callbacks.fire("on_epoch_end", trainer)
        trainer.dashboard_logger.flush()
        trainer.start_with_eval = False
        if is_best and self._has_trained and not self._is_over():
            self._engine.save_checkpoint()

    def _evaluate_and_test(self) -> None:
        trainer, config = self._trainer, self._trainer.config
        if config.run_eval:
            trainer.eval_epoch()
        if trainer.epochs_done >= config.test_delay_epochs and self._ranks.is_first:
            trainer.test_run()
        means = trainer.keep_avg_eval if config.run_eval else trainer.keep_avg_train
        trainer.c_logger.print_epoch_end(trainer.epochs_done, means.avg_values if means else {})

    def on_stage_end(self, _: engine.Trainer) -> None:
        trainer = self._trainer
        if trainer.skip_train_epoch and not self._has_trained:
            # Evaluating a run must not use up its epochs.
            self._state.position = self._first
        ends_a_fit = self._whole_epochs and self._has_trained and self._ranks.is_first
        if ends_a_fit and trainer.config.save_checkpoints and not saving.has_checkpoint(trainer):
            trainer.save_checkpoint()

    def on_rollback(self, _: engine.Trainer, reason: str) -> None:
        self._session.drop_window()
        self._trainer.model.zero_grad()
        if self._ranks.is_first:
            saving.abandon_later(self._trainer)

    def on_run_end(self, running: engine.Trainer) -> None:
        trainer = self._trainer
        if running.status != "interrupted":
            return
        # A second Ctrl-C comes in the middle of a step, whose weights are not worth saving.
        is_mid_step = self._engine.signal_number == signal.SIGINT and bool(self._window)
        if trainer.config.save_on_interrupt and self._ranks.is_first and not is_mid_step:
            trainer.save_checkpoint()
            trainer.update_training_dashboard_logger()
        trainer.callbacks.fire("on_keyboard_interrupt", trainer)
