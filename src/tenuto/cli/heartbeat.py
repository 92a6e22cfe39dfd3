"""A line whenever a command has been quiet for a while, so that work is not taken for a hang."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta

_QUIET_SECONDS = 7.0


class Heartbeat:
    """A thread of its own calls `show`, since one download or one step can outlast the wait."""

    def __init__(self, show: Callable[[str], None], quiet_seconds: float = _QUIET_SECONDS) -> None:
        self._show, self._quiet_seconds = show, quiet_seconds
        self._began = self._heard_at = time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._began = self._heard_at = time.monotonic()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def note_output(self) -> None:
        self._heard_at = time.monotonic()

    def _beat(self) -> None:
        while not self._stopped.wait(self._heard_at + self._quiet_seconds - time.monotonic()):
            if time.monotonic() - self._heard_at >= self._quiet_seconds:
                from tenuto.terminal import activity

                self.note_output()
                elapsed = timedelta(seconds=round(time.monotonic() - self._began))
                if what := activity():
                    self._show(f"[{elapsed}] {what}")
