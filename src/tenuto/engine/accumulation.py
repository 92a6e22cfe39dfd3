"""One phase's gradient over a window, weighted so that it equals one large batch's."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from tenuto.engine.context import Flags, MicroBatch, counted, merge_flags
from tenuto.engine.precision import Hardware
from tenuto.engine.recipe import Phase
from tenuto.engine.replay import BufferSlot, Moment
from tenuto.errors import RecipeError


class Accumulator:
    """Sums the gradients of one phase, apart from those of every other.

    A loss's weight in a micro-batch is its count there over its total in the window. That total
    is needed before the first backward pass, but a skip or a count found by the forward pass
    can change it. So the accumulator assumes the window's totals, and corrects them afterwards:
    by one factor where that is exact, else by replaying the window.
    """

    def __init__(
        self,
        phase: Phase,
        parameters: Sequence[nn.Parameter],
        window: Sequence[MicroBatch],
        hardware: Hardware,
        buffers: list[BufferSlot],
        scale: float,
    ) -> None:
        self.phase = phase
        self.parameters = parameters
        self.scale = scale
        self.flags: Flags = {}
        self.counts: dict[str, float] = defaultdict(float)
        self._window = window
        self._hardware = hardware
        self._buffers = buffers
        self._gradients: list[Tensor | None] = [None] * len(parameters)
        self._sums: dict[str, Tensor] = {}
        self._assumed_totals: dict[str, float] = {}
        self._moments: list[Moment] = []

    def add(self, micro_batch: MicroBatch, *, keep_graph: bool) -> None:
        self._forward_and_backward(micro_batch, keep_graph, replay_of=None)

    def settle(self) -> None:
        """Make the weighting exact. Call it after the last `add`, before any optimizer steps."""
        factors = self._correction_factors()
        if all(math.isclose(factor, factors[0], rel_tol=1e-9) for factor in factors):
            return
        self._assumed_totals = {name: self.counts[name] for name in self._assumed_totals}
        self._gradients = [None] * len(self.parameters)
        self._sums.clear()
        self.counts.clear()
        for micro_batch, moment in zip(self._window, self._moments, strict=True):
            self._forward_and_backward(micro_batch, keep_graph=False, replay_of=moment)
            micro_batch.drop_graphs()

    def install_gradients(self) -> None:
        """Put the window's true, unscaled gradient into `.grad`."""
        factor = next(iter(self._correction_factors()), 1.0) / self.scale
        present = [gradient for gradient in self._gradients if gradient is not None]
        if present and factor != 1.0:
            torch._foreach_mul_(present, factor)
        self._hand_over()

    def means(self) -> Mapping[str, Tensor]:
        return {name: total / self.counts[name] for name, total in self._sums.items()}

    def _correction_factors(self) -> list[float]:
        return [total / self.counts[name] for name, total in self._assumed_totals.items()]

    def _forward_and_backward(
        self, micro_batch: MicroBatch, keep_graph: bool, replay_of: Moment | None
    ) -> None:
        context = micro_batch.context_for(self.phase)
        if replay_of is None and len(self._window) > 1:
            self._moments.append(Moment(self._buffers, self._hardware.device))
        with replay_of.replayed() if replay_of else nullcontext(), self._hardware.autocast():
            losses = self.phase.loss(context)
        if losses is None:
            return
        merge_flags(self.flags, context.flags)
        terms = []
        user = f"Phase {self.phase.name!r}"
        for name, (loss, count) in counted(losses, micro_batch.counts, user).items():
            value = loss.value.float()
            self._sums[name] = self._sums.get(name, 0.0) + value.detach() * count
            self.counts[name] += count
            if loss.weight:
                if name not in self._assumed_totals:
                    self._assumed_totals[name] = (
                        sum(other.counts[loss.per] for other in self._window)
                        if loss.count is None
                        else count * len(self._window)
                    )
                terms.append(value * (loss.weight * count / self._assumed_totals[name]))
        if terms:
            self._backward(sum(terms[1:], terms[0]), keep_graph)

    def _backward(self, objective: Tensor, keep_graph: bool) -> None:
        self._hand_over()
        if objective.requires_grad:
            # `inputs` keeps the pass away from every weight that this phase does not own.
            torch.autograd.backward(
                objective * self.scale, inputs=self.parameters, retain_graph=keep_graph
            )
        self._gradients = [weight.grad for weight in self.parameters]
        for weight in self.parameters:
            weight.grad = None
        if all(gradient is None for gradient in self._gradients):
            raise RecipeError(
                f"The losses of phase {self.phase.name!r} depend on no weight of its optimizers. "
                "Take shared values through `uses`, not `reads`, or return None to skip a batch."
            )

    def _hand_over(self) -> None:
        for weight, gradient in zip(self.parameters, self._gradients, strict=True):
            weight.grad = gradient
        self._gradients = []
