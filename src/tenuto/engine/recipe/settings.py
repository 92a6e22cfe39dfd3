"""The settings that every run has, whatever its model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tenuto.engine.runtime.hardware import PrecisionName
from tenuto.validation import Frozen


class TrainerSettings(Frozen):
    """How to train. The run ends when `steps`, `epochs` or `minutes` is used up."""

    steps: NonNegativeInt | None = None
    """The run ends after this many steps."""
    epochs: PositiveInt | None = None
    """The run ends after this many passes over the data."""
    minutes: PositiveFloat | None = None
    """The run ends after this much wall time, counting set-up and earlier resumes."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the first weights, the order of the data and the noise."""
    device: str = "auto"
    """Where to compute: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: PrecisionName = "auto"
    """`auto` is bf16 on a GPU that has it, fp16 on one with tensor cores, and otherwise fp32."""
    grad_accum_steps: PositiveInt = 1
    """How many batches add up their gradients to make one step."""
    micro_batch_size: PositiveInt | None = None
    """The most items in one forward pass. By default, as many as fit in memory."""
    memory_gb: PositiveFloat | None = None
    """The memory that a forward pass must fit in. By default, most of what is free."""

    log_every: PositiveInt = 50
    """Steps between the lines that report the losses."""
    checkpoint_every: PositiveInt = 1000
    """Steps between checkpoints."""
    save_in_background: bool | Literal["auto"] = "auto"
    """Train on while a checkpoint is written. `auto` does so on a GPU."""
    keep_checkpoints: PositiveInt = 3
    """How many of the newest checkpoints are always kept."""
    checkpoints_gb: PositiveFloat = 20.0
    """The disk space that all checkpoints may take."""
    evaluate_every: PositiveInt | Literal["epoch"] = 1000
    """Steps between evaluations. Every stage also ends with one."""
    evaluate_first: bool = True
    """Evaluate before the first step."""
    best_metric: str | None = None
    """The validation metric that decides which checkpoint is the best."""
    best_is: Literal["lowest", "highest"] = "lowest"
    """Which value of `best_metric` is the best."""

    rehearse: bool = True
    """Try every stage before training, and find how many items fit in memory."""
    watch_losses: bool = True
    """Go back to a checkpoint when a loss keeps rising."""
    max_rollbacks: NonNegativeInt = 4
    """How often the run may go back to a checkpoint for one fault before it gives up."""
