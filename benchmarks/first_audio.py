"""The time to a server's first audio, beside that of Piper's own runtime. They take turns.

python -m benchmarks.first_audio piper:en_US-john-medium runs/mine voices/en_US-anna-medium.onnx

Piper runs in this process, so its time has no connection in it. A run is exported for it first.
"""

import argparse
import asyncio
import json
import tempfile
import time
from contextlib import aclosing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from piper import PiperVoice

import tenuto
from benchmarks.servers import running
from tenuto.models.vits.hub import download_piper_voice

SENTENCES = Path(__file__).with_name("unseen_sentences.txt").read_text("utf-8").splitlines()
TEXTS = {
    "a short reply": ["Done.", "Turned on the light.", "The door is locked.", "Timer set."],
    "a sentence": SENTENCES[:4],
    "ten sentences": [" ".join(SENTENCES[at : at + 10]) for at in range(4)],
}
# Threads of onnxruntime spin for a while after their work, which would slow the next in turn.
REST_SECONDS = 0.1


def by_piper(voice, text):
    began = time.perf_counter()
    assert next(iter(voice.synthesize(text))).audio_int16_bytes
    return time.perf_counter() - began


async def over_wyoming(server, text):
    began = time.perf_counter()
    async with aclosing(server.events(text)) as events:
        async for event in events:
            if event.payload:
                return time.perf_counter() - began
    raise AssertionError("no audio came")


def over_http(server, text, format):
    began, connection = time.perf_counter(), HTTPConnection(urlsplit(server.url).netloc)
    asked = json.dumps({"input": text, "response_format": format})
    connection.request("POST", "/v1/audio/speech", asked.encode())
    # More than any header.
    assert len(connection.getresponse().read(1000)) == 1000
    seconds = time.perf_counter() - began
    connection.close()
    return seconds


def piper_file(source, scratch):
    if source.startswith("piper:"):
        return download_piper_voice(source.removeprefix("piper:"))
    return source if source.endswith(".onnx") else tenuto.export(source, "piper", scratch)


def compare(source, rounds):
    with tempfile.TemporaryDirectory() as scratch, running(source) as server:
        piper = PiperVoice.load(piper_file(source, scratch))
        by_piper(piper, "One, two, three.")
        ways = {
            "Piper": lambda text: by_piper(piper, text),
            "Wyoming": lambda text: asyncio.run(over_wyoming(server, text)),
            "pcm": lambda text: over_http(server, text, "pcm"),
            "mp3": lambda text: over_http(server, text, "mp3"),
        }
        for kind, texts in TEXTS.items():
            times = {way: [] for way in ways}
            for text in texts * rounds:
                for way, measure in ways.items():
                    times[way].append(measure(text))
                    # The server finishes the sentence that it began before the client hung up.
                    asyncio.run(over_wyoming(server, "A."))
                    time.sleep(REST_SECONDS)
            theirs = times.pop("Piper")
            ratios = (
                f"{way} {median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}x"
                for way, ours in times.items()
            )
            print(f"{source}, {kind}: Piper {1000 * median(theirs):.0f} ms;", ", ".join(ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for voice in arguments.voices:
        compare(voice, arguments.rounds)
