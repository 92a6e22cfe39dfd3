"""`tenuto coqui`, in real processes."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from tenuto.compat import run_coqui
from tenuto.errors import InputError
from tests.compat.toys import Relay, fit, rows, saved
from tests.support import LOOPBACK, ROOT, assert_same_tensors

SCRIPT = "tests/compat/script.py"


def tenuto_coqui(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "tenuto", "coqui", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | LOOPBACK,
        start_new_session=True,
    )


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    # No GPU has that number, so these are two processes on the CPU.
    launcher = ["-m", "trainer.distribute", "--script", SCRIPT, "--gpus=-1,-1"]
    done = tenuto_coqui(*launcher, "ranks", out)
    assert done.returncode == 7, done.stderr[-4000:]
    return [torch.load(out / f"rank-{rank}.bin") for rank in (0, 1)]


@pytest.mark.parametrize(
    ("scenario", "weight"),
    [("dealt", -22), ("sharded", -22), ("optimize", -22), ("nan", -20), ("self-starting", -19)],
)
def test_gradients_are_averaged_across_ranks(ranks, scenario, weight):
    assert [rank[scenario]["weight"].item() for rank in ranks] == [weight, weight]


def test_two_ranks_that_accumulate_equal_one_large_batch(ranks, tmp_path):
    assert_same_tensors(ranks[0]["relay"], ranks[1]["relay"])
    alone = fit(Relay(), tmp_path, rows(*torch.linspace(-1, 1, 12)), batch_size=4).model
    torch.testing.assert_close(ranks[0]["relay"], alone.state_dict(), rtol=0, atol=1e-6)


def test_every_rank_gets_the_whole_evaluation(ranks):
    assert [rank["mean"] for rank in ranks] == [11, 11]


def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(ranks):
    assert [rank["code"] for rank in ranks] == [143, 143]
    assert_same_tensors(ranks[1]["resumed"], ranks[0]["straight"])


@pytest.mark.full
def test_an_error_on_every_rank_is_reported_once(tmp_path):
    (tmp_path / "train.py").write_text(
        "from tests.compat import toys\n"
        f"toys.fit(toys.Slope(), {str(tmp_path)!r}, [], args={{'restore_path': 'absent.pth'}})\n"
    )
    done = tenuto_coqui("--devices=2", tmp_path / "train.py")
    assert (done.returncode, done.stderr.count("not a readable checkpoint")) == (2, 1), done.stderr


@pytest.mark.full
@pytest.mark.parametrize(("end", "code"), [("kill", -9), ("terminate", 143)])
def test_no_rank_outlives_its_launcher(tmp_path, end, code):
    (tmp_path / "train.py").write_text("import os, time\nos.write(1, b'here\\n')\ntime.sleep(600)")
    command = [sys.executable, "-m", "tenuto", "coqui", "--devices=2", tmp_path / "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == [b"here\n"] * 2
        getattr(launcher, end)()
        # The pipe closes with the last process that holds it.
        assert launcher.communicate(timeout=60)[0] == b""
    assert launcher.returncode == code


def test_a_job_with_loader_workers_saves_at_either_signal(tmp_path):
    stopped = tenuto_coqui(SCRIPT, "job", tmp_path, "--coqpit.run_name", "job")
    assert (stopped.returncode, stopped.stdout) == (143, "told of it\n"), stopped.stderr[-4000:]
    (run,) = tmp_path.glob("job-*")
    assert f"--continue_path {run}" in stopped.stderr
    assert (run / "script.py").read_bytes() == (ROOT / SCRIPT).read_bytes()
    assert tenuto_coqui(SCRIPT, "job", tmp_path, "--continue_path", run).returncode == 130
    assert saved(run)["checkpoint_10.pth"]["model"]["weight"] == -45


def test_a_scripts_own_error_keeps_its_traceback(tmp_path):
    (tmp_path / "train.py").write_text("raise EOFError('ran out of input')")
    done = tenuto_coqui(tmp_path / "train.py")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "EOFError: ran out of input")


def test_trainer_is_ours_only_inside_the_script_even_beside_another(tmp_path, capsys):
    (tmp_path / "trainer").mkdir()
    (tmp_path / "trainer/__init__.py").write_text("raise SystemExit('the other one')")
    (tmp_path / "train.py").write_text(
        "import os, sys\n"
        "sys.path.insert(0, os.path.dirname(__file__))\n"
        "import trainer.logging.tensorboard_logger\n"
        "from trainer.io import load_fsspec\n"
        "print(__name__, trainer.Trainer.__module__, sys.argv[1:])\n"
    )
    run_coqui(tmp_path / "train.py", ["--help"])
    assert capsys.readouterr().out == "__main__ tenuto.compat.coqui.trainer ['--help']\n"
    assert find_spec("trainer") is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "no such script"),
        ({"module": True}, "no such module"),
        ({"script": ROOT / SCRIPT, "devices": 0}, "devices"),
        ({"api": "1.0"}, "api"),
    ],
)
def test_wrong_arguments(options, words):
    with pytest.raises(InputError, match=words):
        run_coqui(**{"script": "absent"} | options)
