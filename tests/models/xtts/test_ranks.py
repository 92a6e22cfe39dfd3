"""The command line on two ranks, at batch 1 with accumulation, on real speech."""

import pytest

import tenuto
from tests.models.xtts.models import assert_same_end, cut_back
from tests.support import LOOPBACK, metrics, run_python, summary

pytestmark = pytest.mark.full

SETTINGS = {
    "batch_size": 1,
    "grad_accum_steps": 2,
    "shares.decoder": 2,
    "checkpoint_every": 1,
    "keep_checkpoints": 10,
    "log_every": 1,
    "evaluate_first": False,
    "rehearse": False,
    "device": "cpu",
    "data.validation_clips": 1,
}


def train_on_two(data, run, **environment):
    options = ["--model=xtts", "--preset=tiny", "--steps=9", "--devices=2", f"--out={run}"]
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    run_python("-m", "tenuto", "train", data, *options, *settings, **LOOPBACK | environment)
    return run


@pytest.fixture(scope="module")
def data(ljspeech, tmp_path_factory):
    """The shortest clips: as many as a stage takes, and one to validate on."""
    clips = sorted(tenuto.check(ljspeech, model="xtts").clips, key=lambda clip: clip.seconds)
    manifest = tmp_path_factory.mktemp("short") / "metadata.csv"
    manifest.write_text("".join(f"{clip.audio}|{clip.text}\n" for clip in clips[:13]), "utf-8")
    return manifest


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train_on_two(data, tmp_path_factory.mktemp("ranks") / "run")


def test_two_ranks_take_the_steps_of_one_that_accumulates_twice_as_much(run, data, tmp_path):
    phases = ("dvae", "gpt", "discriminator", "decoder")
    assert summary(run)["updates"] == dict.fromkeys(phases, 3)
    # From the end of the DVAE's stage, whose codebook follows the first rank's clips alone.
    alone = cut_back(run, tmp_path / "alone", 3)
    tenuto.train(data, alone, settings={"grad_accum_steps": 4})
    for on_two, on_one in zip(metrics(run, "train"), metrics(alone, "train"), strict=True):
        losses = {name: value for name, value in on_two.items() if "/" in name}
        assert {name: on_one[name] for name in losses} == pytest.approx(losses, rel=5e-3)


@pytest.mark.parametrize("step", [1, 4, 7], ids=["dvae", "gpt", "decoder"])
def test_a_resume_in_any_stage_ends_bit_identical(run, data, tmp_path, step):
    resumed = cut_back(run, tmp_path / "run", step)
    assert_same_end(train_on_two(data, resumed, TENUTO_CACHE=str(tmp_path / "cache")), run)
