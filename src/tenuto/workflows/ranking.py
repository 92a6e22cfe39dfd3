"""Judging the voice while it trains: always at the end, and before that as time allows."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from tenuto.engine import Glance, Occasion, Progress, Recipe, Review
from tenuto.errors import InputError, listed, surviving
from tenuto.listening import naturalness
from tenuto.listening.speaker import SpeakerModel
from tenuto.listening.whisper import Whisper
from tenuto.models.interface import Plan
from tenuto.models.settings import QualitySettings
from tenuto.quality.recordings import Recording
from tenuto.quality.scorecard import Scorecard
from tenuto.quality.scores import CLEAN_BELOW, CLOSE_BELOW, LABELS
from tenuto.terminal import doing
from tenuto.workflows.trial import VoiceTrial
from tenuto.workflows.watching import PitchWatch, seconds_to_wait

logger = logging.getLogger(__name__)

METRICS = ("shortfall", *LABELS, *(f"recordings/{name}" for name in LABELS))
_BEST_IS = {
    **dict.fromkeys(("shortfall", "wer", "cer"), "lowest"),
    **dict.fromkeys(("likeness", "naturalness", "voiced"), "highest"),
}

# Until they are timed: one judging, and loading the models and hearing the recordings.
_FIRST_GUESS_SECONDS, _LOADING_GUESS_SECONDS = 15.0, 25.0
# Of --minutes. A voice too slow for that is judged on fewer sentences.
_MOST_FOR_THE_END = 0.25
_FEWEST_SENTENCES = 2
_AFTER_A_COLLAPSE = (
    "The voice itself collapsed each time: a base nearer the speaker (--from auto) may help, and "
    "quality.watch=false trains on regardless."
)


def with_its_direction(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A `best_metric` that is a score brings its `best_is`, or the worst voice could be kept."""
    direction = _BEST_IS.get(str(given.get("best_metric")))
    return {"best_is": direction, **given} if direction else given


@dataclass
class _RankingState:
    """`basis` names what the scores are made of. `stale` counts judgings since the best.

    `sound_step` is the last at which the watch heard a voice that had not collapsed.
    `was_short` tells that the last judging had no time for all the sentences.
    """

    cost: float
    spent: float = 0.0
    judged_at: float = 0.0
    basis: str = ""
    best: float | None = None
    best_step: int = 0
    stale: int = 0
    sound_step: int | None = None
    was_short: bool = False


class CheckpointRanker:
    """The base is judged at step 0, but only the voice is ranked.

    That is judged in the last stage, and at the end of each of the plan's `ranked_stages`.
    """

    def __init__(
        self, plan: Plan, recordings: Sequence[Recording], speaker_model: SpeakerModel | None = None
    ) -> None:
        self._plan, self._settings = plan, plan.settings.quality
        self._is_on = bool(plan.voice and self._settings.share)
        self._is_fine_tune = plan.base_speaks and plan.settings.base is not None
        self._trial = trial = VoiceTrial(plan, recordings, speaker_model)
        self._watch = PitchWatch(trial.recordings, trial.texts, trial.speak)
        self._state = _RankingState(_FIRST_GUESS_SECONDS)
        self._budget_seconds = (plan.settings.minutes or math.inf) * 60
        self._loads_ahead, self._has_warned = True, False
        self._judged_texts, self._judgings_at_the_end = trial.texts, 1
        if self._is_on:
            trial.check()

    def check_settings(self, given: Mapping[str, Any]) -> None:
        """Refuse a `best_metric` that is given and would never rank a checkpoint."""
        settings, usual = self._plan.settings, QualitySettings()
        if reason := self._why_not_ranked_by(settings.best_metric):
            if "best_metric" in given:
                raise InputError(f"best_metric: {settings.best_metric!r} {reason}")
            logger.warning("best_metric: %r %s", settings.best_metric, reason)
        idle = [f"quality.{key}" for key, value in self._settings if value != getattr(usual, key)]
        if not self._is_on and (idle := [key for key in idle if key != "quality.share"]):
            logger.warning("%s: without effect, since this run is not judged.", listed(idle))

    def _why_not_ranked_by(self, metric: str | None) -> str | None:
        settings, other = self._plan.settings, f"or take a loss, such as {self._plan.main_loss}."
        # The default leaves an unjudged run its newest checkpoint.
        if metric not in METRICS or metric == "shortfall":
            return None
        if metric not in LABELS:
            return f"is the same at every step. Take a score of the voice, {other}"
        if not self._is_on:
            fix = "Set quality.share above 0" if self._plan.voice else "Add a stage that speaks"
            return f"can never have a value, since this run is not judged. {fix}, {other}"
        if metric == "naturalness" and not naturalness.find_weights():
            return f"can never have a value without the extra `evaluation`. Install that, {other}"
        if metric in ("wer", "cer"):
            try:
                Whisper(settings.language, self._settings.whisper, "cpu")
            except InputError as error:
                return f"can never have a value. {error}"
        return None

    def added_to(self, recipe: Recipe) -> Recipe:
        if recipe.evaluation is None:
            return recipe
        evaluation = replace(
            recipe.evaluation,
            metrics=[*recipe.evaluation.metrics, *METRICS],
            review=self.review,
            glance=self.glance if self._is_on else None,
        )
        return replace(recipe, evaluation=evaluation, state={**recipe.state, "ranking": self})

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._state)

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._state = _RankingState(**stored)

    def glance(self, occasion: Occasion) -> Glance:
        progress, found = occasion.progress, Glance()
        self._expect_a_look_back(progress)
        if self._is_fine_tune and self._settings.watch:
            found = self._listen(progress)
        # Halfway, so that the voice starts at once and the end's cost is known before it is due.
        until_halfway = self._budget_seconds / 2 - progress.seconds
        if self._loads_ahead and until_halfway > 0:
            found = replace(found, wait_seconds=min(found.wait_seconds, until_halfway))
        elif self._loads_ahead and not found.fault:
            self._loads_ahead = False
            with self._spending("The judges could not be loaded yet."):
                self._get_ready()
        return replace(found, closing_seconds=self._closing_seconds)

    def _listen(self, progress: Progress) -> Glance:
        state, began, fault = self._state, time.monotonic(), None
        with surviving("The voice's pitch could not be heard this time."):
            if not (fault := self._watch.collapse(is_known_sound=state.sound_step is not None)):
                state.sound_step = progress.step
        if fault and state.sound_step is not None:
            return Glance(fault=fault, last_healthy_step=state.sound_step, advice=_AFTER_A_COLLAPSE)
        if fault and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "At step %d, %s. No earlier step is known to be sound, so training goes on.",
                progress.step,
                fault,
            )
        into_stage = progress.seconds - progress.stage_first_second
        return Glance(seconds_to_wait(time.monotonic() - began, into_stage, self._settings.share))

    def review(self, occasion: Occasion) -> Review:
        progress, state = occasion.progress, self._state
        if occasion.looks_back:
            return self._judge_again(occasion)
        self._expect_a_look_back(progress)
        metric, earlier_best = self._plan.settings.best_metric, progress.course.earlier_best
        # The base, or a voice that lacks its last stage, must not win by any metric.
        forget = progress.best_step is not None and not self._is_trained(progress)
        if metric == "shortfall":
            # A full disk or a rollback can take the best checkpoint away.
            state.best, state.best_step = progress.best_value, progress.best_step or 0
        if not self._is_on:
            # No later checkpoint could beat a best from when the voice was still judged.
            state.best = None
            if occasion.ends_run and metric in METRICS and progress.course.earlier_end:
                logger.warning(
                    "This run is not judged, so its newest checkpoint counts, even if step %d, "
                    "where it had finished before, was better.",
                    progress.course.earlier_end,
                )
            return Review(forget_best=forget or metric in METRICS)
        found = Review()
        # The finished voice gets a second try.
        for _ in range(2 if occasion.ends_run else 1):
            if not found.values and self._is_due(occasion):
                with self._spending("The voice could not be judged this time."):
                    found = self._judge_now(occasion)
                state.judged_at = progress.seconds
        if occasion.ends_run and not found.values:
            # A checkpoint known to be clean is safer than the newest, but a flawed one is not.
            keeps = state.best is not None and state.best < CLEAN_BELOW
            # What a finished run gave is given up only for a voice that is known to be better.
            keeps |= bool(earlier_best and progress.best_step)
            forget |= metric in METRICS and not keeps
            counts = f"step {progress.best_step}" if keeps else "the newest checkpoint"
            logger.warning("The finished voice was not judged, so %s counts.", counts)
        return replace(
            found, forget_best=found.forget_best or forget, closing_seconds=self._closing_seconds
        )

    def _is_trained(self, progress: Progress) -> bool:
        """Whether the best checkpoint has had steps of a stage that is ranked."""
        if self._plan.ranked_stages or progress.best_step == progress.course.earlier_best:
            return bool(progress.best_step)
        in_last_stage = progress.stage == self._plan.recipe.stages[-1].name
        return in_last_stage and (progress.best_step or 0) > progress.stage_first_step

    def _expect_a_look_back(self, progress: Progress) -> None:
        is_short = self._state.was_short and progress.course.earlier_best is not None
        self._judgings_at_the_end = 2 if progress.best_is_stale or is_short else 1

    @contextmanager
    def _spending(self, otherwise: str) -> Iterator[None]:
        """Training is worth more than its judging, and the next try may work."""
        began = time.monotonic()
        with surviving(otherwise), doing("Judging the voice"):
            yield
        self._state.spent += time.monotonic() - began

    @property
    def _loading_seconds(self) -> float:
        return 0 if self._trial.is_ready else _LOADING_GUESS_SECONDS

    @property
    def _closing_seconds(self) -> float:
        needed = self._loading_seconds + self._judgings_at_the_end * self._state.cost
        return min(needed, _MOST_FOR_THE_END * self._budget_seconds)

    def _has_time_for(self, judgings: int, occasion: Occasion) -> bool:
        left = self._settings.share * occasion.expected_seconds - self._state.spent
        return self._loading_seconds + judgings * self._state.cost <= left

    def _is_due(self, occasion: Occasion) -> bool:
        progress, state = occasion.progress, self._state
        if progress.step == 0:
            # The base comes after the end, and after one checkpoint to set against the end.
            return self._plan.base_speaks and self._has_time_for(3, occasion)
        if progress.stage != self._plan.recipe.stages[-1].name:
            # The first is judged whatever the time, so that the run cannot end worse than that.
            is_ranked = occasion.ends_stage and progress.stage in self._plan.ranked_stages
            return is_ranked and (state.best is None or self._has_time_for(2, occasion))
        waited = progress.seconds - state.judged_at >= state.cost / self._settings.share
        return occasion.ends_run or (waited and self._has_time_for(2, occasion))

    def _get_ready(self, *, try_again: bool = False, estimate: bool = True) -> None:
        if self._trial.get_ready(try_again=try_again) and estimate:
            self._state.cost = self._trial.expected_seconds()

    def _judge_now(self, occasion: Occasion) -> Review:
        state, trial, is_base = self._state, self._trial, occasion.progress.step == 0
        self._get_ready(try_again=not occasion.ends_run, estimate=not occasion.ends_run)
        if not self._is_due(occasion):
            logger.info("Judging is too slow for quality.share, so it waits for the finished voice")
            return Review()
        began, speech = time.monotonic(), []
        # Against a ranked checkpoint, only the same sentences will do.
        may_be_short = occasion.ends_run and state.best is None
        for utterance in trial.speak(trial.texts):
            speech.append(utterance)
            is_late = time.monotonic() - began > _MOST_FOR_THE_END * self._budget_seconds / 2
            if may_be_short and is_late and len(speech) >= _FEWEST_SENTENCES:
                logger.info("There is time to judge the voice on %d sentences", len(speech))
                break
        self._judged_texts = [each.text for each in speech]
        state.was_short = len(speech) < len(trial.texts)
        scores = trial.judge.score(speech, remember=is_base)[0]
        card = Scorecard(scores, trial.target, trial.judge.names)
        if not is_base:
            state.cost = time.monotonic() - began
        recorded = {f"recordings/{name}": each for name, each in trial.target.measured().items()}
        notes = {f"judges/{name}": each for name, each in trial.judge.names.items()}
        found = Review(scores.measured() | recorded, notes=notes, in_words=card.in_words)

        basis = repr((trial.judge.identity, self._judged_texts))
        changed = state.best is not None and basis != state.basis
        state.basis = basis
        if changed:
            logger.info("The voice is judged in another way now, so the ranking begins again")
            state.best = None
        if is_base:
            return found
        shortfall, settings = self._shortfall(card, occasion), self._plan.settings
        stop = self._note(shortfall, occasion) if math.isfinite(shortfall) else None
        # From scratch, a voice goes on improving in ways that a few sentences do not show.
        may_stop = self._is_fine_tune and trial.judge.whisper and not occasion.ends_run
        return replace(
            found,
            values={"shortfall": shortfall, **found.values},
            stop=stop if may_stop and settings.best_metric == "shortfall" else None,
            forget_best=changed and settings.best_metric in METRICS,
            is_flawed=not card.comparison.is_clean,
        )

    def _judge_again(self, occasion: Occasion) -> Review:
        """An earlier checkpoint, by the judge and the sentences of the last judging."""
        trial = self._trial
        with self._spending("An earlier voice could not be judged again."):
            scores = trial.judge.score(list(trial.speak(self._judged_texts)), remember=False)[0]
            card = Scorecard(scores, trial.target, trial.judge.names)
            return Review({"shortfall": self._shortfall(card, occasion), **scores.measured()})
        return Review()

    def _shortfall(self, card: Scorecard, occasion: Occasion) -> float:
        if self._trial.judge.whisper:
            return card.comparison.shortfall
        # Likeness, pitch and pace would also pass babble.
        loss = occasion.values.get(self._plan.main_loss, math.nan)
        return replace(card.comparison, besides=1 / (1 + loss)).shortfall

    def _note(self, shortfall: float, occasion: Occasion) -> str | None:
        """The reason to stop, once the stage has doubled in length without a better voice."""
        state, progress = self._state, occasion.progress
        if state.best is None or progress.best_is_stale or shortfall < state.best:
            state.best, state.best_step, state.stale = shortfall, progress.step, 0
            return None
        state.stale += 1
        doubled = progress.step - state.best_step >= state.best_step - progress.stage_first_step
        patience = self._settings.patience or math.inf
        # A voice that is still far off has not stopped improving: it has not begun to.
        if state.stale < patience or not doubled or state.best >= CLOSE_BELOW:
            return None
        # A run that is given a larger budget gets its patience back.
        state.stale = 0
        return f"the voice has not improved since step {state.best_step}"
