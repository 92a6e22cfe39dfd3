from dataclasses import replace

import numpy as np
import pytest

from tenuto.audio.files import read_audio
from tenuto.listening import prosody
from tenuto.quality.judge import Judge, Utterance
from tenuto.quality.scores import Scores, compare
from tenuto.quality.texts import unseen_sentences
from tenuto.text.sentences import stock_sentences
from tests.quality.flaws import buzzing, whispered
from tests.support import ROOT, hum

GOOD = Scores(0.03, 0.01, 0.97, 0.7, 200, 5, 13, 4.3)


def test_pauses_count_in_neither_voicing_nor_pace():
    tone, pause = hum(1, 180, 16000), np.zeros(16000, np.float32)
    clip = np.concatenate([pause, tone, pause, tone])
    pitch = prosody.pitch_of([clip])
    assert (pitch.voiced, pitch.median_hz) == pytest.approx((1, 180), rel=0.03)
    assert prosody.speaking_rate([clip], ["[[abˈaː ba]]"], "en-us") == pytest.approx(2.5, rel=0.02)
    assert prosody.speaking_rate([clip], ["[[ab2a ba5]]"], "vi") == pytest.approx(2.5, rel=0.02)


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"cer": 0.2}, "hard to understand"),
        ({"likeness": 0.4}, "does not sound like"),
        ({"voiced": 0.1}, "whispers"),
        ({"pitch_hz": 120}, "wrong pitch"),
        ({"pitch_hz": 330}, "wrong pitch"),
        ({"pitch_range": 0.2}, "buzzes"),
        ({"speaking_rate": 6}, "wrong pace"),
        ({"naturalness": 3.7}, "rough"),
    ],
)
def test_one_bad_trait_is_named_and_all_but_those_of_the_person_make_a_voice_unclean(change, flaw):
    found = compare(replace(GOOD, **change), GOOD)
    is_clean = bool(change.keys() & {"likeness", "pitch_hz", "speaking_rate"})
    assert (0.15 < found.shortfall < 0.5) if is_clean else found.shortfall > 0.6
    assert [flaw in each for each in found.flaws] == [True]


def test_doing_better_than_the_recordings_costs_nothing_and_hides_nothing():
    better = replace(GOOD, cer=0, voiced=0.9, naturalness=4.8)
    assert compare(better, GOOD).shortfall == 0
    assert compare(replace(better, likeness=0.07), GOOD).shortfall == pytest.approx(0.25)


def test_a_clean_stranger_ranks_before_a_rough_twin_and_among_the_clean_likeness_decides():
    changes = [
        {"likeness": 0.8, "naturalness": 3.9, "cer": 0.03, "pitch_hz": 225},
        {"likeness": 0.78},
        {"likeness": 0.1},
        {"naturalness": 3.7},
        {"naturalness": 3.0, "pitch_range": 0.5},
    ]
    shortfalls = [compare(replace(GOOD, **change), GOOD).shortfall for change in changes]
    assert shortfalls == sorted(set(shortfalls))


def test_a_calm_voice_is_no_drone_beside_a_lively_reader():
    assert compare(replace(GOOD, pitch_range=2.9), replace(GOOD, pitch_range=8)).flaws == []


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


@pytest.mark.usefixtures("no_hub")
@pytest.mark.parametrize("samples", [[], [0.0] * 9000, [np.nan] * 9000, [0.5] * 20])
def test_no_speech_gets_finite_and_bad_scores(monkeypatch, samples):
    monkeypatch.setattr("tenuto.listening.whisper.find_spec", lambda name: None)
    judge = Judge("en-us", "base", "cpu")
    judge.meet([Utterance.of("Hm.", hum(2), 22050)])
    scores = judge.score([Utterance.of("Hello.", np.float32(samples), 22050)])[0]
    assert np.isfinite(list(scores.measured().values())).all()
    assert compare(scores, GOOD).shortfall > 0.9


def test_the_sentences_are_neither_trained_on_nor_those_of_the_benchmarks():
    benchmarks = (ROOT / "benchmarks/unseen_sentences.txt").read_text().splitlines()
    assert len(set(unseen_sentences()) - {*stock_sentences(), *benchmarks}) == 30
