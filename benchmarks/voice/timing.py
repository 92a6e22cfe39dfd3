"""Seconds of speech for each second of CPU time, in each voice's own runtime: `VOICE...`."""

import json
import sys
import time
from pathlib import Path

from benchmarks.voice.runtimes import sounds_of

SENTENCES = (Path(__file__).parents[1] / "unseen_sentences.txt").read_text().splitlines()[:6]

if __name__ == "__main__":
    for voice in sys.argv[1:]:
        sounds = sounds_of(voice, SENTENCES)
        # The first sentence also loads the model.
        next(sounds)
        began = time.process_time()
        seconds = sum(len(samples) / rate for samples, rate in sounds)
        print(json.dumps({"voice": voice, "speed": seconds / (time.process_time() - began)}))
