"""The progress bar of a run."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

from tenuto.engine.callbacks import Callback
from tenuto.terminal import console

if TYPE_CHECKING:
    from tenuto.engine.stepping import PhaseResult
    from tenuto.engine.trainer import Trainer


def clock_time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class ProgressBar(Callback):
    """Shows on a terminal only. Elsewhere the training lines of the log give the time left."""

    def __init__(self) -> None:
        self._bar = Progress(
            SpinnerColumn("line"),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=1.0, left="")

    def on_run_start(self, trainer: Trainer) -> None:
        self._bar.start()

    def on_step_end(self, trainer: Trainer, results: Sequence[PhaseResult]) -> None:
        progress, left = trainer.progress, trainer.seconds_left()
        self._bar.update(
            self._task,
            description=f"{progress.stage}, step {progress.step}",
            completed=progress.seconds / (progress.seconds + left),
            left=f"{clock_time(left)} left",
        )

    def on_run_end(self, trainer: Trainer) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
