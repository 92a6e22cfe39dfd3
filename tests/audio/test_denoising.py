import numpy as np
import pytest
import soxr
import torch

from benchmarks.noisy import with_noise
from tenuto.audio.denoising import cleaned, noise_level
from tenuto.audio.envelope import cepstral_analysis, log_envelope
from tenuto.audio.files import read_audio, read_sound
from tenuto.audio.rnnoise import speech_in
from tests.support import LJSPEECH, hum

RATE = 22050
ROOMS = [("pink", 50), ("white", None), ("low", 60), (None, 60)]


@pytest.fixture(scope="module")
def speech(ljspeech):
    """Five seconds, cut tightly."""
    return read_audio(ljspeech / "wavs/LJ001-0004.wav", RATE, 30)


def noisy(speech, below=15, room=ROOMS[0], rate=RATE):
    return with_noise(speech, rate, below, np.random.default_rng(0), *room)


def ratio(wanted, found):
    return 10 * np.log10(wanted.var() / (found - wanted).var())


def treble(samples):
    return 10 * np.log10(np.sum(np.abs(np.fft.rfft(samples)[len(samples) * 4 // 11 :]) ** 2))


def clips_in(folder):
    if not (LJSPEECH.parent / folder).is_dir():
        pytest.skip(f"needs real speech in {LJSPEECH.parent / folder}")
    return [read_sound(path, 30) for path in sorted((LJSPEECH.parent / folder).glob("wavs/*"))]


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("below", [5, 15, 23])
def test_the_noise_is_measured_without_a_pause(speech, room, below):
    assert noise_level(noisy(speech, below, room), RATE) == pytest.approx(below, abs=2)


def test_the_measure_ignores_gain_offset_padding_and_rate(speech):
    level = noise_level(samples := noisy(speech), RATE)
    for changed in (samples / 100, samples + 0.1, np.pad(samples, 40_000)):
        assert noise_level(changed, RATE) == pytest.approx(level, abs=0.5)
    assert noise_level(soxr.resample(samples, RATE, 48000), 48000) == pytest.approx(level, abs=0.5)


@pytest.mark.parametrize("room", ROOMS)
def test_cleaning_comes_nearer_to_the_speech_and_is_done_once(speech, room):
    result = cleaned(noisy(speech, 15, room), RATE)
    assert (result.shape, result.dtype) == (speech.shape, np.float32)
    assert ratio(speech, result) > (19 if room[0] else 28)
    assert treble(result) == pytest.approx(treble(speech), abs=1.5)
    assert cleaned(result, RATE) is None


def test_cleaning_leaves_no_chance_peaks_for_a_voice_to_learn(speech):
    def ripple(samples):
        hertz = torch.full((len(samples) // 256,), 200.0)
        envelope = log_envelope(torch.from_numpy(samples), hertz, RATE, 256, 1024)
        return float((envelope @ cepstral_analysis(80, RATE, 1024))[:, 40:].std(0).mean())

    assert ripple(cleaned(noisy(speech), RATE)) < 1.1 * ripple(speech)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_cleaning_repeats_at_any_rate_and_leaves_its_input_and_padding(speech, rate):
    speech = soxr.resample(speech[: 2 * RATE], RATE, rate)
    samples = np.pad(noisy(speech, rate=rate), 5001)
    samples.flags.writeable = False
    result = cleaned(samples, rate)
    assert np.array_equal(result, cleaned(samples, rate))
    assert not np.r_[result[:5001], result[-5001:]].any()
    assert ratio(speech, result[5001:-5001]) > 18


def test_the_network_keeps_time(speech):
    heard = speech_in(speech[:RATE], RATE)
    assert np.correlate(heard, speech[500 : RATE - 500]).argmax() == pytest.approx(500, abs=1)


def test_clean_speech_is_left_alone_however_short(speech):
    for length in (0, 1, 700, 9000, 12_000, 20_000, 40_000):
        for start in range(0, 60_000, 10_000):
            assert cleaned(speech[start : start + length], RATE) is None
    assert cleaned(speech, RATE) is None
    assert cleaned(np.zeros(RATE, np.float32), RATE) is None


@pytest.mark.parametrize("hertz", [100, 120, 215])
def test_tones_and_held_vowels_are_no_noise(hertz):
    generator, time = np.random.default_rng(0), np.arange(4 * RATE) / RATE
    turns = np.cumsum(hertz * (1 + 0.01 * np.sin(2 * np.pi * 5 * time))) / RATE
    vowel = sum(np.sin(2 * np.pi * k * turns) / k for k in range(1, 30))
    breathy = (vowel + generator.normal(0, 0.05, len(time))) * np.linspace(0.2, 0.08, len(time))
    for samples in (hum(4, hertz), hum(1, hertz), np.sin(2 * np.pi * hertz * time), breathy):
        assert cleaned(samples.astype(np.float32), RATE) is None


@pytest.mark.full
@pytest.mark.parametrize(
    "folder", ["readers/ws/train", "readers/lj/train", "ljspeech-mini", "kerstin"]
)
def test_every_clean_clip_is_left_and_noisy_ones_are_found(folder):
    for number, sound in enumerate(clips_in(folder)):
        samples, rate = sound.mono, sound.sample_rate
        assert cleaned(samples, rate) is None
        if number < 8:
            assert 10 < noise_level(noisy(samples, 15, ROOMS[number % 4], rate), rate) < 21
