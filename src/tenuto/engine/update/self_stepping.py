"""A phase that calls backward and step itself. Hooks still average and check its gradients."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from tenuto.engine.recipe.context import Context, Loss
from tenuto.engine.recipe.declarations import Phase
from tenuto.engine.runtime.tensors import read_scalars, to_device
from tenuto.engine.update.micro_batch import Window
from tenuto.engine.update.optimizers import RunningOptimizer
from tenuto.engine.update.step import PhaseResult


class WatchedUpdate:
    """One call of such a phase. Every rank must make the same backward passes and steps."""

    def __init__(
        self,
        phase: Phase,
        optimizers: Mapping[str, RunningOptimizer],
        window: Window,
        rate_factor: float,
    ) -> None:
        self._phase = phase
        self._optimizers = optimizers
        self._window, self._ranks = window, window.ranks
        self._rate_factor = rate_factor
        held = (weight for each in self._optimizers.values() for weight in each.parameters)
        self._weights = [weight for weight in dict.fromkeys(held) if weight.requires_grad]
        self._reached: set[Tensor] = set()
        self._averaged: set[Tensor] = set()
        self._changed_rates = ExitStack()
        self._metrics: dict[str, float] = {}
        self._stepped = False
        self._withheld: list[str] = []

    def run(self) -> PhaseResult:
        window, device = self._window, self._window.hardware.device
        if not window.batches:
            return PhaseResult(self._phase.name, "idle")
        with ExitStack() as hooks, self._changed_rates:
            for name, optimizer in self._optimizers.items():
                before = partial(self._before_step, name)
                hooks.enter_context(optimizer.torch.register_step_pre_hook(before))
                hooks.enter_context(optimizer.torch.register_step_post_hook(self._after_step))
            if self._ranks.size > 1:
                for weight in self._weights:
                    hook = weight.register_post_accumulate_grad_hook(self._on_gradient)
                    hooks.enter_context(hook)
            with window.hardware.autocast():
                losses = self._phase.loss(
                    Context(to_device(window.batches[0], device), window.step)
                )
        values = {
            name: (loss.value if isinstance(loss, Loss) else loss).detach()
            for name, loss in (losses or {}).items()
        }
        return self._result(read_scalars(device, values)[0] if values else {})

    def _result(self, own_losses: dict[str, float]) -> PhaseResult:
        every = self._ranks.share(self._phase.name, own_losses)
        losses = {}
        for name in dict.fromkeys(name for each in every for name in each):
            values = [each[name] for each in every if name in each]
            losses[name] = sum(values) / len(values)
        problems = [f"the gradient of optimizer {name} is not finite" for name in self._withheld]
        if not self._stepped:
            # A loss scaler that meets NaN for ever never calls `step`.
            problems += [f"loss {n} is {v}" for n, v in losses.items() if not math.isfinite(v)]
        metrics = losses | self._metrics
        if problems:
            return PhaseResult(self._phase.name, "skipped", metrics, "; ".join(problems))
        return PhaseResult(self._phase.name, "updated" if self._stepped else "idle", metrics)

    def _on_gradient(self, weight: Tensor) -> None:
        # As the pass ends, so that the phase's clipping and loss scaler see the same on all ranks.
        if not self._reached:
            torch.autograd.Variable._execution_engine.queue_callback(self._average_reached)
        self._reached.add(weight)

    def _average_reached(self) -> None:
        self._average([weight in self._reached for weight in self._weights])
        self._reached.clear()

    def _average(self, wanted: Sequence[bool]) -> None:
        """What was averaged before is the same on every rank, so a second mean leaves it so."""
        anywhere = map(any, zip(*self._ranks.share("backward", wanted), strict=True))
        gradients = []
        for weight, chosen in zip(self._weights, anywhere, strict=True):
            if chosen:
                if weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
                gradients.append(weight.grad)
                self._averaged.add(weight)
        if gradients:
            self._ranks.add_up(gradients)
            torch._foreach_div_(gradients, self._ranks.size)

    def _before_step(self, name: str, *_: object) -> None:
        optimizer = self._optimizers[name]
        if self._ranks.size > 1:
            # Gradients that were assigned, not accumulated by a backward pass.
            unseen = set(optimizer.parameters) - self._averaged
            self._average([w in unseen and w.grad is not None for w in self._weights])
        norm = optimizer.gradient_norm()
        # A fused optimizer gets scaled gradients from a loss scaler, and skips overflows itself.
        if norm is not None and not hasattr(optimizer.torch, "found_inf"):
            self._metrics[f"grad_norm/{name}"] = size = float(norm)
            if not math.isfinite(size):
                # An optimizer leaves alone the weights that have no gradient.
                for weight in optimizer.parameters:
                    weight.grad = None
                self._withheld.append(name)
                return
        self._stepped = True
        self._changed_rates.enter_context(optimizer.rates_times(self._rate_factor))

    def _after_step(self, *_: object) -> None:
        self._changed_rates.close()
