"""One thread that speaks for many clients, a sentence at a time."""

import asyncio
import itertools
import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


class Turns:
    """The work that is due first runs first. Work whose caller was cancelled never starts."""

    def __init__(self) -> None:
        self.waiting = 0
        self._queue: queue.PriorityQueue[tuple[float, int, Future[Any], Callable[[], Any] | None]]
        self._queue = queue.PriorityQueue()
        self._numbers = itertools.count()
        self._thread = threading.Thread(target=self._work, name="speaking")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._queue.put((-math.inf, -1, Future(), None))
        self._thread.join()

    async def take(self, work: Callable[[], Result], due: float) -> Result:
        future: Future[Result] = Future()
        self._queue.put((due, next(self._numbers), future, work))
        self.waiting += 1
        try:
            return await asyncio.wrap_future(future)
        finally:
            self.waiting -= 1

    def _work(self) -> None:
        while True:
            *_, future, work = self._queue.get()
            if work is None:
                return
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
