"""The Wyoming protocol, as Home Assistant speaks it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal, cast

from pydantic import BaseModel
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import Attribution, Info, TtsProgram, TtsVoice, TtsVoiceSpeaker
from wyoming.ping import Ping, Pong
from wyoming.tts import SynthesizeStopped

from tenuto.errors import InputError, TenutoError
from tenuto.validation import validated
from tenuto.web.listening import PATIENCE_SECONDS, address_of
from tenuto.workflows.served_voices import ServedVoices
from tenuto.workflows.serving import Dictation, Service

logger = logging.getLogger(__name__)

_MOST_BYTES = 256 * 2**10
_MOST_REQUESTS_AHEAD = 32
_CHUNK_BYTES = 4096
# Home Assistant's menu has no choice of speaker, so so many are listed as voices too.
_MOST_SPEAKERS_AS_VOICES = 100
_SECONDS_TO_READ_AN_ERROR = 2


class _Choice(BaseModel):
    name: str | None = None
    speaker: str | None = None
    language: str | None = None


class _Start(BaseModel):
    voice: _Choice | None = None
    text_format: Literal["text"] | None = None


class _Text(BaseModel):
    text: str


@asynccontextmanager
async def serving(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    info, tasks = _info(service.voices), set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(_Connection(service, info, reader, writer).run()))
        task.add_done_callback(tasks.discard)

    server = await asyncio.start_server(connected, sock=listener, limit=_MOST_BYTES)
    print(f"tcp://{address_of(listener)}", flush=True)
    try:
        yield
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _info(voices: ServedVoices) -> Event:
    maker, release = Attribution("Tenuto", ""), None
    with suppress(PackageNotFoundError):
        release = version("tenuto")
    listed = [
        TtsVoice(
            name=voice.name,
            attribution=maker,
            installed=True,
            description=voice.name,
            version=None,
            languages=[voice.locale],
            speakers=list(map(TtsVoiceSpeaker, voice.speakers)) or None,
        )
        for main in voices.main.values()
        for has_few in [1 < len(main.speakers) <= _MOST_SPEAKERS_AS_VOICES]
        for voice in (main, *map(main.with_speaker, main.speakers if has_few else ()))
    ]
    return Info(
        tts=[TtsProgram("Tenuto", maker, True, "Your own voices", release, listed, True)]
    ).event()


class _Bounded:
    """Wyoming's own reader takes as many bytes as an event claims to have."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self.readline = reader, reader.readline

    async def readexactly(self, count: int) -> bytes:
        if count > _MOST_BYTES:
            raise InputError(f"The event is over the limit of {_MOST_BYTES >> 10} kB.")
        return await self._reader.readexactly(count)


class _Connection:
    """One task listens while another speaks, so text flows in and a hang-up is noticed at once."""

    def __init__(
        self,
        service: Service,
        info: Event,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._service, self._info, self._reader, self._writer = service, info, reader, writer
        self._requests: asyncio.Queue[tuple[Dictation, bool]] = asyncio.Queue()
        self._open: Dictation | None = None
        self._whole_text = ""
        self._idle = asyncio.timeout(PATIENCE_SECONDS)

    async def run(self) -> None:
        try:
            async with self._idle, asyncio.TaskGroup() as tasks:
                speaking = tasks.create_task(self._speak())
                await self._listen()
                speaking.cancel()
        except* (ConnectionError, EOFError, TimeoutError):
            self._writer.transport.abort()
        except* Exception as errors:
            await self._refuse(errors.exceptions[0])
        finally:
            self._writer.close()

    async def _refuse(self, error: Exception) -> None:
        """Home Assistant passes over errors, and would wait for ever if the line stayed open."""
        is_known = isinstance(error, TenutoError)
        logger.warning("Wyoming: %s", error if is_known else repr(error), exc_info=not is_known)
        text = str(error) if is_known else "The voice failed to speak."
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS_TO_READ_AN_ERROR):
                await async_write_event(Error(text, type(error).__name__).event(), self._writer)
                self._writer.write_eof()
                # Closing on unread bytes would reset the line, and the error would be lost.
                while await self._reader.read(_MOST_BYTES):
                    pass
        self._writer.transport.abort()

    def _note_life(self) -> None:
        if not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + PATIENCE_SECONDS)

    async def _send(self, event: Event) -> None:
        await async_write_event(event, self._writer)
        self._note_life()

    async def _next_event(self) -> Event | None:
        try:
            event = await async_read_event(cast(asyncio.StreamReader, _Bounded(self._reader)))
        except (AttributeError, KeyError, TypeError, RecursionError):
            event = None
        if event is None and self._reader.at_eof():
            return None
        if event is None or not isinstance(event.data, dict):
            raise InputError(f"This is no Wyoming event of up to {_MOST_BYTES >> 10} kB.")
        self._note_life()
        # Buffered events are read without a wait, in which the other clients would be served.
        await asyncio.sleep(0)
        return event

    async def _listen(self) -> None:
        """The protocol has a server pass over the events that it does not know."""
        while event := await self._next_event():
            match event.type, self._open:
                case "describe", _:
                    await self._send(self._info)
                case "ping", _:
                    await self._send(Pong(Ping.from_event(event).text).event())
                case "synthesize", None:
                    text = self._begin(event, is_stream=False)
                    text.add(_text_of(event))
                    text.end()
                case "synthesize-start", None:
                    self._open, self._whole_text = self._begin(event, is_stream=True), ""
                case "synthesize-chunk", Dictation() as text:
                    text.add(_text_of(event))
                case "synthesize", _:
                    # The chunks once more, for servers that do not stream.
                    self._whole_text = _text_of(event)
                case "synthesize-stop", Dictation() as text:
                    text.add("" if text.length else self._whole_text)
                    text.end()
                    self._open = None
                case "synthesize-start" | "synthesize-chunk" | "synthesize-stop", _:
                    raise InputError(f"{event.type} is out of turn. Send start, chunks, then stop.")

    def _begin(self, event: Event, is_stream: bool) -> Dictation:
        if self._requests.qsize() >= _MOST_REQUESTS_AHEAD:
            raise InputError(f"Over {_MOST_REQUESTS_AHEAD} requests wait on this connection.")
        choice = validated(_Start, event.data, event.type).voice or _Choice()
        text = Dictation(self._service.voices.find(choice.name, choice.speaker, choice.language))
        self._requests.put_nowait((text, is_stream))
        return text

    async def _speak(self) -> None:
        while True:
            text, is_stream = await self._requests.get()
            has_begun = False
            async for sound in self._service.speak(text):
                if not has_begun:
                    await self._send(AudioStart(sound.sample_rate, 2, 1).event())
                    has_begun = True
                for at in range(0, len(sound.data), _CHUNK_BYTES):
                    data = sound.data[at : at + _CHUNK_BYTES]
                    await self._send(AudioChunk(sound.sample_rate, 2, 1, data).event())
            await self._send(AudioStop().event())
            if is_stream:
                await self._send(SynthesizeStopped().event())


def _text_of(event: Event) -> str:
    return validated(_Text, event.data, event.type).text
