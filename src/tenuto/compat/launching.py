"""One process for each device, each running the same command."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tenuto.errors import InputError

MAX_DEVICES = 64
# The file at which the ranks meet, so that no port is needed.
MEETING_VARIABLE = "TENUTO_RANKS_FILE"

_SECONDS_TO_FOLLOW = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_ranks(python_arguments: Sequence[str], size: int) -> None:
    """Raises SystemExit with the code of the first rank that fails."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("devices: torchrun has already started the ranks. Leave out --devices.")
    ranks: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        for process in ranks:
            process.send_signal(number)

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tenuto-ranks-"))
        common = {
            "OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // size, 1)),
            **os.environ,
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size)),
            MEETING_VARIABLE: str(Path(folder) / "store"),
        }
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        for rank in range(size):
            # In a session of its own, a rank gets Ctrl-C once: from here, not from the terminal.
            process = subprocess.Popen(
                [sys.executable, *python_arguments],
                env=common | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
                start_new_session=True,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        code = _wait_for(ranks)
    if code:
        raise SystemExit(code)


def _wait_for(ranks: Sequence["subprocess.Popen[bytes]"]) -> int:
    first_failure, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [process.poll() for process in ranks]
        if not first_failure and (failure := next(filter(None, codes), 0)):
            first_failure = failure if failure > 0 else 128 - failure
            # After an orderly stop the first rank may still be saving. After any other end, a
            # rank that has yet to meet the others would wait for hours.
            if failure - 128 not in _STOP_SIGNALS:
                deadline = time.monotonic() + _SECONDS_TO_FOLLOW
        if None not in codes:
            break
        time.sleep(0.05)
    return first_failure


def end_with_launcher() -> None:
    """In a rank that `run_ranks` started, exit when that process dies."""

    def watch(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(1)
        os._exit(1)

    if MEETING_VARIABLE in os.environ:
        threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()
