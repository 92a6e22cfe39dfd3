"""The notebook's cells from top to bottom, on the CPU. Nothing here has run on Colab."""

import os
import shutil
import zipfile
from importlib import metadata

import psutil
import pytest
import soundfile
from piper import PiperVoice

from tests.docs import stand_ins
from tests.docs.colab import Colab
from tests.support import metrics, summary

STEPS = 12
FORM = {
    "NAME": "anna",
    "OPTIONS": f"--steps {STEPS} --set checkpoint_every=2 --set log_every=1 --set quality.share=0",
    "TEXT": '--it\'s $(touch broken-in) "here".',
}


class DisconnectedError(Exception):
    pass


def wheel_without_code(folder):
    path = folder / "tenuto-0.1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name in ("METADATA", "WHEEL"):
            text = metadata.distribution("tenuto").read_text(name)
            wheel.writestr(f"tenuto-0.1.0.dist-info/{name}", text)
    return path


@pytest.mark.full
def test_run_all_gives_a_voice_in_spite_of_a_disconnect(tmp_path, monkeypatch, request):
    stand_ins.provide("recording.m4a", tmp_path / "recording.m4a", request.getfixturevalue)
    recording = (tmp_path / "recording.m4a").rename(tmp_path / "-my 'take' $(touch broken-in).m4a")
    monkeypatch.setenv("TENUTO_TEST_VOICE", str(request.getfixturevalue("tiny_export")))
    colab = Colab(tmp_path, monkeypatch, uploads=[[wheel_without_code(tmp_path)], [recording]])
    kept, lines = colab.drive / "MyDrive/tenuto/anna", []

    def print_until_a_copy(line, **_):
        print(line.rstrip())
        if "is copied to Drive" in line and not lines:
            lines.append(line)
            for child in psutil.Process().children():
                if "tests.docs.offline" in child.cmdline():
                    child.kill()
            # Nothing that the dying machine still writes reaches Drive.
            os.unlink("drive")  # noqa: PTH108
        if lines:
            raise DisconnectedError

    with pytest.raises((DisconnectedError, FileNotFoundError)):
        colab.run_all("first", FORM, print=print_until_a_copy)
    copied_step = int(lines[0].split()[1])
    assert 0 < copied_step < STEPS
    shutil.rmtree(tmp_path / "first")
    # The next copy had just begun.
    whole = (kept / "run-piper-a.zip").read_bytes()
    (kept / "run-piper-b.zip").write_bytes(whole[: len(whole) // 2])
    shutil.rmtree(kept / "recordings")

    names = colab.run_all("second", FORM)
    run = names["run"]
    assert (
        f"Resuming from {run}/checkpoints/step-{copied_step}\n" in (run / "train.log").read_text()
    )
    assert summary(run)["status"] == "finished"
    assert [line["step"] for line in metrics(run, "train")] == list(range(1, STEPS + 1))
    assert soundfile.read(*colab.shown)[0].any()
    assert not any(tmp_path.rglob("broken-in"))
    on_drive = {path.name for path in kept.iterdir()}
    runs = {"run-piper-a.zip", "run-piper-b.zip"}
    assert on_drive == {"clips.zip", "metadata.csv", "anna-piper.zip", *runs}

    shutil.unpack_archive(*colab.downloads, tmp_path / "downloaded")
    (voice,) = tmp_path.glob("downloaded/en_US-anna-*.onnx")
    assert next(iter(PiperVoice.load(voice).synthesize("Hello."))).audio_float_array.any()
