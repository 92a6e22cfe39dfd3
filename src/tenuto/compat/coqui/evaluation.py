"""Coqui's evaluation and test run, with the same noise every time and training's left alone."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from tenuto.compat.coqui.averages import KeepAverage
from tenuto.compat.coqui.hooks import ABSENT, Hooks, by_name, scalars_of
from tenuto.compat.coqui.reporting import as_floats
from tenuto.compat.coqui.session import Session
from tenuto.compat.coqui.sharding import Shard
from tenuto.engine.runtime import randomness

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer


class Evaluator:
    def __init__(self, trainer: Trainer, hooks: Hooks, session: Session) -> None:
        self._trainer = trainer
        self._hooks = hooks
        self._session = session
        self._shard: Shard | None = None

    def _fixed_noise(self) -> Any:
        return randomness.isolated(self._trainer.device, self._trainer.config.training_seed)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Inside a training epoch, each layer gets back the mode that it had."""
        model = self._trainer.model
        modes = [(layer, layer.training) for layer in model.modules()]
        model.eval()
        try:
            with self._fixed_noise():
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
        metrics, means = as_floats(trainer, losses), {}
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
                merged[f"loss_{index}" if name == "loss" and hooks.is_numbered else name] = value
        return hooks.merged_outputs(every), merged

    def epoch(self) -> None:
        """Every rank measures its share, and all get the means over the whole."""
        trainer, ranks = self._trainer, self._session.ranks
        self._hooks.require("eval_step", "set run_eval to false")
        if trainer.eval_loader is None:
            with self._fixed_noise():
                trainer.eval_loader = trainer.get_eval_dataloader(trainer.eval_samples)
        if self._shard is None or self._shard.loader is not trainer.eval_loader:
            self._shard = Shard(trainer.eval_loader, ranks)
        trainer.keep_avg_eval = own = KeepAverage()
        trainer.c_logger.print_eval_start()
        with self._evaluating(), torch.no_grad():
            last, began = None, time.monotonic()
            for index, content in enumerate(self._shard):
                batch = trainer.format_batch(content)
                own.update_value("avg_loader_time", time.monotonic() - began)
                if (outputs := trainer.eval_step(batch, index)[0]) is not None:
                    last = (batch, outputs)
                began = time.monotonic()
            trainer.keep_avg_eval = whole = KeepAverage()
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

    def test(self) -> None:
        trainer, hooks = self._trainer, self._hooks
        with self._evaluating():
            if hooks.has_test_of_its_own:
                samples = trainer.test_samples or trainer.eval_samples
                trainer.test_loader = trainer.get_test_dataloader(samples)
            if (outputs := hooks.test()) is not ABSENT:
                hooks.log("test_log", outputs)
