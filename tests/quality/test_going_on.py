"""Which voice a finished run gives after it has gone on."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import tenuto
from tenuto.workflows import ranking
from tests.data.editing import correct
from tests.models.styletts2.models import FAST
from tests.quality.scripted import GOOD, JUDGED, script_the_judge
from tests.support import QUICK, summary

pytestmark = pytest.mark.usefixtures("free")

FLAWED = replace(GOOD, cer=1)
SETTINGS = QUICK | JUDGED | {"evaluate_first": False, "keep_checkpoints": 1, "checkpoints_gb": 1e-9}


def train(data, run, steps, **settings):
    return tenuto.train(data, run, preset="tiny", steps=steps, settings=SETTINGS | settings)


@pytest.mark.parametrize(
    ("script", "best"),
    [([0.9, 0.92, 0.95], 1), ([0.9, 0.99, OSError()], 1)],
    ids=["worse", "not comparable"],
)
def test_under_another_judge_the_earlier_voice_is_judged_again(
    dataset, tmp_path, monkeypatch, script, best
):
    judge = script_the_judge(monkeypatch, script)
    train(dataset, tmp_path, 1)
    judge.identity = "another"
    assert train(dataset, tmp_path, 2).best_step == best
    assert (tmp_path / f"checkpoints/step-{best}").is_dir()


def test_a_voice_that_was_judged_on_fewer_sentences_is_not_lost(dataset, tmp_path, monkeypatch):
    heard = []
    script_the_judge(monkeypatch, [0.9, 0.7, 0.8], lambda speech: heard.append(len(speech)))
    with monkeypatch.context() as patch:
        patch.setattr(ranking, "_MOST_FOR_THE_END", -1)
        train(dataset, tmp_path, 1, **{"quality.sentences": 3})
    assert train(dataset, tmp_path, 2, **{"quality.sentences": 3}).best_step == 1
    assert heard == [2, 3, 3]


@pytest.mark.parametrize(
    "script",
    [[FLAWED, OSError(), OSError()], [OSError(), OSError(), 0.8, 0.9]],
    ids=["the later", "the earlier"],
)
def test_an_end_that_was_not_judged_does_not_cost_the_earlier_voice(
    dataset, tmp_path, monkeypatch, script
):
    script_the_judge(monkeypatch, script)
    train(dataset, tmp_path, 1)
    assert train(dataset, tmp_path, 2).best_step == 1


@pytest.mark.parametrize(
    ("script", "best"),
    [([0.99, 0.9], 2), ([0.9, FLAWED, 0.9], 1)],
)
def test_a_voice_that_learned_a_wrong_text_beats_only_a_flawed_one(
    dataset, tmp_path, monkeypatch, script, best
):
    data = shutil.copytree(dataset, tmp_path / "data")
    script_the_judge(monkeypatch, script)
    train(data, tmp_path / "run", 1)
    correct(data, "c3", "One, three.")
    assert train(data, tmp_path / "run", 1).best_step == best


@pytest.mark.full
def test_a_ruinous_extension_leaves_kokoro_its_voice(dataset, tmp_path, monkeypatch):
    settings = FAST | SETTINGS | {"evaluate_every": 1000}
    judge = script_the_judge(monkeypatch, [0.9] * 9)
    tenuto.train(dataset, tmp_path, model="kokoro", preset="tiny", steps=5, settings=settings)
    before, best = tenuto.say(tmp_path, "Hello.").samples, summary(tmp_path)["best"]
    script_the_judge(monkeypatch, [FLAWED, 0.9]).identity = f"not {judge.identity}"
    assert tenuto.train(dataset, tmp_path, steps=7).step == 7
    assert summary(tmp_path)["best"] == best
    assert np.array_equal(tenuto.say(tmp_path, "Hello.").samples, before)
