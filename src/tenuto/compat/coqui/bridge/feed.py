"""A model's train loader as the engine's data.

The loader draws from the global generators just as it does under Coqui, so that the same seed
gives the same training. Their state before its order is drawn is kept, to draw it again.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from tenuto.compat.coqui.bridge.sharding import CPU, Shard, leaves
from tenuto.engine import Portion
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.randomness import RandomState
from tenuto.engine.runtime.replay import Moment
from tenuto.errors import InputError


class Batch:
    """One batch on its way through a step. The engine does not look inside."""

    def __init__(self, content: Any, index: int, of: int, loader_seconds: float) -> None:
        self.content = content
        self.index, self.of = index, of
        self.loader_seconds, self.step_seconds = loader_seconds, 0.0
        self.items = _count_items(content)
        # `total_steps_done` at this batch, from when it has begun.
        self.number: int | None = None
        # A copy of `content` that the hooks may change, as they pass from index to index.
        self.passed: Any = None
        self.rates: dict[str, float] = {}
        # By optimizer index.
        self.losses: dict[int, dict[str, Any]] = {}
        self.outputs: dict[int, Any] = {}
        self.moments: dict[int, Moment] = {}


def _count_items(content: Any) -> int:
    """The most common first dimension."""
    arrays = (leaf for leaf in leaves(content) if isinstance(leaf, Tensor | np.ndarray))
    lengths = Counter(len(array) for array in arrays if array.ndim and len(array))
    return lengths.most_common(1)[0][0] if lengths else 1


class Feed:
    """The engine sees all ranks' batches as one order, in which the ranks take turns."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._shard: Shard | None = None
        self._length = 0
        self._given: list[Batch] = []
        self._before_loader: RandomState | None = None
        self._before_epoch: tuple[int, RandomState] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"loader": self._before_loader, "epoch": self._before_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._before_loader, self._before_epoch = state["loader"], state["epoch"]

    def build_loader(self, build: Callable[[], Any]) -> Any:
        """The first loader after a resume is shuffled as the one that the run had."""
        recorded = self._before_loader if self._shard is None else None
        with self._drawing_as_from(recorded) as self._before_loader:
            return build()

    def begin_epoch(self, loader: Any | None) -> None:
        """Without a loader, the epoch is empty."""
        self._given, self._length = [], 0
        if loader is not None:
            if self._shard is None or self._shard.loader is not loader:
                self._shard = Shard(loader, self._ranks)
            if not (length := self._shard.length()):
                raise InputError("The train loader has no batch. Check its samples.")
            self._length = length

    def forget_order(self) -> None:
        self._before_epoch = None

    def take_window(self) -> list[Batch]:
        """The batches that the engine has loaded since the last call."""
        window, self._given = self._given, []
        return window

    def __len__(self) -> int:
        return self._length * self._ranks.size

    def largest(self) -> Any:
        raise NotImplementedError("Only a rehearsal asks for this, and Coqui's runs have none.")

    def batches(self, portion: Portion) -> Iterator[Batch]:
        assert self._shard
        start, began = portion.start // portion.stride, time.monotonic()
        order, recorded = self._before_epoch or (None, None)
        self._shard.set_epoch(portion.epoch + 1_000_003 * portion.order)
        with self._drawing_as_from(recorded if order == portion.order else None) as before:
            self._before_epoch = (portion.order, before)
            contents = self._shard.evened(self._length)
            # A loader draws its order with its first batch.
            head = list(islice(contents, start, max(start, 1)))
        for index, content in enumerate(chain(head, contents), start):
            self._given.append(Batch(content, index, self._length, time.monotonic() - began))
            yield self._given[-1]
            began = time.monotonic()

    @contextmanager
    def _drawing_as_from(self, recorded: RandomState | None) -> Iterator[RandomState]:
        """Every rank draws the same: what the first draws now, or drew from `recorded`."""
        state = recorded or self._ranks.share("draws", randomness.capture(CPU))[0]
        if recorded is None and self._ranks.is_first:
            yield state
            return
        with randomness.isolated(CPU):
            randomness.restore(state, CPU)
            yield state
