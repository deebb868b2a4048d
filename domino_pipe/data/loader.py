"""Batches in a seeded order, prefetched on threads. The order and the samples do not depend on the number of ranks."""

import os
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from domino_pipe.data.batch import Sample, as_filler, collate
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.checks import checked_count
from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.devices import device_guard
from domino_pipe.runtime.profiling import profile


class Share(NamedTuple):
    """This rank's part of one global batch."""

    epoch: int
    cases: tuple[int, ...]
    stand_in: int  # the case whose masked sample fills in when `cases` is empty


class Loader:
    """Batches of a dataset, built ahead on threads. Each pass is the next epoch.

    An epoch's last batch may be short. Every rank gets every batch: one with no case in it gets a stand-in whose
    masks are all false.

    Args:
        data: The dataset.
        batch_size: The cases in a batch, over all ranks together.
        shuffle: Whether each epoch takes the cases in a new, seeded order.
        prefetch: How many batches are built ahead.

    Raises:
        ConfigError: `batch_size` or `prefetch` is not a count.
    """

    def __init__(self, data: DoMINODataset, batch_size: int = 1, shuffle: bool = True, *, prefetch: int = 2) -> None:
        if checked_count(batch_size, "batch_size") == 0:
            raise ConfigError("batch_size: 0 is too small. Give at least 1.")
        self.data, self.batch_size, self.shuffle = data, int(batch_size), shuffle
        self._prefetch = checked_count(prefetch, "prefetch")
        self._position = 0  # cases handed out since the start, over all ranks
        self._resuming = False
        self._process: int | None = None
        if self.batch_size < (ranks := DistributedManager().world_size):
            warn(
                f"batch_size: {batch_size} counts the cases of all {ranks} ranks together, so some ranks idle. "
                f"Give at least {ranks}."
            )

    def __len__(self) -> int:
        return -(-len(self.data) // self.batch_size)

    def __iter__(self) -> Iterator[Sample]:
        count = len(self.data)
        if not self._resuming:
            self._position += -self._position % count
        self._resuming = False
        position = self._position  # its own, so that two passes can be under way at once
        end = (position // count + 1) * count
        while position < end:
            batch = self._batch_at(position)[1]
            position = self._after(position)
            self._position = max(self._position, position)
            yield batch

    def state_dict(self) -> dict[str, int]:
        """Where the loader stands, for `load_state_dict`."""
        return {"position": self._position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Makes the next pass carry on from there, on any number of ranks.

        Args:
            state: What `state_dict` gave.
        """
        self._position, self._resuming = checked_count(state["position"], "position"), True

    def next_batch(self) -> tuple[Share, Sample]:
        """Internal: the next batch, across the ends of epochs, and what it holds."""
        share, batch = self._batch_at(self._position)
        self._position = self._after(self._position)
        return share, batch

    @profile
    def _batch_at(self, position: int) -> tuple[Share, Sample]:
        if self._process != os.getpid():  # threads do not survive a fork
            self._process = os.getpid()
            self._ahead: dict[Share, Future[Sample]] = {}
            self._pool = ThreadPoolExecutor(max(self._prefetch, 1), "domino-prefetch")
            weakref.finalize(self, _shut_down, self._pool, self._process)
        shares = []
        for _ in range(self._prefetch + 1):
            shares.append(self._share(position))
            position = self._after(position)
        for stale in self._ahead.keys() - set(shares):
            self._ahead.pop(stale).cancel()
        pending = self._ahead.pop(shares[0], None)
        batch = pending.result() if pending else _build(self.data, shares[0])
        for share in shares[1:]:
            if share not in self._ahead:
                self._ahead[share] = self._pool.submit(_build, self.data, share)
        return shares[0], batch

    def _after(self, position: int) -> int:
        return position + min(self.batch_size, len(self.data) - position % len(self.data))

    def _share(self, position: int) -> Share:
        count, manager = len(self.data), DistributedManager()
        epoch, start = divmod(position, count)
        stop = min(start + self.batch_size, count)
        key = random_key(self.data.config.seed, epoch, "order")
        cases = permutation(count, start, stop, key).tolist() if self.shuffle else range(start, stop)
        return Share(epoch, tuple(cases[manager.rank :: manager.world_size]), cases[0])


def _shut_down(pool: ThreadPoolExecutor, owner: int) -> None:
    if os.getpid() == owner:
        pool.shutdown(wait=False, cancel_futures=True)


@profile
def _build(data: DoMINODataset, share: Share) -> Sample:
    with device_guard(data.device):  # a new thread starts on GPU 0, which may be another rank's
        for index in share.cases:
            data.expect(index, share.epoch)
        samples = [data.sample(index, share.epoch) for index in share.cases]
        return collate(samples or [as_filler(data.sample(share.stand_in, share.epoch))])
