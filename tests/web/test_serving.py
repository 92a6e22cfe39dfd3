"""Both protocols, over real sockets and with their own clients, on a voice that only hums."""

import asyncio
import base64
import io
import json
import socket
import threading
import wave
from contextlib import asynccontextmanager
from functools import wraps
from types import SimpleNamespace

import numpy as np
import openai
import pytest
import soundfile
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from wyoming.client import AsyncTcpClient
from wyoming.event import Event
from wyoming.info import Info

import tenuto
from tenuto.audio.loudness import loudness
from tenuto.errors import InputError
from tenuto.web import openai_api, wyoming_api
from tenuto.web.guard import Guard
from tenuto.web.listening import bound
from tenuto.workflows import served_voices, serving
from tests.humming import RATE, HummingVoice, decoded, pitch_of
from tests.support import hum


@pytest.fixture
def voice(monkeypatch):
    english, german = HummingVoice(), HummingVoice()
    german.language, german.speakers, german.spoken = "de", (), english.spoken
    monkeypatch.setattr(served_voices, "load_voice", {"mine": english, "meine": german}.get)
    return english


@asynccontextmanager
async def server_of(voice):
    with (
        serving.service(["mine", "meine"], {}) as service,
        bound("127.0.0.1", 0) as http,
        bound("127.0.0.1", 0) as wyoming,
    ):
        voice.spoken.clear()
        limits, app = {"/": openai_api.MOST_BYTES}, openai_api.app_for(service)
        guarded = Guard(app, token=None, limits=limits, refusal=openai_api.refusal)
        web = uvicorn.Server(uvicorn.Config(guarded, log_config=None, lifespan="off", ws="none"))
        web.config.load()
        web.lifespan = web.config.lifespan_class(web.config)
        await web.startup([http])
        url = f"http://127.0.0.1:{http.getsockname()[1]}/v1"
        async with (
            wyoming_api.serving(service, wyoming),
            openai.AsyncOpenAI(base_url=url, api_key="any", max_retries=0) as client,
            asyncio.timeout(60),
        ):
            gate = threading.Event()
            try:
                yield SimpleNamespace(
                    client=client,
                    speech=client.audio.speech,
                    wyoming=lambda: AsyncTcpClient(*wyoming.getsockname()),
                    addresses=(http.getsockname(), wyoming.getsockname()),
                    turns=service._turns,
                    gate=gate,
                )
            finally:
                gate.set()
                web.servers[0].close()


def with_server(test):
    """Runs an async test, whose `server` is made for it."""

    @wraps(test)
    def run(voice, server, **others):
        async def inside():
            async with server_of(voice) as made:
                voice.before_each = lambda text: "Wait" in text and made.gate.wait(60)
                await test(voice, made, **others)

        asyncio.run(inside())

    return run


@pytest.fixture
def server():
    """See `with_server`."""


def asking(text="Hello.", **options):
    return {"model": "tts-1", "voice": "mine", "input": text} | options


async def until(is_so):
    while not is_so():
        await asyncio.sleep(0.002)


async def events_until(client, last):
    events = []
    while (not events or events[-1].type != last) and (event := await client.read_event()):
        events.append(event)
    return events


def seconds_in(events):
    return sum(len(event.payload or b"") for event in events) / 2 / RATE


@pytest.mark.parametrize("format", ["wav", "mp3", "opus", "flac", "aac", "pcm"])
@with_server
async def test_audio_starts_with_the_first_sentence_and_decodes_whole(voice, server, format):
    def heard(content):
        if format == "pcm":
            return np.frombuffer(content, "<i2") / 2**15, 24_000
        return decoded(content)

    asked, content = asking("One is soft. Wait.", response_format=format), b""
    async with server.speech.with_streaming_response.create(**asked) as answer:
        async for data in answer.iter_bytes():
            content += data
            if not server.gate.is_set():
                samples, rate = heard(content)
                if len(samples) / rate > 0.7:
                    server.gate.set()
    assert server.gate.is_set()
    samples, rate = heard(content)
    assert len(samples) / rate == pytest.approx(2, abs=0.1)
    assert pitch_of(samples, rate) == pytest.approx(pitch_of(hum(1), RATE), rel=0.02)
    for half in np.array_split(samples, 2):
        assert loudness(half, rate) == pytest.approx(-19, abs=1)
    if format in ("wav", "mp3", "opus"):
        assert len(soundfile.read(io.BytesIO(content))[0]) / 2 == pytest.approx(
            soundfile.info(io.BytesIO(content)).samplerate, rel=0.05
        )


@with_server
async def test_an_answer_that_is_not_streamed_states_its_length(voice, server):
    whole = asking("One. Two.", speed=2, extra_body={"stream": False})
    wav = await server.speech.create(**whole, response_format="wav")
    with wave.open(io.BytesIO(wav.content)) as file:
        assert file.getnframes() == RATE
    flac = await server.speech.create(**whole, response_format="flac")
    assert len(soundfile.read(io.BytesIO(flac.content))[0]) == RATE
    events = await server.speech.create(**whole, response_format="pcm", stream_format="sse")
    *deltas, done = (json.loads(line[6:]) for line in events.text.split("\n\n")[:-1])
    assert done["type"] == "speech.audio.done"
    assert sum(len(base64.b64decode(each["audio"])) for each in deltas) == 2 * 24_000


@with_server
async def test_voices_are_listed_and_chosen(voice, server):
    assert [model.id async for model in server.client.models.list()] == ["mine", "meine"]
    listed = (await server.client.get("/audio/voices", cast_to=object))["voices"]
    assert {each["id"]: each["language"] for each in listed} == {
        **dict.fromkeys(["mine", "mine/Ana", "mine/Bo"], "en_US"),
        "meine": "de_DE",
    }
    for options, speaks in [
        ({"voice": "alloy"}, "mine"),
        ({"voice": "nova", "model": "meine"}, "meine"),
        ({"voice": "Bo"}, "mine/Bo"),
        ({"voice": {"id": "mine/Ana"}}, "mine/Ana"),
    ]:
        answer = await server.speech.create(**asking(**options))
        assert answer.response.headers["x-tenuto-voice"] == speaks
    assert voice.spoken == ["Hello.", "Hello.", "Bo: Hello.", "Ana: Hello."]


@with_server
async def test_a_wrong_request_gets_an_error_in_openais_shape(voice, server):
    for options, status, param, message in [
        ({"voice": "mine/voice.bin"}, 400, "voice", "Choose from: mine, meine, mine/Ana"),
        ({"speed": 9}, 400, "speed", "less than or equal to 4"),
        ({"response_format": "wma"}, 400, "response_format", "'mp3'"),
        ({"instructions": "Whisper."}, 400, "instructions", "no instructions"),
        ({"extra_body": {"sped": 2}}, 400, "sped", "did you mean speed"),
        ({"input": " … "}, 400, "input", "nothing to speak"),
        ({"input": ""}, 400, "input", "nothing to speak"),
        ({"input": "Fine.\n\nж"}, 400, "input", "No symbol"),
        ({"input": "a" * 20_001}, 400, "input", "over 20,000 characters"),
        ({"input": "a" * 300_000}, 413, None, "limit of 256 kB"),
        ({"extra_headers": {"Origin": "http://example.com"}}, 403, None, "other sites"),
    ]:
        with pytest.raises(openai.APIStatusError, match=message) as refused:
            await server.speech.create(**asking(**options))
        assert (refused.value.status_code, refused.value.param) == (status, param)
    assert voice.spoken == []
    with pytest.raises(openai.NotFoundError, match="Use POST"):
        await server.client.get(str(server.client.base_url.join("/docs")), cast_to=object)


@with_server
async def test_a_voice_that_fails_is_never_taken_for_one_that_finished(voice, server):
    with pytest.raises(openai.InternalServerError):
        await server.speech.create(**asking("NaN."))
    with pytest.raises(openai.APIConnectionError):
        await server.speech.create(**asking("Fine. NaN."))


@with_server
async def test_requests_queue_and_a_hang_up_frees_its_turn(voice, server, monkeypatch):
    monkeypatch.setattr(serving, "MOST_WAITING", 4)
    tasks = []
    for text in ("Wait. Never.", "Gone.", "Kept."):
        tasks.append(asyncio.create_task(server.speech.create(**asking(text))))
        await until(lambda: server.turns.waiting == len(tasks))
    async with server.wyoming() as client:
        await client.write_event(Event("synthesize", {"text": "Gone too."}))
        await until(lambda: server.turns.waiting == 4)
        with pytest.raises(openai.RateLimitError):
            await server.speech.create(**asking())
    for task in tasks[:2]:
        task.cancel()
    await until(lambda: server.turns.waiting == 1)
    server.gate.set()
    assert (await tasks[2]).content
    assert voice.spoken == ["Wait.", "Kept."]


@with_server
async def test_clients_that_idle_or_do_not_read_block_nobody(voice, server):
    with socket.create_connection(server.addresses[0]) as idle:
        idle.sendall(b"POST /v1/audio/speech HTTP/1.1\r\n")
        async with server.wyoming() as deaf, server.wyoming() as hesitant:
            await hesitant.write_event(Event("synthesize-start"))
            await deaf.write_event(Event("synthesize", {"text": "On and on. " * 1500}))
            await until(lambda: voice.spoken)
            assert (await server.speech.create(**asking("Me."))).content
            assert voice.spoken.index("Me.") < 500


@with_server
async def test_home_assistant_finds_the_voices_and_asks_several_times(voice, server):
    async with server.wyoming() as client:
        await client.write_event(Event("describe"))
        (program,) = Info.from_event(await client.read_event()).tts
        assert program.installed
        assert program.supports_synthesize_streaming
        assert [(each.name, *each.languages) for each in program.voices] == [
            *((name, "en_US") for name in ("mine", "mine/Ana", "mine/Bo")),
            ("meine", "de_DE"),
        ]
        assert [speaker.name for speaker in program.voices[0].speakers] == ["Ana", "Bo"]
        await client.write_event(Event("of-a-later-version"))
        await client.write_event(Event("ping", {"text": "there?"}))
        assert (await client.read_event()).data == {"text": "there?"}
        for choice in (None, {"name": "mine", "speaker": "Bo"}, {"language": "de-AT"}):
            await client.write_event(Event("synthesize", {"text": "One\n\nTwo", "voice": choice}))
            events = await events_until(client, "audio-stop")
            assert (events[0].type, events[0].data["rate"]) == ("audio-start", RATE)
            assert seconds_in(events) > 2.5
    assert voice.spoken == ["One.", "Two.", "Bo: One.", "Bo: Two.", "One.", "Two."]


@with_server
async def test_streamed_text_is_spoken_as_it_comes_and_only_once(voice, server):
    chunks = ["Let me", " see.", " Ask Dr.", " Li about 3.", "5 of them"]
    async with server.wyoming() as client:
        await client.write_event(Event("synthesize-start"))
        for number, chunk in enumerate(chunks):
            await client.write_event(Event("synthesize-chunk", {"text": chunk}))
            if number == 1:
                assert (await client.read_event()).type == "audio-start"
            await asyncio.sleep(0.3 * (number in (2, 3)))
        for text in ("".join(chunks), "No chunks."):
            if text == "No chunks.":
                await client.write_event(Event("synthesize-start"))
            await client.write_event(Event("synthesize", {"text": text}))
            await client.write_event(Event("synthesize-stop"))
            kinds = [event.type for event in await events_until(client, "synthesize-stopped")]
            assert kinds[-3:] == ["audio-chunk", "audio-stop", "synthesize-stopped"]
    assert voice.spoken == ["Let me see.", "Ask Dr. Li about 3.5 of them.", "No chunks."]


@with_server
async def test_a_wrong_event_gets_an_error_and_ends_the_connection(voice, server):
    def event(kind, **data):
        return json.dumps({"type": kind, "data": data}).encode() + b"\n"

    for sent, message in [
        (b"POST / HTTP/1.1\r\n\r\n" + event("synthesize", text="A page's."), "no Wyoming event"),
        (b"[1]\n", "no Wyoming event"),
        (b"a" * 300_000, "no Wyoming event"),
        (b'{"type": "synthesize", "payload_length": 99999999999}\n', "limit of 256 kB"),
        (event("synthesize", text=3), "text: Input should be a valid string"),
        (event("synthesize", text="a" * 20_001), "over 20,000"),
        (event("synthesize-start") + event("synthesize-chunk", text="a" * 20_001), "over 20,000"),
        (event("synthesize", text="Hi", text_format="ssml"), "text_format"),
        (event("synthesize", text="Hi", voice={"name": "mine", "speaker": "a.bin"}), "Ana, Bo"),
        (event("synthesize", text="Hi", voice={"language": "fr"}), "only de_DE, en_US"),
        (event("synthesize-stop"), "out of turn"),
    ]:
        reader, writer = await asyncio.open_connection(*server.addresses[1])
        writer.write(sent)
        answer = (await reader.read()).decode()
        writer.close()
        assert answer.startswith('{"type": "error"'), answer
        assert message in answer
    assert voice.spoken == []


@settings(max_examples=60)
@given(st.lists(st.text("aB1 .\n!", max_size=6), max_size=12))
def test_a_dictation_loses_and_repeats_nothing(chunks):
    async def dictate():
        text = serving.Dictation(SimpleNamespace(locale="en_US"))

        async def collect():
            return [part async for _, part in text.parts()]

        parts = asyncio.create_task(collect())
        for chunk in chunks:
            text.add(chunk)
            await asyncio.sleep(0)
        text.end()
        return await parts

    assert "".join(asyncio.run(dictate())).split() == "".join(chunks).split()


def test_runs_and_exports_are_served_under_their_names(two_speaker_run, monkeypatch):
    monkeypatch.chdir(two_speaker_run)
    sources = [".", ".@Zoë B", "."]
    voices = served_voices.ServedVoices(sources, {"noise": 0, "duration_noise": 0})
    assert list(voices.main) == ["run", "run-Zoë B", "run-2"]
    (served,) = voices.find("run", "Zoë B").reader()("Hello.", 0)
    own = tenuto.say(".", "Hello.", speaker="Zoë B", settings={"noise": 0, "duration_noise": 0})
    np.testing.assert_allclose(served.samples, own.samples, atol=1e-3)


def test_a_busy_port_is_refused_before_any_voice_is_opened():
    with bound("127.0.0.1", 0) as other, pytest.raises(InputError, match="--wyoming-port"):
        tenuto.serve("nobody", port=0, wyoming_port=other.getsockname()[1])
