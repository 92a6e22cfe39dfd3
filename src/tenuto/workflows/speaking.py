"""Speaking a text, of a sentence or a book."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from tenuto.audio.encoding import check_audio_name, write_audio
from tenuto.audio.loudness import evened
from tenuto.engine.runtime import randomness
from tenuto.errors import InputError, NothingToSpeakError, listed
from tenuto.files import explaining_file_errors, read_bytes
from tenuto.models.interface import (
    MAX_CHARACTERS,
    Reader,
    Speech,
    SpeechRequest,
    check_speed,
    check_text,
    paced,
)
from tenuto.nn.cpu.allocator import keeping_no_kernels
from tenuto.terminal import progress_bar, with_progress, without_repeats
from tenuto.text.encodings import prose_in
from tenuto.text.layout import Gap, Passage, passages_of, with_a_stop
from tenuto.workflows.narration import narrated
from tenuto.workflows.voices import load_voice

# About 100 hours of speech.
MAX_BOOK_CHARACTERS = 5_000_000
# At a slow reader's pace, so many fill the 4 GB of a WAV file.
_MOST_CHARACTERS_IN_WAV = 1_200_000
_MANY_CHARACTERS = 2_000
# A guess, for the progress within a passage.
_CHARACTERS_A_SECOND = 15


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
    speed: float = 1,
    settings: Mapping[str, Any] | None = None,
) -> Speech:
    """Speak `text`, and write it to `out` if that is given, in the format that its suffix names.

    A `text` that is a `Path` is the file to read. At `speed` 2 the speech takes half the time.
    """
    if out is not None:
        _check_out(Path(out), text, reference)
    request = _request(speaker, reference, language, seed, settings)
    with _speaking(voice, text, request, speed, MAX_CHARACTERS) as pieces:
        speech = Speech.joined(pieces)
    if out is not None:
        write_audio(Path(out), [speech.samples], speech.sample_rate)
    return speech


@explaining_file_errors()
def say_to_file(
    voice: str | Path,
    text: str | Path | BinaryIO,
    out: str | Path,
    *,
    speaker: str | None = None,
    reference: str | Path | None = None,
    language: str | None = None,
    seed: int = 0,
    speed: float = 1,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """As `say`, but it holds only a few sentences, so it takes a book, and also from a stream."""
    _check_out(path := Path(out), text, reference)
    request = _request(speaker, reference, language, seed, settings)
    with _speaking(voice, text, request, speed, MAX_BOOK_CHARACTERS, path) as pieces:
        first = next(pieces)
        write_audio(path, (piece.samples for piece in chain([first], pieces)), first.sample_rate)
    return path


def _check_out(out: Path, text: object, reference: str | Path | None) -> None:
    check_audio_name(out)
    for given in (text, reference and Path(reference)):
        if isinstance(given, Path) and out.exists() and given.exists() and out.samefile(given):
            raise InputError(f"{out}: the speech is made from this file. Give it another name.")


def _request(
    speaker: str | None,
    reference: str | Path | None,
    language: str | None,
    seed: int,
    settings: Mapping[str, Any] | None,
) -> SpeechRequest:
    audio = None if reference is None else Path(reference)
    return SpeechRequest("", speaker, audio, language, seed, settings or {}, streaming=False)


@contextmanager
def _speaking(
    source: str | Path,
    given: str | Path | BinaryIO,
    request: SpeechRequest,
    speed: float,
    most: int,
    out: Path | None = None,
) -> Iterator[Iterator[Speech]]:
    check_speed(speed)
    name = given if isinstance(given, Path) else "The text"
    content = given if isinstance(given, str) else _content(given, most)
    voice = load_voice(source)
    if not isinstance(content, str):
        content = prose_in(content, name, request.language or voice.language)
    check_text(content, most)
    if out and out.suffix.lower() == ".wav" and len(content) > _MOST_CHARACTERS_IN_WAV * speed:
        raise InputError(f"{out}: WAV holds too little for this text. End it in .flac or .mp3.")
    with ExitStack() as stack:
        stack.enter_context(without_repeats())
        if len(content) > _MANY_CHARACTERS:
            stack.enter_context(keeping_no_kernels())
        read = voice.reader(request)
        passages = _speakable(list(passages_of(content)), read, name)
        total = sum(len(passage.text) for passage in passages)
        advance = stack.enter_context(progress_bar("Speaking", total, with_time_left=True))

        def spoken() -> Iterator[tuple[Gap, Iterator[Speech]]]:
            for index, passage in enumerate(passages):
                seed = randomness.mixed(request.seed, index, 1) if index else request.seed
                yield passage.gap, counted(read(passage.text, seed), len(passage.text))

        def counted(pieces: Iterator[Speech], left: float) -> Iterator[Speech]:
            for piece in pieces:
                step = min(len(piece.samples) / piece.sample_rate * _CHARACTERS_A_SECOND, left)
                advance(step)
                left -= step
                yield piece
            advance(left)

        yield paced(_evened(narrated(spoken())), speed)


def _content(given: Path | BinaryIO, most: int) -> bytes:
    # No encoding takes more than four bytes for a character.
    content = read_bytes(given) if isinstance(given, Path) else given.read(4 * most + 5)
    if len(content) > 4 * most + 4:
        raise InputError(f"The text has over {most:,} characters. Speak it in parts.")
    return content


def _speakable(passages: list[Passage], read: Reader, name: object) -> list[Passage]:
    """All are read first, so that no word of the last chapter stops the work after hours."""
    if len(passages) == 1:
        return passages
    kept, problems = [], []
    for passage, following in with_progress(
        zip(passages, [*passages[1:], None], strict=False), len(passages), "Reading the text"
    ):
        if not following or following.gap != "sentence":
            passage = replace(passage, text=with_a_stop(passage.text))
        try:
            read(passage.text, 0)
            kept.append(passage)
        except NothingToSpeakError:
            continue
        except InputError as error:
            problems.append(f"{name}, in the paragraph at line {passage.line}: {error}")
    if problems:
        raise InputError(listed(problems, 20, "\n"))
    if not kept:
        raise NothingToSpeakError
    return kept


def _evened(pieces: Iterator[Speech]) -> Iterator[Speech]:
    first = next(pieces)
    for samples in evened((piece.samples for piece in chain([first], pieces)), first.sample_rate):
        yield Speech(samples, first.sample_rate)
