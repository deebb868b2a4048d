"""What a dataset needs to know of all its cases. For many cases it is cached, so that none is opened before its use."""

import os
from typing import TypedDict, cast

from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.opening import STATES
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.splits import geometry_key
from domino_pipe.ingest.checks.declared import is_curated
from domino_pipe.store.description import digest
from domino_pipe.version import VERSION

INDEXED_FROM = 50  # cases. Fewer open in a twentieth of a second.
# All that opening a case and its statistics depend on.
_SETTINGS = ("mode", "surface_box", "volume_box", "scaling", "extra_targets", "accept", "curated", "drop_invalid_rows")


class Index(TypedDict):
    normalization: dict
    geometries: str  # a digest of their shapes
    fingerprints: list[str]
    has_curated: bool


def index_of(cases: CaseCollection, config: DataConfig) -> Index:
    """Its entry is named by the state of each case's metadata file, which `prepare` replaces along with the case.

    So a case that was added, removed or replaced gives a new index. One that is replaced from now on is refused.
    """
    states = _states(cases) if len(cases.names) >= INDEXED_FROM else None
    if states is None:
        return _new_index(cases, config)
    settings = [VERSION, [plain(getattr(config, name)) for name in _SETTINGS], cases.names, states]
    index = cast(Index, cases.caches[0].entry(STATES, "index", settings, lambda _: _new_index(cases, config)).facts)
    if index["has_curated"]:  # another program wrote their arrays, and may change them without the metadata
        return _new_index(cases, config)
    cases.expect(index["fingerprints"])
    return index


def _states(cases: CaseCollection) -> list[str] | None:
    """None unless all are Zarr groups on a disk."""
    paths = [cases.member(name).handle.path for name in cases.names]
    try:
        found = [os.stat(f"{path}/zarr.json") for path in paths] if all(paths) else []  # noqa: PTH116, for speed
    except OSError:
        return None
    return [f"{own.st_ino} {own.st_size} {own.st_mtime_ns} {own.st_ctime_ns}" for own in found] or None


def _new_index(cases: CaseCollection, config: DataConfig) -> Index:
    opened = list(cases)
    return Index(
        normalization=Normalization.of_cases(opened, config).to_dict(),
        geometries=digest(list(map(geometry_key, opened))),
        fingerprints=[case.fingerprint for case in opened],
        has_curated=any(map(is_curated, opened)),
    )
