"""A run's time and memory, and the same at ten times the clips and ten times the steps.

    python -m benchmarks.scale DATA [--clips 640] [--steps 40]

The model is VITS `tiny`, so that the trainer's own costs show. The clips are links to DATA's.
"""

import argparse
import os
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import torch

import tenuto
from benchmarks.metering import in_own_process
from tenuto.engine import Callback
from tenuto.engine.runtime.memory import peak_bytes

SETTINGS = {"batch_size": 1, "device": "cpu", "checkpoint_every": 20, "log_every": 2}
# Every clip has twins, so none could be held out.
SETTINGS |= {"data.validation_clips": 0}


class StepEnds(Callback):
    def __init__(self):
        self.times = []

    def on_stage_start(self, trainer):
        self.times.append(time.monotonic())

    def on_step_end(self, trainer, results):
        self.times.append(time.monotonic())


def link_clips(data, folder, count):
    rows = (data / "metadata.csv").read_text(encoding="utf-8").splitlines()
    (folder / "wavs").mkdir(parents=True)
    with (folder / "metadata.csv").open("w", encoding="utf-8") as manifest:
        for number, row in enumerate(islice(cycle(rows), count)):
            name, *_, text = row.split("|")
            (folder / f"wavs/{number}.wav").symlink_to(data / f"wavs/{name}.wav")
            manifest.write(f"{number}|{text}\n")


def measure(data, clips, steps):
    with tempfile.TemporaryDirectory() as name:
        scratch, ends = Path(name), StepEnds()
        os.environ["TENUTO_CACHE"] = str(scratch / "cache")
        link_clips(data, scratch / "data", clips)
        began, options = time.monotonic(), {"preset": "tiny", "steps": steps, "callbacks": [ends]}
        tenuto.train(scratch / "data", scratch / "run", settings=SETTINGS, **options)
        print(
            f"{clips} clips, {steps} steps: {time.monotonic() - began:.0f} s in all, "
            f"{ends.times[0] - began:.0f} s before the first step, "
            f"{(ends.times[-1] - ends.times[0]) / steps * 1000:.0f} ms a step, "
            f"{peak_bytes(torch.device('cpu')) / 1e6:.0f} MB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--clips", type=int, default=640)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    for factor in (1, 10):
        in_own_process(measure, options.data, factor * options.clips, factor * options.steps)


if __name__ == "__main__":
    main()
