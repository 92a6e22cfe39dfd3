"""Deciding when training has gone wrong."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any

from tenuto.engine.guard.trends import Trend
from tenuto.engine.recipe.declarations import Stage
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.update.step import PhaseResult
from tenuto.errors import listed

_RECENT_ATTEMPTS, _FAULTS_ALLOWED = 20, 7
_SCALE_COLLAPSE, _SCALE_MEMORY_STEPS = 256, 2000
# One fault may be its batch's.
_FAULTS_TO_END_ON = 2


@dataclass
class Trouble(Exception):
    """Unwinds the loop to its rollback. Checkpoints after `last_healthy_step` are suspect."""

    description: str
    last_healthy_step: int
    advice: str = ""


class Guard:
    """The recent history of the current stage. It sees only values that all ranks share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A new stage has other losses and gradients, so its history starts empty."""
        self._trends: dict[str, Trend] = {}
        # For each phase's latest attempts: the step if it was a fault, else None.
        self._attempts: dict[str, list[int | None]] = {}
        self._scale_peaks: dict[str, tuple[float, int]] = {}

    def state_dict(self) -> dict[str, Any]:
        trends = {name: asdict(trend) for name, trend in self._trends.items()}
        return {"trends": trends, "attempts": self._attempts, "scale_peaks": self._scale_peaks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trends = {name: Trend(**trend) for name, trend in state["trends"].items()}
        self._attempts, self._scale_peaks = state["attempts"], state["scale_peaks"]

    def faults_in_a_row(self) -> int:
        streaks = (len(list(takewhile(bool, reversed(steps)))) for steps in self._attempts.values())
        return max(streaks, default=0)

    def observe(
        self, stage: Stage, step: int, results: Sequence[PhaseResult], scales: dict[str, float]
    ) -> None:
        """Raises `Trouble`. `scales` has each optimizer's loss scale, in fp16."""
        by_name = {phase.name: phase for phase in stage.phases}
        for result in results:
            phase = by_name[result.phase]
            if result.outcome == "idle":
                continue
            attempts = self._attempts.setdefault(phase.name, [])
            attempts[:] = [*attempts, step if result.is_fault else None][-_RECENT_ATTEMPTS:]
            if len(faults := [at for at in attempts if at]) > _FAULTS_ALLOWED:
                what = (
                    f"{phase.name} was skipped in {len(faults)} of its last {len(attempts)} steps"
                )
                raise self._trouble(stage, f"{what}, last because {result.reason}", faults[0] - 1)
            for name in phase.optimizers if scales else ():
                self._observe_scale(stage, step, name, scales[name], result.outcome == "updated")
            for loss, watch in phase.watch.items():
                if result.outcome == "updated" and loss in result.metrics:
                    name = f"{phase.name}/{loss}"
                    trend = self._trends.setdefault(name, Trend(step - 1))
                    if trend.add(step, result.metrics[loss]) and (rise := trend.divergence(watch)):
                        raise self._trouble(stage, f"{name} {rise}", step)

    def approve_the_end(self, stage: Stage, progress: Progress, *, is_evaluated: bool) -> None:
        """Raises `Trouble` for a divergence that began too late for the other rules to see."""
        faults = self.faults_in_a_row()
        # The weights that gave the first fault were already bad.
        last_healthy_step = progress.step - faults - 1
        if spoiled := progress.newly_spoiled:
            what = f"the finished model gives NaN or infinity for {listed(spoiled, 3)}"
            raise self._trouble(stage, what, last_healthy_step)
        if faults >= _FAULTS_TO_END_ON and not is_evaluated:
            what = f"the last {faults} steps gave NaN or infinity"
            raise self._trouble(stage, what, last_healthy_step)

    def _observe_scale(
        self, stage: Stage, step: int, name: str, scale: float, worked: bool
    ) -> None:
        peak, peak_step = self._scale_peaks.get(name, (0.0, step))
        if worked and (scale >= peak or step - peak_step > _SCALE_MEMORY_STEPS):
            self._scale_peaks[name] = (scale, step)
        elif scale * _SCALE_COLLAPSE <= peak:
            what = f"the loss scale of {name} fell from {peak:g} to {scale:g}"
            raise self._trouble(stage, what, peak_step)

    def _trouble(self, stage: Stage, description: str, last_healthy_step: int) -> Trouble:
        """NaN is often the end of a story that a finite loss began, so ask every watched one."""
        steps = [last_healthy_step]
        for phase in stage.phases:
            for loss, watch in phase.watch.items():
                trend = self._trends.get(f"{phase.name}/{loss}")
                if trend and (step := trend.last_healthy_step(watch)) is not None:
                    steps.append(step)
        return Trouble(description, min(steps))
