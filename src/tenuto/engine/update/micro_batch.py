"""The batches of one step, and the shared values that are computed from each."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tenuto.engine.recipe.context import Context, Flags, merge_flags
from tenuto.engine.recipe.declarations import Phase, Recipe, Shared
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.runtime.replay import Moment, changing_buffers
from tenuto.engine.runtime.tensors import leaves_behind, map_tensors, to_device
from tenuto.errors import RecipeError


@dataclass(frozen=True)
class Window:
    """This rank's batches of one step. `totals` are the step's counts over all ranks."""

    batches: Sequence[Any]
    step: int
    totals: Mapping[str, float]
    start: Moment
    ranks: Ranks
    hardware: Hardware

    def now(self) -> Moment:
        return Moment(self.start.slots, self.hardware.device)


@dataclass
class _Computed:
    detached: Any
    flags: Flags
    moment: Moment | None
    live: Any
    has_graph: bool


class MicroBatch:
    """One micro-batch during one step. It computes each shared value at its first use.

    Graphs take most of the memory, so in a window of several micro-batches they are dropped
    between phases and rebuilt by replay. Detached values last for the whole step.
    """

    def __init__(
        self,
        batch: Any,
        recipe: Recipe,
        window: Window,
        *,
        graphs_needed: Collection[str],
        replayable: bool,
        verified: set[str],
    ) -> None:
        self.counts = recipe.count(batch)
        self.batch = to_device(batch, window.hardware.device)
        self._recipe = recipe
        self._hardware = window.hardware
        self._step = window.step
        self._graphs_needed = graphs_needed
        self.replayable = replayable
        self._verified = verified
        self._computed: dict[str, _Computed] = {}

    def context_for(self, user: Phase | Shared, *, with_graph: bool = True) -> Context:
        values = {name: self._value(name, with_graph=False) for name in user.reads}
        values |= {name: self._value(name, with_graph=with_graph) for name in user.uses}
        context = Context(self.batch, self._step, values)
        for name in values:
            merge_flags(context.flags, self._computed[name].flags)
        return context

    def drop_graphs(self, keep: Collection[str] = ()) -> None:
        for name, computed in self._computed.items():
            if name not in keep:
                computed.live, computed.has_graph = None, False

    def _value(self, name: str, *, with_graph: bool) -> Any:
        known = self._computed.get(name)
        if known is None or (with_graph and not known.has_graph):
            known = self._computed[name] = self._compute(name, known.moment if known else None)
        return known.live if with_graph else known.detached

    def _compute(self, name: str, replay_of: Moment | None) -> _Computed:
        shared = self._recipe.shared[name]
        # Also in a first pass whose graph will be dropped: some kernels draw other noise
        # without gradients, and the replay would then differ.
        with_graph = name in self._graphs_needed
        context = self.context_for(shared, with_graph=with_graph)
        moment = replay_of
        if moment is None and with_graph and self.replayable:
            modules = [self._recipe.parts[part] for part in shared.parts]
            moment = Moment(changing_buffers(modules), self._hardware.device)
        with (
            replay_of.replayed() if replay_of else nullcontext(),
            torch.set_grad_enabled(with_graph),
            self._hardware.autocast(),
        ):
            value = shared.compute(context)
        if with_graph and value is not None and name not in self._verified:
            self._verify_parts(name, value)
        return _Computed(
            map_tensors(value, Tensor.detach), context.flags, moment, value, with_graph
        )

    def _verify_parts(self, name: str, value: Any) -> None:
        """The check for stale graphs trusts `Shared.parts`, so hold it against the real graph."""
        recipe = self._recipe
        sources = {name} | recipe.needed_by(recipe.shared[name], with_graph=True)
        declared = {part for source in sources for part in recipe.shared[source].parts}
        leaves = leaves_behind(value)
        for part in sorted(recipe.parts.keys() - declared):
            if any(id(weight) in leaves for weight in recipe.parts[part].parameters()):
                raise RecipeError(f"Shared value {name!r} runs {part!r}. Add it to its `parts`.")
        self._verified.add(name)
