"""Training on real speech makes the voice better."""

import pytest

import tenuto
from tests.models.overfitting import assert_each_text_is_nearer_its_clip
from tests.models.styletts2.models import PHASES
from tests.support import AT_ONCE, metrics

pytestmark = pytest.mark.full

TINY = {"model": "styletts2", "preset": "tiny"}


def test_both_stages_and_fine_tuning_cut_each_validation_loss_by_a_quarter(ljspeech, tmp_path):
    data = ljspeech / "styletts2_list.txt"
    stages = tenuto.train(
        data, tmp_path / "stages", steps=120, settings={"rehearse": False}, **TINY
    )
    base = tenuto.export(tmp_path / "stages", "styletts2", tmp_path / "export")
    tuned = tenuto.train(data, tmp_path / "tuned", base=base, steps=18, settings=AT_ONCE)
    assert min(run.updates[phase] for run in (stages, tuned) for phase in PHASES) > 0
    first, *_, second = metrics(tmp_path / "stages", "evaluation")
    last = metrics(tmp_path / "tuned", "evaluation")[-1]
    for name in ("mel", "duration", "f0"):
        losses = [line[f"validation/{name}"] for line in (first, second, last)]
        print(name, "at the start, after both stages, after fine-tuning:", losses)
        assert max(losses[1:]) <= 0.75 * losses[0]


def test_overfitted_on_two_clips_each_text_sounds_like_its_own(ljspeech, tmp_path):
    # An epoch is one step. The decoder needs the most of them, to draw more than loudness.
    first = {"epochs_1st": 260, "tma_epoch": 255}
    second = {"epochs_2nd": 75, "diff_epoch": 55, "joint_epoch": 70}
    assert_each_text_is_nearer_its_clip(ljspeech, tmp_path, settings=first | second, **TINY)
