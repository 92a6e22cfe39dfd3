"""Tenuto against its peers, in turns: `python -m benchmarks.speed DATA [--rows A,B]`.

Each turn is a process of its own. A first turn counts the products and fills the caches.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

import tenuto
from tenuto.models.vits.hub import download_piper_voice
from tests.support import run_peer, run_python

PUBLISHED = "en_US-ljspeech-medium"
PEERS = {
    "vits_ljspeech": "coqui-tts",
    "vits_medium": "Piper",
    "alignment": "monotonic-alignment-search",
    "speech": "the published file",
}


def product_rate():
    """The best of torch's two matrix libraries, in operations a second."""
    square, times = torch.randn(2048, 2048), []
    for matrix in [square, square.to_mkldnn()] * 5:
        began = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def prepare_voices(scratch):
    published = download_piper_voice(PUBLISHED)
    for suffix in ("", ".json"):
        shutil.copyfile(f"{published}{suffix}", scratch / f"published.onnx{suffix}")
    tenuto.export(published, "piper", scratch / "export")


def turn(side, row, data, scratch, counting=False):
    run = run_python if side == "ours" else run_peer
    counts = {"COUNT_FLOPS": "1"} if counting else {}
    printed = run("-m", f"benchmarks.speed.{side}", row, data, scratch, **counts)
    return json.loads(printed.splitlines()[-1])


def compare(row, data, scratch, rounds):
    sides = {"ours": "Tenuto", "peers": PEERS[row]}
    flops = {side: turn(side, row, data, scratch, counting=True)["flops"] for side in sides}
    turns = [{side: turn(side, row, data, scratch) for side in sides} for _ in range(rounds)]
    rate, speeds = product_rate(), {}
    for side, name in sides.items():
        own = [each[side] for each in turns]
        speeds[side] = [each["audio_seconds"] / each["seconds"] for each in own]
        share = flops[side] / median(each["seconds"] for each in own) / rate
        products = f", {flops[side] / 1e12:.2f} TFLOP at {share:.0%} of {rate / 1e9:.0f} GFLOP/s"
        print(
            f"{row}, {name}: {median(speeds[side]):.2f} audio s/s, "
            f"{max(each['peak_bytes'] for each in own) / 1e9:.2f} GB{products * bool(share)}"
        )
    ratios = [ours / theirs for ours, theirs in zip(*speeds.values(), strict=True)]
    print(f"{row}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--rows", type=lambda names: names.split(","), default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(PEERS):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(PEERS)}")
    with tempfile.TemporaryDirectory() as scratch:
        if "speech" in options.rows:
            prepare_voices(Path(scratch))
        for row in options.rows:
            compare(row, options.data, Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
