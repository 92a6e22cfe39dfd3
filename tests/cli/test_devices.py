"""Real processes, really killed."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
import torch

import tenuto
from tenuto.engine import Checkpoint
from tenuto.engine.runtime import distributed
from tests.support import LOOPBACK, QUICK, metrics, run_python, summary, torchrun

SETTINGS = ["batch_size=1", "checkpoint_every=2", "log_every=1", "rehearse=false", "device=cpu"]


def train(dataset, run, steps):
    options = ["--preset=tiny", f"--steps={steps}", *(f"--set={each}" for each in SETTINGS)]
    return ["-m", "tenuto", "train", str(dataset), f"--out={run}", *options]


@contextmanager
def started(arguments, log):
    with log.open("w") as stream:
        process = psutil.Popen(
            [sys.executable, *arguments],
            stderr=stream,
            stdout=subprocess.DEVNULL,
            env=os.environ | LOOPBACK,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in [*process.children(recursive=True), process]:
                each.kill()


def wait_for(path, process):
    deadline = time.monotonic() + 180
    while not path.exists():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


def workers(process):
    return [child for child in process.children() if "tenuto" in " ".join(child.cmdline())]


@pytest.mark.full
def test_a_dead_rank_ends_the_job_and_it_resumes_on_other_devices(dataset, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    with started(train(dataset, run, 1), log) as process:
        assert process.wait(180) == 0
    with started([*train(dataset, run, 1000), "--devices=2"], log) as process:
        wait_for(run / "checkpoints/step-4", process)
        workers(process)[0].kill()
        assert process.wait(60) == 3
    assert "lost touch with another rank" in log.read_text()
    assert len(Checkpoint.latest(run).training_state()["ranks"]) == 2

    steps = Checkpoint.latest(run).step + 3
    run_python(*train(dataset, run, steps), "--devices=3", **LOOPBACK)
    assert [line["step"] for line in metrics(run, "train")] == list(range(1, steps + 1))


@pytest.mark.full
def test_two_torchrun_nodes_train_one_run_through_the_kill_of_a_worker(dataset, tmp_path):
    run = tmp_path / "run"
    node = [*torchrun(nodes=2, processes=1), "--max-restarts=2", *train(dataset, run, 24)]
    with ExitStack() as stack:
        nodes = [stack.enter_context(started(node, tmp_path / name)) for name in "ab"]
        wait_for(run / "checkpoints/step-4", nodes[0])
        workers(nodes[1])[0].kill()
        assert [each.wait(180) for each in nodes] == [0, 0]
    assert (summary(run)["status"], summary(run)["updates"]["generator"]) == ("finished", 24)
    assert "Resuming from" in (run / "train.log").read_text()
    assert [line["step"] for line in metrics(run, "train")] == list(range(1, 25))


@pytest.mark.full
def test_python_gets_the_progress_and_its_process_back_as_it_was(dataset, tmp_path, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    before = torch.get_num_threads(), psutil.Process().children()
    progress = tenuto.train(dataset, tmp_path, preset="tiny", steps=2, devices=2, settings=QUICK)
    assert (progress.step, len(Checkpoint.latest(tmp_path).training_state()["ranks"])) == (2, 2)
    assert (torch.get_num_threads(), psutil.Process().children()) == before
    assert (distributed.join().size, distributed.ranks_on_this_machine()) == (1, 1)
