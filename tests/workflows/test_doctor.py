import json
import re
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tenuto
from tenuto.cli.commands import app
from tenuto.workflows import diagnosis
from tenuto.workflows.anonymity import without_paths


def by_check(findings):
    return {each.check: each for each in findings}


def test_this_machine_passes_and_nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    done = CliRunner().invoke(app, ["doctor", "--json"])
    findings = json.loads(done.stdout)["findings"]
    assert [each for each in findings if each["status"] == "failed"] == []
    assert {"device", "audio", "phonemes", "train", "export"} <= {f["check"] for f in findings}
    assert (done.exit_code, list(tmp_path.glob("tenuto*"))) == (0, [])


def test_each_fault_names_its_fix_and_the_other_checks_go_on(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError("no espeak-ng-data")

    (tmp_path / "file").touch()
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr("tenuto.text.pronunciation.to_ipa", broken)
    monkeypatch.setattr(diagnosis, "find_spec", lambda name: None)
    found = by_check(tenuto.doctor(device="tpu"))
    assert [check for check, each in found.items() if each.status == "ok"] == ["audio"]
    assert "Use auto, cpu" in found["device"].detail
    assert "piper-tts" in found["phonemes"].fix
    assert "TENUTO_CACHE" in found["cache"].fix
    assert 'pip install "tenuto[evaluation]"' in found["judges"].fix
    assert CliRunner().invoke(app, ["doctor", "--device", "tpu"]).exit_code == 1


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("{home}/My voices/a.wav: not found", "<home>/My voices/a.wav: not found"),
        ("Run: {python} -m uv pip install", "Run: python -m uv pip install"),
        ("no kernel in '/mnt/ana/torch.so'", "no kernel in '<path>'"),
        (r"C:\Users\ana\x.dll failed", "<path> failed"),
        ("3 s of audio/s, with openai/whisper-tiny", "3 s of audio/s, with openai/whisper-tiny"),
    ],
)
def test_no_path_is_left_in_what_is_to_be_published(monkeypatch, said, shown):
    monkeypatch.setattr("pathlib.Path.home", lambda: Path("/Users/Ana Lee"))
    assert without_paths(said.format(home=Path.home(), python=sys.executable)) == shown


@pytest.mark.full
def test_the_benchmark_prints_a_block_without_paths(monkeypatch):
    monkeypatch.setattr("tenuto.workflows.benchmarking._MINUTES", 0.6)
    monkeypatch.setattr("tenuto.workflows.benchmarking._SENTENCES", 8)
    done = CliRunner().invoke(app, ["doctor", "--benchmark"])
    first, *lines, last = done.stdout.splitlines()
    assert (done.exit_code, first, last) == (0, "```text", "```"), done.stdout
    found = {line.split()[1]: line for line in lines if line.startswith("ok")}
    assert {"vits", "styletts2", "kokoro", "xtts"} <= found.keys()
    assert re.search(r"s of audio a second, [\d.]+ GB.*word error.*likeness", found["fine-tune"])
    assert "<cache>" in found["cache"]
    assert not re.search(r"\s/\w", done.stdout)
