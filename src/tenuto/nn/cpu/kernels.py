"""What Tenuto's own compiled loops have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch


@contextmanager
def on_torchs_threads() -> Iterator[None]:
    """Gives numba as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        # numba can share torch's OpenMP runtime, and then overwrites its thread count.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
