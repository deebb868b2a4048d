"""Builds a rank's batches ahead, on threads."""

import os
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from domino_pipe.data.batch import Sample, with_false_masks
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.runtime.devices import device_guard
from domino_pipe.runtime.profiling import profile


class Share(NamedTuple):
    """This rank's part of one global batch."""

    epoch: int
    cases: tuple[int, ...]
    padding_case: int  # if `cases` is empty, the rank gets this case's sample with false masks


class Prefetcher:
    """For one thread at a time. A copy, or the one in a forked child, starts with nothing built."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._ahead: dict[Share, Future[Sample]] = {}
        self._process: int | None = None

    @profile
    def batch(self, data: DoMINODataset, share: Share, following: Sequence[Share]) -> Sample:
        """The batch of `share`. Those of `following` are begun."""
        if self._process != os.getpid():  # threads do not survive a fork
            self._process, self._ahead = os.getpid(), {}
            self._pool = ThreadPoolExecutor(max(self.depth, 1), "domino-prefetch")
            weakref.finalize(self, _shut_down, self._pool, self._process)
        pending = self._ahead.pop(share, None)
        self.drop(keep=following)
        batch = pending.result() if pending else _build(data, share)
        for later in following:
            if later not in self._ahead:
                self._ahead[later] = self._pool.submit(_build, data, later)
        return batch

    def drop(self, keep: Sequence[Share] = ()) -> None:
        if self._process == os.getpid():
            for stale in self._ahead.keys() - set(keep):
                self._ahead.pop(stale).cancel()

    def __reduce__(self) -> tuple[Any, ...]:
        return Prefetcher, (self.depth,)


def _shut_down(pool: ThreadPoolExecutor, owner: int) -> None:
    if os.getpid() == owner:
        pool.shutdown(wait=False, cancel_futures=True)


@profile
def _build(data: DoMINODataset, share: Share) -> Sample:
    with device_guard(data.device):  # a new thread starts on GPU 0, which may be another rank's
        if not share.cases:
            return with_false_masks(data.batch([share.padding_case], share.epoch))
        return data.batch(share.cases, share.epoch)
