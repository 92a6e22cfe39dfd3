import numpy as np
import pytest
import soundfile
import torch

from tenuto.audio.files import AudioTooLongError, read_audio
from tenuto.audio.loudness import levelled, loudness
from tenuto.audio.spectrogram import AudioFormat, Spectrogram
from tenuto.errors import InputError
from tests.data.recordings import encode
from tests.support import hum


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "gains"),
    [
        ("a.wav", 8000, "PCM_16", [1]),
        ("a.wav", 48000, "PCM_24", [0.5, 1.5]),
        ("a.wav", 22050, "FLOAT", [1, 1]),
        ("a.wav", 96000, "PCM_32", [1] * 6),
        ("a.wav", 22050, "DOUBLE", [1]),
        ("a.flac", 44100, "PCM_16", [1]),
    ],
)
def test_any_rate_and_channel_count_gives_the_same_samples(tmp_path, name, rate, subtype, gains):
    soundfile.write(tmp_path / name, hum(1, rate=rate)[:, None] * gains, rate, subtype)
    samples = read_audio(tmp_path / name, 22050, 30)
    assert (samples.dtype, samples.shape) == (np.float32, (22050,))
    np.testing.assert_allclose(samples[300:-300], hum(1)[300:-300], atol=1e-3)


@pytest.mark.parametrize(
    ("gains", "mixed"),
    [([1, -0.7], 0.85), ([1, -1], 1), ([-0.5, 1], 0.75), ([0, 1], 1), ([0, 0, 1, 0, 0, 0.001], 1)],
)
def test_an_inverted_or_unused_channel_takes_nothing_away(tmp_path, gains, mixed):
    soundfile.write(tmp_path / "a.wav", hum(1)[:, None] * gains, 22050, "FLOAT")
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 22050, 30), hum(1) * mixed, atol=1e-3)


def test_channels_with_different_sounds_are_both_kept(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.c_[hum(1), hum(1, 233)], 22050, "FLOAT")
    expected = (hum(1) + hum(1, 233)) / 2
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 22050, 30), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.m4a", "aac"),
        ("a.m4a", "alac"),
        ("a.mp3", "mp3"),
        ("a.opus", "libopus"),
        ("a.flac", "flac"),
    ],
)
def test_compressed_audio_is_read_in_time_and_refused_when_cut_off(tmp_path, name, codec):
    path = encode(tmp_path / name, [hum(3, rate=48000)[:, None] * [0.5, 1.5]], 48000, codec)
    samples = read_audio(path.rename(tmp_path / "misnamed.wav"), 22050, 30)
    assert len(samples) == pytest.approx(3 * 22050, abs=1024)
    assert np.std(samples[:66000] - hum(3)[:66000]) < (0.05 if codec == "libopus" else 0.01)
    path.write_bytes((whole := (tmp_path / "misnamed.wav").read_bytes())[: len(whole) // 2])
    with pytest.raises(InputError, match=r"cut off|cannot be decoded"):
        read_audio(path, 22050, 30)


@pytest.mark.parametrize("rate", [16000, 48000])
def test_loudness_meets_the_standards_reference_and_ignores_pauses(rate):
    tone = np.sin(2 * np.pi * 997 * np.arange(10 * rate) / rate).astype(np.float32)
    assert loudness(tone, rate) == pytest.approx(-3.01, abs=0.02)
    assert loudness(np.pad(tone, 10 * rate), rate) == pytest.approx(-3.01, abs=0.2)
    assert levelled(tone, rate, -23.01).max() == pytest.approx(0.1, rel=0.01)
    assert levelled(tone, rate, 0).max() == pytest.approx(0.891, rel=0.01)


def test_bad_audio_is_named(tmp_path):
    path = tmp_path / "a.wav"
    path.write_text("not audio")
    with pytest.raises(InputError, match=r"a\.wav cannot be decoded"):
        read_audio(path, 22050, 30)
    soundfile.write(path, hum(1), 22050)
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(InputError, match="cut off"):
        read_audio(path, 22050, 30)
    faults = {"NaN": np.nan, "silent": 0, "full scale": 32767}
    for message, gain in faults.items():
        samples = hum(1)[:, None] * gain
        soundfile.write(path, samples, 22050, "FLOAT")
        with pytest.raises(InputError, match=message):
            read_audio(path, 22050, 30)
    with pytest.raises(AudioTooLongError, match=r"1\.0 s"):
        read_audio(path, 22050, 0.5)


def test_a_tone_lands_in_its_mel_bin_also_under_autocast():
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(256 * 20) / 22050)[None]
    spectrogram = Spectrogram(AudioFormat())
    mel = spectrogram(tone)
    assert mel.shape == (1, 80, 20)
    # 1 kHz is mel 15 of 49.9, and the 80 peaks divide that range into 81.
    assert mel[0, :, 10].argmax() == round(15 / 49.91 * 81) - 1
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(spectrogram(tone), mel)
