"""Coqui's evaluation and test run, with the same noise every time and training's left alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch

from tenuto.compat.coqui.api.averages import KeepAverage
from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.model import by_name
from tenuto.compat.coqui.bridge.hooks import scalars_of
from tenuto.compat.coqui.bridge.reporting import as_floats
from tenuto.compat.coqui.bridge.session import Session
from tenuto.compat.coqui.bridge.sharding import Shard
from tenuto.engine.runtime import memory, randomness
from tenuto.errors import TrainingFailedError


class Evaluator:
    def __init__(self, session: Session) -> None:
        self._session, self._trainer, self._hooks = session, session.trainer, session.hooks
        self._shard: Shard | None = None

    def fixed_noise(self) -> AbstractContextManager[None]:
        return randomness.isolated(self._hooks.device, self._trainer.config.training_seed)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Inside a training epoch, each layer gets back the mode that it had."""
        model = self._trainer.model
        modes = [(layer, layer.training) for layer in model.modules()]
        model.eval()
        try:
            with self.fixed_noise():
                yield
        finally:
            if self._session.is_training:
                model.train()
                for layer, training in modes:
                    layer.training = training

    def step(self, batch: Any, step: int) -> tuple[Any, dict[str, float] | None]:
        trainer = self._trainer
        with torch.no_grad():
            outputs, losses = self._forward(batch)
        if outputs is None:
            return None, None
        metrics, means = as_floats(losses, self._hooks.device), {}
        if trainer.keep_avg_eval is not None:
            trainer.keep_avg_eval.update_values({f"avg_{n}": v for n, v in metrics.items()})
            means = trainer.keep_avg_eval.avg_values
        if trainer.config.print_eval:
            trainer.c_logger.print_eval_step(step, metrics, means)
        return outputs, metrics

    def _forward(self, batch: Any) -> tuple[Any, dict[str, Any]]:
        trainer, hooks = self._trainer, self._hooks
        if hooks.steps_itself and hooks.old_form:
            outputs, losses = hooks.pair_from("eval_step", batch, trainer)
            return outputs, scalars_of(losses)
        every, merged = [], {}
        for index in range(len(by_name(trainer.optimizer))):
            outputs, losses = hooks.step("eval_step", batch, index)
            if outputs is None:
                return None, {}
            every.append(outputs)
            for name, value in scalars_of(losses).items():
                merged[hooks.label(name, index) if name == "loss" else name] = value
        return hooks.merged_outputs(every), merged

    def epoch(self, loader: Any) -> None:
        """Every rank measures its share, and all get the means over the whole."""
        trainer, ranks = self._trainer, self._session.ranks
        if self._shard is None or self._shard.loader is not loader:
            self._shard = Shard(loader, ranks)
        trainer.keep_avg_eval = own = KeepAverage()
        trainer.c_logger.print_eval_start()
        with self._evaluating(), torch.no_grad():
            last = memory.if_it_fits(partial(self._measure, self._shard, own))
            trainer.keep_avg_eval = whole = KeepAverage()
            if any(ranks.share("no memory", last is None)):
                # Means over the other batches could not be compared with those of other epochs.
                self._do_without("this evaluation", "Lower eval_batch_size")
                return
            for means, counts in ranks.share("means", (own.avg_values, own.iters)):
                for name, mean in means.items():
                    whole.include(name, mean, max(counts[name], 1))
            if last and ranks.is_first:
                # The outputs may have been made in that mode, and can then be changed only in it.
                with torch.inference_mode():
                    self._hooks.log("eval_log", *last)
        trainer.dashboard_logger.eval_stats(trainer.total_steps_done, whole.avg_values)
        if running := self._session.running:
            running.log_evaluation({name.removeprefix("avg_"): v for name, v in whole.items()})

    def _measure(self, shard: Shard, means: KeepAverage) -> tuple[Any, ...]:
        """Returns the last batch that gave outputs, and those; or nothing."""
        last: tuple[Any, ...] = ()
        began = time.monotonic()
        for index, content in enumerate(shard):
            batch = self._trainer.format_batch(content)
            means.update_value("avg_loader_time", time.monotonic() - began)
            if (outputs := self._trainer.eval_step(batch, index)[0]) is not None:
                last = (batch, outputs)
            began = time.monotonic()
        return last

    def test(self, build_loader: Callable[[], Any]) -> None:
        with self._evaluating():
            try:
                self._hooks.test(build_loader)
            except Exception as error:
                if not memory.is_out_of_memory(error):
                    raise
                self._do_without("this test run", "Shorten the test sentences")

    def _do_without(self, what: str, advice: str) -> None:
        """Lack of memory here ends only a run that has nothing else to do."""
        step = self._trainer.total_steps_done
        message = f"Step {step}: out of memory, so {what} gives nothing. {advice}, or free some."
        if not self._session.running or self._trainer.skip_train_epoch:
            raise TrainingFailedError(message)
        logger.warning("%s Training goes on.", message)
