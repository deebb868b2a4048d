"""The dataset: a sample is a pure function of the seed, the epoch and the case's name."""

import contextlib
import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.opening import cache_for, find_cases, open_case
from domino_pipe.data.sampling.sampler import Sampler, check_sample_size
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.devices import resolve_device
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.progress import Progress
from domino_pipe.store.chunks import DamagedFile

Result = TypeVar("Result")
_MOST_REPAIRS = 12  # more than a case has files in the cache


class DoMINODataset(torch.utils.data.Dataset[Sample]):
    """The cases of a store or of a folder of curated files, in natural order of their names.

    `cases` chooses some by name. Without `normalization`, boxes and statistics come from these cases; hand a training
    set's to its validation set.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        config: DataConfig | None = None,
        cases: Iterable[str] | None = None,
        normalization: Normalization | dict[str, Any] | None = None,
    ) -> None:
        self.config = DataConfig() if config is None else config
        if not isinstance(self.config, DataConfig):
            raise ConfigError(f"config: {config!r} is not a DataConfig. Pass dp.DataConfig(...).")
        check_sample_size(self.config)
        # torch's DataLoader workers build on the CPU, and must not touch a GPU.
        self.device = resolve_device(self.config.device if torch.utils.data.get_worker_info() is None else "cpu")
        self._paths = find_cases(Path(store), cases)
        self.names = list(self._paths)
        self._cache = cache_for(Path(store), self.config)
        self._cases: dict[int, Case] = {}
        self._process: int | None = None
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        with contextlib.suppress(RuntimeError):  # shared, so that persistent workers see set_epoch
            self._epoch.share_memory_()
        if normalization is None:
            # Each rank opens its own share first, and then finds the others' work in the cache. Nobody waits.
            mine = self._share()
            for index in [*mine, *reversed(range(len(self)))]:
                self.case(index)
            self.normalization = Normalization.of_cases([self.case(index) for index in range(len(self))], self.config)
        else:
            given = Normalization.from_dict(normalization) if isinstance(normalization, dict) else normalization
            self.normalization = given.agreeing_with(self.config)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Sample:
        return self.sample(index, int(self._epoch))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of `dataset[index]`."""
        self._epoch.fill_(operator.index(epoch))

    @profile
    def sample(self, index: int, epoch: int = 0) -> Sample:
        """Tensors with no batch axis, and None for the per-point keys of an absent part. They are the caller's to
        edit."""
        return self.with_view(index, lambda sampler, view: sampler.sample(view, operator.index(epoch)))

    def fill_cache(self) -> None:
        """Does now all the work that first use would do. Ranks share the cases, and do not wait for each other."""
        mine = self._share()
        with Progress("cache") as progress:
            for done, index in enumerate(mine, 1):
                self.with_view(index, lambda _, view: view.fill())
                progress.update(done / len(mine), f"{done}/{len(mine)} cases")

    def case(self, index: int) -> Case:
        """Internal: the opened case."""
        if index not in self._cases:
            self._cases[index] = open_case(self._paths[self.names[index]], self._cache, self.config)
        return self._cases[index]

    def with_view(self, index: int, work: Callable[[Sampler, CaseView], Result]) -> Result:
        """Internal: runs `work` on a case, again if a torn cache entry had to be rebuilt."""
        index = range(len(self))[index]
        if self._process != os.getpid():  # locks and device memory do not survive a fork
            in_worker = torch.utils.data.get_worker_info() is not None
            self._sampler = Sampler(
                self.config, self.normalization, self._cache, torch.device("cpu") if in_worker else self.device
            )
            self._views: dict[int, CaseView] = {}
            self._process = os.getpid()
        repairs = 0
        while True:
            try:
                view = self._views.get(index) or self._views.setdefault(index, self._sampler.view(self.case(index)))
                return work(self._sampler, view)
            except DamagedFile as error:
                repairs += 1
                if repairs > _MOST_REPAIRS or not self._cache.discard(error.path):
                    raise
                self._views.pop(index, None)
                self._cases.pop(index, None)

    def _share(self) -> range:
        manager = DistributedManager()
        return range(manager.rank, len(self), manager.world_size)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_process": None, "_sampler": None, "_views": {}}
