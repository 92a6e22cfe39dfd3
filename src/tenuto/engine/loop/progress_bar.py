"""The progress bar of a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars

from tenuto.engine.loop.budget import Budget
from tenuto.engine.runtime.progress import Progress
from tenuto.terminal import clock_time, console


@contextmanager
def showing_progress(budget: Budget, is_shown: bool) -> Iterator[Callable[[Progress], None]]:
    """Yields the function that moves it. Off a terminal, the log's lines give the time left."""
    if not (is_shown and budget.is_limited and console.is_terminal):
        yield lambda _: None
        return
    columns = (
        bars.SpinnerColumn("line"),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[left]}"),
    )

    def move(progress: Progress) -> None:
        left = budget.seconds_left(progress)
        bar.update(
            task,
            description=f"{progress.stage}, step {progress.step}",
            completed=progress.seconds / (progress.seconds + left),
            left=f"{clock_time(left)} left",
        )

    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("starting", total=1.0, left="")
        yield move
