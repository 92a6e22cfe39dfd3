"""Where a run stands. All of it is saved with each checkpoint."""

from dataclasses import dataclass, field
from typing import Any

from tenuto.engine.runtime.hardware import PrecisionName


@dataclass
class Recovery:
    """What the guard has learned and changed. A rollback does not take it back."""

    rollbacks: list[dict[str, Any]] = field(default_factory=list)
    tries: int = 0
    trouble_step: int = 0

    order: int = 0
    precision: PrecisionName | None = None
    rate_factor: float = 1.0

    strikes: dict[str, int] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)


@dataclass
class Course:
    """What a new budget or changed data has made of the run. A rollback does not take it back."""

    # The steps, epochs and minutes last given, and the step and second limits that replace them.
    asked: list[float | None] | None = None
    extended_to: list[float | None] | None = None
    # A factor on the `rate` and `max_steps` of stages that have begun again.
    strength: float = 1.0

    # Where the run had finished, and what it then gave. Both stay until it finishes again.
    earlier_end: int | None = None
    earlier_best: int | None = None
    # Checkpoints up to this step learned from something that the data no longer has.
    outdated_until: int = -1


@dataclass
class Progress:
    """Counters of a run. `step` and `epoch` count finished ones; `seconds` spans resumes."""

    step: int = 0
    epoch: int = 0
    batches_into_epoch: int = 0
    batches_in_epoch: int = 0
    seconds: float = 0.0

    stage: str = ""
    stage_entered: bool = False
    stage_first_step: int = 0
    stage_first_second: float = 0.0
    finished_stages: list[str] = field(default_factory=list)
    # The step and second limits under which the run reached its end, if it has.
    finished_budget: list[float | None] | None = None
    # Why a review ended the run before its budget, if one did.
    early_stop: str | None = None

    course: Course = field(default_factory=Course)
    data_edition: int = 0
    # False from a change of the data until the recipe's `on_data_change` has run.
    has_met_the_data: bool = True

    # A budget in epochs ends at step `epoch_origin + epochs * steps_per_epoch`.
    steps_per_epoch: int = 0
    epoch_origin: int = 0

    updates: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    recovery: Recovery = field(default_factory=Recovery)

    evaluated_step: int | None = None
    # What that evaluation found not finite, and what has been so since the run began.
    spoiled: list[str] = field(default_factory=list)
    spoiled_at_first: list[str] = field(default_factory=list)
    # The time that the run's last review will need.
    review_seconds: float = 0.0
    best_metric: list[str] | None = None
    best_step: int | None = None
    best_value: float | None = None
    # The best must be measured again before another can be compared with it.
    best_is_stale: bool = False

    @property
    def newly_spoiled(self) -> list[str]:
        return [name for name in self.spoiled if name not in self.spoiled_at_first]

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_first_step
