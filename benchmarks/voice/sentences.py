"""The WER and pitch of a voice that has no reader: `VOICE SENTENCE...`. Prints a JSON object."""

import json
import sys

from benchmarks.voice import judges
from benchmarks.voice.runtimes import speech_of

if __name__ == "__main__":
    voice, *texts = sys.argv[1:]
    clips = speech_of(voice, texts)
    words = judges.word_errors(texts, judges.transcripts(clips, "en"), "en")
    print(json.dumps(words | judges.pitch(clips)))
