"""Judging during training. A scripted judge stands in where the order of the scores matters."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tenuto
from tenuto.engine import Checkpoint, Occasion, Progress
from tenuto.errors import InputError
from tenuto.models.settings import RunSettings
from tenuto.quality.recordings import Recording
from tenuto.workflows import ranking, trial
from tests.models.styletts2.models import train as train_styletts2
from tests.models.xtts.models import train as train_xtts
from tests.quality.scripted import GOOD, JUDGED, fine_tune, script_the_judge
from tests.support import QUICK, assert_same_tensors, hum, metrics, summary


@pytest.mark.usefixtures("free")
def test_a_run_stops_when_its_voice_does_and_say_takes_the_best(
    dataset, tiny_run, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    script_the_judge(monkeypatch, [0.5, 0.8, 0.85, 0.95, 0.9, 0.94, 0.9, 0.9, 0.97])
    fine_tune(dataset, run, tiny_run, 50, {"quality.patience": 2})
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
def test_a_run_from_scratch_is_never_stopped_early(dataset, tmp_path, monkeypatch):
    script_the_judge(monkeypatch, [0.99, 0.9, 0.9, 0.9, 0.9])
    settings = QUICK | JUDGED | {"quality.patience": 1}
    progress = tenuto.train(dataset, tmp_path, preset="tiny", steps=5, settings=settings)
    assert (progress.step, progress.best_step) == (5, 1)


@pytest.mark.usefixtures("free")
def test_a_bad_voice_is_not_given_up_and_is_judged_again_on_other_sentences(
    dataset, tiny_run, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    script_the_judge(monkeypatch, [0.1, 0.5, 0.4, 0.4, 0.4, 0.3, 0.2])
    assert fine_tune(dataset, run, tiny_run, 4, {"quality.patience": 1}).best_step == 1
    assert summary(run)["stop_reason"] == "step budget reached"
    assert "The voice does not sound like the speaker." in (run / "report.html").read_text()
    assert tenuto.train(dataset, run, steps=5, settings={"quality.sentences": 2}).best_step == 5


@pytest.mark.usefixtures("free")
def test_the_best_is_the_most_alike_of_the_clean(dataset, tmp_path, monkeypatch):
    rough, fair = replace(GOOD, naturalness=3.6), replace(GOOD, likeness=0.7, naturalness=3.9)
    script_the_judge(monkeypatch, [rough, 0.6, fair, rough])
    progress = tenuto.train(dataset, tmp_path, preset="tiny", steps=4, settings=QUICK | JUDGED)
    assert progress.best_step == 3


@pytest.mark.usefixtures("free")
@pytest.mark.parametrize(
    ("script", "judged", "best"),
    [
        ([OSError(), 0.8, OSError(), 0.9], [2, 3], 3),
        ([0.8, OSError(), OSError(), OSError()], [1], 1),
        ([replace(GOOD, cer=1), OSError(), OSError(), OSError()], [1], None),
    ],
    ids=["passing", "lasting after a clean one", "lasting after a flawed one"],
)
def test_an_error_does_not_end_judging(
    dataset, tmp_path, monkeypatch, caplog, script, judged, best
):
    script_the_judge(monkeypatch, script)
    progress = tenuto.train(dataset, tmp_path, preset="tiny", steps=3, settings=QUICK | JUDGED)
    lines = metrics(tmp_path, "evaluation")
    assert [line["step"] for line in lines if "validation/shortfall" in line] == judged
    assert progress.best_step == best
    assert ("The finished voice was not judged" in caplog.text) == (3 not in judged)


@pytest.mark.usefixtures("free")
def test_a_whisper_that_failed_to_load_is_tried_again(dataset, tmp_path, monkeypatch):
    working = script_the_judge(monkeypatch, [0.9, 0.8, 0.7])
    judges = iter([SimpleNamespace(**vars(working) | {"whisper": None, "identity": ""}), working])
    monkeypatch.setattr(trial, "Judge", lambda *_, **__: next(judges))
    tenuto.train(dataset, tmp_path, preset="tiny", steps=3, settings=QUICK | JUDGED)
    assert summary(tmp_path)["best"]["value"] == pytest.approx(0.5 * (1 - 0.5 ** (0.2 / 0.9)))


def test_a_wrong_speaker_model_is_refused_before_training(dataset, tmp_path):
    settings = QUICK | JUDGED | {"quality.speaker_model": "gone"}
    with pytest.raises(InputError, match="gone: no such file"):
        tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=settings)
    assert not any(tmp_path.glob("checkpoints/*"))


@pytest.mark.usefixtures("free")
def test_a_best_that_is_damaged_or_cannot_be_beaten_is_dropped(dataset, tmp_path, monkeypatch):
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
    assert "Checkpoints are ranked by likeness, voiced share, median pitch" in log
    assert "speaking rate, validation " in log


def simulate(monkeypatch, total, cost, speaking=0.0, loading=20):
    """A run of `total` seconds, which keeps back what the ranking asks for, as the engine does."""
    run = SimpleNamespace(now=0.0, spent=0.0, judged=[], loaded=[], sentences=0)

    def wait(seconds):
        run.now, run.spent = run.now + seconds, run.spent + seconds

    def say(*_, **__):
        wait(speaking)
        return tenuto.Speech(hum(1), 22050)

    def load(*_, **__):
        run.loaded.append(run.now)
        wait(loading)
        return judge

    def score(speech):
        run.sentences = len(speech)
        wait(cost * len(speech) / 8)

    for module in (ranking, trial):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: run.now))
    judge = script_the_judge(monkeypatch, np.linspace(0, 1, 999), score)
    judge.pace = cost / 8
    monkeypatch.setattr(trial, "Judge", load)
    plan = SimpleNamespace(
        settings=RunSettings(minutes=total / 60, quality={"watch": False}),
        corpus=SimpleNamespace(clips=[SimpleNamespace(speaker=None)]),
        recipe=SimpleNamespace(stages=[SimpleNamespace(name="train")]),
        voice=lambda: SimpleNamespace(say=say, speakers=()),
        base_speaks=True,
        ranked_stages=(),
    )
    ranker = ranking.CheckpointRanker(plan, [Recording("Hi.", None, True, hum(1), 22050)])
    progress, kept_back = Progress(stage="train"), 0
    for step in range(10_000):
        progress.step, progress.seconds = step, run.now
        if step:
            kept_back = ranker.glance(Occasion(progress, {}, total, False)).closing_seconds
        ends, progress.seconds = run.now + 5 + kept_back >= total, run.now
        values = ranker.review(Occasion(progress, {}, total, ends)).values
        run.judged += [step] * bool(values)
        if "shortfall" in values:
            progress.best_step, progress.best_value = step, values["shortfall"]
        if ends:
            assert run.judged[-1] == step
            return run
        run.now += 5
    raise AssertionError("The run never ended.")


@pytest.mark.parametrize(("total", "cost"), [(900, 12), (1800, 40), (36_000, 25)])
def test_judging_takes_a_tenth_at_most_and_includes_the_base_and_the_end(monkeypatch, total, cost):
    run = simulate(monkeypatch, total, cost)
    assert 0.1 * total - 2 * cost <= run.spent <= 0.1 * total
    assert run.judged[0] == 0
    assert run.now <= total


@pytest.mark.parametrize("loading", [5, 100])
def test_a_short_run_starts_at_once_and_its_voice_alone_is_judged_in_time(monkeypatch, loading):
    run = simulate(monkeypatch, 300, 12, speaking=1, loading=loading)
    assert (len(run.judged), run.loaded, run.sentences) == (1, [150], 8)
    assert 290 < run.now <= 300


def test_a_slow_voice_is_judged_on_fewer_sentences_and_its_base_not_at_all(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    run = simulate(monkeypatch, 900, 15, speaking=40)
    assert (len(run.judged), run.sentences) == (1, 3)
    assert run.now <= 900
    assert "judge the voice on 3 sentences" in caplog.text


def test_a_base_far_from_the_speaker_is_warned_of(dataset, tiny_run, tmp_path, monkeypatch, caplog):
    for hertz, recipe in ((170, "light"), (70, "revoice"), (80, "light")):
        monkeypatch.setattr(
            "tenuto.workflows.reporting.read_audio", lambda *_, at=hertz: hum(1, at, 16000)
        )
        tenuto.train(
            dataset,
            tmp_path / str(hertz),
            base=tiny_run,
            steps=0,
            settings=QUICK | {"recipe": recipe},
        )
        assert (f"The base speaks at {hertz} Hz" in caplog.text) == (hertz == 80)
