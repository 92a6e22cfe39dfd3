"""What follows a batch's update in Coqui: its metrics, its logs and its last event."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tenuto.compat.coqui.api.distributed import is_main_process
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.coqui.bridge.feed import Batch
from tenuto.compat.coqui.bridge.hooks import Hooks
from tenuto.engine import PhaseResult
from tenuto.engine.runtime.tensors import read_scalars


def is_due(number: int, every: int | None) -> bool:
    return bool(every and number % every == 0)


def shows_outputs(trainer: Facade, batch: Batch) -> bool:
    return is_main_process() and is_due(batch.number or 0, trainer.log_model_step)


def as_floats(values: Mapping[str, Any], device: torch.device) -> dict[str, float]:
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    return {**values, **(read_scalars(device, tensors)[0] if tensors else {})}


def _metrics(hooks: Hooks, batch: Batch, results: Sequence[PhaseResult]) -> dict[str, Any]:
    label = hooks.label
    metrics: dict[str, Any] = {label("current_lr", n): rate for n, rate in batch.rates.items()}
    for index, losses in batch.losses.items():
        for name, value in losses.items():
            key = label(name, index) if name == "loss" and not hooks.steps_itself else name
            metrics[f"{key}-{index}" if key in metrics else key] = value
    scales = []
    for name, value in (pair for result in results for pair in result.metrics.items()):
        kind, _, optimizer = name.partition("/")
        if kind == "grad_norm" and optimizer:
            metrics.setdefault(label(kind, optimizer), value)
        elif kind == "loss_scale":
            scales.append(value)
            metrics |= {label("amp_scaler", optimizer): value, "amp_scaler": min(scales)}
    return metrics | {"step_time": batch.step_seconds, "loader_time": batch.loader_seconds}


def report(
    trainer: Facade,
    hooks: Hooks,
    batch: Batch,
    results: Sequence[PhaseResult] = (),
    saves: bool = False,
) -> tuple[Any, dict[str, float] | None]:
    """Only the batch that ends a window has `results`. Returns its outputs and metrics."""
    assert batch.number is not None
    config, dashboard = trainer.config, trainer.dashboard_logger
    number = trainer.total_steps_done = batch.number
    outputs = list(batch.outputs.values())
    shown = outputs[0] if hooks.steps_itself else hooks.merged_outputs(outputs)
    if hooks.steps_itself and shown is None:
        return None, None
    metrics = as_floats(_metrics(hooks, batch, results), hooks.device)
    means = {}
    if (averages := trainer.keep_avg_train) is not None:
        # A skipped step shows its NaN, but does not spoil the epoch's means.
        averages.update_values({f"avg_{n}": v for n, v in metrics.items() if math.isfinite(v)})
        means = averages.avg_values
    if is_due(number, config.print_step):
        trainer.c_logger.print_train_step(batch.of, batch.index, number, metrics, means)
    if is_plotted := is_due(number, config.plot_step):
        dashboard.train_step_stats(number, metrics)
    if saves and is_main_process():
        trainer.save_checkpoint()
    if is_shown := shows_outputs(trainer, batch):
        has_outputs = any(each is not None for each in outputs)
        trainer.update_training_dashboard_logger(batch.passed, shown if has_outputs else None)
    if is_plotted or is_shown:
        dashboard.flush()
    trainer.total_steps_done += 1
    # The window outlives its batches' reports.
    batch.outputs = {}
    trainer.callbacks.fire("on_train_step_end", trainer)
    return shown, metrics
