"""Speaking a text."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from tenuto.audio.files import write_wav, write_wav_in_pieces
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors
from tenuto.models.interface import Speech, SpeechRequest
from tenuto.terminal import clock_time, doing
from tenuto.text.encodings import read_any_text
from tenuto.workflows.voices import load_voice


@explaining_file_errors()
def say(
    voice: str | Path,
    text: str | Path,
    out: str | Path | None = None,
    *,
    speaker: str | None = None,
    reference: str | Path | None = None,
    language: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Speech:
    """Speak `text` sentence by sentence, and write it to `out` as a WAV file if that is given.

    A `text` that is a `Path` is the file to read.
    """
    _check_name(out)
    speech = Speech.joined(_pieces(voice, text, speaker, reference, language, seed, settings))
    if out is not None:
        write_wav(Path(out), speech.samples, speech.sample_rate)
    return speech


@explaining_file_errors()
def say_to_file(
    voice: str | Path,
    text: str | Path,
    out: str | Path,
    *,
    speaker: str | None = None,
    reference: str | Path | None = None,
    language: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """As `say`, but it holds one sentence at a time, so its memory does not fill with speech."""
    _check_name(out)
    first = next(rest := _pieces(voice, text, speaker, reference, language, seed, settings))
    samples = (piece.samples for piece in chain([first], rest))
    write_wav_in_pieces(Path(out), samples, first.sample_rate)
    return Path(out)


def _check_name(out: str | Path | None) -> None:
    if out is not None and Path(out).suffix.lower() != ".wav":
        raise InputError(f"{out}: speech is written as WAV. End the name in .wav.")


def _pieces(
    source: str | Path,
    text: str | Path,
    speaker: str | None,
    reference: str | Path | None,
    language: str | None,
    seed: int,
    settings: Mapping[str, Any] | None,
) -> Iterator[Speech]:
    voice, seconds = load_voice(source), 0.0
    if isinstance(text, Path):
        text = read_any_text(text, None, language or voice.language)
    audio = None if reference is None else Path(reference)
    request = SpeechRequest(text, speaker, audio, language, seed, settings or {}, streaming=False)
    with doing(lambda: f"Speaking: {clock_time(seconds)} of speech so far"):
        for piece in voice.pieces(request):
            seconds += len(piece.samples) / piece.sample_rate
            yield piece
