"""One step: the only place where gradients are computed and optimizers move."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from tenuto.engine.accumulation import Accumulator
from tenuto.engine.context import MicroBatch
from tenuto.engine.optimizers import RunningOptimizer
from tenuto.engine.precision import Hardware
from tenuto.engine.recipe import Phase, Recipe, Stage
from tenuto.engine.replay import changing_buffers


@dataclass(frozen=True)
class PhaseResult:
    """What one phase did in one step.

    It is `idle` if it passed on every micro-batch, and `skipped` if the engine withheld the
    update for `reason`. `metrics` has the losses, and each optimizer's gradient norm and rate.
    """

    phase: str
    outcome: Literal["updated", "idle", "skipped"]
    metrics: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""


class StageUpdater:
    """Runs the steps of one stage. Build it after the stage's parts are frozen."""

    def __init__(
        self,
        recipe: Recipe,
        stage: Stage,
        optimizers: Mapping[str, RunningOptimizer],
        hardware: Hardware,
    ) -> None:
        self._recipe = recipe
        self._stage = stage
        self._optimizers = optimizers
        self._hardware = hardware
        self._scales_loss = hardware.precision == "fp16"
        self._verified_values: set[str] = set()

    def step(
        self, batches: Sequence[Any], step: int, stage_step: int, rate_factor: float
    ) -> list[PhaseResult]:
        phases = [phase for phase in self._stage.phases if stage_step % phase.every == 0]
        window = [
            MicroBatch(
                batch,
                self._recipe,
                self._hardware,
                step=step,
                graphs_needed=self._graphs_used_by(phases),
                replayable=len(batches) > 1,
                verified=self._verified_values,
            )
            for batch in batches
        ]
        together = self._stage.order == "simultaneous"
        results = []
        while phases:
            now, phases = (phases, []) if together else (phases[:1], phases[1:])
            # One micro-batch's graph can wait for a later phase. Several would not fit.
            accumulators = self._accumulate(now, window, phases if len(window) == 1 else [])
            results += [self._apply(accumulator, rate_factor) for accumulator in accumulators]
        return results

    def _graphs_used_by(self, phases: Sequence[Phase]) -> set[str]:
        return {name for phase in phases for name in self._recipe.needed_by(phase, with_graph=True)}

    def _accumulate(
        self, phases: Sequence[Phase], window: Sequence[MicroBatch], waiting: Sequence[Phase]
    ) -> list[Accumulator]:
        buffers = changing_buffers(self._recipe.parts.values()) if len(window) > 1 else []
        accumulators = []
        for phase in phases:
            optimizers = [self._optimizers[name] for name in phase.optimizers]
            weights = [w for owner in optimizers for w in owner.parameters if w.requires_grad]
            scale = min(owner.scale.value for owner in optimizers) if self._scales_loss else 1.0
            accumulators.append(Accumulator(phase, weights, window, self._hardware, buffers, scale))
        for micro_batch in window:
            for index, accumulator in enumerate(accumulators):
                needed_later = self._graphs_used_by([*phases[index + 1 :], *waiting])
                needed_now = self._graphs_used_by([accumulator.phase])
                accumulator.add(micro_batch, keep_graph=bool(needed_now & needed_later))
                micro_batch.drop_graphs(keep=needed_later)
        for accumulator in accumulators:
            accumulator.settle()
        return accumulators

    def _apply(self, accumulator: Accumulator, rate_factor: float) -> PhaseResult:
        accumulator.install_gradients()
        try:
            return self._check_and_step(accumulator, rate_factor)
        finally:
            for weight in accumulator.parameters:
                weight.grad = None

    def _check_and_step(self, accumulator: Accumulator, rate_factor: float) -> PhaseResult:
        phase = accumulator.phase
        raw_norms = norms = self._gradient_norms(phase)
        if not raw_norms:
            return PhaseResult(phase.name, "idle")
        if phase.edit_gradients:
            # Before the host reads anything, so that one read also covers the edit's result.
            with torch.no_grad():
                phase.edit_gradients()
            norms = self._gradient_norms(phase)
        losses, flags, raw_sizes, sizes = self._read(
            accumulator.means(), accumulator.flags, raw_norms, norms
        )
        metrics = losses | {f"grad_norm/{name}": size for name, size in raw_sizes.items()}

        problems = [reason for reason, raised in flags.items() if raised]
        problems += [f"loss {name} is {v}" for name, v in losses.items() if not math.isfinite(v)]
        if not problems:
            for name, size in raw_sizes.items():
                if not math.isfinite(size + sizes.get(name, 0.0)):
                    problems.append(self._record_bad_gradient(name, accumulator.scale))
        if problems:
            return PhaseResult(phase.name, "skipped", metrics, "; ".join(problems))

        for name, norm in norms.items():
            optimizer = self._optimizers[name]
            metrics[f"learning_rate/{name}"] = optimizer.step(norm, rate_factor)
            if self._scales_loss:
                optimizer.scale.record_update()
                metrics[f"loss_scale/{name}"] = optimizer.scale.value
        return PhaseResult(phase.name, "updated", metrics)

    def _gradient_norms(self, phase: Phase) -> dict[str, Tensor]:
        norms = {name: self._optimizers[name].gradient_norm() for name in phase.optimizers}
        return {name: norm for name, norm in norms.items() if norm is not None}

    def _record_bad_gradient(self, optimizer: str, scale: float) -> str:
        problem = f"the gradient of optimizer {optimizer} is not finite"
        if not self._scales_loss:
            return problem
        self._optimizers[optimizer].scale.record_overflow(scale)
        return f"{problem} at loss scale {scale:g}"

    def _read(self, *groups: Mapping[str, Tensor]) -> list[dict[str, float]]:
        """Bring scalars to the host in one transfer: the phase's only synchronisation."""
        device = self._hardware.device
        scalars = [value.to(device, torch.float32) for group in groups for value in group.values()]
        values = iter(torch.stack(scalars).tolist())
        return [{name: next(values) for name in group} for group in groups]
