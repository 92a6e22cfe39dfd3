"""Training on real speech makes the voice better."""

import json

import pytest

import tenuto
from tests.models.overfitting import assert_each_text_is_nearer_its_clip
from tests.support import AT_ONCE, READERS, UNSEEN, judge, metrics, run_peer

pytestmark = pytest.mark.full


def test_tiny_cuts_its_validation_mel_loss_by_40_percent(ljspeech, tmp_path):
    tenuto.train(ljspeech, tmp_path, preset="tiny", steps=400)
    first, *_, last = (line["validation/mel"] for line in metrics(tmp_path, "evaluation"))
    print(f"validation mel: {first:.3f} to {last:.3f}")
    assert last <= 0.6 * first


def test_overfitted_on_two_clips_each_text_sounds_like_its_own(ljspeech, tmp_path):
    assert_each_text_is_nearer_its_clip(ljspeech, tmp_path, preset="tiny", steps=600)


def test_a_womans_voice_becomes_a_real_mans_in_piper(peers, tmp_path):
    if not (reader := READERS / "ws").is_dir():
        pytest.skip(f"needs real speech in {reader}")
    base = "piper:en_US-ljspeech-medium"
    tenuto.train(reader / "train", tmp_path / "run", base=base, steps=700, settings=AT_ONCE)
    voice = tenuto.export(tmp_path / "run", "piper", tmp_path / "export")
    printed = run_peer("-m", "benchmarks.voice", reader, voice, "--texts", 10)
    print(scores := json.loads(printed.splitlines()[-1]))
    # A drone on one note had 0.75, 1.3, -3.2 and 0.14 of these four.
    assert scores["likeness"] > 0.77
    assert scores["quality_lost"] < 0.6
    assert abs(scores["semitones_off"]) < 1.5
    assert 0.7 < scores["range_share"] < 1.4
    assert 0.85 < scores["length"] < 1.15
    assert scores["wer"] < 0.12


def test_the_light_recipe_rebuilds_a_posterior_and_stays_intelligible(ljspeech, peers, tmp_path):
    base, rebuilt = "piper:en_US-ljspeech-medium", tmp_path / "rebuilt"
    settings = {"recipe": "light", "batch_size": 3, "quality.share": 0, "rehearse": False}
    tenuto.train(ljspeech, rebuilt, base=base, stages=["rebuild"], steps=120, settings=settings)
    tenuto.train(ljspeech, tmp_path / "run", base=rebuilt, steps=12, settings=settings)
    scores = judge(tenuto.export(tmp_path / "run", "piper", tmp_path / "export"), UNSEEN[:5])
    assert scores["wer"] <= 0.15
    # WER alone would pass a buzz at the frame rate, 86 Hz. The recordings have 230 Hz.
    assert scores["voiced"] > 0.4
    assert 170 < scores["pitch_hz"] < 260
    untrained, after_rebuild = (line["validation/mel"] for line in metrics(rebuilt, "evaluation"))
    assert after_rebuild < 0.6 * untrained
    first, *_, last = (line["validation/kl"] for line in metrics(tmp_path / "run", "evaluation"))
    assert last < first
