"""Training on real speech makes the voice better."""

import numpy as np
import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.audio.spectrogram import AudioFormat, Spectrogram
from tests.support import judge, metrics

pytestmark = pytest.mark.full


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


def test_tiny_cuts_its_validation_mel_loss_by_40_percent(ljspeech, tmp_path):
    tenuto.train(ljspeech, tmp_path, preset="tiny", steps=400)
    first, *_, last = (line["validation/mel"] for line in metrics(tmp_path, "evaluation"))
    print(f"validation mel: {first:.3f} to {last:.3f}")
    assert last <= 0.6 * first


def test_overfitted_on_two_clips_each_text_sounds_like_its_own(ljspeech, tmp_path):
    texts = {
        "LJ001-0002": "in being comparatively modern.",
        "LJ001-0008": "has never been surpassed.",
    }
    paths = {text: ljspeech / f"wavs/{name}.wav" for name, text in texts.items()}
    (tmp_path / "metadata.csv").write_text("".join(f"{p}|{text}\n" for text, p in paths.items()))
    tenuto.train(tmp_path, tmp_path / "run", preset="tiny", steps=600)
    clips = [read_audio(path, 22050, 30) for path in paths.values()]
    spoken = [tenuto.say(tmp_path / "run", text).samples for text in paths]
    distances = np.array([[warped_distance(speech, clip) for clip in clips] for speech in spoken])
    print("distances, text by clip:", distances.round(3).tolist())
    assert distances[0, 0] < distances[0, 1]
    assert distances[1, 1] < distances[1, 0]


def test_a_fine_tuned_published_voice_stays_intelligible_in_piper(ljspeech, peers, tmp_path):
    tenuto.train(ljspeech, tmp_path / "run", base="piper:en_US-ljspeech-medium", steps=600)
    scores = judge(tenuto.export(tmp_path / "run", "piper", tmp_path / "export"))
    assert scores["wer"] <= 0.15
    # WER alone would pass a buzz at the frame rate, 86 Hz. The recordings have 0.59 and 230 Hz.
    assert scores["voiced"] > 0.4
    assert 180 < scores["pitch_hz"] < 260
    losses = [line["validation/mel"] for line in metrics(tmp_path / "run", "evaluation")]
    assert losses[-1] < losses[1] < losses[0]
