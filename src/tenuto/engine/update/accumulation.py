"""One phase's gradient over a window and over ranks, weighted to equal one large batch's."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tenuto.engine.recipe.context import Flags, counted, merge_flags
from tenuto.engine.recipe.declarations import Phase
from tenuto.engine.runtime.replay import Moment
from tenuto.engine.update.micro_batch import MicroBatch, Window
from tenuto.engine.update.optimizers import RunningOptimizer
from tenuto.engine.update.reduction import Reduction
from tenuto.errors import RecipeError


def added(counts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for each in counts:
        totals.update(each)
    return dict(totals)


@dataclass(frozen=True)
class _Report:
    """What a rank tells the others. `reached` is in the order that its gradients became ready."""

    counts: Mapping[str, float]
    assumed_totals: dict[str, float]
    flags: list[str]
    reached: list[int]
    is_stale: bool


# Takes the objective, the weights that are to get its gradient, and whether to keep the graph.
Backward = Callable[[Tensor, Sequence[nn.Parameter], bool], None]


class PhaseGradient:
    """Sums the gradients of one phase, apart from those of every other.

    A loss's weight in a micro-batch is its count there over its total in the step. That total
    is needed before the first backward pass, but a skip or a count found by the forward pass
    can change it. So this assumes the step's totals, and corrects them afterwards:
    by one factor where that is exact, else by replaying the window.
    """

    def __init__(
        self,
        phase: Phase,
        optimizers: Mapping[str, RunningOptimizer],
        window: Window,
        micro_batches: Sequence[MicroBatch],
        reduction: Reduction,
        backward: Backward,
    ) -> None:
        self.phase, self.optimizers, self.device = phase, optimizers, window.hardware.device
        self.is_scaled = window.hardware.precision == "fp16"
        self.scale = min(each.scale.value for each in optimizers.values()) if self.is_scaled else 1
        self.flags: Flags = {}
        self.means: dict[str, Tensor] = {}
        self._window, self._micro_batches = window, micro_batches
        self._reduction, self._run_backward = reduction, backward
        self._weights = reduction.parameters
        self._gradients: list[Tensor | None] = [None] * len(self._weights)
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, float] = {}
        self._assumed_totals: dict[str, float] = {}
        self._correction = 1.0
        self._moments: list[Moment] = []
        reduction.begin_again()

    def add(self, micro_batch: MicroBatch, *, keep_graph: bool) -> None:
        is_last = micro_batch is self._micro_batches[-1]
        with self._reduction.during_the_last_backward() if is_last else nullcontext():
            self._forward_and_backward(micro_batch, keep_graph, replay_of=None)
        if is_last:
            self.send_the_rest()

    def send_the_rest(self) -> None:
        self._reduction.flush(self._gradients)

    def reduce(self) -> None:
        """Give every rank the step's sums, means and flags, before any optimizer steps."""
        ranks = self._window.ranks
        reached = [index for index, each in enumerate(self._gradients) if each is not None]
        own = _Report(
            self._counts,
            self._assumed_totals,
            list(self.flags),
            sorted(reached, key=lambda index: self._reduction.ready.get(index, math.inf)),
            self._reduction.is_stale,
        )
        reports = ranks.share(self.phase.name, own)
        totals = added(report.counts for report in reports)
        factors = [assumed / totals[name] for name, assumed in self._assumed_totals.items()]
        if not all(math.isclose(factor, factors[0], rel_tol=1e-9) for factor in factors):
            self._replay_with(totals)
        elif factors:
            self._correction = factors[0]
        if ranks.size > 1:
            # Ranks differ in their corrections, but not in their loss scale.
            self._multiply(self._correction)
            self._correction = 1.0
            self._add_up(reports, totals)
        self.means = {name: self._sums[name] / total for name, total in totals.items()}

    def unscale(self) -> None:
        self._multiply(self._correction / self.scale)

    @contextmanager
    def on_the_weights(self) -> Iterator[None]:
        """Inside the block, and only there, the gradient is the weights' `.grad`."""
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        self._gradients = []
        try:
            yield
        finally:
            self._gradients = [weight.grad for weight in self._weights]
            for weight in self._weights:
                weight.grad = None

    def _multiply(self, factor: float) -> None:
        present = [gradient for gradient in self._gradients if gradient is not None]
        if present and factor != 1.0:
            torch._foreach_mul_(present, factor)

    def _add_up(self, reports: Sequence[_Report], totals: Mapping[str, float]) -> None:
        """A rank adds zeros for whatever it skipped, so that all join the same reductions."""
        order = list(dict.fromkeys(index for report in reports for index in report.reached))
        stale = any(
            report.is_stale or not report.assumed_totals.items() <= totals.items()
            for report in reports
        )
        self._reduction.finish(self._gradients, order, stale)
        zero = torch.zeros((), device=self.device)
        flags = sorted({name for report in reports for name in report.flags})
        self._sums = {name: zero + self._sums.get(name, 0) for name in totals}
        self.flags = {name: zero + self.flags.get(name, 0) for name in flags}
        self._window.ranks.add_up([*self._sums.values(), *self.flags.values()])

    def _replay_with(self, totals: Mapping[str, float]) -> None:
        self._assumed_totals = {name: totals[name] for name in self._assumed_totals}
        self._gradients = [None] * len(self._weights)
        self._sums, self._counts = {}, {}
        for micro_batch, moment in zip(self._micro_batches, self._moments, strict=True):
            self._forward_and_backward(micro_batch, keep_graph=False, replay_of=moment)
            micro_batch.drop_graphs()

    def _forward_and_backward(
        self, micro_batch: MicroBatch, keep_graph: bool, replay_of: Moment | None
    ) -> None:
        window, context = self._window, micro_batch.context_for(self.phase)
        if replay_of is None and micro_batch.replayable:
            self._moments.append(window.now())
        with replay_of.replayed() if replay_of else nullcontext(), window.hardware.autocast():
            losses = self.phase.loss(context)
        if losses is None:
            return
        merge_flags(self.flags, context.flags)
        terms = []
        user = f"Phase {self.phase.name!r}"
        for name, (loss, count) in counted(losses, micro_batch.counts, user).items():
            value = loss.value.float()
            self._sums[name] = self._sums.get(name, 0.0) + value.detach() * count
            self._counts[name] = self._counts.get(name, 0.0) + count
            if loss.weight:
                guess = count * len(self._micro_batches) * window.ranks.size
                assumed = window.totals[loss.per] if loss.count is None else guess
                total = self._assumed_totals.setdefault(name, assumed)
                terms.append(value * (loss.weight * count / total))
        if terms:
            self._backward(sum(terms[1:], terms[0]), keep_graph)

    def _backward(self, objective: Tensor, keep_graph: bool) -> None:
        if objective.requires_grad:
            with self.on_the_weights():
                self._run_backward(objective * self.scale, self._weights, keep_graph)
        if all(gradient is None for gradient in self._gradients):
            raise RecipeError(
                f"The losses of phase {self.phase.name!r} depend on no weight of its optimizers. "
                "Take shared values through `uses`, not `reads`, or return None to skip a batch."
            )
