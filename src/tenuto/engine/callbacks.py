"""Hooks into a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenuto.engine.stepping import PhaseResult
    from tenuto.engine.trainer import Trainer


class Callback:
    """Override the events you need. They nest: run, stage, epoch, training part, step.

    A stage that ends cuts its epoch short, and that epoch's end events still fire. A resumed run
    fires the start events of the stage and epoch that it continues. Callbacks fire on every rank.
    """

    def on_run_start(self, trainer: Trainer) -> None: ...

    def on_run_end(self, trainer: Trainer) -> None:
        """Fires however the run ends; `trainer.status` tells how."""

    def on_stage_start(self, trainer: Trainer) -> None: ...

    def on_stage_end(self, trainer: Trainer) -> None: ...

    def on_epoch_start(self, trainer: Trainer) -> None: ...

    def on_epoch_end(self, trainer: Trainer) -> None:
        """Fires after the epoch's schedulers and its evaluation, if it has one."""

    def on_train_epoch_start(self, trainer: Trainer) -> None: ...

    def on_train_epoch_end(self, trainer: Trainer) -> None: ...

    def on_step_start(self, trainer: Trainer) -> None: ...

    def on_step_end(self, trainer: Trainer, results: Sequence[PhaseResult]) -> None: ...

    def on_evaluation_start(self, trainer: Trainer) -> None: ...

    def on_evaluation_end(self, trainer: Trainer, metrics: Mapping[str, float]) -> None: ...

    def on_rollback(self, trainer: Trainer, reason: str) -> None:
        """The run is back at a checkpoint, and goes on as a resumed run does."""

    def on_checkpoint(self, trainer: Trainer, path: Path) -> None:
        """The checkpoint is on the disk. After a save in the background, the run is past it."""
