"""Kill tiny VITS at random moments, and compare the result with an undisturbed run.

    python -m benchmarks.kills DATA SCRATCH [KILLS]

A tenth of the kills come during start-up and rehearsal, and a third in the middle of a save.
Every other killed process saves in the background.
"""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from benchmarks.faults import SETTINGS
from tenuto.engine import Checkpoint
from tenuto.engine.runtime.tensors import tensors_in

MOMENTS = ["saving", "training", "training"] * 3 + ["starting"]
STEPS_PER_KILL = 5


def start(data, run, steps, **own):
    settings = SETTINGS | {"checkpoint_every": 2, "log_every": 1, "evaluate_every": 9} | own
    options = [f"--set={key}={value}" for key, value in settings.items()]
    command = ["train", data, "--out", run, "--preset", "tiny", "--steps", steps, *options]
    return subprocess.Popen(
        [sys.executable, "-m", "tenuto", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(data, run, steps):
    with start(data, run, steps, rehearse=True, save_in_background=False) as process:
        messages = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(messages)


def kill_once(data, run, steps, moment, in_background, chance):
    """Returns the moment that it really hit."""
    own = {"rehearse": moment == "starting", "save_in_background": in_background}
    with start(data, run, steps, **own) as process:
        cue = "Training on" if moment == "starting" else " left: "
        # Counted in steps, so that the run advances between kills however slow the machine is.
        for _ in range(1 if moment == "starting" else chance.randint(3, 5)):
            any(cue in line for line in process.stderr)
        if moment == "saving":
            while not (run / ".saving/new").exists() and process.poll() is None:
                time.sleep(0.0002)
        time.sleep(chance.uniform(0, {"saving": 0.02, "training": 0.15, "starting": 1.5}[moment]))
        process.kill()
    if process.returncode != -9:
        raise RuntimeError("The run ended before it could be killed.")
    return "saving" if (run / ".saving").exists() else moment.replace("saving", "training")


def outcome(run):
    """The weights, the optimizers and the random state as bytes, and the log without its times."""
    checkpoint = Checkpoint.latest(run)
    state = checkpoint.training_state()
    tensors = tensors_in([checkpoint.weights(), state["optimizers"], state["ranks"]])
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [t.numpy().tobytes() for t in tensors], [line | {"wall_seconds": 0} for line in lines]


def campaign(data, scratch, kills):
    steps, chance = STEPS_PER_KILL * kills + 15, random.Random(0)
    plans = islice(zip(cycle(MOMENTS), cycle([True, False])), kills)
    hits = Counter(kill_once(data, scratch / "killed", steps, *plan, chance) for plan in plans)
    reached = Checkpoint.latest(scratch / "killed").step
    print(f"kills: {dict(hits)}; at step {reached} of {steps}", flush=True)
    if reached < kills:
        raise RuntimeError("The killed run hardly advanced, so its resumes prove little.")
    for name in ("killed", "undisturbed"):
        finish(data, scratch / name, steps)
    return outcome(scratch / "killed") == outcome(scratch / "undisturbed")


if __name__ == "__main__":
    identical = campaign(Path(sys.argv[1]), Path(sys.argv[2]), int([*sys.argv, 50][3]))
    print("bit-identical:", identical)
    sys.exit(not identical)
