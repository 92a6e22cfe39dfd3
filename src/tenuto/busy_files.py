"""Windows neither moves nor deletes what is open, and its virus scanner opens each new file."""

import time
from collections.abc import Callable
from typing import ParamSpec

# Windows's numbers for "access is denied" and "in use by another process".
_BUSY = (5, 32)
_WAITS = tuple(0.01 * 2**doublings for doublings in range(9))

Arguments = ParamSpec("Arguments")


def is_busy(error: BaseException) -> bool:
    return getattr(error, "winerror", None) in _BUSY


def once_free(
    action: Callable[Arguments, object], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> None:
    """Move or delete by `action`, waiting up to five seconds for other programs to let go."""
    for seconds in _WAITS:
        try:
            action(*arguments, **keywords)
        except PermissionError as error:
            if not is_busy(error):
                raise
            time.sleep(seconds)
        else:
            return
    action(*arguments, **keywords)
