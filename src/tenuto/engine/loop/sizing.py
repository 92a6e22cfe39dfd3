"""How many items of a stage's largest batch fit in one forward pass."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenuto.engine.runtime import memory
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.updater import Updater

# Of what a GPU has free. The rest is for fragments, and for shapes that the rehearsal did not meet.
_SHARE_FOR_A_STEP = 0.93
# A weight that learns has a gradient and, with Adam, two moments.
_COPIES_OF_WHAT_LEARNS = 3
_BACKWARD_OVERHEAD = 1.3


@dataclass(frozen=True)
class Sizing:
    """`window` is the batches of a step. Training's state must be put back afterwards."""

    updater: Updater
    state: TrainingState
    window: Sequence[Any]
    memory_gb: float | None

    def most_items(self) -> int | None:
        """None if a whole batch fits."""
        device, items = self.state.hardware.device, self.updater.recipe.items_in(self.window[0])
        usable = memory.usable_bytes(device)
        if device.type == "cpu":
            most = self._estimated(items, self.memory_gb * 1e9 if self.memory_gb else usable)
        else:
            most = self._tried(
                items, min((self.memory_gb or math.inf) * 1e9, usable * _SHARE_FOR_A_STEP)
            )
        return None if most >= items else most

    def _tried(self, items: int, limit: float) -> int:
        """A GPU's allocator is held to `limit`, and says itself whether a size's peak is within."""
        if items == 1:
            return items
        # An optimizer makes its moments at its first step, and they must be there to count.
        self.updater.step(self._rows(1), self.state.progress.step, 0, rate_factor=0.0)
        sizes = sorted({math.ceil(items / pieces) for pieces in range(2, items)}, reverse=True)
        with memory.capped(self.state.hardware.device, limit):
            if self._fits(items):
                return items
            return [*sizes, 1][bisect_left(sizes, True, key=self._fits)]

    def _fits(self, most_items: int) -> bool:
        dry = self.updater.dry(splits=False)
        dry.most_items = most_items
        fits = memory.if_it_fits(partial(dry.step, self.window, self.state.progress.step, 0))
        if fits is None:
            memory.release(self.state.hardware.device)
        return fits is not None

    def _estimated(self, items: int, limit: float) -> int:
        """A CPU cannot safely try, so the activations of one item and of two are extrapolated."""
        if items <= 2:
            return items
        one, two = self._activation_bytes(1), self._activation_bytes(2)
        each = max(two - one, 1) * _BACKWARD_OVERHEAD
        return max(math.floor((limit - self._lasting_bytes() - max(one - each, 0)) / each), 1)

    def _activation_bytes(self, items: int) -> int:
        activations = memory.Activations(self.state.weights().values())
        with activations.counting():
            self.updater.dry().step(self._rows(items), self.state.progress.step, 0)
        return activations.peak_bytes

    def _lasting_bytes(self) -> int:
        """The weights, and what is kept for those that learn now or did in an earlier stage."""
        in_use = {name for phase in self.updater.stage.phases for name in phase.optimizers}
        learning = [
            weight
            for name, optimizer in self.state.optimizers.items()
            for weight in optimizer.parameters
            if (name in in_use and weight.requires_grad) or weight in optimizer.torch.state
        ]
        weights = sum(tensor.nbytes for tensor in self.state.weights().values())
        return weights + _COPIES_OF_WHAT_LEARNS * sum(weight.nbytes for weight in learning)

    def _rows(self, count: int) -> list[Any]:
        return [self.updater.recipe.select(self.window[0], [0] * count)]
