"""A limit on what several threads may hold at once: bytes of memory, or parts of uploads."""

import contextlib
import threading
from collections.abc import Iterator


class Quota:
    """Lets work start only while all that is reserved fits into the total. Work that needs more runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        size = min(size, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()
