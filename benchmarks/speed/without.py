"""A few steps without one fast path: `python -m benchmarks.speed.without PATH ROW DATA SCRATCH`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from benchmarks.speed.ours import Timing, train
from benchmarks.speed.stopwatch import Stopwatch
from tenuto.nn.cpu import allocator, products

# They follow one that is not timed, which also makes the optimizer's state.
STEPS = 3
ROWS = {
    "vits_ljspeech": {"batch": 4, "settings": {}, "options": {"preset": "ljspeech"}},
    "vits_medium": {"batch": 4, "settings": {}, "options": {"preset": "medium"}},
    # At its full width, and a third of its depth.
    "xtts_gpt": {
        "batch": 2,
        "settings": {"architecture.layers": 10},
        "options": {"model": "xtts", "preset": "v2", "stages": ["gpt"]},
    },
}


SWITCHES = {
    "products": patch.object(products, "_IS_ONEDNN_FASTER", False),
    "allocator": patch.object(allocator, "reusing_freed_memory", nullcontext),
    "nothing": nullcontext(),
}


def main(path, row, data, scratch):
    watch, work = Stopwatch(), ROWS[row]

    def after_step(step):
        if step == 1:
            watch.start()
        if step == 1 + STEPS:
            watch.stop(audio_seconds=None)

    settings = work["settings"] | {"batch_size": work["batch"], "evaluate_every": 1000}
    with SWITCHES[path]:
        train(data, scratch, settings, Timing(after_step=after_step), steps=1000, **work["options"])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
