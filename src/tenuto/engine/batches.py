"""Where micro-batches come from, and how they are grouped into accumulation windows."""

from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import torch

from tenuto.engine import randomness
from tenuto.engine.tensors import tensors_in
from tenuto.errors import RecipeError


@runtime_checkable
class EpochBatches(Protocol):
    """A source that can begin anywhere in any epoch, so a resumed run loads nothing twice."""

    def __len__(self) -> int: ...

    def epoch(self, number: int, start: int) -> Iterator[Any]:
        """The micro-batches of epoch `number` from index `start` on, the same on every call."""


class SizedIterable(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...


Batches = EpochBatches | SizedIterable


def count_items(batch: Any) -> dict[str, float]:
    """The default count: the length of the batch's first tensor."""
    tensors = [tensor for tensor in tensors_in(batch) if tensor.ndim]
    if not tensors:
        raise RecipeError("A batch holds no tensor to count. Give the recipe a `count` function.")
    return {"items": len(tensors[0])}


def epoch_of(data: Batches, number: int, start: int, seed: int) -> Generator[Any, None, None]:
    if isinstance(data, EpochBatches):
        yield from data.epoch(number, start)
        return
    # A DataLoader draws its order with its first batch. Seeding that draw by the epoch gives a
    # resumed run the same order, and reading up to `start` here leaves training's noise alone.
    with randomness.isolated(torch.device("cpu"), seed + number + 1):
        batches = iter(data)
        head = list(islice(batches, start, max(start, 1)))
    yield from head
    yield from batches


def windows(batches: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """Lists of `size` micro-batches; the last may be shorter."""
    while window := list(islice(batches, size)):
        yield window
