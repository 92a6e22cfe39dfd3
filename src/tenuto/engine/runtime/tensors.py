"""Walking over the tensors inside batches and shared values."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of nested dataclasses, mappings, lists and tuples with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(changed, field.name, map_tensors(getattr(value, field.name), change))
        return changed
    if isinstance(value, Mapping):
        mapping = {key: map_tensors(item, change) for key, item in value.items()}
        return Counter(mapping) if isinstance(value, Counter) else mapping
    if isinstance(value, list | tuple):
        items = [map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(value, note)
    return found


def pinned_for(batch: Any, device: torch.device) -> Any:
    """A batch that `to_device` can copy to a GPU while that works. Any thread may call this."""
    if device.type != "cuda":
        return batch
    # A loader's thread starts on GPU 0, where every rank would then take memory.
    with torch.cuda.device(device):
        return map_tensors(batch, Tensor.pin_memory)


def to_device(batch: Any, device: torch.device) -> Any:
    # Only a copy to CUDA is ordered with the kernels that will read it.
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


def uploaded(values: Tensor | Sequence[int], device: torch.device) -> Tensor:
    """From the host to `device`, without waiting for it."""
    there: Tensor = to_device(pinned_for(torch.as_tensor(values, device="cpu"), device), device)
    return there


@contextmanager
def visiting(module: nn.Module, device: torch.device) -> Iterator[None]:
    """A module that does not change is on `device` inside the block. Nothing is copied back."""
    homes = [(tensor, tensor.data) for tensor in (*module.parameters(), *module.buffers())]
    try:
        for tensor, home in homes:
            tensor.data = home.to(device)
        yield
    finally:
        for tensor, home in homes:
            tensor.data = home


def read_scalars(device: torch.device, *groups: Mapping[str, Tensor]) -> list[dict[str, float]]:
    """Bring scalars to the host in one transfer, and so with one wait for the device."""
    scalars = [value.to(device, torch.float32) for group in groups for value in group.values()]
    values = iter(torch.stack(scalars).tolist())
    return [{name: next(values) for name in group} for group in groups]


def _graph_behind(value: Any) -> set[Any]:
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors_in(value)]
    visited = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        waiting.extend(following for following, _ in node.next_functions)
    return visited


def leaves_behind(value: Any) -> set[int]:
    """The ids of the leaf tensors that a backward pass from `value` would reach."""
    return {id(node.variable) for node in _graph_behind(value) if hasattr(node, "variable")}


def has_reentrant_checkpoint(value: Any) -> bool:
    return any(node.name() == "CheckpointFunctionBackward" for node in _graph_behind(value))
