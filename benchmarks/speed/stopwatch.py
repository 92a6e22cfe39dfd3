"""What each contender reports, as one JSON line. It runs in either environment."""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import soundfile
import torch
from torch.utils.flop_counter import FlopCounterMode

BATCH = 4


def seconds_of(data):
    return sum(soundfile.info(path).duration for path in Path(data).glob("wavs/*.wav"))


def flops_of_linear(rows, weight, *_, **__):
    return 2 * rows[0] * weight[0] * weight[1]


class Stopwatch:
    """With `COUNT_FLOPS` set it counts products instead, which slows the work.

    With `WAIT_FOR_TURNS` it stops its process at the start, for the parent to run in slices.
    """

    def start(self):
        if os.environ.get("WAIT_FOR_TURNS"):
            os.kill(os.getpid(), signal.SIGSTOP)
        self._counter = None
        if os.environ.get("COUNT_FLOPS"):
            onednn = {torch.ops.mkldnn._linear_pointwise: flops_of_linear}
            self._counter = FlopCounterMode(display=False, custom_mapping=onednn)
            self._counter.__enter__()
        self._began, self._cpu_before = time.monotonic(), time.process_time()

    def stop(self, audio_seconds):
        """Ends the process, since what follows an epoch is not measured."""
        ended = time.monotonic()
        unit = 1 if sys.platform == "darwin" else 1024
        report = {
            "began": self._began,
            "ended": ended,
            "cpu_seconds": time.process_time() - self._cpu_before,
            "audio_seconds": audio_seconds,
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
            "flops": self._counter.get_total_flops() if self._counter else None,
        }
        print(f"\n{json.dumps(report)}", flush=True)
        os._exit(0)
