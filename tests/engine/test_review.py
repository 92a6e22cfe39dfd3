"""A review's time, on a clock where a step takes 1 second and a review 10."""

from dataclasses import replace

import pytest

from tenuto.engine import Callback, Glance, Review
from tenuto.errors import TrainingFailedError
from tests.engine.toys import fit, gan, sequences


class Reviewer(Callback):
    def __init__(self, closing_seconds):
        self.now, self.closing_seconds, self.occasions = 0.0, closing_seconds, []

    def monotonic(self):
        return self.now

    def on_step_start(self, trainer):
        self.now += 1

    def review(self, occasion):
        self.now += 10
        self.occasions.append((occasion.progress.step, occasion.ends_run))
        return Review(closing_seconds=self.closing_seconds)


def run(monkeypatch, out, closing_seconds, **settings):
    monkeypatch.setattr("tenuto.engine.runtime.clock.time", reviewer := Reviewer(closing_seconds))
    recipe = gan(sequences([2] * 4))
    recipe = replace(recipe, evaluation=replace(recipe.evaluation, review=reviewer.review))
    return fit(recipe, out, [reviewer], **settings).progress, reviewer.occasions


@pytest.mark.parametrize("seconds", range(30, 44, 2))
def test_the_last_weights_get_one_review_that_knows_it_is_the_last(monkeypatch, tmp_path, seconds):
    progress, occasions = run(
        monkeypatch, tmp_path, 0, minutes=seconds / 60, evaluate_every="epoch"
    )
    assert [step for step, ends_run in occasions if ends_run] == [progress.step]


@pytest.mark.parametrize("seconds", range(50, 70, 4))
def test_so_do_those_of_an_earlier_stage(monkeypatch, tmp_path, seconds):
    monkeypatch.setattr("tenuto.engine.runtime.clock.time", reviewer := Reviewer(0))
    recipe, ended = gan(sequences([2] * 4)), []

    def review(occasion):
        ended.extend([occasion.progress.stage] * occasion.ends_stage)
        return reviewer.review(occasion)

    stages = [replace(recipe.stages[0], name=name) for name in ("first", "last")]
    recipe = replace(recipe, stages=stages, evaluation=replace(recipe.evaluation, review=review))
    fit(recipe, tmp_path, [reviewer], minutes=seconds / 60, evaluate_every=3)
    assert ended == ["first", "last"]


def test_a_resumed_run_keeps_time_for_its_last_review(monkeypatch, tmp_path):
    run(monkeypatch, tmp_path, 10, minutes=1)
    progress, occasions = run(monkeypatch, tmp_path, 10, minutes=2)
    assert len(occasions) == 1
    assert 100 < progress.seconds <= 120


def glancing(glance):
    recipe = gan(sequences([2] * 4))
    return replace(recipe, evaluation=replace(recipe.evaluation, glance=glance))


def test_glances_come_at_both_ends_and_as_asked_and_keep_time_back(monkeypatch, tmp_path):
    monkeypatch.setattr("tenuto.engine.runtime.clock.time", reviewer := Reviewer(0))
    steps = []

    def glance(occasion):
        steps.append(occasion.progress.step)
        return Glance(wait_seconds=10, closing_seconds=24)

    fit(glancing(glance), tmp_path, [reviewer], minutes=1)
    # Of 60 seconds, 2 and a quarter more than was asked for are kept back.
    assert steps == [0, 10, 20, 27]


def test_a_fault_that_is_found_later_each_time_is_still_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr("tenuto.engine.runtime.clock.time", reviewer := Reviewer(0))
    monkeypatch.setattr("tenuto.engine.loop.recovery._STEPS_TO_RECOVER", 2)

    def glance(occasion):
        progress = occasion.progress
        wait = 4 * (len(progress.recovery.rollbacks) + 1)
        return Glance(wait, fault="it hums" if progress.step else None, advice="Sing.")

    with pytest.raises(TrainingFailedError, match=r"At step 12, it hums.*2 rollbacks.* Sing\.$"):
        fit(glancing(glance), tmp_path, [reviewer], steps=20, max_rollbacks=2)
