import os
import platform

import pytest

from tenuto.nn.cpu.allocator import keeping_no_kernels
from tests.support import run_python

SCRIPT = """
import psutil
from tenuto.nn.cpu.allocator import reusing_freed_memory

def megabytes():
    return psutil.Process().memory_info().rss / 2**20

before = megabytes()
with reusing_freed_memory():
    assert megabytes() - before < 20, "the reserved heap was touched"
    blocks = [b"x" * 2**24 for _ in range(16)]
    del blocks
    assert megabytes() - before > 200, "freed memory was not kept"
assert megabytes() - before < 50, "it was not returned"
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_during_a_run_and_returned_after_it():
    run_python("-c", SCRIPT, GLIBC_TUNABLES="")


def test_kernel_limits_hold_inside_the_block_and_yield_to_the_users_own(monkeypatch):
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "7")
    with keeping_no_kernels():
        assert os.environ["LRU_CACHE_CAPACITY"] == "1"
        assert os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "7"
    assert "LRU_CACHE_CAPACITY" not in os.environ
