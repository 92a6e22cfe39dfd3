"""How long training waits for a checkpoint of VITS `medium`, saved either way in turn.

python -m benchmarks.saving DATA SCRATCH
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import tenuto
from tenuto.engine import Callback
from tenuto.engine.storage.store import folder_bytes

ROUNDS, STEPS, EVERY = 3, 6, 3


class Waits(Callback):
    def __init__(self, seconds):
        self._seconds, self._ended = seconds, None

    def on_step_end(self, trainer, results):
        self._ended = time.monotonic() if trainer.progress.step % EVERY == 0 else None

    def on_step_start(self, trainer):
        if self._ended:
            self._seconds.append(time.monotonic() - self._ended)


def main(data, run):
    waits = defaultdict(list)
    settings = {"batch_size": 1, "checkpoint_every": EVERY, "rehearse": False, "quality.share": 0}
    for turn in range(1, 2 * ROUNDS + 1):
        in_background = turn % 2 == 0
        own = settings | {"save_in_background": in_background}
        timing = [Waits(waits[in_background])]
        tenuto.train(data, run, preset="medium", steps=turn * STEPS, settings=own, callbacks=timing)
    size = folder_bytes(run / f"checkpoints/step-{2 * ROUNDS * STEPS}")
    for in_background, seconds in waits.items():
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{size / 1e9:.2f} GB, {in_background=}: {median(seconds):.2f} s ({spread})")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
