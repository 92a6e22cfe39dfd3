"""Running contenders in turns, so that a machine's changing speed meets them alike."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import ROOT


class Side(NamedTuple):
    """`checkout` is another copy of Tenuto, whose source and benchmarks the command is to use."""

    command: list
    checkout: Path | None = None


class Contender:
    def __init__(self, side, environment):
        self._printed, self._slices = tempfile.TemporaryFile("w+"), []  # noqa: SIM115
        environment = os.environ | environment | {"WAIT_FOR_TURNS": "1", "TRAINER_TELEMETRY": "0"}
        if side.checkout:
            environment["PYTHONPATH"] = str(side.checkout / "src")
        folder = side.checkout or ROOT
        output = {"stdout": self._printed, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(side.command, cwd=folder, env=environment, **output)

    def wait_until_ready(self):
        while self.is_running() and psutil.Process(self.process.pid).status() != "stopped":
            time.sleep(0.1)

    def is_running(self):
        return self.process.poll() is None

    def run(self, seconds):
        began = time.monotonic()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.send_signal(signal.SIGSTOP)
        self._slices.append((began, time.monotonic()))

    def report(self):
        """Its stopwatch's figures, with the `seconds` for which it was let run."""
        self._printed.seek(0)
        printed = self._printed.read()
        assert self.process.returncode == 0, printed[-4000:]
        found = json.loads(printed.splitlines()[-1])
        spans = (min(b, found["ended"]) - max(a, found["began"]) for a, b in self._slices)
        return found | {"seconds": sum(max(span, 0) for span in spans)}


def in_slices(sides, slices, environment):
    """A report for each side. Only one runs at a time, for its seconds of `slices`."""
    contenders = [Contender(side, environment) for side in sides]
    try:
        for each in contenders:
            each.wait_until_ready()
        while any(each.is_running() for each in contenders):
            for each, seconds in zip(contenders, slices, strict=True):
                each.run(seconds)
        return [each.report() for each in contenders]
    finally:
        for each in contenders:
            each.process.kill()
