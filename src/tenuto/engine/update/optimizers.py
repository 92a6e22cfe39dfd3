"""A recipe's optimizer at work: the torch optimizer with its scheduler, clipping and scale."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tenuto.engine.recipe.declarations import Optimizer
from tenuto.errors import RecipeError


@dataclass
class LossScale:
    """One optimizer's fp16 loss scale.

    `torch.amp.GradScaler` ties a scale to one backward pass. Here one pass may serve several
    optimizers, each with its own scale, and the engine already knows whether it overflowed.
    """

    value: float = 2.0**16
    clean_updates: int = 0

    GROW_AFTER = 2000
    # Below 1 a scale hides the real fault; the skips that follow then count as faults.
    LOWEST = 1.0
    HIGHEST = 2.0**24

    def record_overflow(self, scale_used: float) -> None:
        self.value = max(scale_used / 2, self.LOWEST)
        self.clean_updates = 0

    def record_update(self) -> float:
        self.clean_updates += 1
        if self.clean_updates >= self.GROW_AFTER:
            self.value = min(self.value * 2, self.HIGHEST)
            self.clean_updates = 0
        return self.value


def _built(name: str, spec: Optimizer, parts: Mapping[str, nn.Module]) -> torch.optim.Optimizer:
    by_part = {
        part: [weight for weight in parts[part].parameters() if weight.requires_grad]
        for part in spec.parts
    }
    owned = [id(weight) for weights in by_part.values() for weight in weights]
    groups = [{"params": weights, "part": part} for part, weights in by_part.items() if weights]
    if not groups:
        raise RecipeError(f"Optimizer {name!r} owns no trainable parameter. Remove it.")
    optimizer = spec.build(groups)
    held = [id(weight) for group in optimizer.param_groups for weight in group["params"]]
    if sorted(held) != sorted(owned):
        raise RecipeError(
            f"Optimizer {name!r} was built on other parameters than those of its parts. "
            "Pass on the groups that `build` receives."
        )
    for group in optimizer.param_groups:
        group["lr"] *= spec.rate_factors.get(group.get("part", ""), 1.0)
    return optimizer


class RunningOptimizer:
    def __init__(self, name: str, spec: Optimizer, parts: Mapping[str, nn.Module]) -> None:
        self.spec = spec
        self.torch = spec.build([]) if spec.is_adopted else _built(name, spec, parts)
        self._configured_rates = self._rates()
        # A restored schedule continues from the rates the run began with. A rate configured
        # since then is applied as a factor on it.
        self._first_rates = self._configured_rates
        self.scheduler = spec.scheduler(self.torch) if spec.scheduler else None
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise RecipeError(f"Optimizer {name!r}: a scheduler that needs a metric cannot run.")
        self.scale = LossScale()
        self.updated_this_epoch = False

    @property
    def parameters(self) -> list[nn.Parameter]:
        """As held now: the code that built an adopted optimizer may add groups to it."""
        return list(dict.fromkeys(w for group in self.torch.param_groups for w in group["params"]))

    def _rates(self) -> list[float]:
        # An optimizer that finds its own rate has None.
        return [float(group["lr"] or 0) for group in self.torch.param_groups]

    @contextmanager
    def rates_times(self, factor: float) -> Iterator[None]:
        """Change the rates inside the block only, so that the scheduler never sees it."""
        groups = self.torch.param_groups
        factors = [factor] * len(groups)
        if not self.spec.is_adopted:
            rates = zip(self._configured_rates, self._first_rates, strict=True)
            factors = [factor * (configured / first if first else 1) for configured, first in rates]
        changed = [
            (group, group["lr"], each)
            for group, each in zip(groups, factors, strict=True)
            if each != 1 and group["lr"] is not None
        ]
        for group, scheduled, each in changed:
            group["lr"] = scheduled * each
        try:
            yield
        finally:
            for group, scheduled, _ in changed:
                group["lr"] = scheduled

    def gradient_norm(self) -> Tensor | None:
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        return nn.utils.get_total_norm(gradients) if gradients else None

    def clip(self, gradient_norm: Tensor) -> None:
        if self.spec.clip_norm is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self.spec.clip_norm, gradient_norm)

    def step(self, rate_factor: float) -> float:
        """Returns the learning rate that the first group had."""
        weights = [weight for weight in self.parameters if weight.grad is not None]
        with self.rates_times(rate_factor):
            rate_used = self._rates()[0]
            self.torch.step()
        # Fused optimizers do not tell autograd, which would then miss a stale graph.
        torch.autograd.graph.increment_version(weights)
        self.updated_this_epoch = True
        return rate_used

    def schedule(self) -> None:
        if self.scheduler and self.spec.schedule_per == "step":
            self.scheduler.step()

    def end_epoch(self) -> None:
        if self.scheduler and self.spec.schedule_per == "epoch" and self.updated_this_epoch:
            with warnings.catch_warnings():
                # After a resume, torch cannot know that the optimizer has stepped.
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                self.scheduler.step()
        self.updated_this_epoch = False

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.torch.state_dict(),
            "scheduler": self.scheduler.state_dict() if self.scheduler else None,
            "scale": asdict(self.scale),
            "first_rates": self._first_rates,
            "updated_this_epoch": self.updated_this_epoch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (state["scheduler"] is None) != (self.scheduler is None):
            raise RecipeError("A scheduler was added or removed since the run began. Undo that.")
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
        # Otherwise the device would hold the old moments and the new at once.
        self.torch.state.clear()
        self.torch.load_state_dict(state["optimizer"])
        self.load_progress(state)

    def load_progress(self, state: dict[str, Any]) -> None:
        """Only what the engine keeps beside the torch optimizer and its scheduler."""
        self.scale = LossScale(**state["scale"])
        self._first_rates = state["first_rates"]
        self.updated_this_epoch = state["updated_this_epoch"]


class IdleOptimizer(RunningOptimizer):
    """Stands in for `real` in a dry run. It has the same weights, but never moves them."""

    def __init__(self, real: RunningOptimizer) -> None:
        self.spec, self.torch, self.scheduler = real.spec, real.torch, None
        self.scale = LossScale(LossScale.LOWEST)

    def step(self, rate_factor: float) -> float:
        return 0.0
