"""The forward and backward passes of one step, and repeating them when memory runs out."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from tenuto.engine.recipe.declarations import Phase, Recipe, Stage
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.tensors import has_reentrant_checkpoint
from tenuto.engine.update.accumulation import PhaseGradient
from tenuto.engine.update.micro_batch import MicroBatch, Window
from tenuto.engine.update.optimizers import RunningOptimizer
from tenuto.engine.update.reduction import Reduction, SendingOrder
from tenuto.errors import StaleGraphError, listed

logger = logging.getLogger(__name__)

_STALE_GRAPH_WORDS = ("modified by an inplace operation", "through the graph a second time")


@dataclass(frozen=True)
class StageSetup:
    """What all steps of a stage work with, and what one of them finds out for the next."""

    recipe: Recipe
    stage: Stage
    optimizers: Mapping[str, RunningOptimizer]
    verified_values: set[str] = field(default_factory=set)
    is_reentrant: dict[str, bool] = field(default_factory=dict)
    orders: dict[str, SendingOrder] = field(default_factory=lambda: defaultdict(SendingOrder))

    def optimizers_of(self, phase: Phase) -> dict[str, RunningOptimizer]:
        return {name: self.optimizers[name] for name in phase.optimizers}

    def graphs_used_by(self, phases: Sequence[Phase]) -> set[str]:
        return {name for phase in phases for name in self.recipe.needed_by(phase, with_graph=True)}

    def backward(
        self, phase: str, objective: Tensor, own: Sequence[nn.Parameter], keep_graph: bool
    ) -> None:
        """Leaves gradients on the phase's `own` weights only."""
        if phase not in self.is_reentrant:
            self.is_reentrant[phase] = has_reentrant_checkpoint(objective)
        if not self.is_reentrant[phase]:
            torch.autograd.backward(objective, inputs=own, retain_graph=keep_graph)
            return
        # Reentrant activation checkpointing refuses `inputs`, so the others' are thrown away.
        try:
            torch.autograd.backward(objective, retain_graph=keep_graph)
        finally:
            every = {weight for part in self.recipe.parts.values() for weight in part.parameters()}
            for weight in every.difference(own):
                weight.grad = None


class Passes:
    """Of the phases that are `due` in one step, in micro-batches of at most `most_items`."""

    def __init__(
        self, setup: StageSetup, window: Window, due: Sequence[Phase], most_items: int | None
    ) -> None:
        self.most_items = most_items
        self._setup, self._window = setup, window
        self._done: list[Phase] = []
        self._waiting = list(due)
        self._micro_batches: list[MicroBatch] = []
        # They outlast a pass that is repeated, so that no rank sends a bucket twice.
        self._reductions = {phase.name: self._reduction(phase) for phase in due}

    def backward(self, phases: Sequence[Phase]) -> list[PhaseGradient]:
        """This rank's gradient for each of the next phases, already on its way to the others."""
        setup = self._setup
        micro_batches = self._micro_batches = self._micro_batches or self._split()
        gradients = [self._empty_gradient(phase) for phase in phases]
        # One micro-batch's graph can wait for a later phase. Several would not fit.
        waiting = self._waiting if len(micro_batches) == 1 else phases
        for micro_batch in micro_batches:
            for index, gradient in enumerate(gradients):
                needed_now = setup.graphs_used_by([gradient.phase])
                needed_later = setup.graphs_used_by(waiting[index + 1 :])
                with self._naming_stale_graphs(gradient.phase, [*self._done, *phases[:index]]):
                    gradient.add(micro_batch, keep_graph=bool(needed_now & needed_later))
                micro_batch.drop_graphs(keep=needed_later)
        # A rank without a batch has sent nothing yet.
        for gradient in gradients:
            gradient.send_the_rest()
        self._done += phases
        del self._waiting[: len(phases)]
        return gradients

    def _reduction(self, phase: Phase) -> Reduction:
        owners = self._setup.optimizers_of(phase).values()
        weights = [w for owner in owners for w in owner.parameters if w.requires_grad]
        return Reduction(self._window.ranks, weights, self._setup.orders[phase.name])

    def _empty_gradient(self, phase: Phase) -> PhaseGradient:
        return PhaseGradient(
            phase,
            self._setup.optimizers_of(phase),
            self._window,
            self._micro_batches,
            self._reductions[phase.name],
            partial(self._setup.backward, phase.name),
        )

    def _split(self) -> list[MicroBatch]:
        setup, window = self._setup, self._window
        pieces = [p for batch in window.batches for p in setup.recipe.split(batch, self.most_items)]
        return [
            MicroBatch(
                piece,
                setup.recipe,
                window,
                graphs_needed=setup.graphs_used_by(self._waiting),
                replayable=len(pieces) > 1 or window.ranks.size > 1,
                verified=setup.verified_values,
            )
            for piece in pieces
        ]

    @contextmanager
    def _naming_stale_graphs(self, phase: Phase, earlier: Sequence[Phase]) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not (earlier and any(words in str(error) for words in _STALE_GRAPH_WORDS)):
                raise
            names = listed([repr(each.name) for each in earlier], separator=" or ")
            raise StaleGraphError(
                f"In stage {self._setup.stage.name!r}, phase {phase.name!r} runs backward through "
                f"a graph that phase {names} has already used or changed. Compute it inside "
                f"{phase.name!r}, or declare it as a shared value."
            ) from error


class PassesThatFit(Passes):
    """Passes that run out of memory begin again, in micro-batches of half the size."""

    def backward(self, phases: Sequence[Phase]) -> list[PhaseGradient]:
        before = self._window.now() if self._done else self._window.start
        while (gradients := memory.if_it_fits(partial(super().backward, phases))) is None:
            self.most_items, self._micro_batches = self._halved(), []
            memory.release(self._window.hardware.device)
            before.restore_buffers()
        return gradients

    def _halved(self) -> int:
        largest = max(map(self._setup.recipe.items_in, self._window.batches))
        size = min(largest, self.most_items or largest)
        if size == 1:
            raise memory.BatchTooLargeError(
                f"Out of memory in stage {self._setup.stage.name}, on a batch that cannot be split "
                "further. Use a smaller batch_size, shorter clips, half precision, or a device "
                "with more memory."
            )
        step = self._window.step + 1
        logger.warning("Step %d: out of memory with %d items at once; splitting.", step, size)
        return math.ceil(size / 2)
