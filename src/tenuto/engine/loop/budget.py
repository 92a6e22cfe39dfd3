"""Dividing a run's steps and wall time between its stages."""

import math
from dataclasses import dataclass

from tenuto.engine.recipe.declarations import Recipe, Stage
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime.clock import Clock
from tenuto.engine.runtime.progress import Progress
from tenuto.errors import InputError
from tenuto.terminal import clock_time

LAST_STAGE_COMPLETE = "last stage complete"

# Loading and judging would use up less than this.
_FEWEST_SECONDS_ADDED = 120


@dataclass(frozen=True)
class _StageLimits:
    steps: float
    seconds: float


def _most_steps(stage: Stage, progress: Progress) -> float:
    return math.ceil(stage.max_steps * progress.course.strength) if stage.max_steps else math.inf


class Budget:
    """A stage takes its share of what is left when it begins, so nothing unused is lost."""

    def __init__(self, recipe: Recipe, settings: TrainerSettings, ranks: int, clock: Clock) -> None:
        self._settings = settings
        self._steps_per_epoch = math.ceil(len(recipe.data) / (settings.grad_accum_steps * ranks))
        self.steps = self._step_limit(0)
        self.seconds = None if settings.minutes is None else settings.minutes * 60
        # The mean over the stage's recent steps, and 0 before its first.
        self.seconds_per_step = 0.0
        # The second at which the rehearsal expects the run to end.
        self.planned_end: float | None = None
        self._stages_from = recipe.stages_from
        self._stages = list(recipe.stages)
        self._clock = clock
        self.is_limited = self.steps is not None or self.seconds is not None
        # The rehearsal's plan needs a length.
        if not self.is_limited and (settings.rehearse or not all(s.until for s in self._stages)):
            raise InputError("The run has no budget. Set steps, epochs or minutes.")
        if self.steps and self.steps < len(self._stages):
            names = ", ".join(stage.name for stage in self._stages)
            raise InputError(
                f"steps: {self.steps} cannot reach every stage ({names}). "
                f"Give at least {len(self._stages)}."
            )

    def _step_limit(self, epoch_origin: int) -> int | None:
        steps, epochs = self._settings.steps, self._settings.epochs
        by_epochs = epochs and epoch_origin + epochs * self._steps_per_epoch
        return min((limit for limit in (steps, by_epochs) if limit is not None), default=None)

    def continue_from(self, progress: Progress) -> None:
        """Epochs that are done stay done when the batch or the devices change their length."""
        epochs_done = (progress.step - progress.epoch_origin) / (progress.steps_per_epoch or 1)
        progress.epoch_origin = progress.step - round(epochs_done * self._steps_per_epoch)
        progress.steps_per_epoch = self._steps_per_epoch
        self._set_limits(progress)
        if progress.finished_budget not in (None, self.limits):
            progress.early_stop = None
        if (until := self._stages[-1].until) and not until(progress):
            progress.finished_budget = None

    def _set_limits(self, progress: Progress) -> None:
        steps, seconds = progress.course.extended_to or (None, None)
        self.steps = self._step_limit(progress.epoch_origin)
        if self.steps and steps:
            self.steps = max(self.steps, int(steps))
        if self._settings.minutes:
            self.seconds = max(self._settings.minutes * 60, seconds or 0)

    @property
    def asked(self) -> list[float | None]:
        return [self._settings.steps, self._settings.epochs, self._settings.minutes]

    def share_left(self, progress: Progress) -> float:
        """Of the budget that was given."""
        steps, minutes, left = self._step_limit(0), self._settings.minutes, [1.0]
        if self.steps is not None:
            left.append((self.steps - progress.step) / (steps or 1))
        if self.seconds and minutes:
            left.append((self.seconds - progress.seconds) / (minutes * 60))
        return max(min(left), 0.0)

    def extend(self, progress: Progress, share: float) -> None:
        """Leave at least this `share` of the budget that was given, from where the run stands."""
        steps: float | None = None
        seconds: float | None = None
        if given := self._step_limit(0):
            # An epoch for each stage, so that all of them meet every item.
            fewest = self._steps_per_epoch * len(self._stages_from(progress.stage))
            steps = progress.step + min(max(math.ceil(share * given), fewest), given)
        if minutes := self._settings.minutes:
            added = min(max(share * minutes * 60, _FEWEST_SECONDS_ADDED), minutes * 60)
            seconds = progress.seconds + added + self._clock.closing_seconds
        progress.course.extended_to = [steps, seconds]
        self._set_limits(progress)

    def is_used(self, progress: Progress) -> bool:
        return progress.finished_budget == self.limits or self.steps == 0

    def note_step(self, progress: Progress, seconds: float) -> None:
        self.seconds_per_step += (seconds - self.seconds_per_step) / min(progress.stage_step, 20)

    @property
    def limits(self) -> list[float | None]:
        return [self.steps, self.seconds]

    def _limits_of_stage(self, progress: Progress) -> _StageLimits:
        stage, *later = self._stages_from(progress.stage)
        share = stage.share / (stage.share + sum(other.share for other in later))
        steps = _most_steps(stage, progress)
        seconds = math.inf
        if self.steps is not None:
            left = self.steps - progress.stage_first_step
            steps = min(steps, max(round(left * share), 1), left - len(later))
        if self.seconds is not None:
            seconds = (
                self.seconds - self._clock.closing_seconds - progress.stage_first_second
            ) * share
        return _StageLimits(max(steps, 1), max(seconds, 1e-9))

    def stage_fraction(self, progress: Progress, steps_ahead: float = 0.0) -> float:
        """How much of the current stage is used, from 0 to 1, by steps or by time."""
        limits = self._limits_of_stage(progress)
        by_steps = (progress.stage_step + steps_ahead) / limits.steps
        by_time = (progress.seconds - progress.stage_first_second) / limits.seconds
        return min(max(by_steps, by_time), 1.0)

    def stage_is_over(self, progress: Progress) -> bool:
        """Every stage gets one step, however little time is left."""
        limits = self._limits_of_stage(progress)
        seconds = progress.seconds + self.seconds_per_step - progress.stage_first_second
        until = self._stages_from(progress.stage)[0].until
        if progress.early_stop or (until and until(progress)):
            return True
        return progress.stage_step > 0 and (
            progress.stage_step >= limits.steps or seconds >= limits.seconds
        )

    def steps_left_in_stage(self, progress: Progress, seconds_per_step: float) -> int:
        limits = self._limits_of_stage(progress)
        seconds = limits.seconds - (progress.seconds - progress.stage_first_second)
        steps = min(limits.steps - progress.stage_step, seconds / max(seconds_per_step, 1e-6))
        return max(int(steps), 0 if progress.stage_step else 1)

    def stop_reason(self, progress: Progress) -> str:
        if progress.early_stop:
            return progress.early_stop
        if self.steps is not None and progress.step >= self.steps:
            return "step budget reached"
        last = self._stages[-1]
        if progress.stage_step >= _most_steps(last, progress) or (
            last.until and last.until(progress)
        ):
            return LAST_STAGE_COMPLETE
        reached = max((each["from_step"] for each in progress.recovery.rollbacks), default=0)
        if reached > progress.step:
            return f"time ran out after a rollback from step {reached}; raise minutes to go on"
        return "time budget reached"

    def expected_seconds(self, progress: Progress) -> float:
        """How long the whole run should last."""
        if not self.seconds_per_step and self.planned_end is not None:
            return self.planned_end
        return progress.seconds + self.seconds_left(progress)

    def time_left(self, progress: Progress) -> str:
        """To end a line of the log with. Empty where it is not known."""
        is_known = self.is_limited and self.seconds_per_step
        return f", {clock_time(self.seconds_left(progress))} left" if is_known else ""

    def seconds_left(self, progress: Progress) -> float:
        steps = sum(_most_steps(each, progress) for each in self._stages_from(progress.stage))
        steps -= progress.stage_step
        if self.steps is not None:
            steps = min(steps, self.steps - progress.step)
        by_steps = steps if steps == math.inf else steps * self.seconds_per_step
        by_time = math.inf if self.seconds is None else self.seconds - progress.seconds
        return max(min(by_steps, by_time), 0.0)
