"""Deciding when training has gone wrong, and what to change before trying again."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any

from tenuto.engine.diagnosis import Diagnosis
from tenuto.engine.precision import Hardware
from tenuto.engine.progress import Progress, Recovery
from tenuto.engine.recipe import Stage
from tenuto.engine.stepping import PhaseResult
from tenuto.engine.trends import Trend
from tenuto.errors import listed

logger = logging.getLogger(__name__)

_RECENT_ATTEMPTS, _FAULTS_ALLOWED = 20, 7
_SCALE_COLLAPSE, _SCALE_MEMORY_STEPS = 256, 2000
_STRIKES = 2
# One fault may be its batch's.
_FAULTS_TO_END_ON = 2
_MOST_SET_ASIDE = 0.25
# An incident is over once the run is this far past its trouble.
_STEPS_TO_RECOVER = 200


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


def blame(recovery: Recovery, found: Sequence[Diagnosis], was_healthy: bool, items: float) -> None:
    """Count a strike against each item that failed alone, and set it aside at the second.

    Where every item of a step fails, the model is to blame, unless the step had only one and
    followed a healthy one. `items` is about how many the data has.
    """
    culprits = [name for each in found for name in each.culprits]
    in_step = sum(len(each.items) for each in found)
    if len(culprits) == in_step and not (in_step == 1 and was_healthy):
        return
    for name in dict.fromkeys(culprits):
        recovery.strikes[name] = recovery.strikes.get(name, 0) + 1
        has_room = len(recovery.set_aside) + 1 <= max(_MOST_SET_ASIDE * items, 1)
        if recovery.strikes[name] >= _STRIKES and has_room:
            recovery.set_aside.append(name)
            logger.warning("Set aside %s: it keeps giving non-finite values. Check it.", name)


def describe(found: Sequence[Diagnosis]) -> str:
    place = next((each.place for each in found if each.place), None)
    culprits = [name for each in found for name in each.culprits]
    items = [name for each in found for name in each.items]
    notes = {
        f"first bad value: {place}": place,
        f"failing alone: {listed(culprits)}": culprits,
        f"in the step: {listed(items, len(items))}": items,
    }
    return "".join(f"; {note}" for note, known in notes.items() if known)


def begin_try(recovery: Recovery, step: int) -> None:
    if step > recovery.trouble_step + _STEPS_TO_RECOVER:
        recovery.tries = 0
    recovery.tries += 1
    recovery.trouble_step = max(step, recovery.trouble_step)


def prolong_incident(recovery: Recovery, step: int, last_healthy_step: int) -> None:
    """A fault that is looked for only now and then may be found late, and still be the same."""
    if last_healthy_step <= recovery.trouble_step + _STEPS_TO_RECOVER:
        recovery.trouble_step = max(step, recovery.trouble_step)


def remedy(recovery: Recovery, hardware: Hardware) -> str:
    """Change the data order first, then also the precision while it can rise, then the rate."""
    recovery.order += 1
    if recovery.tries == 1:
        return "a new data order"
    if safer := hardware.safer_precision():
        recovery.precision = safer
        return f"a new data order, and {safer} for {hardware.precision}"
    recovery.rate_factor /= 2
    return f"a new data order, and {recovery.rate_factor:g} times the learning rate"
