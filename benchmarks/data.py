"""Measure `check` and `prepare` on the clips of an LJSpeech folder. Prints one JSON object.

    python -m benchmarks.data check LJSPEECH --clips 13100
    python -m benchmarks.data prepare LJSPEECH [--gap 0] [--whisper base]
    python -m benchmarks.data prepare LJSPEECH --against OTHER_CHECKOUT
    python -m benchmarks.data script READER --other READER [--gap 0.5] [--seed 0]
    python -m benchmarks.data faults READER --other READER
    python -m benchmarks.data long LJSPEECH --hours 3

Each command runs as a process of its own, with an empty cache.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from tests.data.recordings import (
    against_the_truth,
    encode,
    joined,
    noisy_m4a,
    scripted_reading,
    transcripts,
    with_wrong_rows,
    word_error_rate,
)

ALIGNER = "facebook/wav2vec2-base-960h"


def start(folder, *arguments, checkout=None):
    environment = os.environ | {"TENUTO_CACHE": tempfile.mkdtemp(dir=folder)}
    environment |= {"PYTHONPATH": str(checkout / "src")} if checkout else {}
    command = [sys.executable, "-m", "tenuto", *map(str, arguments)]
    with (folder / "stdout").open("w") as printed:
        return subprocess.Popen(command, env=environment, stdout=printed), time.monotonic()


def finish(process, started_at):
    _, status, usage = os.wait4(process.pid, 0)
    return {
        "exit_code": os.waitstatus_to_exitcode(status),
        "wall_seconds": round(time.monotonic() - started_at, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_megabytes": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
    }


def check(options, folder):
    """Each clip is a link to a real one, so each is decoded, and warned of as a duplicate."""
    (folder / "wavs").mkdir()
    clips = itertools.cycle(transcripts(options.ljspeech).items())
    with (folder / "metadata.csv").open("w", encoding="utf-8") as manifest:
        for number, (name, text) in zip(range(options.clips), clips, strict=False):
            (folder / f"wavs/LJ{number:06}.wav").symlink_to(options.ljspeech / f"wavs/{name}.wav")
            manifest.write(f"LJ{number:06}|{text}|{text}\n")
    figures = finish(*start(folder, "check", folder, "--json"))
    report = json.loads((folder / "stdout").read_text())
    return figures | {"clips": len(report["clips"]), "hours": round(report["minutes"] / 60, 1)}


def planned_clips(data):
    lines = map(json.loads, (data / ".prepare/journal.jsonl").read_text().splitlines())
    return [clip for line in lines if "recording" in line for clip in line["recording"]["clips"]]


def word_times(ljspeech, gap):
    """Each word's start and end in the joined recording, by a CTC model on the clean clips."""
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    from tenuto.audio.files import read_audio

    processor = Wav2Vec2Processor.from_pretrained(ALIGNER)
    model, offset = Wav2Vec2ForCTC.from_pretrained(ALIGNER), 0
    for path in sorted(ljspeech.glob("wavs/*")):
        samples = processor(read_audio(path, 16000, 30), sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            tokens = model(samples.input_values).logits[0].argmax(-1)
        for word in processor.tokenizer.decode(tokens, output_word_offsets=True).word_offsets:
            yield word["word"], offset + word["start_offset"] / 50, offset + word["end_offset"] / 50
        offset += soundfile.info(path).duration + gap


def prepare(options, folder):
    texts, data = transcripts(options.ljspeech), folder / "data"
    speech = joined(options.ljspeech, len(texts), options.gap, 48000)
    talk = noisy_m4a(folder / "talk.m4a", speech, options.snr)
    whisper = ["--set", f"whisper={options.whisper}"] if options.whisper else []
    figures = finish(*start(folder, "prepare", talk, "--out", data, *whisper))
    said = " ".join(texts.values())
    if options.against:
        arguments = "prepare", talk, "--out", folder / "other", *whisper
        figures["against"] = finish(*start(folder, *arguments, checkout=options.against))
        heard = " ".join(transcripts(folder / "other").values())
        figures["against"]["wer"] = word_error_rate(said, heard)
    clips, words = planned_clips(data), list(word_times(options.ljspeech, options.gap))
    lengths = [clip["end"] - clip["start"] for clip in clips]
    broken = [w for w, a, b in words if not any(c["start"] <= a and b <= c["end"] for c in clips)]
    # A second opinion that needs no model: the clean speech's level in the 20 ms around each cut.
    cuts = [round(clip[edge] * 48000) for clip in clips for edge in ("start", "end")][1:-1]
    loudest = max(speech[cut - 480 : cut + 480].std() for cut in cuts) / speech.std()
    training = ["train", data, "--out", folder / "run", "--preset", "tiny", "--steps", 2]
    return figures | {
        "clips": len(clips),
        "clip_seconds": [round(min(lengths), 1), round(max(lengths), 1)],
        "words": len(words),
        "words_cut_or_lost": broken,
        "loudest_cut_db": round(20 * np.log10(float(loudest))),
        "wer": word_error_rate(said, " ".join(transcripts(data).values())),
        "doubtful": (data / "doubtful.txt").read_text().count("Doubt:"),
        "check_exit_code": finish(*start(folder, "check", data))["exit_code"],
        "train_exit_code": finish(*start(folder, *training))["exit_code"],
    }


def script(options, folder):
    """A reading with slips and a guest, prepared with its script and without."""
    speech, times, lines = scripted_reading(
        options.ljspeech, options.other, 40, options.gap or 0.5, seed=options.seed
    )
    talk = encode(folder / "talk.m4a", np.array_split(speech[:, None], 300), 48000, layout="mono")
    (text := folder / "script.txt").write_text("\n".join(lines), encoding="utf-8")
    whisper = ["--set", f"whisper={options.whisper}"] if options.whisper else []
    figures = {"recording_seconds": round(len(speech) / 48000)}
    for name, more in {"with": ["--script", text], "without": []}.items():
        timing = finish(*start(folder, "prepare", talk, "--out", folder / name, *whisper, *more))
        clips = {"clips": len(transcripts(folder / name))}
        figures[name] = timing | clips | against_the_truth(folder / name, times)
    return figures


def faults(options, folder):
    """Two pairs of texts are swapped, and three clips are the other reader's."""
    data = folder / "data"
    swapped, guests = with_wrong_rows(options.ljspeech, options.other, data, 60, options.seed)
    figures = {"planted": sorted(swapped + guests)}
    for name, source in {"faulty": data, "clean": options.ljspeech, "other": options.other}.items():
        run = folder / f"{name}-run"
        finish(*start(folder, "train", source, "--out", run, "--preset", "tiny", "--steps", 1))
        log = (run / "train.log").read_text(encoding="utf-8")
        figures[f"left_out_of_{name}"] = sorted(set(re.findall(r"left out (\S+):", log)))
    return figures


def long(options, folder):
    speech = joined(options.ljspeech, 32, 0.3, 48000)[:, None] * np.float32([0.5, 0.35])
    short, talk, data = folder / "short.m4a", folder / "talk.m4a", folder / "data"
    encode(short, np.array_split(speech, 200), 48000)
    repeat_packets(short, talk, options.hours * 3600)
    whisper = f"whisper={options.whisper or 'tiny'}"
    figures = finish(*start(folder, "prepare", talk, "--out", data, "--set", whisper))
    decoded = round(options.hours * 3600 * 48000 * 2 * 4 / 2**20)
    return figures | {"clips": len(planned_clips(data)), "decoded_megabytes": decoded}


def repeat_packets(source, target, seconds):
    import av

    with av.open(str(source)) as short, av.open(str(target), "w") as container:
        original = short.streams.audio[0]
        track = container.add_stream_from_template(original)
        payloads = itertools.cycle([bytes(p) for p in short.demux(original) if p.size])
        for position in range(0, round(seconds * 48000), 1024):
            packet = av.Packet(next(payloads))
            packet.stream, packet.time_base, packet.duration = track, original.time_base, 1024
            packet.pts = packet.dts = position
            container.mux(packet)


def main():
    parser = argparse.ArgumentParser()
    tasks = {task.__name__: task for task in (check, prepare, script, faults, long)}
    parser.add_argument("task", choices=tasks)
    parser.add_argument("ljspeech", type=lambda path: Path(path).resolve())
    parser.add_argument("--clips", type=int, default=13_100)
    parser.add_argument("--gap", type=float, default=0, help="seconds between the joined clips")
    parser.add_argument("--snr", type=float, default=20, help="in dB")
    parser.add_argument("--whisper")
    parser.add_argument("--against", type=Path, help="another checkout of Tenuto")
    parser.add_argument("--other", type=Path, help="another reader's clips")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hours", type=float, default=3)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, and to leave")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.keep:
            options.keep.mkdir()
        print(json.dumps(tasks[options.task](options, options.keep or Path(scratch))))


if __name__ == "__main__":
    main()
