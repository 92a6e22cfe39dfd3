"""Summing a phase's gradients over the ranks, where possible while backward still runs.

Buckets follow the order in which the first rank's gradients became ready. That order rarely
changes, so a step sends by the last one's, and sends again if that turns out wrong. The sums are
the same either way, to the bit, which keeps a resumed run exact.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from tenuto.engine.runtime.distributed import Ranks, buckets

Gradients = list[Tensor | None]


@dataclass
class SendingOrder:
    """Of a phase's last step: `indices` into the weights that had `ids`. The same on all ranks."""

    ids: list[int] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)


class Reduction:
    """One phase's, for one step. Every rank calls `flush` and `finish`, whatever it skipped."""

    def __init__(
        self, ranks: Ranks, parameters: Sequence[nn.Parameter], planned: SendingOrder
    ) -> None:
        # A callback may have frozen or added weights since the last step.
        if planned.ids != (ids := list(map(id, parameters))):
            planned.ids, planned.indices = ids, []
        # Each ready gradient's place in the order of arrival.
        self.ready: dict[int, int] = {}
        # Whether a gradient changed after it was sent.
        self.is_stale = False
        self.parameters = parameters
        self._ranks, self._planned = ranks, planned
        self._unsent = self._buckets(planned.indices)
        self._sent: list[Callable[[], list[Tensor]]] = []

    def begin_again(self) -> None:
        """For a pass that is repeated, as after running out of memory."""
        self.is_stale |= bool(self._sent)
        self.ready = {}

    @contextmanager
    def during_the_last_backward(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for index, weight in enumerate(self.parameters if self._ranks.size > 1 else ()):
                hook = weight.register_post_accumulate_grad_hook(partial(self._arrived, index))
                hooks.callback(hook.remove)
            yield

    def flush(self, gradients: Gradients) -> None:
        """Send what is left of the plan, so that all ranks send the same things in one order."""
        while self._unsent:
            self._send([gradients[index] for index in self._unsent[0]])

    def finish(self, gradients: Gradients, order: Sequence[int], stale: bool) -> None:
        """Replace `gradients` by their sums. `order` lists those that any rank has."""
        if stale or list(order) != self._planned.indices:
            for receive in self._sent:
                receive()
            self._unsent, self._sent = self._buckets(order), []
            self.flush(gradients)
        self._planned.indices = [] if stale else list(order)
        # Each bucket is a copy, so the originals can go before the sums are waited for.
        gradients[:] = [None] * len(gradients)
        sums = [total for receive in self._sent for total in receive()]
        self._sent = []
        for index, total in zip(order, sums, strict=True):
            weight = self.parameters[index]
            # A fused optimizer needs each gradient laid out as its weight is.
            same = total.stride() == weight.stride()
            gradients[index] = total if same else torch.empty_like(weight).copy_(total)

    def _buckets(self, order: Sequence[int]) -> list[list[int]]:
        indices = iter(order)
        groups = buckets([self.parameters[index] for index in order])
        return [[next(indices) for _ in group] for group in groups]

    def _arrived(self, index: int, _: Tensor) -> None:
        # Reentrant checkpointing gives a weight that is used twice its gradient in two parts.
        self.is_stale |= index in self.ready
        self.ready.setdefault(index, len(self.ready))
        while self._unsent and all(each in self.ready for each in self._unsent[0]):
            self._send([self.parameters[each].grad for each in self._unsent[0]])

    def _send(self, gradients: Gradients) -> None:
        weights = [self.parameters[index] for index in self._unsent[0]]
        own = [
            torch.zeros_like(weight) if gradient is None else gradient
            for weight, gradient in zip(weights, gradients, strict=True)
        ]
        self._sent.append(self._ranks.begin_adding(own))
        del self._unsent[0]
