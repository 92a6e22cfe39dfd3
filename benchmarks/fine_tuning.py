"""Fine-tune a published voice, and score it with `judge.py`. Prints JSON objects.

    python -m benchmarks.fine_tuning near SCRATCH [--seed 1] [--curve]
    python -m benchmarks.fine_tuning textbook SCRATCH --curve
    python -m benchmarks.fine_tuning far SCRATCH --data LJSPEECH

`--curve` keeps checkpoints often, and scores their likeness in turn until one reaches 0.90.
`--references` scores the case's base and its target instead of training.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from piper import PiperVoice

import tenuto
from tenuto.audio.files import write_wav
from tenuto.engine import Checkpoint
from tenuto.models.vits.hub import download_piper_voice
from tenuto.text.sentences import stock_sentences
from tests.support import judge, run_python

TEACHER = "en_GB-cori-high"
ALIKE = 0.90
# The base, the minutes, the steps between checkpoints on a curve, and the settings.
CASES = {
    "near": ("en_US-ljspeech-medium", 15, 25, []),
    "textbook": ("en_US-ljspeech-medium", 30, 25, ["recipe=full", "batch_size=4"]),
    "far": ("en_US-john-medium", 30, 50, []),
}


def speak_corpus(folder):
    """In Piper's runtime, which sets each sentence's level as it will for the judged speech."""
    if (folder / "metadata.csv").exists():
        return
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    onnxruntime.set_seed(0)
    teacher, rows = PiperVoice.load(download_piper_voice(TEACHER)), []
    more = Path(__file__).with_name("corpus_sentences.txt").read_text().splitlines()
    for number, text in enumerate([*stock_sentences(), *more]):
        samples = np.concatenate([chunk.audio_float_array for chunk in teacher.synthesize(text)])
        write_wav(folder / f"wavs/{number:03}.wav", samples, teacher.config.sample_rate)
        rows.append(f"{number:03}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows))


def judged(voice, folder, *options):
    return judge(tenuto.export(voice, "piper", folder / "export"), *options)


def references(base, data, has_teacher):
    yield {"base": judge(download_piper_voice(base), "--target", data / "wavs")}
    yield {"recordings": judge(data / "wavs", "--sentences", 20, "--no-wer")}
    if has_teacher:
        yield {"teacher": judge(download_piper_voice(TEACHER), "--no-wer", "--no-pitch")}


def curve(run, target):
    steps = sorted(int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/step-*"))
    for step in steps:
        checkpoint = Checkpoint(run / f"checkpoints/step-{step}")
        progress = checkpoint.training_state()["progress"]
        if progress["stage"] == "train" and progress["stage_entered"]:
            scores = judged(checkpoint.path, run, "--target", target, "--no-wer", "--no-pitch")
            yield {"step": step, "minutes": round(progress["seconds"] / 60, 1), **scores}
            if scores["likeness"] >= ALIKE:
                return


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("case", choices=CASES)
    parser.add_argument("scratch", type=lambda path: Path(path).resolve())
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--curve", action="store_true")
    parser.add_argument("--references", action="store_true")
    options = parser.parse_args()
    if (options.case == "far") != bool(options.data):
        parser.error("--data goes with far, and far needs it")
    base, minutes, spacing, settings = CASES[options.case]
    if not (data := options.data):
        speak_corpus(data := options.scratch / "corpus")
    if options.references:
        print(*map(json.dumps, references(base, data, not options.data)), sep="\n")
        return

    minutes = options.minutes or minutes
    run = options.scratch / f"{options.case}-{minutes:g}-{options.seed}"
    kept = [f"checkpoint_every={spacing}", "keep_checkpoints=60", "checkpoints_gb=60"]
    assignments = [f"--set={each}" for each in [*settings, *kept * options.curve, *options.set]]
    budget = ["--minutes", minutes, "--seed", options.seed]
    run_python(
        "-m", "tenuto", "train", data, "--out", run, f"--from=piper:{base}", *budget, *assignments
    )
    print(json.dumps(judged(run, run, "--target", data / "wavs")), flush=True)
    for point in curve(run, data / "wavs") if options.curve else ():
        print(json.dumps(point), flush=True)


if __name__ == "__main__":
    main()
