"""A limit on the parts of uploads that are in memory at once."""

import contextlib
import threading
from collections.abc import Iterator


class PartsInFlight:
    """Lets uploads start, in their order, only while all their parts together stay within a limit."""

    def __init__(self, limit: int) -> None:
        self._free, self._queue = threading.Semaphore(limit), threading.Lock()

    @contextlib.contextmanager
    def reserved(self, count: int) -> Iterator[None]:
        with self._queue:
            for _ in range(count):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(count)
