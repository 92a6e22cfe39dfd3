"""The one console that log lines and progress bars share, so that they never overwrite."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30

# Markup and emoji codes are off: file names and transcripts must print as they are.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. A log gets a line every half minute instead."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, logged_at = bar.add_task(description, total=total), time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged_at
        bar.advance(task, amount)
        if bar.disable and time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
            logged_at = time.monotonic()
            logger.info("%s%s", description, f": {bar.tasks[0].percentage:.0f}%" if total else "")

    with nullcontext() if bar.disable else bar:
        yield advance
