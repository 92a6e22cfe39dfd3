"""Real speech, spoiled or joined as users' recordings are."""

import shutil

import av
import numpy as np
import soundfile
import soxr
from rapidfuzz.distance import Levenshtein

from tenuto.data.preparing.journal import read_journal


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


def clip_of(folder, name, rate):
    samples, own = soundfile.read(next(folder.glob(f"wavs/{name}.*")), dtype="float32")
    return soxr.resample(samples, own, rate)


def in_a_row(pieces, gap, rate):
    """Each piece is (kind, text, samples). Returns the samples, and (kind, text, start, end)."""
    parts, times, position = [], [], 0
    for kind, text, samples in pieces:
        times.append((kind, text, position / rate, (position + len(samples)) / rate))
        parts += [samples, np.zeros(round(gap * rate), np.float32)]
        position += len(samples) + len(parts[-1])
    return np.concatenate(parts), times


def conversation(man, woman, order, gap, start=0):
    """A sentence at 16 kHz for each "m" and "w" of `order`."""
    folders, pieces = {"m": man, "w": woman}, []
    for at, kind in enumerate(order, 5 + 3 * start):
        name, text = list(transcripts(folders[kind]).items())[at]
        pieces.append((kind, text, clip_of(folders[kind], name, 16000)))
    return in_a_row(pieces, gap, 16000)


def scripted_reading(reader, other, count, gap=0.5, rate=48000, seed=0):
    """`count` clips in a row, with three false starts, a skipped line and a sentence of `other`'s.

    Returns what `in_a_row` does, and the script's lines.
    """
    generator, rows = np.random.default_rng(seed), list(transcripts(reader).items())
    rows = [rows[at] for at in sorted(generator.permutation(len(rows))[: count + 1])]
    *stumbles, skipped, guest = generator.permutation(np.arange(1, count))[:5]
    lines = [text for _, text in rows]
    name, text = next(row for row in transcripts(other).items() if row[1] not in lines)
    pieces = []
    for at, (own_name, own_text) in enumerate(rows):
        samples = clip_of(reader, own_name, rate)
        if at == guest:
            pieces.append(("other", text, clip_of(other, name, rate)))
        if at in stumbles:
            pieces.append(("false", "", samples[: int(len(samples) * generator.uniform(0.2, 0.6))]))
        if at != skipped:
            pieces.append(("line", own_text, samples))
    return *in_a_row(pieces, gap, rate), lines


def listed_clips(data):
    texts = transcripts(data)
    return [(c, texts[c.name]) for _, c in read_journal(data).clips() if c.name in texts]


def kinds_in(clip, times):
    return {kind for kind, _, a, b in times if min(b, clip.end) - max(a, clip.start) > 0.25}


def heard_in(data, times, recording=""):
    clips = (clip for clip, _ in listed_clips(data) if clip.name.endswith(recording))
    return set().union(*(kinds_in(clip, times) for clip in clips))


def against_the_truth(data, times):
    """How many lines are clips with exactly their text, and how many clips hold something else."""
    clips = listed_clips(data)

    def is_exact(text, start, end):
        return any(own == text and c.start < (start + end) / 2 < c.end for c, own in clips)

    return {
        "exact": sum(is_exact(*rest) for kind, *rest in times if kind == "line"),
        "with_a_false_start": sum("false" in kinds_in(clip, times) for clip, _ in clips),
        "with_the_other_reader": sum("other" in kinds_in(clip, times) for clip, _ in clips),
    }


def with_wrong_rows(reader, other, folder, count, seed=0):
    """`count` clips, with two pairs of texts swapped, and three of `other`'s. Returns all seven."""
    generator, rows = np.random.default_rng(seed), dict(list(transcripts(reader).items())[:count])
    swapped = generator.permutation(list(rows))[:4].tolist()
    rows |= {name: rows[swapped[at ^ 1]] for at, name in enumerate(swapped)}
    guests = generator.permutation(list(transcripts(other)))[:3].tolist()
    rows |= {name: transcripts(other)[name] for name in guests}
    (folder / "wavs").mkdir(parents=True)
    for name in rows:
        file = next((other if name in guests else reader).glob(f"wavs/{name}.*"))
        shutil.copyfile(file, folder / "wavs" / file.name)
    lines = (f"{name}|{text}\n" for name, text in rows.items())
    (folder / "metadata.csv").write_text("".join(lines), encoding="utf-8")
    return swapped, guests
