"""The pitch contour and the spectral envelope, on signals whose truth is known."""

import pytest
import torch

from tenuto.audio.contour import bridged, track_contour
from tenuto.audio.envelope import cepstral_analysis, log_envelope
from tenuto.audio.spectrogram import AudioFormat
from tenuto.models.vits.networks.source_filter import CEPSTRA, SourceFilter, transform_size

FRAMES, INNER = 80, slice(4, -4)


def vowel(audio, hertz, voiced=1.0):
    cepstra = torch.zeros(1, FRAMES, CEPSTRA)
    cepstra[..., [0, 1, 5, 9]] = torch.tensor([-3.5, 1.5, -0.5, 0.4])
    samples = SourceFilter(audio)(hertz[None], torch.ones(1, FRAMES) * voiced, cepstra)[0]
    assert len(samples) == FRAMES * audio.hop_size
    return samples, cepstra[0, 0]


@pytest.mark.parametrize("rate", [16000, 22050, 44100])
@pytest.mark.parametrize("lowest", [75, 200, 380])
def test_what_the_vocoder_is_given_is_measured_back(rate, lowest):
    audio, hertz = AudioFormat(sample_rate=rate), lowest * 2 ** torch.linspace(0, 0.3, FRAMES)
    samples, cepstra = vowel(audio, hertz)
    found = track_contour(samples, rate, 256, 60, 600)
    # The glide is 0.26% a frame, so this also holds the two to the same frames.
    errors = (found / hertz)[INNER].log()
    assert errors.mean().abs() < 0.0015
    assert errors.abs().max() < 0.01
    size = transform_size(audio)
    measured = log_envelope(samples, hertz, rate, 256, size) @ cepstral_analysis(80, rate, size)
    torch.testing.assert_close(measured[INNER].mean(0)[:12], cepstra[:12], atol=0.15, rtol=0)


def test_noise_and_silence_are_unvoiced_and_bridged():
    voiced = torch.ones(FRAMES)
    voiced[30:50] = 0
    hertz = torch.where(torch.arange(FRAMES) < 40, 100.0, 141.4)
    found = track_contour(vowel(AudioFormat(), hertz, voiced)[0], 22050, 256, 60, 600)
    assert (found[33:47] == 0).float().mean() > 0.8
    line = bridged(torch.tensor([0, 100, 0, 0, 0, 200.0, 0]), 100)
    assert line.tolist() == pytest.approx([0, 0, 0.25, 0.5, 0.75, 1, 1])
    silence = torch.zeros(2560)
    assert not track_contour(silence, 22050, 256, 60, 600).any()
    assert log_envelope(silence, torch.full((10,), 100.0), 22050, 256, 1024).isfinite().all()


def test_a_strong_second_harmonic_is_no_jump_of_an_octave():
    time = torch.arange(22050) / 22050
    first = torch.where((time - 0.5).abs() < 0.03, 0.02, 0.6) * (2 * torch.pi * 110 * time).sin()
    found = track_contour(first + (2 * torch.pi * 220 * time).sin(), 22050, 256, 60, 600)
    assert (found[INNER] - 110).abs().max() < 3


def test_the_pulses_keep_their_phase_over_a_minute():
    pulses = SourceFilter(AudioFormat())._pulses(torch.full((1, 1_300_100), 220.5))[0]
    torch.testing.assert_close(pulses[1000:1100], pulses[1_300_000:], atol=1e-3, rtol=0)
    assert pulses.var() == pytest.approx(1, abs=0.03)
