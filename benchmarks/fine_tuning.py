"""Train on a reader with the command line, export to Piper, and run `benchmarks.voice` on that.

    python -m benchmarks.fine_tuning READER SCRATCH --from auto --minutes 15 [--warm]

The cache is empty at first, unless `--warm` takes the one that the last run left in SCRATCH.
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


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("reader", type=lambda path: Path(path).resolve())
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("--warm", action="store_true")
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

    base = yaml.safe_load((run / "config.yaml").read_text())["base"]
    base = download_piper_voice(base.removeprefix("piper:")) if base.startswith("piper:") else base
    voice, picture = tenuto.export(run, "piper", folder / "export"), folder / "spectrograms.png"
    arguments = [options.reader, voice, "--base", base, "--picture", picture]
    print(run_peer("-m", "benchmarks.voice", *arguments), end="")


if __name__ == "__main__":
    main()
