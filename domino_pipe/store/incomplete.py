"""Tells a case that has lost files, which `prepare` can mend, from a folder that `prepare` did not write."""

import json
import re
from collections.abc import Callable, Collection

from domino_pipe.cases.case import PARTS, CaseInfo
from domino_pipe.errors import listing
from domino_pipe.store.bytes import DamagedFile
from domino_pipe.store.description import info_from
from domino_pipe.store.groups import description_in
from domino_pipe.store.shards import CODECS, shard_name

METADATA = "zarr.json"
OUR_KEY = re.compile(r"((stl|surface|volume|global)_\w+/)?zarr\.json|(stl|surface|volume|global)_\w+/c(/0)+")


class IncompleteCase(DamagedFile):
    """A case lacks some of its files, or all, and holds nothing else. `info` is None if its metadata is gone."""

    info: CaseInfo | None = None


def check_is_complete(origin: str, keys: Collection[str], read: Callable[[str], bytes]) -> None:
    """Of the folder that holds the files `keys`, which `read` gives."""
    if not all(map(OUR_KEY.fullmatch, keys)):
        return
    if METADATA in keys:
        description = description_in(read(METADATA), origin)
        if description is None:
            return
        info, arrays = info_from(description, origin), description["arrays"]
        expected = {f"{name}/{METADATA}" for name in arrays}
        expected |= {shard_name(name, entry["shape"]) for name, entry in arrays.items()}
        missing = expected - set(keys)
    elif all(_is_our_array(read(key)) for key in keys if key.endswith(METADATA)):
        info, missing = None, {METADATA}
    else:
        return
    if missing:
        error = IncompleteCase(f"{origin}: files of this case are missing ({listing(sorted(missing), 3)}).")
        error.path, error.info = origin, info
        raise error


def parts_among(keys: Collection[str]) -> list[str]:
    """The parts of which any file is left."""
    return [part for part in PARTS if any(key.startswith(f"{part}_") for key in keys)]


def _is_our_array(metadata: bytes) -> bool:
    """PhysicsNeMo's curated arrays have the same names, but other codecs."""
    try:
        return not metadata or json.loads(metadata)["codecs"][0]["configuration"]["codecs"] == CODECS
    except (ValueError, LookupError, TypeError):
        return False
