"""Time and memory of full-size XTTS v2 fine-tuning, from a base of random weights.

    python -m benchmarks.xtts_steps DATA SCRATCH [CASE...]

Each case is a real run in a process of its own. It needs 10 GB of memory and 15 GB of disk.
"""

import shutil
import sys
from pathlib import Path

import tenuto
from benchmarks.cards.bases import make_base
from benchmarks.metering import Meter, in_own_process

BOTH, GPT = ["gpt", "decoder"], ["gpt"]
CASES = {
    "full": (BOTH, {}),
    "full-recomputing": (GPT, {"activation_checkpointing": True}),
    "lora": (BOTH, {"lora_rank": 16}),
    "lora-recomputing": (GPT, {"lora_rank": 16, "activation_checkpointing": True}),
}
STEPS_PER_STAGE = 3
SETTINGS = {"batch_size": 2, "device": "cpu", "rehearse": False, "evaluate_first": False}


def measure(data, scratch, case):
    (stages, settings), meter = CASES[case], Meter()
    tenuto.train(
        data,
        scratch / case,
        base=scratch / "xtts",
        stages=stages,
        steps=STEPS_PER_STAGE * len(stages),
        settings=SETTINGS | settings,
        callbacks=[meter],
    )
    shutil.rmtree(scratch / case)
    meter.report(case)


def main(data, scratch, *cases):
    if unknown := set(cases) - set(CASES):
        sys.exit(f"No case {', '.join(unknown)}. Choose from: {', '.join(CASES)}.")
    if not (Path(scratch) / "xtts/model.pth").exists():
        in_own_process(make_base, "xtts", data, Path(scratch))
    for case in cases or CASES:
        in_own_process(measure, data, Path(scratch), case)


if __name__ == "__main__":
    main(*sys.argv[1:])
