"""Judging during training. A scripted judge stands in where the order of the scores matters."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tenuto
from tenuto.engine import Checkpoint, Occasion, Progress
from tenuto.models.settings import RunSettings
from tenuto.quality.recordings import Recording
from tenuto.quality.scores import Scores
from tenuto.workflows import ranking
from tests.models.styletts2.models import train as train_styletts2
from tests.models.xtts.models import train as train_xtts
from tests.support import QUICK, assert_same_tensors, hum, metrics, summary

GOOD = Scores(cer=0, likeness=1, voiced=0.7)
JUDGED = {"quality.share": 1, "quality.sentences": 1, "evaluate_every": 1}


def script_the_judge(monkeypatch, likenesses, on_score=lambda: None):
    values = iter(likenesses)

    def score(speech):
        on_score()
        return replace(GOOD, likeness=next(values)), []

    judge = SimpleNamespace(
        whisper=True, missing={}, meet=len, score=score, score_recordings=lambda _: GOOD
    )
    monkeypatch.setattr(ranking, "Judge", lambda *_: judge)


@pytest.fixture
def free(monkeypatch):
    """Judging seems to take no time, so that every evaluation has it."""
    monkeypatch.setattr(ranking, "time", SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr(ranking, "_FIRST_GUESS_SECONDS", 0.0)


@pytest.mark.usefixtures("free")
def test_a_run_stops_when_its_voice_does_and_say_takes_the_best(dataset, tmp_path, monkeypatch):
    run, settings = tmp_path / "run", QUICK | JUDGED | {"quality.patience": 2}
    script_the_judge(monkeypatch, [0.8, 0.85, 0.95, 0.9, 0.94, 0.9, 0.9, 0.97])
    tenuto.train(dataset, run, preset="tiny", steps=50, settings=settings)
    # Two stale judgings are not enough until the run is twice as long as at its best.
    assert summary(run)["step"] == 6
    assert summary(run)["stop_reason"] == "the voice has not improved since step 3"
    best, newest = (tenuto.say(run / f"checkpoints/step-{n}", "Hello.").samples for n in (3, 6))
    assert np.array_equal(tenuto.say(run, "Hello.").samples, best)
    assert not np.array_equal(best, newest)
    assert "The voice is ready" in (run / "report.html").read_text()

    assert tenuto.train(dataset, run).step == 6
    assert tenuto.train(dataset, run, steps=8).step == 8
    assert summary(run)["best"]["checkpoint"] == "checkpoints/step-8"


@pytest.mark.usefixtures("free")
def test_a_bad_voice_is_not_given_up_and_other_sentences_begin_anew(dataset, tmp_path, monkeypatch):
    run, settings = tmp_path / "run", QUICK | JUDGED | {"quality.patience": 1}
    script_the_judge(monkeypatch, [0.7, 0.6, 0.6, 0.6, 0.5])
    assert tenuto.train(dataset, run, preset="tiny", steps=4, settings=settings).best_step == 1
    assert summary(run)["stop_reason"] == "step budget reached"
    assert "The voice does not sound like the speaker." in (run / "report.html").read_text()
    assert tenuto.train(dataset, run, steps=5, settings={"quality.sentences": 2}).best_step == 5


@pytest.mark.usefixtures("free")
def test_a_best_that_nothing_could_beat_any_more_is_dropped(dataset, tmp_path, monkeypatch, caplog):
    # The script's end makes the judge raise.
    script_the_judge(monkeypatch, [0.9])
    broken = tenuto.train(dataset, tmp_path / "a", preset="tiny", steps=3, settings=QUICK | JUDGED)
    assert (broken.step, broken.best_step) == (3, None)
    assert caplog.text.count("The voice cannot be judged") == 1

    script_the_judge(monkeypatch, [0.9, 0.8])
    run = tmp_path / "b"
    assert (
        tenuto.train(dataset, run, preset="tiny", steps=2, settings=QUICK | JUDGED).best_step == 1
    )
    (run / "checkpoints/step-1/model.safetensors").write_bytes(b"damaged")
    newest = tenuto.say(run / "checkpoints/step-2", "Hello.").samples
    assert np.array_equal(tenuto.say(run, "Hello.").samples, newest)
    assert tenuto.train(dataset, run, steps=3, settings={"quality.share": 0}).best_step is None


@pytest.mark.usefixtures("free")
def test_the_base_is_never_the_best(dataset, tiny_run, tmp_path, monkeypatch):
    script_the_judge(monkeypatch, [1, 0.9, 0.8, 0.7])
    by_likeness = {"best_metric": "likeness", "best_is": "highest", "quality.patience": 1}
    settings = QUICK | JUDGED | by_likeness | {"stages": ["train"]}
    progress = tenuto.train(dataset, tmp_path / "run", base=tiny_run, steps=3, settings=settings)
    assert metrics(tmp_path / "run", "evaluation")[0]["validation/likeness"] == 1
    assert (progress.step, progress.best_step) == (3, 1)


def train_vits(data, run, settings):
    tenuto.train(data, run, preset="tiny", steps=2, settings=QUICK | settings)


@pytest.mark.usefixtures("free", "no_extra")
@pytest.mark.parametrize(
    "train",
    [
        train_vits,
        lambda data, run, settings: train_xtts(data, run, settings, steps=4, stages=["gpt"]),
        lambda data, run, settings: train_styletts2(
            data, run, 3, settings, stages=["acoustic", "prosody"]
        ),
    ],
    ids=["vits", "xtts", "styletts2"],
)
def test_each_model_is_ranked_without_the_extra_and_trains_the_same(train, dataset, tmp_path):
    train(dataset, tmp_path / "judged", JUDGED)
    train(dataset, tmp_path / "plain", {"evaluate_every": 1000})
    assert_same_tensors(*(Checkpoint.latest(tmp_path / n).weights() for n in ("judged", "plain")))
    assert 0 < metrics(tmp_path / "judged", "evaluation")[-1]["validation/shortfall"] <= 1
    assert summary(tmp_path / "judged")["best"]["metric"] == "shortfall"
    assert summary(tmp_path / "plain")["best"] is None
    log = (tmp_path / "judged/train.log").read_text()
    assert "Checkpoints are ranked by voiced share, median pitch" in log
    assert "speaking rate, validation " in log


def simulate(monkeypatch, total, cost, speaking=0.0):
    """The seconds at which a run of `total` judges, and the seconds that it spends on that."""
    clock, times = SimpleNamespace(now=0.0, spent=0.0), []

    def wait(seconds):
        clock.now, clock.spent = clock.now + seconds, clock.spent + seconds

    def say(*_, **__):
        wait(speaking)
        return tenuto.Speech(hum(0.1), 22050)

    monkeypatch.setattr(ranking, "time", SimpleNamespace(monotonic=lambda: clock.now))
    script_the_judge(monkeypatch, np.linspace(0, 1, 999), lambda: wait(cost))
    plan = SimpleNamespace(
        settings=RunSettings(),
        corpus=SimpleNamespace(clips=[SimpleNamespace(speaker=None)]),
        recipe=SimpleNamespace(stages=[SimpleNamespace(name="train")]),
        voice=lambda: SimpleNamespace(say=say, speakers=()),
        base_speaks=True,
    )
    ranker = ranking.Ranking(plan, [Recording("Hi.", None, True, hum(1), 22050)])
    progress = Progress(stage="train")
    for step in range(10_000):
        ends, progress.step, progress.seconds = clock.now >= total, step, clock.now
        values = ranker.review(Occasion(progress, {}, total, ends)).values
        times += [progress.seconds] * bool(values)
        if "shortfall" in values:
            progress.best_step, progress.best_value = step, values["shortfall"]
        if ends:
            return times, clock.spent
        clock.now += 10
    raise AssertionError("The run never ended.")


@pytest.mark.parametrize(("total", "cost"), [(600, 15), (900, 12), (1800, 40), (36_000, 25)])
def test_judging_takes_a_tenth_at_most_and_includes_the_base_and_the_end(monkeypatch, total, cost):
    times, spent = simulate(monkeypatch, total, cost)
    assert 0.1 * total - 2 * cost <= spent <= 0.1 * total
    assert times[0] == 0
    assert times[-1] >= total


def test_a_short_run_or_a_slow_voice_is_not_judged(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    assert simulate(monkeypatch, 300, 15) == ([], 0)
    assert simulate(monkeypatch, 900, 15, speaking=30) == ([], 30)
    assert "speaks too slowly" in caplog.text
    assert "the newest checkpoint counts" in caplog.text


def test_a_base_far_from_the_speaker_is_warned_of(dataset, tiny_run, tmp_path, monkeypatch, caplog):
    for hertz in (170, 80):
        monkeypatch.setattr(
            "tenuto.workflows.reporting.read_audio", lambda *_, at=hertz: hum(1, at, 16000)
        )
        tenuto.train(dataset, tmp_path / str(hertz), base=tiny_run, steps=0, settings=QUICK)
        assert (f"The base speaks at {hertz} Hz" in caplog.text) == (hertz == 80)
