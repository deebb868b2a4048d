"""A run's `data.accept` vouches for the stores that it was trained on, and for no others."""

import warnings
from collections.abc import Collection
from dataclasses import replace

from domino_pipe.config.findings import FindingName
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cases.collection import CaseCollection, stores_at
from domino_pipe.errors import DataError
from domino_pipe.runs.description import Checkpoint
from domino_pipe.store.stores import Addresses


def inherited_accept(state: Checkpoint, stores: Addresses, config: DataConfig) -> tuple[FindingName, ...]:
    """The run's `data.accept` if every store holds one of the run's training cases, and otherwise nothing."""
    accepted = tuple(state["config"]["data"]["accept"])
    if not accepted:
        return ()
    cases, own = CaseCollection(stores, replace(config, accept=accepted)), set(state["fingerprints"].values())
    namesakes = {name.rpartition("/")[2] for name in state["fingerprints"]}
    recognised: set[str] = set()
    for name in sorted(cases.names, key=lambda name: name.rpartition("/")[2] not in namesakes):
        store = name.rpartition("/")[0]
        if store not in recognised and _is_among(own, cases, name):
            recognised.add(store)
    return accepted if len(recognised) == len(stores_at(stores)) else ()


def _is_among(fingerprints: Collection[str], cases: CaseCollection, name: str) -> bool:
    """Stays silent about a faulty case, since its fault is reported when the case is used."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return cases[name].fingerprint in fingerprints
    except DataError:
        return False
