"""The settings that every run has, whatever its model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tenuto.engine.runtime.hardware import PrecisionName
from tenuto.validation import Frozen


class TrainerSettings(Frozen):
    """How long, where and how exactly to train. A step is one accumulation window."""

    # The budget: at least one of the three. The run ends at the first that is used up.
    steps: NonNegativeInt | None = None
    epochs: PositiveInt | None = None
    minutes: PositiveFloat | None = None

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str = "auto"
    precision: PrecisionName = "auto"
    grad_accum_steps: PositiveInt = 1
    # By default the rehearsal sizes micro-batches to the device's memory.
    micro_batch_size: PositiveInt | None = None
    memory_gb: PositiveFloat | None = None

    log_every: PositiveInt = 50
    checkpoint_every: PositiveInt = 1000
    # By default on a GPU, which would otherwise wait for the disk.
    save_in_background: bool | Literal["auto"] = "auto"
    keep_checkpoints: PositiveInt = 3
    checkpoints_gb: PositiveFloat = 20.0
    evaluate_every: PositiveInt | Literal["epoch"] = 1000
    evaluate_first: bool = True
    best_metric: str | None = None
    best_is: Literal["lowest", "highest"] = "lowest"

    rehearse: bool = True
    watch_losses: bool = True
    max_rollbacks: NonNegativeInt = 4
