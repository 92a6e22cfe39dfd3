"""The demo: one published voice learns to sound like another."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from tenuto.audio.files import write_wav
from tenuto.errors import InputError
from tenuto.files import make_folder, write_text
from tenuto.models.interface import Speech, Voice
from tenuto.ownership import Ledger, drafting
from tenuto.terminal import with_progress
from tenuto.text.sentences import stock_sentences
from tenuto.workflows.exporting import export
from tenuto.workflows.speaking import say
from tenuto.workflows.training import train
from tenuto.workflows.voices import load_voice

logger = logging.getLogger(__name__)

BASE = "piper:en_US-ljspeech-medium"
TARGET = "piper:en_GB-cori-high"
SAMPLE_TEXT = (
    "A tenuto is a note held for its full length. None of these words were in the training data. "
    "If you can hear a new speaker, the fine-tuning has worked."
)

_CORPUS_SENTENCES = 50
_MANIFEST, _SAMPLE = "metadata.csv", "demo sample"
_REFUSAL = "has files that this demo did not write, or that were edited", "Choose a new --out."


def demo(
    out: str | Path = "tenuto-demo", *, minutes: float = 8, base: str = BASE, target: str = TARGET
) -> Path:
    """Leave `before.wav`, `target.wav`, `after.wav`, the corpus, the run and a Piper export.

    `minutes` is the training's budget. Running it again continues where it stopped.
    """
    if not minutes > 0:
        raise InputError("minutes: the demo needs some time to train. Give a number above 0.")
    began, folder = time.monotonic(), make_folder(Path(out))
    ledger, purpose = Ledger(folder), f"demo corpus of {target}"
    sentences = stock_sentences()[:_CORPUS_SENTENCES]
    # Now, and not after minutes of work.
    ledger.require(dict.fromkeys(("target.wav", "before.wav", "after.wav"), _SAMPLE), *_REFUSAL)
    Ledger(folder / "corpus").require(
        dict.fromkeys([_MANIFEST, *_clip_names(sentences)], purpose), *_REFUSAL
    )
    logger.info("1/3: %s speaks a small corpus. The target is thus synthetic speech", target)
    teacher = load_voice(target)
    speak_corpus(teacher, sentences, folder / "corpus", purpose)
    _keep(teacher.say(SAMPLE_TEXT), ledger, "target.wav", _SAMPLE)
    _keep(say(base, SAMPLE_TEXT), ledger, "before.wav", _SAMPLE)

    logger.info("2/3: %s is fine-tuned on it for %g minutes", base, minutes)
    train(folder / "corpus", folder / "run", base=base, minutes=minutes)

    logger.info("3/3: the new voice speaks, and is exported for Piper")
    _keep(say(folder / "run", SAMPLE_TEXT), ledger, "after.wav", _SAMPLE)
    export(folder / "run", "piper", folder / "piper", name="demo")
    logger.info("The target was synthetic speech, which is easier to learn than a real person.")
    logger.info("The demo took %.1f minutes", (time.monotonic() - began) / 60)
    return folder


def speak_corpus(
    voice: Voice, sentences: Sequence[str], folder: Path, purpose: str = "demo corpus"
) -> None:
    ledger, rows = Ledger(folder), []
    clips = enumerate(zip(_clip_names(sentences), sentences, strict=True), 1)
    for number, (name, text) in with_progress(clips, len(sentences), "Speaking"):
        if not ledger.owns(name, purpose):
            _keep(voice.say(text, seed=number), ledger, name, purpose)
        rows.append(f"{Path(name).stem}|{text}\n")
    with drafting(folder) as scratch:
        write_text(scratch / _MANIFEST, "".join(rows))
        ledger.place({_MANIFEST: (scratch / _MANIFEST, purpose)}, *_REFUSAL)


def _clip_names(sentences: Sequence[str]) -> list[str]:
    return [f"wavs/{number:03}.wav" for number in range(1, len(sentences) + 1)]


def _keep(speech: Speech, ledger: Ledger, name: str, purpose: str) -> None:
    with drafting(ledger.folder) as scratch:
        write_wav(scratch / "speech.wav", speech.samples, speech.sample_rate)
        ledger.place({name: (scratch / "speech.wav", purpose)}, *_REFUSAL)
