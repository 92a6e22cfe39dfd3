"""The guard's share of a `medium` step, timed inside the same steps.

python -m benchmarks.guard_cost DATA SCRATCH
"""

import sys
import time
from collections import Counter
from unittest.mock import patch

import tenuto
from tenuto.engine import Callback
from tenuto.engine.guard import supervision
from tenuto.engine.loop import stages
from tenuto.engine.runtime import replay
from tenuto.engine.update import optimizers, step

# All that a healthy step does only for the guard. The norm would also serve clipping.
GUARD = [
    (optimizers.RunningOptimizer, "gradient_norm"),
    (step, "read_scalars"),
    (replay.Moment, "__init__"),
    (replay.Moment, "restore_buffers"),
    (stages.StageLoop, "_check_health"),
    (supervision.GuardedUpdater, "_usable"),
]
seconds = Counter()


def timed(name, function):
    def wrapper(*arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        seconds[name] += time.perf_counter() - began
        return result

    return wrapper


class Steps(Callback):
    def on_step_start(self, trainer):
        if trainer.progress.step == 1:  # The first step also allocates and compiles.
            seconds.clear()
        self.began = time.perf_counter()

    def on_step_end(self, trainer, results):
        seconds["steps"] += time.perf_counter() - self.began


if __name__ == "__main__":
    for owner, name in GUARD:
        patch.object(owner, name, timed(name, getattr(owner, name))).start()
    settings = {"batch_size": 4, "rehearse": False, "evaluate_first": False}
    tenuto.train(*sys.argv[1:3], preset="medium", steps=5, settings=settings, callbacks=[Steps()])
    steps = seconds.pop("steps")
    print(f"a step: {steps / 4:.2f} s; the guard: {seconds.total() / steps:.2%}", dict(seconds))
