import signal
import subprocess
import sys

import pytest
import soundfile

from tenuto.engine import Checkpoint
from tests.support import run_python, summary

TENUTO = [sys.executable, "-m", "tenuto"]


def test_help_does_not_import_torch():
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    shown = run_python("-c", script + "from tenuto.cli import main; main()", "train", "--help")
    assert "--from" in shown
    assert shown.endswith("False\n")


def test_train_stop_resume_say_and_export(dataset, tmp_path):
    run = tmp_path / "run"
    train = ["train", dataset, "--out", run, "--preset", "tiny", "--set", "log_every=1"]
    with subprocess.Popen([*TENUTO, *train], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Step 1, ") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert "Run the same command to resume" in process.stderr.read()
    assert (process.returncode, summary(run)["status"]) == (143, "interrupted")

    steps = Checkpoint.latest(run).step + 1
    run_python(*TENUTO[1:], *train, "--steps", steps, "--set", "rehearse=false")
    assert (summary(run)["status"], summary(run)["step"]) == ("finished", steps)
    run_python(*TENUTO[1:], "say", run, "Hello.", "--out", tmp_path / "a.wav", "--seed", 3)
    assert soundfile.info(tmp_path / "a.wav").duration > 0.1
    printed = run_python(*TENUTO[1:], "export", run, "--format", "coqui", "--out", tmp_path / "c")
    assert printed == f"{tmp_path / 'c/model.pth'}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "[red]no:smile:", "--out", "run"], "[red]no:smile:: no such file or folder"),
        (["say", "nobody", "Hi", "--out", "a.wav"], "nobody: no such file or folder"),
    ],
)
def test_wrong_input_exits_2_with_one_plain_message(tmp_path, arguments, message):
    done = subprocess.run([*TENUTO, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    # A slow machine also says that it is still working.
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("[0:")]
    assert line.startswith(message)
