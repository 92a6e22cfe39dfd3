"""Real speech, spoiled or joined as users' recordings are."""

import shutil

import av
import numpy as np
import soundfile
import soxr
from rapidfuzz.distance import Levenshtein


def transcripts(ljspeech):
    lines = (ljspeech / "metadata.csv").read_text(encoding="utf-8").splitlines()
    return {line.split("|")[0]: line.split("|")[-1] for line in lines}


def encode(path, blocks, rate, codec="aac", layout="stereo"):
    """`blocks` are [samples, channels]."""
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, rate=rate, layout=layout)
        position = 0
        for block in blocks:
            flat = np.ascontiguousarray(block, np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(flat, "flt", layout)
            frame.sample_rate, frame.pts = rate, position
            position += len(block)
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return path


def joined(ljspeech, count, gap, rate):
    """[samples]: the first clips, with `gap` seconds between them."""
    clips = [soundfile.read(p, dtype="float32")[0] for p in sorted(ljspeech.glob("wavs/*"))[:count]]
    pause = np.zeros(round(gap * 22050), np.float32)
    return soxr.resample(np.concatenate([x for clip in clips for x in (clip, pause)]), 22050, rate)


def noisy_m4a(path, speech, decibels=20):
    """`speech` at 48 kHz, off centre, with hiss and mains hum that many dB below it."""
    generator = np.random.default_rng(0)
    stereo = speech[:, None] * [0.5, 0.35]
    hum = np.sin(2 * np.pi * 50 * np.arange(len(speech)) / 48000)[:, None]
    noise = generator.standard_normal(stereo.shape) + hum
    noise *= stereo.std() / noise.std() * 10 ** (-decibels / 20)
    return encode(path, np.array_split(stereo + noise, len(speech) // 48000 + 1), 48000)


def word_error_rate(reference, heard):
    from transformers import WhisperTokenizer

    normalise = WhisperTokenizer.from_pretrained("openai/whisper-base").normalize
    expected, found = normalise(reference).split(), normalise(heard).split()
    return Levenshtein.distance(expected, found) / len(expected)


def plant_faults(ljspeech, folder):
    """A copy with 15 faults. Returns the kind of problem that each line must get."""
    shutil.copytree(ljspeech, folder, copy_function=shutil.copyfile)
    for path in (folder, folder / "wavs"):
        path.chmod(0o755)
    names, texts = map(list, zip(*transcripts(ljspeech).items(), strict=True))

    def wav(line):
        return folder / "wavs" / f"{names[line - 1]}.wav"

    def change(line, edit, subtype="PCM_16"):
        soundfile.write(wav(line), edit(soundfile.read(wav(line))[0]), 22050, subtype)

    wav(1).unlink()
    wav(3).write_bytes(wav(3).read_bytes()[:100_000])
    change(4, lambda x: np.random.default_rng(0).normal(0, 1e-4, len(x)))
    change(5, lambda x: (x * 8).clip(-1, 1))
    change(6, lambda x: np.where(np.arange(len(x)) == 999, np.nan, x), "FLOAT")
    shutil.copyfile(wav(9), wav(10))
    texts[12] = " ".join(texts[13:15])
    texts[13] = "And it was."
    change(15, lambda x: np.tile(x, 4))
    change(16, lambda x: x[: np.abs(x[-30_000:]).argmax() - 30_000])
    change(17, lambda x: soxr.resample(soxr.resample(x, 22050, 16000), 16000, 22050))
    texts[19] = "ðə lˈoʊɚkˈeɪs bˌiːɪŋ ɪn fˈækt ɪnvˈɛntᵻd ɪnðɪ ˈɜːli mˈɪdəl ˈeɪdʒᵻz."
    texts[23] = texts[23].replace("fourteen sixty-two", "1462")
    # These two are alike in length, so only listening can tell.
    texts[24], texts[29] = texts[29], texts[24]
    rows = (f"{name}|{text}|{text}\n" for name, text in zip(names, texts, strict=True))
    (folder / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return {
        1: "missing",
        3: "damaged",
        4: "silent",
        5: "clipped",
        6: "non-finite",
        10: "duplicate",
        13: "pace",
        14: "pace",
        15: "length",
        16: "edge",
        17: "upsampled",
        20: "ipa",
        24: "digits",
        25: "transcript",
        30: "transcript",
    }
