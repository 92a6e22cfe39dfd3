"""Where a run stands. All of it is saved with each checkpoint."""

from dataclasses import dataclass, field


@dataclass
class Progress:
    """Counters of a run. `step` and `epoch` count finished ones; `seconds` spans resumes."""

    step: int = 0
    epoch: int = 0
    batches_into_epoch: int = 0
    seconds: float = 0.0

    stage: str = ""
    stage_entered: bool = False
    stage_first_step: int = 0
    stage_first_second: float = 0.0
    finished_stages: list[str] = field(default_factory=list)
    # The step and second limits under which the run reached its end, if it has.
    finished_budget: list[float | None] | None = None

    updates: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    skipped_in_a_row: dict[str, int] = field(default_factory=dict)

    evaluated_step: int | None = None
    best_metric: list[str] | None = None
    best_step: int | None = None
    best_value: float | None = None

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_first_step
