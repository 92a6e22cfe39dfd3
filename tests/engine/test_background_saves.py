"""Periodic checkpoints that a thread completes, against a disk that is held up or fails."""

import errno
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from tenuto.engine import Callback, Checkpoint
from tenuto.engine.storage import store
from tenuto.errors import DiskError
from tests.engine.test_guard import Fault, nan_while
from tests.engine.test_resume import At, two_stages
from tests.engine.test_trainer import measuring, saved_steps
from tests.engine.toys import fit, height, slope, weights
from tests.support import assert_same_tensors, summary

IN_BACKGROUND = {"save_in_background": True, "keep_checkpoints": 9}


class Saves(Callback):
    def __init__(self):
        self.announced_at = {}

    def on_checkpoint(self, trainer, path):
        self.announced_at[Checkpoint(path).verified().step] = trainer.progress.step


@contextmanager
def before_each_threads_manifest(action):
    write = store.write_json

    def write_later(path, value):
        if threading.current_thread() is not threading.main_thread():
            action()
        write(path, value)

    with patch.object(store, "write_json", write_later):
        yield


def slow_disk():
    return before_each_threads_manifest(lambda: time.sleep(0.2))


def disk_that_fails(times):
    failures = iter(range(times))

    def fail():
        for _ in failures:
            raise OSError(errno.ENOSPC, "No space left on device")

    return before_each_threads_manifest(fail)


def test_training_goes_on_and_the_checkpoint_holds_its_own_step(tmp_path):
    released, saves, seen = threading.Event(), Saves(), []

    def release():
        seen.append(saved_steps(tmp_path))
        released.set()
        for thread in threading.enumerate():
            if thread.name.startswith("checkpoint"):
                thread.join()

    callbacks = [saves, At(8, release), At(9, lambda: seen.append(summary(tmp_path)["step"]))]
    with before_each_threads_manifest(lambda: released.wait(20)):
        fit(slope(), tmp_path, callbacks, steps=10, checkpoint_every=5, **IN_BACKGROUND)
    assert seen == [[0], 8]
    assert saves.announced_at == {0: 0, 5: 8, 10: 10}
    fifth = Checkpoint(tmp_path / "checkpoints/step-5")
    assert fifth.weights()["layer.weight"].item() == pytest.approx(0.5)
    assert fifth.training_state()["progress"]["step"] == 5


@pytest.mark.parametrize("settings", [{}, {"save_in_background": False}])
def test_a_cpu_waits_for_its_saves_unless_asked(tmp_path, settings):
    with disk_that_fails(99):
        fit(slope(), tmp_path, [saves := Saves()], steps=4, checkpoint_every=2, **settings)
    assert saves.announced_at == {0: 0, 2: 2, 4: 4}


def test_a_run_that_crashes_completes_its_save_and_resumes_exactly(tmp_path):
    fit(straight := two_stages([]), tmp_path / "straight", steps=10)
    crash, run = At(9, lambda: 1 / 0), tmp_path / "run"
    with slow_disk(), pytest.raises(ZeroDivisionError):
        fit(two_stages([]), run, [crash], steps=10, checkpoint_every=4, **IN_BACKGROUND)
    assert saved_steps(run) == [0, 4, 5, 8]
    # The first stage ended while step 4 was being written.
    assert Checkpoint(run / "checkpoints/step-4").finished_stages == []
    fit(resumed := two_stages([]), run, steps=10)
    assert_same_tensors(weights(resumed), weights(straight))


def test_a_crash_tells_of_a_save_that_failed_meanwhile(tmp_path):
    crash = At(3, lambda: 1 / 0)
    with disk_that_fails(1), pytest.raises(ZeroDivisionError):
        fit(slope(), tmp_path, [crash], steps=9, checkpoint_every=2, **IN_BACKGROUND)
    assert "The last checkpoint is lost" in (tmp_path / "train.log").read_text()


def test_a_rollback_waits_for_the_checkpoint_that_it_needs(tmp_path):
    recipe = slope(nan_while(fault := Fault(22, rollbacks=1)))
    with slow_disk():
        fit(recipe, tmp_path, [fault], steps=35, checkpoint_every=20, **IN_BACKGROUND)
    assert [each["to_step"] for each in summary(tmp_path)["recoveries"]] == [20]


def test_the_summary_never_names_a_best_that_is_not_on_the_disk(tmp_path):
    class Look(Saves):
        def on_step_start(self, trainer):
            if best := summary(tmp_path)["best"]:
                Checkpoint(tmp_path / best["checkpoint"]).verified()

    recipe, ranked = measuring(slope(), {2: 5, 4: 1, 6: 7, 8: 8}), {"best_metric": "score"}
    saving = IN_BACKGROUND | {"checkpoint_every": 1, "keep_checkpoints": 1}
    with slow_disk():
        fit(recipe, tmp_path, [look := Look()], steps=8, evaluate_every=2, **ranked, **saving)
    assert list(look.announced_at) == list(range(9))
    assert [look.announced_at[step] for step in (2, 4)] == [2, 4]
    assert summary(tmp_path)["best"]["checkpoint"] == "checkpoints/step-4"
    assert 4 in saved_steps(tmp_path)


def test_three_failures_in_a_row_are_survived_and_the_fourth_ends_the_run(tmp_path):
    with disk_that_fails(3):
        fit(slope(), tmp_path / "three", steps=10, checkpoint_every=2, **IN_BACKGROUND)
    assert saved_steps(tmp_path / "three") == [0, 8, 10]
    assert (tmp_path / "three/train.log").read_text().count("No space left") == 3
    with disk_that_fails(4), pytest.raises(DiskError, match="step-8 could not be written"):
        fit(slope(), tmp_path / "four", steps=20, checkpoint_every=2, **IN_BACKGROUND)
    assert not (tmp_path / "four/.saving").exists()
    fit(recipe := slope(), tmp_path / "four", steps=20)
    assert height(recipe) == pytest.approx(2.0)
