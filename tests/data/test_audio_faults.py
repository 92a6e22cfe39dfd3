import numpy as np
import pytest
import soundfile
import soxr

from tenuto.data.cache import examine
from tenuto.data.faults import audio_faults


@pytest.fixture(scope="module", params=[2, 4, 9])
def speech(ljspeech, request):
    return soundfile.read(ljspeech / f"wavs/LJ001-000{request.param}.wav")[0]


def faults(path, samples, rate=22050):
    soundfile.write(path, samples, rate)
    return {kind: message for _, kind, message in audio_faults(examine(path, 30)[1], 16000)}


def padded(samples, hiss):
    samples = np.pad(samples, 7001)
    return samples + np.random.default_rng(0).normal(0, hiss, len(samples))


@pytest.mark.parametrize("hiss", [0, 3e-4])
def test_a_cut_word_is_found_behind_padding(speech, tmp_path, hiss):
    path, middle = tmp_path / "a.wav", np.abs(speech).argmax()
    assert faults(path, padded(speech, hiss)) == {}
    assert "at its end." in faults(path, padded(speech[: middle + 50], hiss))["edge"]
    assert "at its start." in faults(path, padded(speech[middle - 50 :], hiss))["edge"]


def test_the_noise_of_a_padded_clip_is_no_cut_word(speech, tmp_path):
    assert "edge" not in faults(tmp_path / "a.wav", padded(padded(speech, 0.02), 0))


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 16000), ("a.wav", 48000), ("a.mp3", 22050)])
def test_clipping_is_found_after_resampling_or_compression(speech, tmp_path, name, rate):
    clipped = speech.clip(-(limit := np.percentile(np.abs(speech), 98)), limit)
    assert "clipped" not in faults(tmp_path / name, soxr.resample(speech, 22050, rate), rate)
    assert "clipped" in faults(tmp_path / name, soxr.resample(clipped, 22050, rate), rate)


@pytest.mark.parametrize("length", [1, 30, 500, 700])
def test_the_shortest_clips_can_be_measured(tmp_path, length):
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(length - 1), 0.5], 22050)
    assert examine(tmp_path / "a.wav", 30)[1].samples == length
