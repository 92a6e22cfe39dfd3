"""Time and resident memory of a real run's steps."""

import multiprocessing
import sys
import threading
import time
from collections import defaultdict
from statistics import mean

import psutil
import torch

from tenuto.engine import Callback
from tenuto.engine.runtime.memory import peak_bytes


class Meter(Callback):
    """For each stage, its steps' wall seconds, CPU seconds and most resident bytes."""

    def __init__(self):
        self.steps = defaultdict(list)
        self._most = 0
        threading.Thread(target=self._sample, daemon=True).start()

    def _sample(self):
        process = psutil.Process()
        while True:
            resident = process.memory_info().rss
            self._most = max(self._most, resident)
            time.sleep(0.02)

    def on_step_start(self, trainer):
        self._most, self._began = 0, (time.monotonic(), time.process_time())

    def on_step_end(self, trainer, results):
        assert all(each.outcome == "updated" for each in results), results
        wall, cpu = time.monotonic() - self._began[0], time.process_time() - self._began[1]
        self.steps[trainer.progress.stage].append((wall, cpu, self._most))

    def report(self, case):
        for stage, steps in self.steps.items():
            # The first step also makes the optimizer's state.
            wall, cpu, most = zip(*steps[1:], strict=True)
            print(
                f"{case}, {stage}: {mean(wall):.1f} s a step ({mean(cpu):.1f} CPU s), "
                f"{max(most) / 1e9:.1f} GB"
            )
        print(f"{case}, whole run: {peak_bytes(torch.device('cpu')) / 1e9:.1f} GB")


def in_own_process(work, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{work.__name__} ended with {process.exitcode}")
