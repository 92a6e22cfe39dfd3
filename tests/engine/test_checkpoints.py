import resource
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.engine import Callback, Checkpoint
from tenuto.engine.storage.store import steps_to_remove
from tenuto.errors import DamagedCheckpointError, DiskError
from tenuto.workflows.voices import _own_checkpoint
from tests.engine.test_trainer import measuring, saved_steps
from tests.engine.toys import fit, height, slope
from tests.support import contents, metrics, summary


def kept_after(saves, budget, best=None):
    sizes = {}
    for step in range(saves + 1):
        sizes[step] = 1
        for removed in steps_to_remove(sizes, 3, [best], budget):
            del sizes[removed]
    return list(sizes)


@given(st.integers(3, 300), st.integers(4, 30), st.integers(0, 3))
def test_the_latest_and_the_best_stay_within_the_budget(saves, budget, best):
    kept = kept_after(saves, budget, best)
    assert {best, saves - 2, saves - 1, saves} <= set(kept)
    assert len(kept) <= budget


def test_the_trail_thins_but_reaches_back_from_anywhere():
    kept = kept_after(1000, budget=99)
    assert len(kept) < 25
    for age in range(1, 300):
        assert any(age <= 1000 - step <= 3 * age for step in kept), age


@pytest.mark.parametrize("name", ["model.safetensors", "training.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b.replace(b"e", b"f", 1)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, name, damage):
    fit(slope(), tmp_path, steps=4, checkpoint_every=2, log_every=1)
    path = tmp_path / "checkpoints/step-4" / name
    path.write_bytes(damage(path.read_bytes()))
    assert Checkpoint.latest(tmp_path).step == 2
    fit(recipe := slope(), tmp_path, steps=5, log_every=1)
    assert height(recipe) == pytest.approx(0.5)
    assert [line["step"] for line in metrics(tmp_path, "train")] == [1, 2, 3, 4, 5]
    assert (tmp_path / "abandoned/step-4").is_dir()


def spoil(run, name, steps, damage):
    for step in steps:
        damage(run / f"checkpoints/step-{step}" / name)


@pytest.mark.parametrize(
    ("name", "steps", "damage"),
    [
        ("training.safetensors", [4], Path.unlink),
        ("training.safetensors", [2, 4], Path.unlink),
        ("training.safetensors", [0, 2, 4], Path.unlink),
        ("training.safetensors", [2, 4], lambda path: path.write_bytes(b"")),
        ("manifest.json", [2, 4], Path.unlink),
    ],
)
def test_a_resume_never_costs_good_weights(tmp_path, name, steps, damage):
    fit(slope(), tmp_path, steps=4, checkpoint_every=2)
    spoil(tmp_path, name, steps, damage)
    before = contents(tmp_path / "checkpoints")
    with pytest.raises(DamagedCheckpointError, match=f"{name}.* --from .* --out NEW"):
        fit(slope(), tmp_path, steps=6)
    assert contents(tmp_path / "checkpoints") == before


def test_a_voice_needs_no_training_state(tmp_path):
    recipe = measuring(slope(), {2: 1, 4: 5})
    fit(recipe, tmp_path, steps=4, evaluate_every=2, best_metric="score")
    spoil(tmp_path, "training.safetensors", [2, 4], Path.unlink)
    assert _own_checkpoint(tmp_path).weights()["layer.weight"] == pytest.approx(0.2)
    assert Checkpoint.latest(tmp_path).step == 4
    spoil(tmp_path, "model.safetensors", [2], Path.unlink)
    assert _own_checkpoint(tmp_path).step == 4


@pytest.mark.parametrize(
    ("name", "damage"), [("model.safetensors", Path.unlink), ("", shutil.rmtree)]
)
def test_step_0_never_stands_in_for_a_trained_voice(tmp_path, name, damage):
    fit(slope(), tmp_path, steps=4, checkpoint_every=2)
    spoil(tmp_path, name, [2, 4], damage)
    with pytest.raises(DamagedCheckpointError, match="no checkpoint with trained weights"):
        _own_checkpoint(tmp_path)
    assert _own_checkpoint(tmp_path / "checkpoints/step-0").step == 0


def test_a_run_resumes_without_the_training_state_of_older_checkpoints(tmp_path):
    fit(slope(), tmp_path, steps=4, checkpoint_every=2)
    spoil(tmp_path, "training.safetensors", [0, 2], Path.unlink)
    fit(recipe := slope(), tmp_path, steps=5)
    assert height(recipe) == pytest.approx(0.5)


def test_what_was_put_into_a_checkpoint_outlives_it(tmp_path):
    fit(slope(), tmp_path, steps=2)
    (tmp_path / "checkpoints/step-2/notes.txt").write_text("mine")
    fit(slope(), tmp_path, steps=4, keep_checkpoints=1, checkpoints_gb=1e-9)
    assert saved_steps(tmp_path) == [4]
    assert list(contents(tmp_path / "abandoned").values()) == [b"mine"]


def test_a_run_with_no_intact_checkpoint_is_not_started_over(tmp_path):
    fit(slope(), tmp_path, steps=1)
    for path in tmp_path.glob("checkpoints/*/model.safetensors"):
        path.unlink()
    with pytest.raises(DamagedCheckpointError, match="every checkpoint is damaged"):
        fit(slope(), tmp_path, steps=2)


def test_a_run_whose_only_checkpoint_is_a_damaged_step_0_starts_over(tmp_path):
    fit(slope(), tmp_path, steps=0)
    (tmp_path / "checkpoints/step-0/model.safetensors").unlink()
    assert fit(slope(), tmp_path, steps=2).progress.step == 2
    assert Checkpoint(tmp_path / "checkpoints/step-0").weights()["layer.weight"] == 0


def test_a_death_while_replacing_a_checkpoint_loses_nothing(tmp_path):
    fit(slope(), tmp_path, steps=3)
    (tmp_path / ".saving/replaced").mkdir(parents=True)
    (tmp_path / "checkpoints/step-3").rename(tmp_path / ".saving/replaced/step-3")
    fit(slope(), tmp_path, steps=4)
    assert "step-3\n" in (tmp_path / "train.log").read_text()


@contextmanager
def disk_full_between(first, last):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Fill(Callback):
        def on_step_start(self, trainer):
            full = first <= trainer.progress.step < last
            resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]) if full else limits)

    try:
        with patch("sys.dont_write_bytecode", True):
            yield Fill()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_disk_that_fills_for_a_while_loses_no_checkpoint_and_no_line(tmp_path):
    with disk_full_between(3, 7) as fill:
        fit(slope(), tmp_path, [fill], steps=8, checkpoint_every=2, log_every=1)
    assert (summary(tmp_path)["status"], saved_steps(tmp_path)) == ("finished", [0, 2, 8])
    assert [line["step"] for line in metrics(tmp_path, "train")] == list(range(1, 9))


def test_a_best_that_could_not_be_saved_does_not_replace_the_one_that_was(tmp_path):
    recipe = measuring(slope(), {2: 5, 4: 1, 6: 7, 8: 8})
    with disk_full_between(3, 5) as fill:
        fit(recipe, tmp_path, [fill], steps=8, evaluate_every=2, best_metric="score")
    assert summary(tmp_path)["best"]["checkpoint"] == "checkpoints/step-2"


def test_a_disk_that_stays_full_stops_the_run_and_it_resumes(tmp_path):
    with disk_full_between(3, 99) as fill, pytest.raises(DiskError, match="Free some space"):
        fit(slope(), tmp_path, [fill], steps=20, checkpoint_every=2)
    assert saved_steps(tmp_path) == [0, 2]
    fit(recipe := slope(), tmp_path, steps=20)
    assert height(recipe) == pytest.approx(2.0)
