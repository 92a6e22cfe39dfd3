"""The one console that log lines and progress bars share, so that they never overwrite."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

# Markup and emoji codes are off: file names and transcripts must print as they are.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield `items` under a bar that shows on a terminal only."""
    yield from track(
        items,
        description=description,
        total=total,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
