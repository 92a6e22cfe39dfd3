"""Fitting batches into a device's memory."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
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
# cuDNN, cuBLAS and NCCL load kernels and take buffers as they go, past torch's allocator.
_SHARE_OUTSIDE_TORCH, _MOST_OUTSIDE_TORCH = 0.05, 1e9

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
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


def if_it_fits(work: Callable[[], Result]) -> Result | None:
    """None if `work` runs out of memory. Its tensors go with the error, so less may then fit."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return None


def usable_bytes(device: torch.device) -> float:
    """What this process's tensors may take, those that it has already included."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        outside = min(_SHARE_OUTSIDE_TORCH * total, _MOST_OUTSIDE_TORCH)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total
        return float(min(free + torch.cuda.memory_reserved(device) - outside, allowed))
    if device.type == "mps":
        return float(torch.mps.recommended_max_memory())
    files = filter(Path.is_file, map(Path, _CONTAINER_LIMITS))
    limits = [file.read_text(encoding="ascii").strip() for file in files]
    total = min([psutil.virtual_memory().total, *(int(n) for n in limits if n.isdecimal())])
    # A share of the whole, so that a resumed run splits as before. The margin is wide, since a CPU
    # that runs out is killed without an error to catch.
    return float(0.7 * total / ranks_on_this_machine())


@contextmanager
def capped(device: torch.device, most_bytes: float) -> Iterator[None]:
    """A GPU's allocator fails past `most_bytes`, so that a batch is split.

    Left alone, Windows, WSL and macOS would go on in the system's memory or swap, at a crawl.
    """
    if device.type == "cpu":
        yield
        return
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        before = torch.cuda.get_per_process_memory_fraction(device)
        allow = partial(torch.cuda.set_per_process_memory_fraction, device=device)
    else:
        # torch does not tell the present share, so all that macOS recommends is allowed after.
        total, before = torch.mps.recommended_max_memory(), 1.0
        allow = partial(torch.mps.set_per_process_memory_fraction)
    # What the allocator has reserved already, it would hand out without looking at the cap.
    release(device)
    allow(min(max(most_bytes, 1) / total, before))
    try:
        yield
    finally:
        allow(before)


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":
        # torch keeps no peak there, but it keeps what it has once been given.
        return torch.mps.driver_allocated_memory()
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


class _Saved:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()


class Activations:
    """While `counting`, `peak_bytes` follows the most that waits for backward at one time."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.peak_bytes = self._bytes = 0
        self._weights = {weight.untyped_storage().data_ptr() for weight in weights}
        self._holders: Counter[int] = Counter()

    def counting(self) -> AbstractContextManager[object]:
        return torch.autograd.graph.saved_tensors_hooks(self._note, lambda saved: saved.tensor)

    def _note(self, tensor: Tensor) -> _Saved:
        saved, storage = _Saved(tensor), tensor.untyped_storage()
        if (address := storage.data_ptr()) not in self._weights:
            self._bytes += 0 if self._holders[address] else storage.nbytes()
            self._holders[address] += 1
            self.peak_bytes = max(self.peak_bytes, self._bytes)
            weakref.finalize(saved, self._forget, address, storage.nbytes())
        return saved

    def _forget(self, address: int, size: int) -> None:
        self._holders[address] -= 1
        self._bytes -= 0 if self._holders[address] else size
