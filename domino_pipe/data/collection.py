"""The cases of a store, each opened once and held to what it was then."""

import copy
import os
from collections.abc import Iterable, Iterator

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.opening import cache_for, chosen_cases, find_cases, open_case
from domino_pipe.data.targets import with_targets
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.errors import DataError
from domino_pipe.runtime.files import local_path


class CaseCollection:
    """Cases by name, in natural order. Paths are absolute, so that a change of folder changes nothing."""

    def __init__(self, store: str | os.PathLike[str], config: DataConfig) -> None:
        self.store, self._config = local_path(store, "a store"), config
        self._paths = {name: path.parent.resolve() / path.name for name, path in find_cases(self.store).items()}
        self.cache = cache_for(self.store, config)
        self._opened: dict[str, Case] = {}

    @property
    def names(self) -> list[str]:
        return list(self._paths)

    def __iter__(self) -> Iterator[Case]:
        """Opens them all. Each rank opens its own share first, and then finds the others' work in the cache."""
        manager, names = DistributedManager(), self.names
        for name in [*names[manager.rank :: manager.world_size], *reversed(names)]:
            self[name]
        return (self[name] for name in names)

    def __getitem__(self, name: str) -> Case:
        if name not in self._opened:
            self._opened[name] = self._open(name)
        return self._opened[name]

    def only(self, names: Iterable[str] | None) -> "CaseCollection":
        """Those cases, or all for None. What one collection has opened, the other has too."""
        chosen = copy.copy(self)
        chosen._paths = chosen_cases(self._paths, names, self.store)
        return chosen

    def reopen(self, name: str) -> None:
        """After a file of the case or of its cache was found damaged or replaced."""
        former, case = self._opened.get(name), self._open(name)
        if former is not None and case.fingerprint != former.fingerprint:
            raise DataError(
                f"{case.origin}: it was replaced by other data while it was in use. Start again, or resume the run, "
                "to use the new case."
            )
        self._opened[name] = case

    def _open(self, name: str) -> Case:
        case = open_case(self._paths[name], self.cache, self._config)
        return with_targets(case, self._config.extra_targets, self.cache)
