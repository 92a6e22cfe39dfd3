"""Keeping the memory that a step frees for the next step, on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of two of `mallopt`'s parameters.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MEGABYTE = 2**20


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc returns large blocks to the system, which then faults each page in again and zeroes it.

    Blocks over 64 MB are still returned, since they would fragment the heap.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL("libc.so.6")

    def keep(largest_block: int, most: int) -> None:
        libc.mallopt(_MMAP_THRESHOLD, largest_block * _MEGABYTE)
        libc.mallopt(_TRIM_THRESHOLD, most * _MEGABYTE)

    # Where glibc's own adjustment ends. An older glibc refuses larger blocks, and stays at these.
    usual = (32, 64)
    keep(*usual)
    keep(64, 2000)
    try:
        yield
    finally:
        keep(*usual)
        libc.malloc_trim(0)
