"""One step of a stage: its phases in their order, over this rank's share of a window."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenuto.engine import memory
from tenuto.engine.accumulation import Accumulator, Window, added
from tenuto.engine.backward import Backward
from tenuto.engine.context import MicroBatch
from tenuto.engine.distributed import ALONE, Ranks
from tenuto.engine.optimizers import RunningOptimizer
from tenuto.engine.precision import Hardware
from tenuto.engine.recipe import Phase, Recipe, Stage
from tenuto.engine.reduction import Reduction
from tenuto.engine.replay import Moment, in_training, saved_buffers
from tenuto.engine.self_stepping import WatchedUpdate
from tenuto.engine.stepping import PhaseResult, apply
from tenuto.errors import StaleGraphError, listed

logger = logging.getLogger(__name__)

_STALE_GRAPH_WORDS = ("modified by an inplace operation", "through the graph a second time")


@dataclass(frozen=True)
class StepResult:
    """`totals` are the step's counts over all ranks, and `start` the moment before it.

    `most_items` is the size that micro-batches were held to, after any splitting for memory.
    """

    phases: list[PhaseResult]
    totals: Mapping[str, float]
    start: Moment
    most_items: int | None


class StageUpdater:
    """Runs the steps of one stage."""

    def __init__(
        self,
        recipe: Recipe,
        stage: Stage,
        optimizers: Mapping[str, RunningOptimizer],
        hardware: Hardware,
        most_items: int | None,
    ) -> None:
        self.recipe = recipe
        self.most_items = most_items
        self._stage = stage
        self._optimizers = optimizers
        self._hardware = hardware
        self._saved_buffers = saved_buffers(recipe.parts.values())
        self._buffers = self._saved_buffers
        self._backward = Backward(recipe.parts.values())
        self._verified_values: set[str] = set()
        self._plans: dict[str, tuple[list[int], list[int]]] = {}

    def step(
        self,
        batches: Sequence[Any],
        step: int,
        stage_step: int,
        rate_factor: float | None,
        ranks: Ranks = ALONE,
    ) -> StepResult:
        """With no `rate_factor` it is a dry run: no optimizer moves, and losses are not scaled."""
        waiting = [phase for phase in self._stage.phases if stage_step % phase.every == 0]
        totals = added(ranks.share("counts", added(map(self.recipe.count, batches))))
        # Callbacks may have changed the layers' modes since the last step.
        self._buffers = in_training(self._saved_buffers)
        start = Moment(self._buffers, self._hardware.device)
        most_items, window = self.most_items, None
        results: list[PhaseResult] = []
        if waiting and waiting[0].steps_itself:
            results.append(self._watch(waiting.pop(), batches, step, rate_factor, ranks))
        # They outlast a pass that is repeated, so that no rank sends a bucket twice.
        reductions = {phase.name: self._reduction(phase, ranks) for phase in waiting}
        while waiting:
            now = waiting if self._stage.order == "simultaneous" else waiting[:1]
            before = Moment(self._buffers, self._hardware.device) if results else start
            try:
                if window is None:
                    pieces = memory.split(self.recipe, batches, most_items)
                    window = self._window(pieces, waiting, step, totals, ranks)
                accumulators = self._accumulate(
                    now, waiting[len(now) :], window, reductions, rate_factor, results
                )
            except Exception as error:
                if not memory.is_out_of_memory(error):
                    raise
                most_items, window = self._halved(batches, most_items, step), None
            if window is None:
                # Only here, past the handler, has the failed pass let go of its tensors.
                memory.release(self._hardware.device)
                before.restore_buffers()
                continue
            results += self._update(accumulators, rate_factor)
            # They hold the window, whose graphs a later split must be able to free.
            del accumulators
            waiting = waiting[len(now) :]
        start.restore_buffers(only_spoiled=all(each.outcome != "skipped" for each in results))
        ranks.copy_from_first([getattr(layer, name) for layer, name in self._buffers])
        return StepResult(results, totals, start, most_items)

    def _watch(
        self,
        phase: Phase,
        batches: Sequence[Any],
        step: int,
        rate_factor: float | None,
        ranks: Ranks,
    ) -> PhaseResult:
        # Such a phase has no dry run.
        if rate_factor is None or not batches:
            return PhaseResult(phase.name, "idle")
        update = WatchedUpdate(phase, self._optimizers, self._hardware, ranks, rate_factor)
        return update.run(batches[0], step)

    def _update(
        self, accumulators: list[Accumulator], rate_factor: float | None
    ) -> list[PhaseResult]:
        for accumulator in accumulators:
            accumulator.send_the_rest()
        for accumulator in accumulators:
            accumulator.settle()
            weights = list(map(id, accumulator.parameters))
            self._plans[accumulator.phase.name] = weights, accumulator.plan
        return [apply(each, self._optimizers, self._hardware, rate_factor) for each in accumulators]

    def _reduction(self, phase: Phase, ranks: Ranks) -> Reduction:
        owners = [self._optimizers[name] for name in phase.optimizers]
        weights = [w for owner in owners for w in owner.parameters if w.requires_grad]
        # A callback may have frozen or added weights since the plan was made.
        planned_for, plan = self._plans.get(phase.name, ([], []))
        is_valid = ranks.size > 1 and planned_for == list(map(id, weights))
        return Reduction(ranks, weights, plan if is_valid else [])

    def _window(
        self,
        pieces: Sequence[Any],
        phases: Sequence[Phase],
        step: int,
        totals: Mapping[str, float],
        ranks: Ranks,
    ) -> Window:
        replayable = len(pieces) > 1 or ranks.size > 1
        micro_batches = [
            MicroBatch(
                piece,
                self.recipe,
                self._hardware,
                step=step,
                graphs_needed=self._graphs_used_by(phases),
                replayable=replayable,
                verified=self._verified_values,
            )
            for piece in pieces
        ]
        buffers = self._buffers if replayable else None
        return Window(micro_batches, totals, ranks, self._hardware, buffers, self._backward)

    def _halved(self, batches: Sequence[Any], most_items: int | None, step: int) -> int:
        largest = max(memory.items_in(self.recipe, batch) for batch in batches)
        size = min(largest, most_items or largest)
        if size == 1:
            raise memory.BatchTooLargeError(
                f"Out of memory in stage {self._stage.name}, on a batch that cannot be split "
                "further. Use a smaller batch_size, shorter clips, half precision, or a device "
                "with more memory."
            )
        logger.warning("Step %d: out of memory with %d items at once; splitting.", step + 1, size)
        return math.ceil(size / 2)

    def _graphs_used_by(self, phases: Sequence[Phase]) -> set[str]:
        return {name for phase in phases for name in self.recipe.needed_by(phase, with_graph=True)}

    def _accumulate(
        self,
        phases: Sequence[Phase],
        later: Sequence[Phase],
        window: Window,
        reductions: Mapping[str, Reduction],
        rate_factor: float | None,
        done: Sequence[PhaseResult],
    ) -> list[Accumulator]:
        scales_loss = self._hardware.precision == "fp16" and rate_factor is not None
        accumulators = []
        for phase in phases:
            optimizers = [self._optimizers[name] for name in phase.optimizers]
            scale = min(owner.scale.value for owner in optimizers) if scales_loss else 1.0
            accumulators.append(Accumulator(phase, reductions[phase.name], window, scale))
        # One micro-batch's graph can wait for a later phase. Several would not fit.
        later = later if len(window.micro_batches) == 1 else []
        for micro_batch in window.micro_batches:
            for index, accumulator in enumerate(accumulators):
                needed_later = self._graphs_used_by([*phases[index + 1 :], *later])
                needed_now = self._graphs_used_by([accumulator.phase])
                try:
                    accumulator.add(micro_batch, keep_graph=bool(needed_now & needed_later))
                except RuntimeError as error:
                    earlier = [each.phase for each in done] + [each.name for each in phases[:index]]
                    if earlier and any(words in str(error) for words in _STALE_GRAPH_WORDS):
                        raise self._stale_graph(accumulator.phase, earlier) from error
                    raise
                micro_batch.drop_graphs(keep=needed_later)
        return accumulators

    def _stale_graph(self, phase: Phase, earlier: Sequence[str]) -> StaleGraphError:
        return StaleGraphError(
            f"In stage {self._stage.name!r}, phase {phase.name!r} runs backward through a graph "
            f"that phase {listed([repr(name) for name in earlier], separator=' or ')} has already "
            f"used or changed. Compute it inside {phase.name!r}, or declare it as a shared value."
        )
