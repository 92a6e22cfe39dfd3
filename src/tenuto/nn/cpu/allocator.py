"""What a CPU's libraries keep of the memory that they have used."""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# The numbers of two of `mallopt`'s parameters.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_NEVER = -1
# Linux's number for that advice to `madvise`.
_HUGE_PAGES = 14
_NO_GROWTH = ctypes.c_ssize_t(0)
_MEGABYTE = 2**20
# Where glibc's own adjustment of the two ends. An older glibc refuses larger blocks.
_USUAL_BLOCK, _USUAL_TRIM = 32 * _MEGABYTE, 64 * _MEGABYTE
_MOST_IN_HUGE_PAGES = 4096 * _MEGABYTE
_FEW_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}


@contextmanager
def keeping_no_kernels() -> Iterator[None]:
    """For work whose shapes never repeat. oneDNN would keep 1,024 kernels, which take gigabytes.

    It reads these limits once, at the process's first convolution, and they have no other handle.
    """
    added = _FEW_KERNELS.keys() - os.environ.keys()
    os.environ.update({name: _FEW_KERNELS[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc returns large blocks to the system, which then faults each page in again and zeroes it.

    Blocks over 64 MB that the heap has no room for are still returned, as they would fragment it.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(_MMAP_THRESHOLD, _USUAL_BLOCK)
    libc.mallopt(_MMAP_THRESHOLD, 2 * _USUAL_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
    _ask_for_huge_pages(libc)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, _USUAL_BLOCK)
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
        libc.malloc_trim(0)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Grow the heap by addresses alone, to be filled 2 MB at a time where the kernel agrees."""
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    size, block = min(_MOST_IN_HUGE_PAGES, psutil.virtual_memory().total // 4), _USUAL_BLOCK // 2
    start = libc.sbrk(_NO_GROWTH) // mmap.PAGESIZE * mmap.PAGESIZE
    blocks = [libc.malloc(block) for _ in range(size // block)]
    libc.madvise(*map(ctypes.c_size_t, (start, libc.sbrk(_NO_GROWTH) - start)), _HUGE_PAGES)
    for address in blocks:
        libc.free(ctypes.c_size_t(address))
