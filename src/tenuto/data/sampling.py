"""Batches of clips of similar length, loaded ahead of the step that needs them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from tenuto.data.corpus import Clip
from tenuto.data.threads import mapped_ahead
from tenuto.engine import Portion
from tenuto.engine.runtime.hardware import choose_device
from tenuto.engine.runtime.tensors import pinned_for

Batch = TypeVar("Batch")

_BATCHES_AHEAD = 2


def plan_epoch(
    lengths: Sequence[int], batch_size: int, seed: Sequence[int], length_noise: float
) -> list[list[int]]:
    """Every index once, in batches. The plan depends on its arguments alone.

    Clips are sorted by their log length plus up to `length_noise`: a little keeps padding low
    while neighbours change from epoch to epoch, and a lot mixes all lengths.
    """
    generator = np.random.default_rng(seed)
    keys = np.log(lengths) + generator.uniform(0, length_noise, len(lengths))
    order = np.argsort(keys).tolist()
    # The one short batch falls anywhere, or the longest clips would always have it.
    short = len(order) % batch_size
    short_start = int(generator.integers(len(order) // batch_size + 1)) * batch_size
    batches = [order[short_start : short_start + short]] if short else []
    del order[short_start : short_start + short]
    batches += [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [batches[index] for index in generator.permutation(len(batches))]


class ClipBatches(Generic[Batch]):
    """`collate` runs on other threads, so it must not draw from the global random generators."""

    def __init__(
        self,
        clips: Sequence[Clip],
        batch_size: int,
        collate: Callable[[list[Clip]], Batch],
        *,
        seed: int,
        device: str = "cpu",
        length_noise: float = 0.15,
    ) -> None:
        self._clips = clips
        self._batch_size = batch_size
        self._collate, self._device = collate, choose_device(device)
        self._seed = seed
        self._length_noise = length_noise

    def __len__(self) -> int:
        return math.ceil(len(self._clips) / self._batch_size)

    def _load(self, clips: list[Clip]) -> Batch:
        batch: Batch = pinned_for(self._collate(clips), self._device)
        return batch

    def largest(self) -> Batch:
        """The longest clips, one of them replaced by the longest text, which sets the padding."""
        longest = sorted(self._clips, key=lambda clip: -clip.frames)[: self._batch_size]
        wordiest = max(self._clips, key=lambda clip: len(clip.tokens))
        if len(longest) > 1 and len(wordiest.tokens) > max(len(clip.tokens) for clip in longest):
            longest[-1] = wordiest
        return self._load(longest)

    def batches(self, portion: Portion) -> Iterator[Batch]:
        lengths = [clip.frames for clip in self._clips]
        seed = [self._seed, portion.epoch, portion.order]
        plan = plan_epoch(lengths, self._batch_size, seed, self._length_noise)
        own = ([self._clips[at] for at in batch] for batch in plan[portion.start :: portion.stride])
        return mapped_ahead(self._load, own, threads=_BATCHES_AHEAD, ahead=_BATCHES_AHEAD)
