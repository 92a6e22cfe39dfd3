"""Tenuto against its peers, in turns: `python -m benchmarks.speed DATA [--rows A,B]`.

Each side is a process of its own. A first round counts the products and fills the caches.
`--against FOLDER` times the VITS rows against another checkout of Tenuto, in this environment.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

from benchmarks.speed.turns import Side, in_slices
from tests.support import PEERS_PYTHON, run_python

PEERS = {
    "vits_ljspeech": "coqui-tts",
    "vits_medium": "Piper",
    "xtts_gpt": "coqui-tts",
    "styletts2_joint": "styletts2",
    "alignment": "monotonic-alignment-search",
    "speech": "the published file",
}
PREPARED = ("xtts_gpt", "styletts2_joint", "speech")
# The two sides of these would not fit in memory together.
ONE_AFTER_THE_OTHER = ("xtts_gpt", "styletts2_joint")
AGAINST_A_CHECKOUT = ("vits_ljspeech", "vits_medium")
SLICE_SECONDS = 2


def product_rate():
    """The best of torch's two matrix libraries, in operations a second."""
    square, times = torch.randn(2048, 2048), []
    for matrix in [square, square.to_mkldnn()] * 5:
        began = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def sides_of(row, data, scratch, checkout):
    """By name. Each of two checkouts needs a run folder of its own."""

    def command(python, module, folder):
        return [python, "-m", f"benchmarks.speed.{module}", row, data, folder]

    ours = Side(command(sys.executable, "ours", scratch))
    if checkout:
        other = Side(command(sys.executable, "ours", scratch / "other"), checkout)
        return {"Tenuto": ours, str(checkout): other}
    return {"Tenuto": ours, PEERS[row]: Side(command(PEERS_PYTHON, "peers", scratch))}


def one_round(row, sides, slices, **environment):
    if row in ONE_AFTER_THE_OTHER:
        return [in_slices([side], [None], environment)[0] for side in sides.values()]
    return in_slices(sides.values(), slices, environment)


def compare(row, sides, rounds, counts):
    counted = [{"seconds": 1, "flops": 0}] * 2
    if counts:
        counted = one_round(row, sides, [SLICE_SECONDS] * 2, COUNT_FLOPS="1")
    # In proportion to their work, so that both end at about the same time.
    slices = [SLICE_SECONDS * each["seconds"] / counted[0]["seconds"] for each in counted]
    timed = [one_round(row, sides, slices) for _ in range(rounds)]
    rate, speeds = product_rate(), []
    for side, name in enumerate(sides):
        own, flops = [each[side] for each in timed], counted[side]["flops"]
        speeds.append([each["audio_seconds"] / each["seconds"] for each in own])
        share = flops / median(each["seconds"] for each in own) / rate
        products = f", {flops / 1e12:.2f} TFLOP at {share:.0%} of {rate / 1e9:.0f} GFLOP/s"
        print(
            f"{row}, {name}: {median(speeds[side]):.3g} audio s/s, "
            f"{max(each['peak_bytes'] for each in own) / 1e9:.2f} GB{products * bool(share)}"
        )
    ratios = [ours / theirs for ours, theirs in zip(*speeds, strict=True)]
    print(f"{row}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--rows", type=lambda names: names.split(","))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-count", action="store_true", help="leave out the first round")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), metavar="FOLDER")
    options = parser.parse_args()
    if options.against and not (options.against / "src/tenuto").is_dir():
        parser.error(f"{options.against} is not a checkout of Tenuto")
    choices = AGAINST_A_CHECKOUT if options.against else list(PEERS)
    rows = options.rows or choices
    if unknown := set(rows) - set(choices):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(choices)}")
    for row in rows:
        with tempfile.TemporaryDirectory() as scratch:
            if row in PREPARED:
                run_python("-m", "benchmarks.speed.preparing", row, options.data, scratch)
            sides = sides_of(row, options.data, Path(scratch), options.against)
            compare(row, sides, options.rounds, not options.no_count)


if __name__ == "__main__":
    main()
