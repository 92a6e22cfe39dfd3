"""Compare a voice with a person who reads the same held-out texts. Prints a JSON object a row.

It runs in the peers' environment (`make peers`) and does not import Tenuto:

    .venv-peers/bin/python -m benchmarks.voice READER VOICE... [--base BASE] [--picture FILE.png]

READER holds `train/` and `held-out/`, each with a `metadata.csv` and `wavs/`. A voice is one of:

    FILE.onnx                        a Piper voice, in Piper's runtime
    sherpa:FILE.onnx                 the same in sherpa-onnx
    kokoro:MODEL,VOICE               a .pth in the kokoro package, with a .pt or a raw .bin
    kokoro-onnx:MODEL,VOICES[,NAME]  in the kokoro-onnx package. VOICES is an .npz or a raw .bin
    sherpa-kokoro:FOLDER[,ID]        a Kokoro export, or a raw .bin, in sherpa-onnx
    FOLDER                           any other runtime's speech: `1.wav` onwards for the held-out
                                     texts, and then for `PHRASES`

Kokoro's published model is taken from the hub if MODEL is `stock`, or FOLDER has no model.
OMP_NUM_THREADS sets the threads of Kokoro's runtimes.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.voice import judges
from benchmarks.voice.phrases import PHRASES, phrases_heard
from benchmarks.voice.runtimes import speech_of

REFERENCE_CLIPS = 16


def recordings(folder, most=None):
    """Texts and clips."""
    lines = (folder / "metadata.csv").read_text(encoding="utf-8").splitlines()[:most]
    rows = [line.split("|") for line in lines]
    sounds = [
        soundfile.read(next(folder.glob(f"wavs/{row[0]}.*")), dtype="float32", always_2d=True)
        for row in rows
    ]
    return [row[-1] for row in rows], [judges.tidied(each.mean(1), rate) for each, rate in sounds]


def measured(clips, texts, reference, language):
    """`clips` say the texts, and then the phrases if there are more."""
    heard, sentences = judges.transcripts(clips, language), clips[: len(texts)]
    row = {
        **judges.likeness(sentences, reference),
        "quality": judges.quality(sentences),
        **judges.word_errors(texts, heard[: len(texts)], language),
        **judges.pitch(sentences),
        "seconds": sum(map(len, sentences)) / judges.RATE,
    }
    if phrases := heard[len(texts) :]:
        row |= phrases_heard(phrases)
    return row


def beside(row, person, base):
    found = {
        "quality_lost": person["quality"] - row["quality"],
        "length": row["seconds"] / person["seconds"],
    }
    if row["pitch_hz"]:
        found["semitones_off"] = 12 * math.log2(row["pitch_hz"] / person["pitch_hz"])
        found["range_share"] = row["pitch_range"] / person["pitch_range"]
    if base:
        for name, key in (("gap_closed", "likeness"), ("signed_gap_closed", "signed_likeness")):
            found[name] = (row[key] - base[key]) / (person[key] - base[key])
    return row | found


def draw(path, clips):
    from matplotlib.figure import Figure

    figure = Figure((16, 3.2 * len(clips)), layout="tight")
    longest = max(map(len, clips.values()))
    for axes, (name, clip) in zip(figure.subplots(len(clips)), clips.items(), strict=True):
        audible = np.pad(clip, (0, longest - len(clip))) + 1e-9
        axes.specgram(audible, 512, judges.RATE, noverlap=448, vmin=-110, vmax=-35, cmap="magma")
        axes.set_title(name, parse_math=False)
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("reader", type=Path)
    parser.add_argument("voices", nargs="+")
    parser.add_argument("--base", help="the voice that training began from")
    parser.add_argument("--language", default="en", help="as Whisper names it")
    parser.add_argument("--texts", type=int, help="how many of the held-out ones; default: all")
    parser.add_argument("--picture", type=Path, help="for spectrograms of the second text")
    options = parser.parse_args()
    texts, recorded = recordings(options.reader / "held-out", options.texts)
    reference = judges.speaker_vectors(recordings(options.reader / "train", REFERENCE_CLIPS)[1])
    spoken = [*texts, *PHRASES] if options.language == "en" else texts
    rows, shown = {}, {}
    for name in ["recordings", *filter(None, [options.base]), *options.voices]:
        clips = speech_of(name, spoken) if rows else recorded
        rows[name], shown[name] = measured(clips, texts, reference, options.language), clips[1]
        row = beside(rows[name], rows["recordings"], rows.get(options.base))
        row = {key: round(v, 3) if isinstance(v, float) else v for key, v in row.items()}
        print(json.dumps({"voice": name, **row}), flush=True)
    if options.picture:
        draw(options.picture, shown)


if __name__ == "__main__":
    main()
