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
    # The rebuild gets the steps that it has in a run of 600, and the costlier rest gets fewer.
    base, rebuilt = "piper:en_US-ljspeech-medium", tmp_path / "rebuilt"
    settings = {"batch_size": 3, "quality.share": 0, "rehearse": False, "evaluate_every": 1000}
    tenuto.train(ljspeech, rebuilt, base=base, stages=["rebuild"], steps=360, settings=settings)
    tenuto.train(ljspeech, tmp_path / "run", base=rebuilt, steps=80, settings=settings)
    scores = judge(tenuto.export(tmp_path / "run", "piper", tmp_path / "export"), "--sentences", 10)
    assert scores["wer"] <= 0.15
    # WER alone would pass a buzz at the frame rate, 86 Hz. The recordings have 0.59 and 230 Hz.
    assert scores["voiced"] > 0.4
    assert 180 < scores["pitch_hz"] < 260
    # So few steps of `train` halve KL, and only hold the mel loss against the new discriminator.
    lines = [*metrics(rebuilt, "evaluation"), metrics(tmp_path / "run", "evaluation")[-1]]
    untrained, after_rebuild, trained = (line["validation/mel"] for line in lines)
    assert after_rebuild < 0.5 * untrained
    assert trained < 1.1 * after_rebuild
    assert lines[2]["validation/kl"] < 0.75 * lines[1]["validation/kl"]
