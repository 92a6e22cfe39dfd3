"""A judge whose scores are given, for tests in which their order matters."""

from dataclasses import replace
from types import SimpleNamespace

import tenuto
from tenuto.quality.scores import Scores
from tenuto.workflows import trial
from tests.support import QUICK

GOOD = Scores(cer=0, likeness=1, voiced=0.7, pitch_range=4, naturalness=4.3)
JUDGED = {"quality.share": 1, "quality.sentences": 1, "quality.watch": False, "evaluate_every": 1}


def script_the_judge(monkeypatch, script, on_score=lambda speech: None):
    """Each entry is a likeness, all the scores, or an error to raise."""
    entries = iter(script)

    def score(speech, remember):
        on_score(speech)
        if isinstance(entry := next(entries), Exception):
            raise entry
        return entry if isinstance(entry, Scores) else replace(GOOD, likeness=entry), []

    judge = SimpleNamespace(
        whisper=True,
        missing={},
        names={"likeness": "a script", "naturalness": "a script"},
        identity="a script",
        pace=0,
        score=score,
        meet=lambda _: GOOD,
    )
    monkeypatch.setattr(trial, "Judge", lambda *_, **__: judge)
    return judge


def fine_tune(data, run, base, steps, settings, **options):
    """In one stage."""
    settings = QUICK | JUDGED | {"stages": ["train"]} | settings
    return tenuto.train(data, run, base=base, steps=steps, settings=settings, **options)
