"""From a phase's gradient to its optimizers' steps: edit, check, clip, step, schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from tenuto.engine.accumulation import Accumulator
from tenuto.engine.optimizers import RunningOptimizer
from tenuto.engine.precision import Hardware, LossScale


@dataclass(frozen=True)
class PhaseResult:
    """What one phase did in one step.

    It is `idle` if it passed on every micro-batch, and `skipped` if the engine withheld the
    update for `reason`. `metrics` has the losses, and each optimizer's gradient norm and rate.
    `overflow` marks the routine skip with which fp16 finds its loss scale.
    """

    phase: str
    outcome: Literal["updated", "idle", "skipped"]
    metrics: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""
    overflow: bool = False

    @property
    def is_fault(self) -> bool:
        return self.outcome == "skipped" and not self.overflow


def apply(
    accumulator: Accumulator,
    optimizers: Mapping[str, RunningOptimizer],
    hardware: Hardware,
    rate_factor: float | None,
) -> PhaseResult:
    """With no `rate_factor` it is a dry run: the result is worked out but nothing moves."""
    accumulator.install_gradients()
    try:
        own = {name: optimizers[name] for name in accumulator.phase.optimizers}
        return _check_and_step(accumulator, own, hardware, rate_factor)
    finally:
        for weight in accumulator.parameters:
            weight.grad = None


def _check_and_step(
    accumulator: Accumulator,
    optimizers: Mapping[str, RunningOptimizer],
    hardware: Hardware,
    rate_factor: float | None,
) -> PhaseResult:
    phase, scale = accumulator.phase, accumulator.scale
    raw_norms = norms = _gradient_norms(optimizers)
    if not raw_norms:
        return PhaseResult(phase.name, "idle")
    if phase.edit_gradients:
        # Before the host reads anything, so that one read also covers the edit's result.
        with torch.no_grad():
            phase.edit_gradients()
        norms = _gradient_norms(optimizers)
    losses, flags, raw_sizes, sizes = read_scalars(
        hardware.device, accumulator.means, accumulator.flags, raw_norms, norms
    )
    metrics = losses | {f"grad_norm/{name}": size for name, size in raw_sizes.items()}

    problems = [reason for reason, raised in flags.items() if raised]
    problems += [f"loss {name} is {v}" for name, v in losses.items() if not math.isfinite(v)]
    if problems:
        return PhaseResult(phase.name, "skipped", metrics, "; ".join(problems))
    if bad := [n for n, size in raw_sizes.items() if not math.isfinite(size + sizes.get(n, 0.0))]:
        reason = f"the gradient of optimizer {', '.join(bad)} is not finite"
        if overflow := scale > LossScale.LOWEST:
            reason += f" at loss scale {scale:g}"
            for name in bad:
                optimizers[name].scale.record_overflow(scale)
        return PhaseResult(phase.name, "skipped", metrics, reason, overflow)

    if rate_factor is None:
        return PhaseResult(phase.name, "updated", metrics)
    for name, norm in norms.items():
        metrics[f"learning_rate/{name}"] = optimizers[name].step(norm, rate_factor)
        if hardware.precision == "fp16":
            optimizers[name].scale.record_update()
            metrics[f"loss_scale/{name}"] = optimizers[name].scale.value
    if phase.after_update:
        with torch.no_grad():
            phase.after_update()
    return PhaseResult(phase.name, "updated", metrics)


def _gradient_norms(optimizers: Mapping[str, RunningOptimizer]) -> dict[str, Tensor]:
    norms = {name: optimizer.gradient_norm() for name, optimizer in optimizers.items()}
    return {name: norm for name, norm in norms.items() if norm is not None}


def read_scalars(device: torch.device, *groups: Mapping[str, Tensor]) -> list[dict[str, float]]:
    """Bring scalars to the host in one transfer: the phase's only synchronisation."""
    scalars = [value.to(device, torch.float32) for group in groups for value in group.values()]
    values = iter(torch.stack(scalars).tolist())
    return [{name: next(values) for name in group} for group in groups]
