"""How many short phrases Whisper hears rightly from Kokoro's three runtimes. Prints JSON rows.

It runs in the peers' environment (`make peers`) and does not import Tenuto:

    .venv-peers/bin/python -m benchmarks.voice.phrases VOICE... [--stock-weights FILE.pth]

A voice is a stock `.bin` pack, or a folder with one voice's exports for kokoro, kokoro-onnx and
sherpa-onnx. Where it has no model, the published one is taken from the hub. `tenuto export kokoro
--format kokoro` makes the stock weights' `.pth` from the ONNX file, if only that can be had.
"""

import argparse
import json
import re
from pathlib import Path

from benchmarks.voice import judges, kokoro_runtimes
from benchmarks.voice.runtimes import speech_of

# Each with the ways in which Whisper may rightly write it.
PHRASES = {
    "OK.": ("ok", "okay"),
    "Yes.": ("yes",),
    "No.": ("no",),
    "Done.": ("done",),
    "Thank you.": ("thankyou",),
    "Good night.": ("goodnight",),
    "Timer set.": ("timerset",),
    "It is 7:05.": ("itis705", "itis75", "itissevenohfive", "itissevenzerofive"),
    "21 degrees.": ("21degrees", "21", "twentyonedegrees"),
    "Which one?": ("whichone",),
}


def phrases_heard(transcripts):
    """`transcripts` are of the first phrases, or of all."""
    pairs = zip(transcripts, PHRASES.values(), strict=False)
    wrong = [got for got, right in pairs if re.sub(r"\W", "", got.lower()) not in right]
    return {"phrases_heard": len(transcripts) - len(wrong), "misheard_phrases": wrong}


def in_each_runtime(place, stock_weights, speaker, speaker_id):
    """The voice's names for `speech_of`."""
    if place.is_file():
        return [
            f"kokoro:{stock_weights},{place}",
            f"kokoro-onnx:stock,{place}",
            f"sherpa-kokoro:{place}",
        ]

    def only(pattern, otherwise=None):
        found = [path for path in place.glob(pattern) if not path.name.endswith("-sherpa.onnx")]
        if len(found) > 1 or not (found or otherwise):
            raise SystemExit(f"{place}: has {len(found)} of {pattern}. See --help.")
        return found[0] if found else otherwise

    only("voices.bin")
    pack = only(f"voices/{speaker or '*'}.pt")
    return [
        f"kokoro:{only('*.pth', stock_weights)},{pack}",
        f"kokoro-onnx:{only('*.onnx', 'stock')},{only('voices.npz')},{pack.stem}",
        f"sherpa-kokoro:{place},{speaker_id}",
    ]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("voices", nargs="+", type=Path)
    parser.add_argument("--stock-weights", default="stock", help="with its config.json beside it")
    parser.add_argument("--speaker", help="one of several, as the files name it")
    parser.add_argument("--speaker-id", type=int, default=0, help="the same one, for sherpa-onnx")
    parser.add_argument("--phrases", type=int, help="how many; default: all")
    options = parser.parse_args()
    texts, chosen = list(PHRASES)[: options.phrases], (options.speaker, options.speaker_id)
    for place in options.voices:
        for voice in in_each_runtime(place, options.stock_weights, *chosen):
            clips, runtime = speech_of(voice, texts), voice.partition(":")[0]
            row = {"voice": str(place), "runtime": runtime, "phrases": len(texts)}
            row |= phrases_heard(judges.transcripts(clips, "en"))
            row["pitch_hz"] = judges.pitch(clips)["pitch_hz"]
            if runtime == "kokoro":
                row["phonemes"] = "misaki" if kokoro_runtimes.has_tagger() else "misaki's fallback"
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
