"""Whether a model that has learned two clips by heart says the right one for each text."""

import numpy as np
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.audio.spectrogram import AudioFormat, Spectrogram
from tests.support import AT_ONCE

TEXTS = {"LJ001-0002": "in being comparatively modern.", "LJ001-0008": "has never been surpassed."}


def warped_distance(first, second):
    """The mean log-mel distance along the best monotonic pairing of two waveforms' frames."""
    first, second = (
        Spectrogram(AudioFormat())(torch.from_numpy(w)[None])[0].T for w in (first, second)
    )
    costs = (torch.cdist(first, second, p=1) / first.shape[1]).numpy()
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for (row, column), cost in np.ndenumerate(costs):
        straight = min(totals[row, column + 1], totals[row + 1, column]) + cost
        totals[row + 1, column + 1] = min(straight, totals[row, column] + 2 * cost)
    return totals[-1, -1] / (len(first) + len(second))


def assert_each_text_is_nearer_its_clip(ljspeech, folder, settings=None, **training):
    paths = {text: ljspeech / f"wavs/{name}.wav" for name, text in TEXTS.items()}
    (folder / "metadata.csv").write_text("".join(f"{p}|{text}\n" for text, p in paths.items()))
    tenuto.train(folder, folder / "run", settings=AT_ONCE | (settings or {}), **training)
    spoken = [tenuto.say(folder / "run", text) for text in paths]
    clips = [read_audio(path, spoken[0].sample_rate, 30) for path in paths.values()]
    distances = np.array([[warped_distance(s.samples, clip) for clip in clips] for s in spoken])
    print("distances, text by clip:", distances.round(3).tolist())
    assert distances[0, 0] < distances[0, 1]
    assert distances[1, 1] < distances[1, 0]
