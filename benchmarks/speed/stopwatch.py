"""What each contender reports, as one JSON line. It runs in either environment."""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import soundfile
from torch.utils.flop_counter import FlopCounterMode

BATCH = 4


def seconds_of(data):
    return sum(soundfile.info(path).duration for path in Path(data).glob("wavs/*.wav"))


class Stopwatch:
    """With `COUNT_FLOPS` set it counts products instead, which slows the work.

    With `WAIT_FOR_TURNS` it stops its process at the start, for the parent to run in slices.
    """

    def start(self):
        if os.environ.get("WAIT_FOR_TURNS"):
            os.kill(os.getpid(), signal.SIGSTOP)
        self._counter = FlopCounterMode(display=False) if os.environ.get("COUNT_FLOPS") else None
        if self._counter:
            self._counter.__enter__()
        self._began = time.monotonic()

    def stop(self, audio_seconds):
        """Ends the process, since what follows an epoch is not measured."""
        ended = time.monotonic()
        unit = 1 if sys.platform == "darwin" else 1024
        report = {
            "began": self._began,
            "ended": ended,
            "audio_seconds": audio_seconds,
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
            "flops": self._counter.get_total_flops() if self._counter else None,
        }
        print(f"\n{json.dumps(report)}", flush=True)
        os._exit(0)
