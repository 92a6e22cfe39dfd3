"""Speech for many clients at once, whatever protocol they ask in."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from tenuto.audio.encoding import resampled, streamed, with_length
from tenuto.audio.files import Samples
from tenuto.audio.loudness import towards
from tenuto.errors import InputError, NothingToSpeakError, TenutoError
from tenuto.models.interface import Speech, check_speed, check_text, paced
from tenuto.nn.cpu.allocator import keeping_no_kernels
from tenuto.text.languages import is_english
from tenuto.text.layout import Gap, passages_of, with_a_stop
from tenuto.text.splitting import sure_ends
from tenuto.workflows.narration import narrated
from tenuto.workflows.served_voices import ServedVoice, ServedVoices
from tenuto.workflows.turns import Turns

# About 20 minutes of speech.
MOST_CHARACTERS = 20_000
MOST_WAITING = 64

# In LUFS, for every voice. Louder speech would have no room for its peaks.
_LOUDNESS = -19.0
# In seconds: a text that stands still so long after a full stop has ended its sentence.
_HESITATION = 0.25
# In seconds: sent ahead, since compressing a sentence takes up to a fifth as long as making it.
_OPENING = 0.4
# In characters. A text that has no end of a sentence so far is cut after a word.
_LONGEST_SENTENCE = 1000


class BusyError(TenutoError):
    """Too many requests wait already."""


@dataclass(frozen=True)
class Sound:
    """The next bytes of an answer."""

    data: bytes
    sample_rate: int


class Dictation:
    """A text that may still be growing, as a language model writes it."""

    def __init__(self, voice: ServedVoice) -> None:
        self.voice, self.length = voice, 0
        self._unspoken, self._has_ended = "", False
        self._changed = asyncio.Event()

    def add(self, text: str) -> None:
        self.length += len(text)
        if self.length > MOST_CHARACTERS:
            raise InputError(f"The text has over {MOST_CHARACTERS:,} characters. Send it in parts.")
        check_text(text, MOST_CHARACTERS)
        self._unspoken += text
        self._changed.set()

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def parts(self) -> AsyncIterator[tuple[Gap, str]]:
        """Whole sentences, as soon as there are any, each time with the gap before them."""
        is_still, space = False, ""
        while self._unspoken or not self._has_ended:
            self._changed.clear()
            if ready := self._take(is_still):
                space += ready[: len(ready) - len(ready.lstrip())]
                if ready.strip():
                    yield "paragraph" if space.count("\n") > 1 else "sentence", ready
                    space = ready[len(ready.rstrip()) :]
                is_still = False
                continue
            try:
                await asyncio.wait_for(self._changed.wait(), None if is_still else _HESITATION)
                is_still = False
            except TimeoutError:
                is_still = True

    def _take(self, is_still: bool) -> str:
        text, end = self._unspoken, len(self._unspoken)
        if not self._has_ended:
            ahead = text[:_LONGEST_SENTENCE]
            is_cut = len(ahead) < len(text)
            # "3." may yet become "3.5", however long that takes.
            if is_still and not re.search(r"\d\.$", ahead):
                ahead += " "
            end = max(sure_ends(ahead, is_english(self.voice.locale)), default=0)
            if is_cut and not end:
                end = ahead.rfind(" ") + 1 or len(ahead)
        self._unspoken = text[end:]
        return text[:end]


class Service:
    """A client that is furthest from running out of sound waits for the others."""

    def __init__(self, voices: ServedVoices, turns: Turns) -> None:
        self.voices, self._turns = voices, turns

    async def speak(
        self, text: Dictation, format: str = "pcm", speed: float = 1, sample_rate: int | None = None
    ) -> AsyncIterator[Sound]:
        """Each sentence is made only once the one before has been taken.

        Each part of `text` is a stream of its own, so a text that still grows needs "pcm".
        """
        check_speed(speed)
        if self._turns.waiting >= MOST_WAITING:
            raise BusyError(f"{MOST_WAITING} requests are waiting already. Try again in a moment.")
        answer = _Answer(text.voice, format, speed, sample_rate)
        due = time.monotonic()
        async for gap, part in text.parts():
            step = partial(next, answer.sounds(part, gap), None)
            while sound := await (
                asyncio.to_thread(step) if answer.holds_speech else self._turns.take(step, due)
            ):
                due, answer.seconds = max(due, time.monotonic()) + answer.seconds, 0
                if sound.data:
                    yield sound
        if answer.own_rate is None:
            raise NothingToSpeakError

    @staticmethod
    async def whole(sounds: AsyncIterator[Sound], format: str) -> bytes:
        stream = b"".join([sound.data async for sound in sounds])
        return await asyncio.to_thread(with_length, stream, format)


@dataclass
class _Answer:
    """`seconds` counts the speech made. While it `holds_speech`, its next step needs no voice."""

    voice: ServedVoice
    format: str
    speed: float
    sample_rate: int | None
    own_rate: int | None = None
    seconds: float = 0
    holds_speech: bool = False

    def sounds(self, text: str, gap: Gap) -> Iterator[Sound]:
        read, passages = self.voice.reader(), []
        for index, passage in enumerate(passages_of(text)):
            with suppress(NothingToSpeakError):
                speech = read(with_a_stop(passage.text), secrets.randbits(32))
                passages.append((passage.gap if index else gap, speech))
        pieces = paced(map(_levelled, narrated(passages, self.own_rate)), self.speed)
        if not (first := next(pieces, None)):
            return
        self.own_rate, rate = first.sample_rate, self.sample_rate or first.sample_rate
        samples = resampled(self._samples(first, pieces), first.sample_rate, rate)
        for data in streamed(samples, rate, self.format):
            yield Sound(data, rate)

    def _samples(self, first: Speech, others: Iterator[Speech]) -> Iterator[Samples]:
        cut = round(_OPENING * first.sample_rate)
        if self.format != "pcm" and len(first.samples) > 2 * cut:
            self.seconds, self.holds_speech = self.seconds + _OPENING, True
            yield first.samples[:cut]
            first, self.holds_speech = Speech(first.samples[cut:], first.sample_rate), False
        for piece in chain([first], others):
            self.seconds += len(piece.samples) / piece.sample_rate
            yield piece.samples


def _levelled(piece: Speech) -> Speech:
    return Speech(towards(piece.samples, piece.sample_rate, _LOUDNESS), piece.sample_rate)


@contextmanager
def service(sources: Sequence[str | Path], settings: Mapping[str, Any]) -> Iterator[Service]:
    with keeping_no_kernels():
        voices = ServedVoices(sources, settings)
        with Turns() as turns:
            yield Service(voices, turns)
