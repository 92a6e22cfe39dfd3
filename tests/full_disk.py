"""A disk that is full, as far as this process can tell."""

import signal
from contextlib import contextmanager
from unittest.mock import patch

import pytest


@contextmanager
def full_disk():
    """No file can grow past 2,000 bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        # A module that is first imported now would leave its bytecode cut off.
        with patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
