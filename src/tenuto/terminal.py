"""The one console that log lines and progress bars share, so that they never overwrite."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from tenuto.errors import harmless

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30

# Markup and emoji codes are off: file names and transcripts must print as they are.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

Item = TypeVar("Item")

_activities: list[tuple[Callable[[], str], bool]] = []


def clock_time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def doing(what: str | Callable[[], str], *, has_bar: bool = False) -> Iterator[None]:
    """Name the work of a block that may be long and quiet, as in "Loading the judges"."""
    _activities.append(own := (what if callable(what) else lambda: what, has_bar))
    try:
        yield
    finally:
        _activities.remove(own)


@contextmanager
def without_repeats() -> Iterator[None]:
    """For work in many parts, each of which may have the same remark."""
    first: dict[str, logging.LogRecord] = {}

    def is_new(record: logging.LogRecord) -> bool:
        return first.setdefault(record.getMessage(), record) is record

    handlers = [*logging.getLogger("tenuto").handlers, *logging.root.handlers, logging.lastResort]
    with ExitStack() as stack:
        for handler in filter(None, handlers):
            handler.addFilter(is_new)
            stack.callback(handler.removeFilter, is_new)
        yield


@contextmanager
def unlogged() -> Iterator[None]:
    """For a trial, whose remarks would be of no use or would come again."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def activity() -> str | None:
    """The innermost `doing`, or None while a terminal shows its bar. Any thread may ask."""
    for describe, has_bar in _activities[-1:]:
        return None if has_bar and console.is_terminal else describe()
    return "Still working"


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def progress_bar(
    description: str, total: float | None, *, with_time_left: bool = False
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. A log gets a line every half minute instead."""
    columns = (
        SpinnerColumn("line"),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, logged_at = bar.add_task(harmless(description), total=total), time.monotonic()
    began = logged_at

    def status() -> str:
        done, spent = bar.tasks[0].percentage, time.monotonic() - began
        line = harmless(description) + (f": {done:.0f}%" if total else "")
        if with_time_left and done:
            line += f", about {clock_time(spent * (100 - done) / done)} left"
        return line

    def advance(amount: float) -> None:
        nonlocal logged_at
        bar.advance(task, amount)
        if bar.disable and time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
            logged_at = time.monotonic()
            logger.info("%s", status())

    with nullcontext() if bar.disable else bar, doing(status, has_bar=True):
        yield advance
