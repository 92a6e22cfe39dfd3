"""Judging the voice while it trains, within a share of the run's time."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from tenuto.engine import Occasion, Progress, Recipe, Review
from tenuto.errors import InputError
from tenuto.models.interface import Plan, Voice
from tenuto.quality.judge import Judge
from tenuto.quality.recordings import Recording
from tenuto.quality.scores import LABELS, USABLE_BELOW, Scores, compare
from tenuto.workflows.listening import spoken, texts_to_judge

logger = logging.getLogger(__name__)

METRICS = ("shortfall", *LABELS, *(f"recordings/{name}" for name in LABELS))

# What one judging is taken to cost until it has been timed, with the loading of its models.
_FIRST_GUESS_SECONDS = 20.0
_RECORDINGS_HEARD = 8


@dataclass
class _Account:
    """`basis` names what the scores are made of. `stale` counts judgings since the best."""

    cost: float
    spent: float = 0.0
    judged_at: float = 0.0
    basis: str = ""
    best: float | None = None
    best_step: int = 0
    stale: int = 0


class _TooSlowError(Exception):
    pass


class Ranking:
    """The base is judged at step 0, and the voice in the last stage. Only the latter is ranked."""

    def __init__(self, plan: Plan, recordings: Sequence[Recording]) -> None:
        self._plan, self._settings = plan, plan.settings.quality
        own = [each for each in recordings if each.speaker == plan.corpus.clips[0].speaker]
        self._recordings = own[:_RECORDINGS_HEARD]
        self._can_speak = True
        self._account = _Account(_FIRST_GUESS_SECONDS)

    def added_to(self, recipe: Recipe) -> Recipe:
        if recipe.evaluation is None:
            return recipe
        metrics = [*recipe.evaluation.metrics, *METRICS]
        evaluation = replace(recipe.evaluation, metrics=metrics, review=self.review)
        return replace(recipe, evaluation=evaluation, state={**recipe.state, "ranking": self})

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._account)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._account = _Account(**state)

    def review(self, occasion: Occasion) -> Review:
        progress, account, metric = (
            occasion.progress,
            self._account,
            self._plan.settings.best_metric,
        )
        # The base, or a voice that lacks its last stage, must not win by any metric.
        forget = progress.best_step is not None and not self._is_trained(progress)
        if metric == "shortfall":
            # A full disk or a rollback can take the best checkpoint away.
            account.best, account.best_step = progress.best_value, progress.best_step or 0
        voice, found = self._plan.voice, Review()
        if voice and self._settings.share and self._can_speak:
            found = self._review_in_time(voice, occasion)
        if not self._settings.share or not self._can_speak:
            # No later checkpoint could beat a best from when the voice was still judged.
            account.best, forget = None, forget or metric in METRICS
        return replace(found, forget_best=found.forget_best or forget)

    def _is_trained(self, progress: Progress) -> bool:
        """Whether the best checkpoint has had steps of the last stage."""
        in_last_stage = progress.stage == self._plan.recipe.stages[-1].name
        return in_last_stage and (progress.best_step or 0) > progress.stage_first_step

    def _review_in_time(self, voice: Callable[[], Voice], occasion: Occasion) -> Review:
        found, account = Review(), self._account
        if self._is_due(occasion):
            began = time.monotonic()
            try:
                found = self._judge_now(voice, occasion)
            except _TooSlowError:
                logger.info("The voice speaks too slowly to be judged within quality.share")
            except Exception as error:
                # Training is worth more than its ranking.
                self._can_speak, unexpected = False, not isinstance(error, InputError)
                logger.warning("The voice cannot be judged. %s", error, exc_info=unexpected)
            account.spent += time.monotonic() - began
            account.judged_at = occasion.progress.seconds
        if occasion.ends_run and account.best is None:
            logger.info(
                "The voice was not judged, so the newest checkpoint counts. "
                "`tenuto evaluate` judges it now."
            )
        return replace(found, closing_seconds=account.cost * self._will_judge_the_end(occasion))

    def _seconds_left(self, occasion: Occasion) -> float:
        return self._settings.share * occasion.expected_seconds - self._account.spent

    def _will_judge_the_end(self, occasion: Occasion) -> bool:
        """Once one checkpoint is ranked, the last must be, or the earlier would win unopposed."""
        account = self._account
        # The first judging also loads the models and hears the recordings.
        needed = account.cost if account.basis else 2 * account.cost
        return account.best is not None or needed <= self._seconds_left(occasion)

    def _is_due(self, occasion: Occasion) -> bool:
        progress, account = occasion.progress, self._account
        leaves_room_for_the_end = 2 * account.cost <= self._seconds_left(occasion)
        if progress.step == 0:
            return self._plan.base_speaks and leaves_room_for_the_end
        if progress.stage != self._plan.recipe.stages[-1].name:
            return False
        if occasion.ends_run:
            return self._will_judge_the_end(occasion)
        waited = progress.seconds - account.judged_at >= account.cost / self._settings.share
        return waited and leaves_room_for_the_end

    @cached_property
    def _panel(self) -> tuple[Judge, Scores]:
        """On the CPU, since a GPU's memory has been given to the batches."""
        judge = Judge(self._plan.settings.language, self._settings.whisper, "cpu")
        heard = [each.utterance() for each in self._recordings]
        judge.meet(heard)
        scores = judge.score_recordings(heard)
        for name, reason in judge.missing.items():
            logger.warning("%s is not measured. %s", LABELS[name][0], reason)
        traits = [LABELS[name][0].lower() for name in compare(scores, scores).kept]
        traits += [] if judge.whisper else [f"validation {self._plan.main_loss}"]
        logger.info("Checkpoints are ranked by %s", ", ".join(traits))
        return judge, scores

    def _judge_now(self, speaking: Callable[[], Voice], occasion: Occasion) -> Review:
        (judge, target), account, settings = self._panel, self._account, self._plan.settings
        began, voice, speaker = time.monotonic(), speaking(), self._recordings[0].speaker
        voice.device = settings.device
        texts = texts_to_judge(settings.language, self._recordings)[: self._settings.sentences]
        speech = []
        for utterance in spoken(
            voice, texts, speaker=speaker if speaker in voice.speakers else None, seed=settings.seed
        ):
            speech.append(utterance)
            projected = (time.monotonic() - began) / len(speech) * len(texts)
            if projected > self._seconds_left(occasion) and account.best is None:
                account.cost = projected
                raise _TooSlowError
        scores = judge.score(speech)[0]
        account.cost = time.monotonic() - began
        values = scores.measured() | {f"recordings/{k}": v for k, v in target.measured().items()}

        basis = repr((self._settings.whisper, texts, sorted(judge.missing)))
        changed = account.best is not None and basis != account.basis
        account.basis = basis
        if changed:
            logger.info("The voice is judged in another way now, so the ranking begins again")
            account.best = None
        if occasion.progress.step == 0:
            return Review(values)
        shortfall = compare(scores, target).shortfall
        if not judge.whisper:
            # Pitch and pace would also pass babble.
            loss = occasion.values.get(self._plan.main_loss, math.nan)
            shortfall = 1 - (1 - shortfall) / (1 + loss)
        stop = self._note(shortfall, occasion) if math.isfinite(shortfall) else None
        may_stop = judge.whisper and settings.best_metric == "shortfall" and not occasion.ends_run
        return Review(
            {"shortfall": shortfall, **values},
            stop=stop if may_stop else None,
            forget_best=changed and settings.best_metric in METRICS,
        )

    def _note(self, shortfall: float, occasion: Occasion) -> str | None:
        """The reason to stop, once the stage has doubled in length without a better voice."""
        account, progress = self._account, occasion.progress
        if account.best is None or shortfall < account.best:
            account.best, account.best_step, account.stale = shortfall, progress.step, 0
            return None
        account.stale += 1
        doubled = progress.step - account.best_step >= account.best_step - progress.stage_first_step
        patience = self._settings.patience or math.inf
        # A voice that is still far off has not stopped improving: it has not begun to.
        if account.stale < patience or not doubled or account.best >= USABLE_BELOW:
            return None
        # A run that is given a larger budget gets its patience back.
        account.stale = 0
        return f"the voice has not improved since step {account.best_step}"
