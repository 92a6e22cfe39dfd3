"""What each of a CPU's fast paths gains on a real step.

    python -m benchmarks.cpu_paths DATA [--rows A,B] [--paths A,B]

A run with every path on and two that each lack one repeat the same batch, on one thread. They take
turns several times a second, so a busy machine slows them alike. A gain is how much more CPU time,
user and system, the steps take without that path. Leaving out `nothing` shows the error. It needs
13 GB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.preparing import few_clips
from benchmarks.speed.turns import Side, in_slices
from benchmarks.speed.without import ROWS, STEPS, SWITCHES

CLIP_SECONDS, SLICE_SECONDS, AT_ONCE = 4, 0.25, 2


def compare(row, paths, data, scratch):
    clips = few_clips(data, "metadata.csv", scratch / "clips", ROWS[row]["batch"], CLIP_SECONDS)
    commands = [
        [sys.executable, "-m", "benchmarks.speed.without", path, row, clips, scratch / str(number)]
        for number, path in enumerate(["nothing", *paths])
    ]
    reports = in_slices(
        map(Side, commands), [SLICE_SECONDS] * len(commands), {"OMP_NUM_THREADS": "1"}
    )
    on, *others = (report["cpu_seconds"] / STEPS for report in reports)
    for path, off in zip(paths, others, strict=True):
        print(
            f"{row}, {path}: {off / on - 1:+.1%} ({on:.2f} s a step, {off:.2f} without)", flush=True
        )


def some_of(choices):
    def parse(text):
        if unknown := set(names := text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"no {min(unknown)}; choose from {', '.join(choices)}")
        return names

    return {"type": parse, "default": list(choices)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--rows", **some_of(ROWS))
    parser.add_argument("--paths", **some_of(SWITCHES))
    options = parser.parse_args()
    for row in options.rows:
        for first in range(0, len(options.paths), AT_ONCE):
            with tempfile.TemporaryDirectory() as scratch:
                compare(row, options.paths[first : first + AT_ONCE], options.data, Path(scratch))


if __name__ == "__main__":
    main()
