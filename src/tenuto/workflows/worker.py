"""The process of each rank after the first, under `--devices N`."""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path

import torch.distributed as dist

from tenuto.engine.runtime import distributed
from tenuto.errors import RankLostError, TenutoError
from tenuto.terminal import console
from tenuto.workflows.training import train


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # The parent gets the same Ctrl-C, and reports it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("tenuto").addHandler(logging.NullHandler())
    request = json.loads((folder / "request.json").read_text("utf-8"))
    rank, size = distributed.local_rank(), distributed.ranks_on_this_machine()
    store = dist.FileStore(str(folder / "store"), size)
    store.set(f"arrived-{rank}", "")
    distributed.join(store, rank, size)
    try:
        train(**request)
    except TenutoError as error:
        if not (error.on_every_rank or isinstance(error, RankLostError)):
            console.print(f"Rank {rank}: {error}")
        sys.exit(error.exit_code)
    finally:
        distributed.leave()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
