"""The harmonic source, and taking the speaker's pitch and pace."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tenuto
from tenuto.engine import Checkpoint
from tenuto.errors import InputError
from tenuto.listening.prosody import speaking_rate
from tenuto.models.vits.training import harmonics
from tenuto.models.vits.training.settings import LossWeights
from tenuto.models.vits.voice import VitsVoice
from tenuto.quality.judge import Utterance
from tenuto.text.sentences import stock_sentences
from tenuto.workflows.demonstration import speak_corpus
from tests.models.vits.models import quiet_speech, small_model
from tests.models.vits.runtimes import in_piper
from tests.models.vits.test_training import changed_parts, config
from tests.support import QUICK

FRAMES = 80


def with_source(usual_hz=200.0, **options):
    model = small_model(harmonics=12, **options)
    model.harmonics.usual_hz.fill_(usual_hz)
    return model


def measured(model, waveform):
    with_margins = model.spectrogram.add_margins(waveform)
    return harmonics.measure(model, with_margins, model.spectrogram.magnitudes(with_margins))


@pytest.mark.parametrize("lowest", [90, 200, 380])
def test_what_the_sines_are_given_is_measured_back(lowest):
    model, inner = with_source(), slice(3, -3)
    hertz = lowest * 2 ** torch.linspace(0, 0.3, FRAMES)[None]
    envelope = torch.linspace(0, 1, 48)[None, :, None].expand(1, 48, FRAMES)
    found = measured(model, model.harmonics.sines(hertz, torch.ones_like(hertz), envelope))
    # The glide is 0.26% a frame, so this also holds the two to the same frames.
    assert (found.hertz / hertz)[:, inner].log().mean().abs() < 0.0013
    levels = found.log_amplitudes - model.harmonics.log_amplitudes(hertz, envelope)
    assert levels[..., inner].abs().max() < 0.2


def test_the_phase_holds_over_a_minute():
    hertz = torch.full((1, 5200), 220.5)
    sines = with_source().harmonics.sines(hertz, hertz / hertz, torch.zeros(1, 48, 5200))[0]
    torch.testing.assert_close(sines[1000:1100], sines[1_300_000:1_300_100], atol=1e-4, rtol=0)


def test_silence_and_a_pitch_that_is_not_finite_break_nothing():
    model, mask = with_source(), torch.ones(1, 1, FRAMES)
    found = measured(model, torch.zeros(1, FRAMES * 256))
    contour = model.harmonics.read(torch.randn(1, 32, FRAMES), mask, None)
    losses = harmonics.source_losses(model.harmonics, contour, found, 0.0, mask, LossWeights())
    assert losses["pitch"].value == losses["envelope"].value == 0 < losses["voicing"].value
    sum(loss.value for loss in losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.harmonics.parameters())
    assert model.harmonics(torch.full((1, 32, FRAMES), torch.nan), mask, None).isnan().all()


def test_padding_does_not_reach_the_contour():
    source, latent = with_source().harmonics, torch.randn(1, 32, 20)
    alone = source.read(latent, torch.ones(1, 1, 20), None)
    padded = source.read(F.pad(latent, (0, 9)), F.pad(torch.ones(1, 1, 20), (0, 9)), None)
    torch.testing.assert_close(padded.envelope[..., :20], alone.envelope)


def test_it_exports_to_piper_and_back_but_not_to_coqui(tmp_path):
    model, text = with_source(speakers=("a", "b")), "Good morning, everyone."
    speech = quiet_speech(model, text)
    assert (speech - quiet_speech(with_source(0, speakers=("a", "b")), text)).abs().max() > 0.01
    path = VitsVoice(model).write("piper", tmp_path, "x")
    np.testing.assert_allclose(in_piper(path, text), speech, atol=1e-3)
    torch.testing.assert_close(quiet_speech(tenuto.load_voice(path).model), speech)
    with pytest.raises(InputError, match="has a harmonic source, unlike Coqui"):
        VitsVoice(model).write("coqui", tmp_path, "x")


def test_a_new_source_is_silent_until_it_is_trained_and_centred(dataset, tiny_run, tmp_path):
    run, settings = tmp_path / "run", QUICK | {"keep_checkpoints": 9, "architecture.harmonics": 8}
    tenuto.train(dataset, run, base=tiny_run, steps=3, settings=settings)
    assert changed_parts(run, 0, 1) == {"harmonics"}
    base = quiet_speech(tenuto.load_voice(tiny_run).model)
    for step, count in enumerate((0, 8)):
        early = tenuto.load_voice(run / f"checkpoints/step-{step}").model
        assert early.spec.architecture.harmonics == count
        torch.testing.assert_close(quiet_speech(early), base)
    assert {"harmonics", "decoder"} <= changed_parts(run, 2, 3)
    # The clips hum at 120 to 195 Hz.
    assert 150 <= Checkpoint.latest(run).weights()["harmonics.usual_hz"] <= 181
    with pytest.raises(InputError, match=r"architecture\.harmonics: the base decides"):
        tenuto.train(dataset, tmp_path / "new", base=run, settings={"architecture.harmonics": 0})


def test_a_stretch_multiplies_every_duration():
    model, hidden, mask = small_model(), torch.randn(1, 32, 9), torch.ones(1, 1, 9)
    before = model.token_lengths(hidden, mask, None, 0.0)
    model.durations.stretch(1.3)
    torch.testing.assert_close(model.token_lengths(hidden, mask, None, 0.0), 1.3 * before)


@pytest.mark.full
@pytest.mark.parametrize(("base", "count"), [("john", 40), ("ljspeech", 0)])
def test_only_a_far_base_gets_a_source(ljspeech, tmp_path, base, count):
    settings = QUICK | {"recipe": "light", "evaluate_first": False}
    tenuto.train(ljspeech, tmp_path, base=f"piper:en_US-{base}-medium", steps=0, settings=settings)
    assert config(tmp_path)["architecture"]["harmonics"] == count


@pytest.mark.full
def test_the_voice_takes_a_slow_speakers_pace(tmp_path):
    base, texts = "piper:en_US-ljspeech-medium", stock_sentences()[:16]
    slow = tenuto.load_voice(base)
    slow.model.durations.stretch(1.5)
    speak_corpus(slow, texts[:10], tmp_path / "data")
    settings = QUICK | {"evaluate_first": False, "quality.share": 0}
    stages = ["rebuild", "warm_up"]
    run = tmp_path / "run"
    tenuto.train(tmp_path / "data", run, base=base, steps=2, stages=stages, settings=settings)

    def rate(voice):
        said = [voice.say(text, seed=1) for text in texts[10:]]
        clips = [Utterance.of("", each.samples, each.sample_rate).samples for each in said]
        return speaking_rate(clips, texts[10:], "en-us")

    assert rate(tenuto.load_voice(run)) == pytest.approx(rate(slow), rel=0.06)
    assert rate(tenuto.load_voice(base)) > 1.2 * rate(slow)
