"""Starting a process for each device of this machine. They meet at a file, and need no port.

A rank's work is a function of a module, with keywords that JSON can hold.
"""

import atexit
import json
import logging
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as dist

from tenuto.engine.runtime import distributed
from tenuto.engine.runtime.signals import STOP_SIGNALS
from tenuto.errors import InputError, RankLostError, TenutoError
from tenuto.terminal import console

MAX_DEVICES = 64

_FOLDER_VARIABLE = "TENUTO_RANKS_FOLDER"
_SECONDS_TO_FOLLOW = 30

Processes = Sequence[subprocess.Popen[bytes]]


def check_devices(devices: int) -> None:
    if not 1 <= devices <= MAX_DEVICES:
        raise InputError(f"devices: give a number from 1 to {MAX_DEVICES}.")
    if devices > 1 and distributed.join().size > 1:
        raise InputError("devices: torchrun has already started the ranks. Leave out --devices.")


@contextmanager
def other_ranks(size: int, work: partial[Any]) -> Iterator[None]:
    """Inside the block, this process is the first rank and the others do `work`."""
    threads = max(torch.get_num_threads() // size, 1)
    with ExitStack() as stack:
        folder, others = _start(stack, range(1, size), work, str(threads))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if outer_size := os.environ.get("LOCAL_WORLD_SIZE"):
            stack.callback(os.environ.update, LOCAL_WORLD_SIZE=outer_size)
        os.environ["LOCAL_WORLD_SIZE"] = str(size)
        stack.callback(os.environ.pop, "LOCAL_WORLD_SIZE")
        store = dist.FileStore(str(folder / "store"), size)
        while not store.check([f"arrived-{rank}" for rank in range(1, size)]):
            if any(process.poll() is not None for process in others):
                raise RankLostError("A worker ended before training began. See its message.")
            time.sleep(0.05)
        stack.callback(distributed.leave)
        distributed.join(store, 0, size)
        yield


def run_ranks(size: int, work: partial[Any]) -> None:
    """Wait while new processes do `work`, in which each calls `join`.

    Raises SystemExit with the code of the first that fails.
    """
    threads = os.environ.get("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // size, 1)))

    def pass_on(number: int, _: object) -> None:
        # Windows cannot send these. Its console gives them to every rank.
        if sys.platform != "win32":
            for process in ranks:
                process.send_signal(number)

    with ExitStack() as stack:
        _, ranks = _start(stack, range(size), work, threads)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        if code := _first_failure(ranks):
            raise SystemExit(code)


def _start(
    stack: ExitStack, ranks: range, work: partial[Any], threads: str
) -> tuple[Path, Processes]:
    """Returns the folder at which they meet. When `stack` closes, all are gone."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenuto-ranks-")))
    request = {
        "function": f"{work.func.__module__}:{work.func.__name__}",
        "keywords": work.keywords,
        "launcher": os.getpid(),
        "launcher_is_a_rank": 0 not in ranks,
    }
    (folder / "request.json").write_text(json.dumps(request, default=str), "utf-8")
    common = os.environ | {_FOLDER_VARIABLE: str(folder), "OMP_NUM_THREADS": threads}
    common |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks.stop))
    processes = []
    for rank in ranks:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=common | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
            # So a rank gets Ctrl-C once: from a launcher that passes it on, or from the terminal.
            start_new_session=0 in ranks,
        )
        processes.append(stack.enter_context(process))
        stack.callback(process.kill)
    return folder, processes


def _first_failure(ranks: Processes) -> int:
    first_failure, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [process.poll() for process in ranks]
        if not first_failure and (failure := next(filter(None, codes), 0)):
            first_failure = failure if failure > 0 else 128 - failure
            # After an orderly stop the first rank may still be saving. After any other end, a
            # rank that has yet to meet the others would wait for hours.
            if failure - 128 not in STOP_SIGNALS:
                deadline = time.monotonic() + _SECONDS_TO_FOLLOW
        if None not in codes:
            break
        time.sleep(0.05)
    return first_failure


def join() -> distributed.Ranks:
    """This process's ranks, however they were started. A group that this opens closes at exit."""
    if dist.is_available() and not dist.is_initialized():
        atexit.register(distributed.leave)
        if folder := os.environ.get(_FOLDER_VARIABLE):
            rank, size = distributed.local_rank(), distributed.ranks_on_this_machine()
            store = dist.FileStore(str(Path(folder) / "store"), size)
            store.set(f"arrived-{rank}", "")
            return distributed.join(store, rank, size)
    return distributed.join()


def _end_with(launcher: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(launcher)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _be_a_rank() -> None:
    request = json.loads(Path(os.environ[_FOLDER_VARIABLE], "request.json").read_text("utf-8"))
    threading.Thread(target=_end_with, args=[request["launcher"]], daemon=True).start()
    logging.getLogger("tenuto").addHandler(logging.NullHandler())
    if request["launcher_is_a_rank"]:
        # The launcher gets the same Ctrl-C, and reports it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        join()
    try:
        pkgutil.resolve_name(request["function"])(**request["keywords"])
    except TenutoError as error:
        if not (rank := distributed.local_rank()):
            console.print(str(error), style="red")
        elif not (error.on_every_rank or isinstance(error, RankLostError)):
            console.print(f"Rank {rank}: {error}")
        sys.exit(error.exit_code)


if __name__ == "__main__":
    _be_a_rank()
