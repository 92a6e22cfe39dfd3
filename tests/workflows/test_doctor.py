import json

import pytest
from typer.testing import CliRunner

import tenuto
from tenuto.cli.commands import app
from tenuto.workflows import diagnosis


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


@pytest.mark.parametrize(("cuda", "fix"), [(None, "Install a CUDA build"), ("12.8", "CUDA 12.8")])
def test_a_gpu_that_torch_cannot_use_is_explained(monkeypatch, cuda, fix):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr(diagnosis, "_train", lambda *_: "")
    found = by_check(tenuto.doctor())["device"]
    assert found.status == "warning"
    assert fix in found.fix
