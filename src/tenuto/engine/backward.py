"""A backward pass that leaves gradients on one phase's weights only."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tenuto.engine.tensors import has_reentrant_checkpoint


class Backward:
    def __init__(self, parts: Iterable[nn.Module]) -> None:
        self._parts = list(parts)
        self._reentrant: dict[str, bool] = {}

    def __call__(
        self, phase: str, objective: Tensor, own: Sequence[nn.Parameter], keep_graph: bool
    ) -> None:
        if phase not in self._reentrant:
            self._reentrant[phase] = has_reentrant_checkpoint(objective)
        if not self._reentrant[phase]:
            torch.autograd.backward(objective, inputs=own, retain_graph=keep_graph)
            return
        # Reentrant activation checkpointing refuses `inputs`, so the others' are thrown away.
        try:
            torch.autograd.backward(objective, retain_graph=keep_graph)
        finally:
            for weight in {w for part in self._parts for w in part.parameters()}.difference(own):
                weight.grad = None
