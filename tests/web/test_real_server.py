"""`tenuto serve` as a process, with published voices and the protocols' own clients."""

import asyncio
import json
import signal
import sys
from contextlib import aclosing
from urllib.parse import urlsplit

import numpy as np
import openai
import psutil
import pytest
import soxr
from rapidfuzz.distance import Levenshtein
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from benchmarks.servers import running
from tenuto.listening.whisper import SAMPLE_RATE, Whisper
from tests.humming import decoded
from tests.support import LJSPEECH, UNSEEN

pytestmark = pytest.mark.full

PIPER, KOKORO = "en_US-john-medium", "kokoro-af_heart"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("serve") / "stderr"


@pytest.fixture(scope="module")
def server(ljspeech, log):
    pack = LJSPEECH.with_name("kokoro-voices") / "af_heart.bin"
    with log.open("w") as file, running(f"piper:{PIPER}", f"kokoro@{pack}", stderr=file) as made:
        yield made


async def streamed_over_wyoming(server, text, name):
    """As Home Assistant does it."""
    voice, audio = SynthesizeVoice(name), b""
    async with server.wyoming() as client:
        chunks = [SynthesizeChunk(text[at : at + 4]) for at in range(0, len(text), 4)]
        for each in (SynthesizeStart(voice), *chunks, Synthesize(text, voice), SynthesizeStop()):
            await client.write_event(each.event())
        while (event := await client.read_event()).type != "synthesize-stopped":
            if event.payload:
                audio, rate = audio + event.payload, event.data["rate"]
    return np.frombuffer(audio, "<i2").astype(np.float32) / 2**15, rate


def test_both_clients_get_speech_that_whisper_hears_rightly(server):
    whisper, clips = Whisper("en", "base", "cpu"), []
    texts = ["The front door is locked. Good night.", "It will rain in the morning."]
    with openai.OpenAI(base_url=server.url, api_key="any") as client:
        for name, format in ((PIPER, "mp3"), (KOKORO, "opus")):
            first = asyncio.run(streamed_over_wyoming(server, texts[0], name))
            second = client.audio.speech.create(
                model="tts-1", voice=name, input=texts[1], response_format=format
            )
            both = (first, decoded(second.content))
            clips.append(np.concatenate([soxr.resample(*each, SAMPLE_RATE) for each in both]))
    for heard in whisper.transcribe(clips):
        meant = whisper.words_of(" ".join(texts))
        # Each take has its own noise.
        assert Levenshtein.distance(whisper.words_of(heard.text), meant) <= 1, heard.text


async def crowd(server, turn):
    """Twenty clients at once. Returns the seconds of speech that each of the good ones got."""
    http = urlsplit(server.url).port

    def text(number):
        return " ".join(UNSEEN[(8 * turn + number) % len(UNSEEN)].split()[: 3 + number % 4])

    async def by_wyoming(number):
        events = [event async for event in server.events(text(number))]
        assert events[-1].type == "audio-stop"
        return sum(len(event.payload or b"") for event in events) / 2 / 22050

    async def by_openai(number, format):
        async with openai.AsyncOpenAI(base_url=server.url, api_key="any", max_retries=0) as client:
            answer = await client.audio.speech.create(
                model="tts-1", voice="alloy", input=text(number), response_format=format
            )
        samples, rate = decoded(answer.content)
        return len(samples) / rate

    async def leave_at_the_first_sound():
        async with aclosing(server.events("Hello. " + " ".join(UNSEEN))) as events:
            await anext(events)

    async def send_and_leave(port, content):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(content)
        await asyncio.sleep(0.05)
        writer.transport.abort()

    def post(body):
        head = "POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        return (head % len(body)).encode() + body

    long = json.dumps({"input": " ".join(UNSEEN)}).encode()
    noise = np.random.default_rng(turn).bytes
    good = [
        *map(by_wyoming, range(4)),
        *map(by_openai, range(4, 8), ("mp3", "opus", "flac", "wav")),
    ]
    for_http = (post(long), post(long)[:-9], noise(999), post(noise(999)), post(b"[" * 99_999))
    for_http += (post(b'{"input": "\\ud800"}'),)
    for_wyoming = (noise(999), b'{"type": 1, "data": 2}\n', b'{"data_length": 9}\n{', b"{" * 10**6)
    results = await asyncio.gather(
        *(leave_at_the_first_sound() for _ in range(2)),
        *(send_and_leave(http, each) for each in for_http),
        *(send_and_leave(server.wyoming_port, each) for each in for_wyoming),
        *good,
    )
    assert len(results) == 20
    return results[-len(good) :]


def test_a_crowd_leaves_every_good_request_answered_and_memory_flat(server, log):
    megabytes = []
    for turn in range(6):
        assert min(asyncio.run(crowd(server, turn))) > 0.4
        megabytes.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
    print("Resident MB after each round:", megabytes)
    assert megabytes[-1] - max(megabytes[:2]) < 50
    assert "Traceback" not in log.read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM only kills there")
def test_a_signal_stops_it_in_the_middle_of_an_answer(server, log):
    async def interrupt():
        async for event in server.events(" ".join(UNSEEN)):
            if event.type == "audio-start":
                server.process.send_signal(signal.SIGTERM)

    with openai.OpenAI(base_url=server.url, api_key="any") as client:
        asked = {"model": "tts-1", "voice": PIPER, "input": " ".join(UNSEEN * 9)}
        with client.audio.speech.with_streaming_response.create(**asked):
            asyncio.run(interrupt())
    assert server.process.wait(60) == 143
    assert "Traceback" not in log.read_text()
