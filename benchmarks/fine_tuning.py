"""Train on a reader with the command line, export the voice, and run `benchmarks.voice` on that.

    python -m benchmarks.fine_tuning READER SCRATCH --from auto --minutes 15 [--warm]

The cache is empty at first, unless `--warm` takes the one that the last run left in SCRATCH.
A Kokoro voice is compared with `--stock FILE.bin`, the nearest stock voice.
`--judge READER` compares the voice with another folder's recordings, such as clean ones.
Other options go to `tenuto train`.
"""

import argparse
import json
import shutil
import tempfile
import time
from datetime import datetime
from pathlib import Path

import yaml

import tenuto
from tenuto.models.vits.hub import download_piper_voice
from tests.support import run_peer, run_python


def in_piper(run, folder, base):
    base = download_piper_voice(base.removeprefix("piper:")) if base.startswith("piper:") else base
    return tenuto.export(run, "piper", folder), base


def in_kokoro_onnx(run, folder, stock):
    exported = tenuto.export(run, "kokoro-onnx", folder)
    model = exported if exported.suffix == ".onnx" else "stock"
    return f"kokoro-onnx:{model},{folder / 'voices.npz'}", stock and f"kokoro-onnx:stock,{stock}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("reader", type=lambda path: Path(path).resolve())
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--stock", type=lambda path: Path(path).resolve())
    parser.add_argument("--judge", type=lambda path: Path(path).resolve())
    options, for_train = parser.parse_known_args()
    cache = options.scratch / "tenuto-cache"
    if cache.exists() and not options.warm:
        shutil.rmtree(cache)
    options.scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{options.reader.name}-", dir=options.scratch))
    run, began = folder / "run", time.time()
    train = ["-m", "tenuto", "train", options.reader / "train", "--out", run, *for_train]
    run_python(*train, TENUTO_CACHE=str(cache))
    seconds = time.time() - began
    first_stage = next(x for x in (run / "train.log").read_text().splitlines() if " Stage " in x)
    start = datetime.fromisoformat(first_stage[:19]).timestamp() - began
    print(json.dumps({"run": str(run), "seconds": round(seconds), "first_step_at": round(start)}))

    config = yaml.safe_load((run / "config.yaml").read_text())
    if config["model"] == "kokoro":
        voice, base = in_kokoro_onnx(run, folder / "export", options.stock)
    else:
        voice, base = in_piper(run, folder / "export", config["base"])
    arguments = [options.judge or options.reader, voice, "--picture", folder / "spectrograms.png"]
    print(run_peer("-m", "benchmarks.voice", *arguments, *["--base", base] * bool(base)), end="")


if __name__ == "__main__":
    main()
