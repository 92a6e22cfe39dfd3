"""Where batches come from, and how they are dealt to ranks, steps and micro-batches."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.tensors import map_tensors, tensors_in
from tenuto.errors import RecipeError

_BATCHES_SEARCHED = 64


@dataclass(frozen=True)
class Portion:
    """Batches `start`, `start + stride` and so on of an epoch. Another `order` reshuffles it."""

    epoch: int = 0
    start: int = 0
    stride: int = 1
    order: int = 0


@runtime_checkable
class EpochBatches(Protocol):
    """A source that loads only what is asked for: nothing twice on resume, or on two ranks."""

    def __len__(self) -> int: ...

    def batches(self, portion: Portion) -> Iterator[Any]:
        """The same batches on every call and every rank."""

    def largest(self) -> Any:
        """A batch that needs as much memory as any."""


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


def select_rows(batch: Any, rows: Sequence[int]) -> Any:
    """The default selection. It is None unless the batch is tensors of one length, and no more."""
    leaves = batch.values() if isinstance(batch, dict) else batch
    flat = isinstance(batch, dict | list | tuple) and all(isinstance(v, Tensor) for v in leaves)
    lengths = {tensor.shape[:1] for tensor in tensors_in(batch)}
    if not (flat or isinstance(batch, Tensor)) or len(lengths) != 1 or () in lengths:
        return None
    return map_tensors(batch, lambda tensor: tensor[list(rows)])


def batches_of(data: Batches, portion: Portion, seed: int) -> Generator[Any, None, None]:
    if isinstance(data, EpochBatches):
        yield from data.batches(portion)
        return
    if portion.order and isinstance(data, Sequence):
        shuffle = torch.Generator().manual_seed(
            randomness.mixed(seed, portion.epoch, portion.order)
        )
        data = [data[index] for index in torch.randperm(len(data), generator=shuffle).tolist()]
    # A DataLoader draws its order with its first batch. Seeding that draw gives every rank and
    # every resume the same order, and reading up to `start` here leaves training's noise alone.
    with randomness.isolated(
        torch.device("cpu"), randomness.mixed(seed, portion.epoch, portion.order)
    ):
        batches = iter(data)
        head = list(islice(batches, portion.start, max(portion.start, 1)))
    yield from head
    yield from islice(batches, portion.stride - 1 if head else 0, None, portion.stride)


def largest_of(data: Batches, seed: int) -> Any:
    if isinstance(data, EpochBatches):
        return data.largest()
    searched = len(data) if isinstance(data, Sequence) else _BATCHES_SEARCHED
    batches = list(islice(batches_of(data, Portion(), seed), searched))
    if not batches:
        raise RecipeError("The data has a length but gave no batch. It must be re-iterable.")
    return max(batches, key=lambda batch: sum(tensor.numel() for tensor in tensors_in(batch)))


def windows(
    data: Batches, portion: Portion, seed: int, ranks: Ranks, accumulation: int
) -> Generator[tuple[list[Any], int], None, None]:
    """For each step from `portion.start` on: this rank's batches, and how many all ranks took.

    The ranks take turns along one order, so their shards are disjoint and cover the epoch. In its
    last step some may get fewer, or none.
    """
    own = Portion(portion.epoch, portion.start + ranks.rank, ranks.size, portion.order)
    batches = batches_of(data, own, seed)
    try:
        for start in range(portion.start, len(data), accumulation * ranks.size):
            taken = min(accumulation * ranks.size, len(data) - start)
            wanted = len(range(ranks.rank, taken, ranks.size))
            if len(window := list(islice(batches, wanted))) < wanted:
                raise RecipeError(
                    f"The data has a length of {len(data)}, but ran out at batch {start}. "
                    "It must be re-iterable."
                )
            yield window, taken
    finally:
        batches.close()
