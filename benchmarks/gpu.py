"""Training speed of each full-size model, on generated clips and with no network.

    python -m benchmarks.gpu [--device cpu --tiny]

Each case is a real run from random weights, in a process of its own. The second half of the last
stage's steps is timed. StyleTTS 2 has the built-in speech model, which is far smaller than WavLM.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import tenuto
from benchmarks.metering import in_own_process
from tenuto.engine import Callback
from tenuto.engine.runtime.hardware import choose_device
from tenuto.engine.runtime.memory import peak_bytes
from tenuto.models.styletts2.networks.speech_model import BUILT_IN, BUILT_IN_FEATURES
from tenuto.text.sentences import stock_sentences
from tests.support import hum, metrics

BUILT_IN_SLM = {"slm.model": BUILT_IN, "architecture.slm_features": BUILT_IN_FEATURES}
# The model, preset, steps and settings.
CASES = [
    ("vits", "medium", 40, {"batch_size": 16}),
    ("vits", "ljspeech", 40, {"batch_size": 16}),
    ("xtts", "v2", 30, {"batch_size": 4, "stages": ["gpt"]}),
    ("styletts2", "ljspeech", 40, {"batch_size": 2, **BUILT_IN_SLM}),
]
SHARED = {"rehearse": False, "evaluate_first": False, "log_every": 1, "quality.share": 0}


class Measured(Exception):
    pass


class StopBeforeSaving(Callback):
    """A full-size checkpoint would take longer than the steps."""

    def on_step_end(self, trainer, results):
        if trainer.progress.step == trainer.settings.steps:
            raise Measured


def write_clips(folder):
    generator, sentences, rows = np.random.default_rng(0), stock_sentences(), []
    (folder / "wavs").mkdir(parents=True)
    for index in range(96):
        text = " ".join(generator.choice(sentences, 1 + index % 2))
        samples = hum(len(text) / 14, generator.uniform(100, 250))
        samples += generator.normal(0, 0.003, len(samples))
        soundfile.write(folder / f"wavs/{index}.wav", samples, 22050)
        rows.append(f"{index}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows))


def measure(data, device, model, preset, steps, settings):
    began, settings = time.monotonic(), SHARED | settings | {"device": device}
    options = {"model": model, "preset": preset, "steps": steps, "settings": settings}
    with tempfile.TemporaryDirectory() as run:
        try:
            tenuto.train(data, run, callbacks=[StopBeforeSaving()], **options)
        except Measured:
            lines = metrics(Path(run), "train")
    last = [line for line in lines if line["stage"] == lines[-1]["stage"]]
    timed = last[len(last) // 2 :]
    audio, wall = (sum(line[key] for line in timed) for key in ("audio_seconds", "wall_seconds"))
    print(
        f"{model} {preset}, stage {last[0]['stage']}, batch {settings['batch_size']}: "
        f"{audio / wall:.1f} audio s/s, {wall / len(timed):.2f} s a step, "
        f"{peak_bytes(choose_device(device)) / 1e9:.1f} GB, "
        f"{time.monotonic() - began:.0f} s in all",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="to try the benchmark itself")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:
        write_clips(Path(data))
        for model, preset, steps, settings in CASES:
            if options.tiny:
                preset, steps, settings = "tiny", 12, settings | {"batch_size": 2}
            in_own_process(measure, data, options.device, model, preset, steps, settings)


if __name__ == "__main__":
    main()
