"""Running a forward pass a second time, exactly as it ran the first."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tenuto.engine.runtime import randomness

BufferSlot = tuple[nn.Module, str]


def saved_buffers(modules: Iterable[nn.Module]) -> list[BufferSlot]:
    return [
        (layer, name)
        for module in modules
        for layer in module.modules()
        for name, _ in layer.named_buffers(recurse=False)
        if name not in layer._non_persistent_buffers_set
    ]


def in_training(slots: Iterable[BufferSlot]) -> list[BufferSlot]:
    return [(layer, name) for layer, name in slots if layer.training]


def changing_buffers(modules: Iterable[nn.Module]) -> list[BufferSlot]:
    """The buffers that a forward pass may advance: the saved ones of layers in training mode."""
    return in_training(saved_buffers(modules))


class Moment:
    """The random state and buffers just before a forward pass."""

    def __init__(self, slots: list[BufferSlot], device: torch.device) -> None:
        self._device = device
        self._random = randomness.capture(device)
        self.slots = slots
        self._buffers: list[Tensor] = [getattr(layer, name).clone() for layer, name in slots]

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Return to this moment inside the block, and to the present after it."""
        present = [getattr(layer, name) for layer, name in self.slots]
        # Swapped, not copied in place: the replayed graph may save these for its backward pass.
        self._install([buffer.clone() for buffer in self._buffers])
        try:
            with randomness.isolated(self._device):
                randomness.restore(self._random, self._device)
                yield
        finally:
            self._install(present)

    @torch.no_grad()
    def restore_buffers(self, only_spoiled: bool = False) -> None:
        """Put back every buffer, or each that is no longer finite. Neither waits for the device."""
        for (layer, name), before in zip(self.slots, self._buffers, strict=True):
            now = getattr(layer, name)
            if only_spoiled:
                before = torch.where(now.isfinite().all(), now, before)
            setattr(layer, name, before.clone())

    def _install(self, buffers: list[Tensor]) -> None:
        for (layer, name), buffer in zip(self.slots, buffers, strict=True):
            setattr(layer, name, buffer)
