"""Training on real speech makes the voice better."""

import pytest

import tenuto
from tests.models.overfitting import assert_each_text_is_nearer_its_clip
from tests.support import judge, metrics

pytestmark = pytest.mark.full


def test_tiny_cuts_its_validation_mel_loss_by_40_percent(ljspeech, tmp_path):
    tenuto.train(ljspeech, tmp_path, preset="tiny", steps=400)
    first, *_, last = (line["validation/mel"] for line in metrics(tmp_path, "evaluation"))
    print(f"validation mel: {first:.3f} to {last:.3f}")
    assert last <= 0.6 * first


def test_overfitted_on_two_clips_each_text_sounds_like_its_own(ljspeech, tmp_path):
    assert_each_text_is_nearer_its_clip(ljspeech, tmp_path, preset="tiny", steps=600)


def test_a_fine_tuned_published_voice_stays_intelligible_in_piper(ljspeech, peers, tmp_path):
    base, settings = "piper:en_US-ljspeech-medium", {"batch_size": 3}
    tenuto.train(ljspeech, tmp_path / "run", base=base, steps=600, settings=settings)
    scores = judge(tenuto.export(tmp_path / "run", "piper", tmp_path / "export"), "--sentences", 10)
    assert scores["wer"] <= 0.15
    # WER alone would pass a buzz at the frame rate, 86 Hz. The recordings have 0.59 and 230 Hz.
    assert scores["voiced"] > 0.4
    assert 180 < scores["pitch_hz"] < 260
    losses = [line["validation/mel"] for line in metrics(tmp_path / "run", "evaluation")]
    assert losses[-1] < losses[1] < losses[0]
