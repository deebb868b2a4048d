"""The cases of one store or of several, each opened once. A case that is replaced afterwards is refused."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from domino_pipe.cases.case import Case, natural_key
from domino_pipe.cases.records import ForceReference
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cases.for_a_run import as_in_a_run
from domino_pipe.data.cases.opening import cache_for, find_cases, open_case
from domino_pipe.data.cases.targets import with_targets
from domino_pipe.errors import DataError, listing, suggest
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.garbage import no_full_collections
from domino_pipe.store.stores import Addresses, CaseHandle, Store, store_at


class Member(NamedTuple):
    handle: CaseHandle
    cache: Cache


class CaseCollection:
    """Cases by name, in natural order. Paths are absolute, so that a change of folder changes nothing.

    Of several stores, each case is named `STORE/NAME`, and the stores keep their order. Threads may share a collection,
    and it survives a fork and pickling.

    Attributes:
        store: The addresses, for messages.
        caches: One for each store.
    """

    def __init__(self, stores: Addresses, config: DataConfig) -> None:
        self._stores, self._config = stores_at(stores), config
        self.store = " + ".join(map(str, self._stores))
        self.caches = [cache_for(store, config) for store in self._stores]
        self._members = {
            prefix + name: Member(handle, cache)
            for store, cache, prefix in zip(self._stores, self.caches, _prefixes(self._stores), strict=True)
            for name, handle in find_cases(store).items()
        }
        self._opened: dict[str, Case] = {}
        self._fingerprints: dict[str, str] = {}
        self._in_run: dict[str, Case] | None = None
        self._references: ForceReference = {}

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def __iter__(self) -> Iterator[Case]:
        """Opens them all. Each rank opens its own share first, and then finds the others' work in the cache."""
        manager, names = DistributedManager(), self.names
        with no_full_collections():  # for thousands of cases, they would take a quarter of the time
            for name in [*names[manager.rank :: manager.world_size], *reversed(names)]:
                self[name]
        return (self[name] for name in names)

    def __getitem__(self, name: str) -> Case:
        if name not in self._opened:
            self._opened[name] = self._open(name, self._members[name].handle)
        if self._in_run is None:
            return self._opened[name]
        if name not in self._in_run:
            self._in_run[name] = as_in_a_run(self._opened[name], self._members[name].cache, self._references)
        return self._in_run[name]

    def __getstate__(self) -> dict[str, Any]:
        """A loader's threads may be opening cases meanwhile."""
        return self.__dict__ | {
            name: copy.copy(self.__dict__[name]) for name in ("_opened", "_fingerprints", "_in_run")
        }

    def __copy__(self) -> "CaseCollection":
        """A copy shares the opened cases."""
        twin = object.__new__(CaseCollection)
        twin.__dict__ |= self.__dict__
        return twin

    def for_a_run(self, references: ForceReference) -> "CaseCollection":
        """The same cases as `as_in_a_run` gives them."""
        twin = copy.copy(self)
        twin._in_run, twin._references = {}, references
        return twin

    def as_stored(self) -> "CaseCollection":
        twin = copy.copy(self)
        twin._in_run = None
        return twin

    def member(self, name: str) -> Member:
        return self._members[name]

    def only(self, names: Iterable[str] | None) -> "CaseCollection":
        """Those cases, or all for None, in this collection's order."""
        wanted, chosen = set(self._members if names is None else names), copy.copy(self)
        if absent := sorted(wanted - self._members.keys(), key=natural_key):
            raise DataError(f"{self.store}: it has no case named {listing(absent)}. {suggest(absent[0], self.names)}")
        if not wanted:
            raise DataError(f"{self.store}: the list of cases is empty. Name at least one, or pass None for all.")
        chosen._members = {name: member for name, member in self._members.items() if name in wanted}
        return chosen

    def in_our_names(self, names: Sequence[str]) -> list[str]:
        """Translates a run's names. If it had several stores and this is one of them, `STORE/NAME` becomes `NAME`."""
        if len(self._stores) > 1 or not any("/" in name for name in names):
            return list(names)
        prefixes = {name.partition("/")[0] for name in names}
        own = next((step for step in _steps(self._stores[0]) if step in prefixes), None)
        return [name.partition("/")[2] for name in names if name.partition("/")[0] == own]

    def expect(self, fingerprints: Sequence[str]) -> None:
        """One for each name. A case that has another when it is opened is refused."""
        self._fingerprints.update(zip(self._members, fingerprints, strict=True))

    def reopen(self, name: str) -> None:
        """After a file of the case or of its cache was found damaged or replaced."""
        self._opened[name] = self._open(name, self._members[name].handle.refreshed())
        if self._in_run:
            self._in_run.pop(name, None)

    def _open(self, name: str, handle: CaseHandle) -> Case:
        cache = self._members[name].cache
        case = dataclasses.replace(open_case(handle, cache, self._config), name=name)
        if self._fingerprints.setdefault(name, case.fingerprint) != case.fingerprint:
            raise DataError(
                f"{case.origin}: it was replaced by other data while it was in use. Start again, or resume the run, "
                "to use the new case."
            )
        return with_targets(case, self._config.extra_targets, cache)


def stores_at(addresses: Addresses) -> list[Store]:
    given = [addresses] if isinstance(addresses, str | os.PathLike) else list(addresses)
    if not given:
        raise DataError("store: the list is empty. Give at least one.")
    return [store_at(address) for address in given]


def _steps(store: Store) -> list[str]:
    """The names in its address, from the last to the first."""
    address = str(store) if store.folder is None else os.path.abspath(store.folder)  # noqa: PTH100
    return [step for step in reversed(PurePosixPath(address).parts) if step != "/"]


def _prefixes(stores: Sequence[Store]) -> list[str]:
    """Each store's own name or, where another has that too, the nearest name above it that no other has there."""
    if len(stores) == 1:
        return [""]
    steps, prefixes = list(map(_steps, stores)), []
    for place, own in enumerate(steps):
        others = steps[:place] + steps[place + 1 :]
        unique = [step for depth, step in enumerate(own) if all(other[depth : depth + 1] != [step] for other in others)]
        prefixes.append(f"{unique[0].rstrip(':')}/" if unique else "")
    if "" in prefixes or len(set(prefixes)) < len(prefixes):
        raise DataError(
            f"{listing(stores)}: a store is given twice, or their cases cannot be told apart by their folders' names. "
            "Give each once, and rename or link one."
        )
    return prefixes
