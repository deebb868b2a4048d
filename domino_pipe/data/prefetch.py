"""Builds a rank's batches ahead, on threads."""

import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from domino_pipe.data.batch import Sample, with_false_masks
from domino_pipe.data.dataset import DoMINODataset, Draw
from domino_pipe.data.sampling.tasks import Shard
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.devices import device_guard
from domino_pipe.runtime.profiling import profile


class Share(NamedTuple):
    """This rank's part of one global batch."""

    draws: tuple[Draw, ...]
    stand_in: Draw  # if there are no `draws`, the rank gets this sample with false masks
    shard: Shard

    @property
    def cases(self) -> tuple[int, ...]:
        return tuple(draw.case for draw in self.draws)


Builder = Callable[[Share], Any]
Collate = Callable[[list[Sample]], Any]


class Prefetcher:
    """For one thread at a time. A copy, or the one in a forked child, starts with nothing built."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._ahead: dict[Share, Future[Any]] = {}
        self._process: int | None = None

    @profile
    def batch(self, build: Builder, share: Share, following: Sequence[Share]) -> Any:
        """The batch of `share`. Those of `following` are begun."""
        if self._process != os.getpid():  # threads do not survive a fork
            self._process, self._ahead = os.getpid(), {}
            self._pool = ThreadPoolExecutor(max(self.depth, 1), "domino-prefetch")
            weakref.finalize(self, _shut_down, self._pool, self._process)
        pending = self._ahead.pop(share, None)
        self.drop(keep=following)
        batch = pending.result() if pending else build(share)
        for later in following:
            if later not in self._ahead:
                self._ahead[later] = self._pool.submit(build, later)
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
def build_batch(data: DoMINODataset, collate_fn: Collate | None, share: Share) -> Any:
    """A user's `collate_fn` gets samples that have their `case_mask` already, since its batch may be of any kind."""
    draws, is_real = share.draws or (share.stand_in,), bool(share.draws)
    with device_guard(data.device):  # a new thread starts on GPU 0, which may be another rank's
        if collate_fn is None:
            batch = data.batch(draws, share.shard)
            return batch if is_real else with_false_masks(batch)
        samples = [own if is_real else with_false_masks(own) for own in data.samples(draws, share.shard)]
        return collate_fn([with_case_mask(sample, (), is_real, data.device) for sample in samples])


def with_case_mask(batch: Sample, shape: tuple[int, ...], is_real: bool, device: torch.device) -> Sample:
    if "case_mask" in batch:
        raise ConfigError("transform: it adds 'case_mask', which is the loader's own key. Choose another name.")
    index = batch.get("case_index")
    device = index.device if isinstance(index, torch.Tensor) else device
    return batch | {"case_mask": torch.full(shape, is_real, device=device)}
