"""Turning SIGINT and SIGTERM into a request to stop after the current step."""

import signal
import sys
import threading
from types import FrameType
from typing import Any, Self

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    # Ctrl-Break. It is also how a program asks another to stop, since SIGTERM only kills there.
    STOP_SIGNALS.append(signal.SIGBREAK)


class StopRequest:
    """A second Ctrl-C stops at once. SIGTERM never does: under torchrun it often comes twice."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = signal.SIGINT if number == signal.SIGINT else signal.SIGTERM
