from dataclasses import replace

import numpy as np
import pytest

from tenuto.audio.files import read_audio
from tenuto.quality import prosody
from tenuto.quality.judge import Judge, Utterance
from tenuto.quality.scores import Scores, compare
from tenuto.quality.texts import unseen_sentences
from tenuto.text.sentences import stock_sentences
from tests.quality.flaws import buzzing, whispered
from tests.support import ROOT, hum

GOOD = Scores(0.03, 0.01, 0.97, 0.7, 200, 5, 13, 3.3)


def test_pauses_count_in_neither_voicing_nor_pace():
    tone, pause = hum(1, 180, 16000), np.zeros(16000, np.float32)
    clip = np.concatenate([pause, tone, pause, tone])
    pitch = prosody.pitch_of([clip])
    assert (pitch.voiced, pitch.median_hz) == pytest.approx((1, 180), rel=0.03)
    assert prosody.speaking_rate([clip], ["[[abˈaː ba]]"], "en-us") == pytest.approx(2.5, rel=0.02)


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"cer": 0.2}, "hard to understand"),
        ({"likeness": 0.7}, "does not sound like"),
        ({"voiced": 0.1}, "whispers"),
        ({"pitch_hz": 120}, "wrong pitch"),
        ({"pitch_hz": 330}, "wrong pitch"),
        ({"pitch_range": 0.2}, "buzzes"),
        ({"speaking_rate": 6}, "wrong pace"),
        ({"naturalness": 1.6}, "rough"),
    ],
)
def test_one_bad_trait_sinks_a_voice_and_is_named(change, flaw):
    found = compare(replace(GOOD, **change), GOOD)
    assert found.shortfall > 0.5
    assert [flaw in each for each in found.flaws] == [True]


def test_doing_better_than_the_recordings_costs_nothing_and_hides_nothing():
    better = replace(GOOD, cer=0, voiced=0.9, naturalness=4)
    assert compare(better, GOOD).shortfall == 0
    assert compare(replace(better, likeness=0.77), GOOD).shortfall == pytest.approx(0.5)


@pytest.mark.usefixtures("no_extra")
def test_real_speech_that_whispers_or_buzzes_is_named_without_models_or_recordings(ljspeech):
    judge, real = (
        Judge("en-us", "base", "cpu"),
        read_audio(ljspeech / "wavs/LJ001-0001.wav", 22050, 30),
    )

    def flaws(samples):
        return compare(judge.score([Utterance.of("Hello.", samples, 22050)])[0], None).flaws

    assert flaws(real) == []
    assert "whispers or is hoarse" in flaws(whispered(real))
    assert flaws(buzzing(real)) == ["buzzes or drones on one note"]


@pytest.mark.parametrize("samples", [[], [0.0] * 9000, [np.nan] * 9000, [0.5] * 20])
def test_no_speech_gets_finite_and_bad_scores(monkeypatch, samples):
    monkeypatch.setattr("tenuto.quality.whisper.find_spec", lambda name: None)
    judge = Judge("en-us", "base", "cpu")
    judge.meet([Utterance.of("Hm.", hum(2), 22050)])
    scores = judge.score([Utterance.of("Hello.", np.float32(samples), 22050)])[0]
    assert np.isfinite(list(scores.measured().values())).all()
    assert compare(scores, GOOD).shortfall > 0.9


def test_the_sentences_are_neither_trained_on_nor_those_of_the_benchmarks():
    benchmarks = (ROOT / "benchmarks/unseen_sentences.txt").read_text().splitlines()
    assert len(set(unseen_sentences()) - {*stock_sentences(), *benchmarks}) == 30
