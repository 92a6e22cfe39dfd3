"""Work in a process of its own, which outlives whoever began it. `worker` is the other side."""

import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil

from tenuto.busy_files import once_free
from tenuto.errors import InputError
from tenuto.files import make_folder, read_json_object, write_json

REQUEST, STATUS, STOP = "request.json", "status.json", "stop"
Status = Literal["none", "running", "stopping", "done", "stopped", "failed"]

_LOG, _PROCESS = "log.txt", "process.json"
_TAIL_BYTES, _TAIL_LINES = 16_000, 40
_SECONDS_TO_APPEAR = 2
_starting = threading.Lock()


@dataclass(frozen=True)
class JobState:
    """`doing` is the present activity, and `message` what went wrong."""

    status: Status = "none"
    doing: str = ""
    message: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)

    @property
    def is_busy(self) -> bool:
        return self.status in ("running", "stopping")


def last_lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        start = file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()
    return lines[bool(start) :][-_TAIL_LINES:]


class Job:
    """All that is known of it lies in `folder`, so any process can find it again."""

    def __init__(self, folder: Path, working_in: Path) -> None:
        self.folder, self._working_in = folder, working_in

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that it was last started with."""
        return dict(self._read(REQUEST).get("arguments", {}))

    @property
    def ended_at(self) -> float:
        """The time of its last word."""
        paths = [self.folder / name for name in (STATUS, _PROCESS)]
        return max((path.stat().st_mtime for path in paths if path.exists()), default=0)

    def start(self, task: str, **arguments: Any) -> None:
        """`task` is one of the worker's. What an earlier start left is removed."""
        with _starting:
            if self.state().is_busy:
                raise InputError("That is under way already. Wait for it, or stop it.")
            if self.folder.exists():
                once_free(shutil.rmtree, self.folder)
            write_json(make_folder(self.folder) / REQUEST, {"task": task, "arguments": arguments})
            # With -P, no file in the user's folder is taken for a module.
            worker = ["-P", "-X", "utf8", "-m", f"{__package__}.worker", str(self.folder)]
            process = _detached([sys.executable, *worker], self._working_in, self.folder / _LOG)
            write_json(self.folder / _PROCESS, {"pid": process.pid, "began": time.time()})
        threading.Thread(target=process.wait, daemon=True).start()

    def stop(self) -> None:
        """By a file, since Windows has no signal for a process without a console."""
        if self.state().is_busy:
            (self.folder / STOP).touch()

    def state(self) -> JobState:
        if not (process := self._read(_PROCESS)):
            return JobState()
        # In this order, or a job that ends between the two would seem to have died.
        is_alive, said = self._is_alive(process), self._read(STATUS)
        log = self._plain("\n".join(last_lines(self.folder / _LOG))).splitlines()
        if said.get("status", "running") != "running":
            message = self._plain(said.get("message", ""))
            return JobState(said["status"], "", message, said.get("result", {}), log)
        if is_alive:
            status: Status = "stopping" if (self.folder / STOP).exists() else "running"
            return JobState(status, said.get("doing", "Starting"), log=log)
        message = "Its process ended without a word. The machine may have shut down, or run out of "
        return JobState("failed", message=f"{message}memory.", log=log)

    def _plain(self, line: str) -> str:
        """The user knows an uploaded file by its name, and others from the working folder."""
        if uploads := self.arguments.get("uploads"):
            line = line.replace(f"{uploads}{os.sep}", "")
        return line.replace(f"{self._working_in}{os.sep}", "")

    def _is_alive(self, process: dict[str, Any]) -> bool:
        try:
            words = psutil.Process(process["pid"]).cmdline()
        except psutil.Error:
            return False
        is_new = 0 <= time.time() - process["began"] < _SECONDS_TO_APPEAR
        # Another program may have the number by now.
        return str(self.folder) in words or (is_new and not words)

    def _read(self, name: str) -> dict[str, Any]:
        return read_json_object(self.folder / name) if (self.folder / name).is_file() else {}


def _detached(command: list[str], folder: Path, log: Path) -> "subprocess.Popen[Any]":
    """Neither Ctrl-C nor the closing of the terminal reaches it."""
    with log.open("wb") as output:
        start = partial(
            subprocess.Popen,
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        if sys.platform != "win32":
            return start(start_new_session=True)
        apart = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            return start(creationflags=apart | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:
            # Whatever started the studio keeps its descendants together.
            return start(creationflags=apart)
