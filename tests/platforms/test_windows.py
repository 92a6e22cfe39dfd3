"""Tenuto in `disguise.py`'s Windows. Nothing here has run on the real one."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import torch
from piper import PiperVoice

from tenuto import busy_files
from tenuto.engine.storage.store import CheckpointStore
from tenuto.errors import InputError
from tenuto.text import espeak_data
from tests.docs import stand_ins
from tests.support import ROOT, summary

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disguise reads /proc")


def start(folder, *arguments, **environment):
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        [sys.executable, "-X", "warn_default_encoding", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "TENUTO_CACHE": str(folder / "cache")} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="cp1252",
    )


def finish(process, exit_code=0):
    printed, _ = process.communicate()
    assert process.returncode == exit_code, printed[-4000:]
    return printed


# What works on Linux, and what Windows says to it.
SINS = {
    "import fcntl": "ModuleNotFoundError",
    "import os; os.getuid()": "AttributeError",
    "from signal import SIGKILL": "ImportError",
    "import os; os.open('full', os.O_RDONLY)": "PermissionError",
    "Path('a').read_text()": "EncodingWarning",
    "print('ł')": "UnicodeEncodeError",
    "Path('piper:name').touch()": "OSError",
    "Path('aux.wav').touch()": "OSError",
    "Path('link').symlink_to('a')": "PermissionError",
    "Path('a').rename('b')": "FileExistsError",
    "Path('a').replace('scanned')": "PermissionError",
    "with open('b', 'rb'): Path('b').unlink()": "PermissionError",
    "import mmap, shutil\nwith open('full/c', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)\n"
    "shutil.rmtree('full')": "PermissionError",
}
COMMIT_THEM = """
import json, sys
from pathlib import Path
from tests.platforms import disguise
if sys.argv[1] == "Windows":
    disguise.put_on()
errors = []
for sin in sys.argv[2:]:
    Path("full").mkdir(exist_ok=True)
    for name in ("a", "b", "full/c"):
        Path(name).write_bytes(b"x")
    try:
        exec(sin, {"__name__": "tenuto.sinner", "Path": Path})
    except Exception as error:
        errors.append(type(error).__name__)
print(json.dumps(errors))
"""


@pytest.mark.parametrize(("system", "errors"), [("Linux", []), ("Windows", list(SINS.values()))])
def test_the_disguise_refuses_what_windows_would(system, errors, tmp_path):
    printed = finish(start(tmp_path, "-c", COMMIT_THEM, system, *SINS))
    assert json.loads(printed.splitlines()[-1]) == errors


@pytest.mark.full
def test_the_readmes_chain_runs_and_resumes(tmp_path, tiny_export, request):
    (home := tmp_path / "Łucja Żak").mkdir()
    stand_ins.provide("recording.m4a", home / "recording.m4a", request.getfixturevalue)
    run = home / "runs/mój głos"

    def tenuto(*arguments):
        script = "-m", "tests.platforms.disguise"
        return start(home, *script, *arguments, TENUTO_TEST_VOICE=str(tiny_export))

    def train(steps):
        often = "--set=checkpoint_every=1", "--set=keep_checkpoints=1", "--set=quality.share=0"
        return tenuto("train", "głos", "--preset=tiny", f"--out={run}", f"--steps={steps}", *often)

    finish(tenuto("prepare", "recording.m4a", "--out=głos"))
    first = train(1000)
    while first.poll() is None and not any(run.glob("checkpoints/step-[2-9]")):
        time.sleep(0.05)
    first.send_signal(signal.SIGINT)
    finish(first, exit_code=130)
    assert summary(run)["status"] == "interrupted"
    stopped_at = summary(run)["step"]
    printed = finish(train(stopped_at + 4))
    assert f"step-{stopped_at}" in printed.partition("Resuming from")[2].splitlines()[0]
    assert (summary(run)["status"], summary(run)["step"]) == ("finished", stopped_at + 4)
    assert (
        f'tenuto evaluate "{run}"'.encode("cp1252", "backslashreplace").decode("cp1252") in printed
    )
    log = (run / "train.log").read_text(encoding="utf-8")
    assert "Access is denied" not in log
    assert "another process" not in log
    assert (run / "report.html").is_file()

    finish(tenuto("say", run, "This is my new voice.", "--out=cześć.wav"))
    assert soundfile.read(home / "cześć.wav")[0].any()
    finish(tenuto("export", run, "--format=piper", "--out=voices"))
    (voice,) = home.glob("voices/*.onnx")
    assert next(iter(PiperVoice.load(voice).synthesize("Hello."))).audio_float_array.any()


CTRL_BREAK = """
from tests.platforms import disguise
disguise.put_on()
import signal
from tenuto.engine.runtime.signals import StopRequest
with StopRequest() as stop:
    signal.raise_signal(disguise.SIGBREAK)
print(128 + stop.signal_number)
"""


@pytest.mark.full
def test_ctrl_break_asks_for_a_stop(tmp_path):
    assert finish(start(tmp_path, "-c", CTRL_BREAK)).split()[-1] == "143"


def test_a_checkpoint_that_another_program_holds_goes_later(tmp_path, monkeypatch, caplog):
    store = CheckpointStore(tmp_path)
    for step in (1, 2, 3):
        store.begin_writing({"weight": torch.ones(1)}, {}, {"step": step})()

    def refuse(*_):
        error = PermissionError(13, "Access is denied")
        error.winerror = 5
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse)
        patch.setattr(busy_files, "_WAITS", [0])
        store.prune(1, [], 0)
    assert store.steps() == [1, 2, 3]
    assert "stays for now" in caplog.text
    store.prune(1, [], 0)
    assert store.steps() == [3]


def test_espeak_gets_a_path_in_ascii_or_the_user_gets_advice(monkeypatch):
    def keep_as(short):
        def shorten(_, buffer, size):
            buffer.value = short

        windll = SimpleNamespace(kernel32=SimpleNamespace(GetShortPathNameW=shorten))
        monkeypatch.setattr(ctypes, "windll", windll, raising=False)

    monkeypatch.setattr(espeak_data, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(espeak_data, "ESPEAK_DATA_DIR", r"C:\Users\José\data")
    keep_as(r"C:\Users\JOS~1\data")
    assert str(espeak_data.data_folder()) == r"C:\Users\JOS~1\data"
    keep_as(r"C:\Users\José\data")
    with pytest.raises(InputError, match="Install Tenuto again in a folder"):
        espeak_data.data_folder()
