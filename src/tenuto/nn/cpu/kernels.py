"""What Tenuto's own compiled loops have in common."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

# Where numba has no OpenMP, it ends the process if two threads start its loops at once.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def on_torchs_threads() -> Iterator[None]:
    """Gives numba as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        with _ONE_AT_A_TIME:
            yield
    finally:
        # numba can share torch's OpenMP runtime, and then overwrites its thread count.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
