"""Fitting batches into a device's memory."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import psutil
import torch
from torch import Tensor

from tenuto.engine.runtime.distributed import ranks_on_this_machine
from tenuto.errors import TrainingFailedError

_OUT_OF_MEMORY_WORDS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "_ALLOC_FAILED",
)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Result = TypeVar("Result")


class BatchTooLargeError(TrainingFailedError):
    """A batch does not fit, and cannot be split."""


def is_out_of_memory(error: BaseException) -> bool:
    by_words = isinstance(error, RuntimeError) and any(
        w in str(error) for w in _OUT_OF_MEMORY_WORDS
    )
    return by_words or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def if_it_fits(work: Callable[[], Result]) -> Result | None:
    """None if `work` runs out of memory. Its tensors go with the error, so less may then fit."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return None


def usable_bytes(device: torch.device) -> float:
    """A share of the whole, not what is free now, so that a resumed run splits as before."""
    if device.type == "cuda":
        return 0.9 * float(torch.cuda.get_device_properties(device).total_memory)
    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).is_file()]
    total: int = min([psutil.virtual_memory().total, *(int(n) for n in limits if n.isdecimal())])
    # A CPU that runs out is killed without an error to catch, so it gets a wider margin.
    return 0.7 * total / ranks_on_this_machine()


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


@contextmanager
def counting_activations() -> Iterator[dict[int, int]]:
    """Yields the size of each storage that is saved for a backward pass."""
    sizes: dict[int, int] = {}
    # Held, so that no later tensor takes a counted one's address.
    held = []

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        held.append(storage)
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes
