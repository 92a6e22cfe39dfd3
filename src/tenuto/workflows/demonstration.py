"""The demo: one published voice learns to sound like another."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from tenuto.audio.files import write_wav
from tenuto.errors import InputError
from tenuto.files import make_folder, write_text
from tenuto.models.interface import Voice
from tenuto.terminal import with_progress
from tenuto.text.sentences import stock_sentences
from tenuto.workflows.training import train
from tenuto.workflows.voices import export, load_voice, say

logger = logging.getLogger(__name__)

BASE = "piper:en_US-ljspeech-medium"
TARGET = "piper:en_GB-cori-high"
SAMPLE_TEXT = (
    "A tenuto is a note held for its full length. None of these words were in the training data. "
    "If you can hear a new speaker, the fine-tuning has worked."
)

_CORPUS_SENTENCES = 50


def demo(
    out: str | Path = "tenuto-demo", *, minutes: float = 8, base: str = BASE, target: str = TARGET
) -> Path:
    """Leave `before.wav`, `target.wav`, `after.wav`, the corpus, the run and a Piper export.

    `minutes` is the training's budget. Running it again continues where it stopped.
    """
    if not minutes > 0:
        raise InputError("minutes: the demo needs some time to train. Give a number above 0.")
    began, folder = time.monotonic(), make_folder(Path(out))
    logger.info("1/3: %s speaks a small corpus. The target is thus synthetic speech", target)
    teacher = load_voice(target)
    speak_corpus(teacher, stock_sentences()[:_CORPUS_SENTENCES], folder / "corpus")
    speech = teacher.say(SAMPLE_TEXT)
    write_wav(folder / "target.wav", speech.samples, speech.sample_rate)
    say(base, SAMPLE_TEXT, folder / "before.wav")

    logger.info("2/3: %s is fine-tuned on it for %g minutes", base, minutes)
    train(folder / "corpus", folder / "run", base=base, minutes=minutes)

    logger.info("3/3: the new voice speaks, and is exported for Piper")
    say(folder / "run", SAMPLE_TEXT, folder / "after.wav")
    export(folder / "run", "piper", folder / "piper", name="demo")
    logger.info("The target was synthetic speech, which is easier to learn than a real person.")
    logger.info("The demo took %.1f minutes", (time.monotonic() - began) / 60)
    return folder


def speak_corpus(voice: Voice, sentences: Sequence[str], folder: Path) -> None:
    rows = []
    for number, text in with_progress(enumerate(sentences, 1), len(sentences), "Speaking"):
        path = folder / "wavs" / f"{number:03}.wav"
        if not path.exists():
            speech = voice.say(text, seed=number)
            write_wav(path, speech.samples, speech.sample_rate)
        rows.append(f"{path.stem}|{text}\n")
    write_text(folder / "metadata.csv", "".join(rows))
