import platform

import pytest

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
    run_python("-c", SCRIPT)
