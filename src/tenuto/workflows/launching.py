"""Starting the other ranks of `--devices N`. The calling process is the first."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tenuto.engine.runtime import distributed
from tenuto.errors import RankLostError

_SECONDS_TO_EXIT = 30


@contextmanager
def other_ranks(size: int, request: Mapping[str, Any]) -> Iterator[None]:
    """Inside the block, `size - 1` workers train on `request` (JSON) with this process."""
    own_threads = torch.get_num_threads()
    threads = max(own_threads // size, 1)
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="tenuto-ranks-") as folder:
        meeting = Path(folder) / "store"
        (Path(folder) / "request.json").write_text(json.dumps(request, default=str), "utf-8")
        outer_size = os.environ.get("LOCAL_WORLD_SIZE")
        os.environ["LOCAL_WORLD_SIZE"] = str(size)
        try:
            for rank in range(1, size):
                own = {"LOCAL_RANK": str(rank), "OMP_NUM_THREADS": str(threads)}
                command = [sys.executable, "-m", "tenuto.workflows.worker", folder]
                # A worker ends when this pipe closes, so none outlives a killed parent.
                workers.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | own)
                )
            torch.set_num_threads(threads)
            store = dist.FileStore(str(meeting), size)
            while not store.check([f"arrived-{rank}" for rank in range(1, size)]):
                if any(worker.poll() is not None for worker in workers):
                    raise RankLostError("A worker ended before training began. See its message.")
                time.sleep(0.05)
            distributed.join(store, 0, size)
            yield
        finally:
            distributed.leave()
            torch.set_num_threads(own_threads)
            if outer_size is None:
                del os.environ["LOCAL_WORLD_SIZE"]
            else:
                os.environ["LOCAL_WORLD_SIZE"] = outer_size
            for worker in workers:
                try:
                    worker.communicate(timeout=_SECONDS_TO_EXIT)
                except subprocess.TimeoutExpired:
                    worker.kill()
