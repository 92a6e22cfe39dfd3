"""Operators in a step of StyleTTS 2's second stage, at full size, beside another checkout's.

python -m benchmarks.cards.operators DATA OTHER_CHECKOUT

It runs on the hollow simulated card, and uses only what release 0.1.0 had already.
"""

import json
import sys
import tempfile
from pathlib import Path

import tenuto
from tests.gpu.simulated import on_a_card
from tests.gpu.simulated.counting import Counting, summary
from tests.support import ROOT, run_python

SETTINGS = {
    "device": "cuda",
    "rehearse": False,
    "evaluate_first": False,
    "quality.share": 0,
    "batch_size": 8,
    "keep_checkpoints": 1,
    "data.validation_clips": 1,
    "watch_losses": False,
    # Four steps of each stage, and every phase in each step.
    "epochs_2nd": 3,
    "diff_epoch": 1,
    "joint_epoch": 2,
    "slm.discriminator_every": 1,
}


def count(data, speech_model):
    with tempfile.TemporaryDirectory() as run, on_a_card(gigabytes=200) as card:
        card.is_hollow, counting = True, Counting(card)
        options = {"model": "styletts2", "preset": "ljspeech", "stages": ["second"], "steps": 12}
        settings = SETTINGS | {"slm.model": speech_model}
        tenuto.train(data, run, settings=settings, callbacks=[counting], **options)
    assert "slm_generator" in counting.phases
    print(json.dumps({stage: summary(steps) for stage, steps in counting.steps.items()}))


def main(data, other):
    from benchmarks.cards.bases import speech_model

    with tempfile.TemporaryDirectory() as scratch:
        arguments = Path(data).resolve(), speech_model(Path(scratch))
        script = "import sys; from benchmarks.cards.operators import count; count(*sys.argv[1:])"
        theirs, ours = (
            json.loads(run_python("-c", script, *arguments, PYTHONPATH=source).splitlines()[-1])
            for source in (str(Path(other).resolve() / "src"), str(ROOT / "src"))
        )
    for stage, own in ours.items():
        before, now = theirs[stage]["operators"], own["operators"]
        print(
            f"{stage}: {before} operators there, {now} here ({now / before - 1:+.1%}); "
            f"at most {theirs[stage]['most_reads']} host reads there, {own['most_reads']} here"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
