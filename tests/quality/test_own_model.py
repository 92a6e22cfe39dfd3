"""A model from outside Tenuto: the toy in examples/."""

import json
import shutil

import pytest
import soundfile

import tenuto
from tenuto.cli import app
from tenuto.errors import InputError
from tests.support import ROOT, metrics, summary

TOY = ROOT / "examples/toy"


def command(*words):
    app(list(map(str, words)), standalone_mode=False)


def test_the_toy_is_under_200_lines():
    assert sum(len(path.read_text().splitlines()) for path in TOY.glob("*.py")) < 200


@pytest.mark.usefixtures("no_extra")
def test_the_toy_is_checked_trains_resumes_speaks_and_is_evaluated(
    dataset, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("TENUTO_MODELS", str(TOY))
    run, speech = tmp_path / "run", tmp_path / "hello.wav"
    assert len(tenuto.check(dataset, model="toy").clips) == 6
    for steps in (20, 40):
        command(
            "train", dataset, "--model=toy", "--out", run, "--steps", steps, "--set=quality.share=0"
        )
    first, *_, last = (line["validation/spectrum"] for line in metrics(run, "evaluation"))
    assert (summary(run)["updates"], last < 0.6 * first) == ({"fit": 40}, True)
    assert "the voice has not been judged" in (run / "report.html").read_text()

    command("say", run, "Hello there.", "--out", speech)
    samples, rate = soundfile.read(speech)
    assert 0.5 < len(samples) / rate < 2
    assert samples.std() > 0.003

    (sentences := tmp_path / "sentences.txt").write_text("Good morning.\n")
    capsys.readouterr()
    command("evaluate", run, "--sentences", sentences, "--json")
    assert 0 < json.loads(capsys.readouterr().out)["voice"]["likeness"] <= 1

    with pytest.raises(InputError, match="has no export"):
        tenuto.export(run, "piper", tmp_path / "voices")
    with pytest.raises(InputError, match="cannot change seed"):
        tenuto.train(dataset, run, steps=50, seed=1)
    monkeypatch.delenv("TENUTO_MODELS")
    with pytest.raises(InputError, match=r"'toy' is not available.*TENUTO_MODELS"):
        tenuto.load_voice(run)


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone", "has no __init__.py"), ("vits", "two models are named"), ("mine", r"Family\('mine'")],
)
def test_a_folder_that_is_no_such_model_is_refused(dataset, tmp_path, monkeypatch, name, message):
    if name != "gone":
        shutil.copytree(TOY, tmp_path / name)
    monkeypatch.setenv("TENUTO_MODELS", str(tmp_path / name))
    with pytest.raises(InputError, match=message):
        tenuto.check(dataset, model=name)
