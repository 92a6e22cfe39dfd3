"""The checks of `doctor --benchmark`. Each returns what it measured, or raises."""

import json
import time
from functools import partial
from pathlib import Path

import torch

from tenuto.audio.files import write_wav
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.hardware import choose_device, name_of
from tenuto.errors import listed
from tenuto.quality.history import read_history
from tenuto.text.sentences import stock_sentences
from tenuto.workflows.configuration import read_config
from tenuto.workflows.demonstration import BASE
from tenuto.workflows.device_choice import against_the_cpu
from tenuto.workflows.requests import first_plan
from tenuto.workflows.training import train
from tenuto.workflows.voices import load_voice

MODELS = ("vits", "styletts2", "kokoro", "xtts")

_MINUTES, _SENTENCES = 1.5, 24
# Played this much slower, the base's speech is that of a larger person.
_DEEPER = 0.85
# Each stage of each model gets one, at least.
_STEPS = 8
_FOR_THE_FINE_TUNE = {"quality.whisper": "tiny", "quality.sentences": 4, "log_every": 10}


def gpu_behind(device: str) -> str | None:
    """The GPU that `train` would use or try, if any."""
    if choose_device(device).type != "cpu":
        return "cuda" if device == "auto" else device
    return "mps" if device == "auto" and torch.backends.mps.is_available() else None


def steps_of(model: str, data: Path, run: Path, device: str) -> str:
    """Every stage of the `tiny` preset, and on a GPU also its losses beside the CPU's."""
    gpu, began = gpu_behind(device), time.monotonic()
    given = {"model": model, "preset": "tiny", "steps": _STEPS, "batch_size": 2}
    quick = {"device": gpu or "cpu", "rehearse": False, "evaluate_first": False}
    progress = train(data, run, settings=given | quick)
    if progress.recovery.rollbacks or progress.recovery.set_aside:
        raise RuntimeError("its steps gave values that are not finite")
    took = f"{progress.step} tiny steps in {time.monotonic() - began:.0f} s"
    if gpu is None:
        return took
    auditions = against_the_cpu(partial(first_plan, data), given, gpu)
    if disagreements := [text for each in auditions for text in each.disagreements]:
        raise RuntimeError(f"it disagrees with the CPU: {listed(disagreements, 3)}")
    worst = max(difference for each in auditions for difference in each.differences.values())
    return f"{took}; losses and gradients within {worst:.2%} of the CPU's"


def fine_tune(folder: Path, device: str) -> str:
    """A published voice learns a deeper copy of itself, and is judged."""
    voice, data, run, rows = load_voice(BASE), folder / "deeper", folder / "fine-tune", []
    voice.device = "cpu"
    for index, text in enumerate(stock_sentences()[:_SENTENCES]):
        speech = voice.say(text, seed=index)
        write_wav(data / f"wavs/{index}.wav", speech.samples, round(speech.sample_rate * _DEEPER))
        rows.append(f"{index}|{text}\n")
    (data / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    settings = _FOR_THE_FINE_TUNE | {"device": device}
    progress = train(data, run, base=BASE, minutes=_MINUTES, settings=settings)

    text = (run / "metrics.jsonl").read_text(encoding="utf-8")
    lines = [json.loads(line) for line in text.splitlines()]
    steps = [line for line in lines if line["kind"] == "train"]
    audio, wall = (sum(line[key] for line in steps) for key in ("audio_seconds", "wall_seconds"))
    if not (judged := read_history(run).scorecards.get(progress.step)):
        raise RuntimeError("the voice was trained, but could not be judged")
    config = read_config(run / "config.yaml")
    used = choose_device(config["device"])
    return (
        f"Piper on {name_of(used)} in {config['precision']}: {progress.step} steps, "
        f"{audio / wall:.0f} s of audio a second, {memory.peak_bytes(used) / 1e9:.1f} GB at most; "
        + judged.in_words
    )
