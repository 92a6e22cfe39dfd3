"""What `--speed` does to a voice, and the memory of a long text.

python -m benchmarks.long_texts speed piper:en_US-john-medium
python -m benchmarks.long_texts memory piper:en_US-john-medium --characters 20000
"""

import argparse
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import soxr
import torch
from rapidfuzz.distance import Levenshtein

import tenuto
from tenuto.audio.pitch import track_pitch
from tenuto.data.prompting.passages import english_prompts
from tenuto.listening.whisper import SAMPLE_RATE, Whisper

SENTENCES = Path(__file__).with_name("unseen_sentences.txt").read_text("utf-8").splitlines()


def median_pitch(speech):
    hertz = track_pitch(torch.from_numpy(speech.samples)[None], speech.sample_rate, 256)
    return float(hertz[hertz > 0].median())


def speed(arguments):
    voice, whisper = tenuto.load_voice(arguments.voice), Whisper("en", "base", "cpu")
    text = " ".join(SENTENCES[:3])
    spoken = {
        each: voice.say(text, speaker=arguments.speaker, speed=each) for each in (1, 0.5, 1.5, 2)
    }
    clips = [soxr.resample(each.samples, each.sample_rate, SAMPLE_RATE) for each in spoken.values()]
    meant = whisper.words_of(text)
    for (factor, speech), heard in zip(spoken.items(), whisper.transcribe(clips), strict=True):
        wrong = Levenshtein.distance(whisper.words_of(heard.text), meant)
        print(
            f"speed {factor}: {len(spoken[1].samples) / len(speech.samples):.3f} times as fast, "
            f"pitch {median_pitch(speech):.0f} Hz, "
            f"{wrong} of {len(meant)} words wrong"
        )


def memory(arguments):
    """Sentences never repeat, since each new length is what would fill a cache."""
    random, text = np.random.default_rng(0), ""
    words = " ".join(english_prompts()).split()
    while len(text) < arguments.characters:
        start = random.integers(len(words) - 80)
        text += " ".join(words[start : start + random.integers(10, 80)]) + "\n\n"
    megabytes, done = [], threading.Event()

    def watch():
        while not done.wait(0.2):
            megabytes.append(psutil.Process().memory_info().rss >> 20)

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "book.mp3")
        tenuto.say_to_file(arguments.voice, text, out, speaker=arguments.speaker)
        done.set()
        print(f"{len(text):,} characters, {out.stat().st_size / 12_000 / 60:.0f} minutes")
    print("Most MB in each fifth of the time:", *map(max, np.array_split(megabytes, 5)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("voice")
    parser.add_argument("--speaker")
    parser.add_argument("--characters", type=int, default=20_000)
    given = parser.parse_args()
    {"speed": speed, "memory": memory}[given.what](given)
