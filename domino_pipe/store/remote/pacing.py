"""Requests that are under way: a cap on the uploads among them, and a line about those that take long."""

import contextlib
import threading
import time
from collections.abc import Iterator

from domino_pipe.errors import log

_PATIENCE_SECONDS = 20.0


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


class SlowRequests:
    """Says that the job is waiting for a server, and says so again each time that the wait has doubled."""

    def __init__(self, address: str) -> None:
        self._address, self._lock, self._is_watching = address, threading.Lock(), False
        self._starts: dict[int, float] = {}  # by thread

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with self._lock:
            self._starts[threading.get_ident()] = time.monotonic()
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="domino-slow-requests", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                del self._starts[threading.get_ident()]

    def _watch(self) -> None:
        reported = 0.0
        while True:
            time.sleep(_PATIENCE_SECONDS / 10)
            with self._lock:
                self._is_watching = bool(self._starts)
                if not self._is_watching:
                    return
                waited = time.monotonic() - min(self._starts.values())
            if waited < _PATIENCE_SECONDS:
                reported = 0.0
            elif waited > 2 * reported:
                reported = waited
                log.warning(
                    f"{self._address}: still waiting for a request after {waited:.0f} seconds. The network is slow, "
                    "or the server does not answer."
                )
