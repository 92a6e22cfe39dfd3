import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest


@pytest.fixture(scope="module")
def apart():
    """Calls a function in another process, since the simulated card changes torch for good."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda work, *arguments, **options: pool.submit(work, *arguments, **options).result()
