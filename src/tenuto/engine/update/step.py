"""The update: backward, reduce, unscale, edit, check, clip, step, schedule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tenuto.engine.recipe.declarations import Phase
from tenuto.engine.runtime.tensors import read_scalars
from tenuto.engine.update.accumulation import PhaseGradient
from tenuto.engine.update.optimizers import LossScale, RunningOptimizer
from tenuto.engine.update.passes import Passes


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


def update(phases: Sequence[Phase], passes: Passes, rate_factor: float) -> list[PhaseResult]:
    """Update by the phases of one turn, whose gradients all come from the same weights."""
    gradients = passes.backward(phases)
    for gradient in gradients:
        gradient.reduce()
    measured = [_measure(gradient) for gradient in gradients]
    groups = [group for each in measured if each.raw_norms for group in each]
    # The turn's one read of the device.
    read = iter(read_scalars(gradients[0].device, *groups) if groups else ())
    results = []
    for gradient, each in zip(gradients, measured, strict=True):
        result = PhaseResult(gradient.phase.name, "idle")
        if each.raw_norms:
            result = _check(gradient, *islice(read, len(each)))
        if result.outcome == "updated":
            metrics = _apply(gradient, each.norms, rate_factor)
            result = replace(result, metrics={**result.metrics, **metrics})
        results.append(result)
    return results


class _Measured(NamedTuple):
    """The norms are from before and after the edit."""

    losses: Mapping[str, Tensor]
    flags: Mapping[str, Tensor]
    raw_norms: Mapping[str, Tensor]
    norms: Mapping[str, Tensor]


def _measure(gradient: PhaseGradient) -> _Measured:
    gradient.unscale()
    with gradient.on_the_weights(), torch.no_grad():
        norms = raw_norms = _norms(gradient.optimizers)
        if raw_norms and gradient.phase.edit_gradients:
            gradient.phase.edit_gradients()
            norms = _norms(gradient.optimizers)
    return _Measured(gradient.means, gradient.flags, raw_norms, norms)


def _apply(
    gradient: PhaseGradient, norms: Mapping[str, Tensor], rate_factor: float
) -> dict[str, float]:
    """Returns each optimizer's learning rate and loss scale."""
    optimizers, metrics = gradient.optimizers, {}
    with gradient.on_the_weights(), torch.no_grad():
        for name, norm in norms.items():
            optimizers[name].clip(norm)
            metrics[f"learning_rate/{name}"] = optimizers[name].step(rate_factor)
            optimizers[name].schedule()
            if gradient.is_scaled:
                metrics[f"loss_scale/{name}"] = optimizers[name].scale.record_update()
        if gradient.phase.after_update:
            gradient.phase.after_update()
    return metrics


def _norms(optimizers: Mapping[str, RunningOptimizer]) -> dict[str, Tensor]:
    norms = {name: optimizer.gradient_norm() for name, optimizer in optimizers.items()}
    return {name: norm for name, norm in norms.items() if norm is not None}


def _check(gradient: PhaseGradient, *read: dict[str, float]) -> PhaseResult:
    """`read` is what was `_Measured`, on the host."""
    phase, scale = gradient.phase, gradient.scale
    losses, flags, raw_sizes, sizes = read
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
                gradient.optimizers[name].scale.record_overflow(scale)
        return PhaseResult(phase.name, "skipped", metrics, reason, overflow)
    return PhaseResult(phase.name, "updated", metrics)
