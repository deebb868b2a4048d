"""What takes the room in a cache, and how to free it.

Only files with the cache's own names are ever removed. A job that misses one makes it again.
"""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import read_entry
from domino_pipe.data.cases.collection import CaseCollection, stores_at
from domino_pipe.data.cases.opening import STATES, cache_for, content_of, curated_fingerprint
from domino_pipe.errors import DataError
from domino_pipe.runtime.files import stale_temporaries
from domino_pipe.store.remote.block_cache import BLOCK_NAME, FOLDER, last_use
from domino_pipe.store.stores import Addresses

UNFINISHED = "unfinished"  # the kind of what a killed job left
_SUBFOLDER, _ENTRY_NAME = re.compile(rf"[0-9a-f]{{24}}|{STATES}|{FOLDER}"), re.compile(r"([a-z]+)-[0-9a-f]{16}")


class Item(NamedTuple):
    """One file of a cache."""

    path: Path
    kind: str
    subfolder: str  # the start of its case's fingerprint, or STATES
    size: int  # on the disk
    used: int


def cache_folders(stores: Addresses, config: DataConfig) -> list[Path]:
    folders = (cache_for(store, config).folder for store in stores_at(stores))
    return list(dict.fromkeys(folder for folder in folders if folder is not None))


def items_in(folders: Iterable[Path]) -> list[Item]:
    subfolders = [path for folder in folders if folder.is_dir() for path in folder.iterdir()]
    return [item for path in subfolders if _SUBFOLDER.fullmatch(path.name) for item in _items_of(path)]


def _items_of(subfolder: Path) -> Iterator[Item]:
    named = [(path, UNFINISHED, "") for path in stale_temporaries(subfolder)]
    for path in subfolder.glob("*"):
        if subfolder.name == FOLDER and (block := BLOCK_NAME.fullmatch(path.name)):
            named.append((path, FOLDER, block[1]))
        elif subfolder.name != FOLDER and (entry := _ENTRY_NAME.fullmatch(path.name)):
            named.append((path, entry[1], subfolder.name))
    for path, kind, owner in named:
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            yield Item(path, kind, owner, min(status.st_size, 512 * status.st_blocks), last_use(status))


def owners_of(items: Iterable[Item], cases: CaseCollection, config: DataConfig) -> dict[Path, str]:
    """The name of a case that needs it, for each item that one does.

    List the items before the cases, so that those of a case that is added meanwhile are not taken for orphans.
    """
    by_subfolder: dict[str, str] = {}
    by_content: dict[str | None, str] = {}
    for name in cases.names:
        handle, cache = cases.member(name)
        case = handle.open()
        if case is not None:
            by_subfolder[case.fingerprint[:24]] = name
        elif handle.path is not None:
            content = content_of(handle.path, cache)
            by_content[content] = by_subfolder[curated_fingerprint(content, config)[:24]] = name
    owners = {}
    for item in items:  # a curated file has a subfolder for each way in which it has been declared
        owner = by_content.get(_content_behind(item)) if by_content else None
        if owner and item.subfolder == STATES:
            owners[item.path] = owner
        elif owner:
            by_subfolder[item.subfolder] = owner
    return owners | {item.path: by_subfolder[item.subfolder] for item in items if item.subfolder in by_subfolder}


def _content_behind(item: Item) -> str | None:
    """The hash of the curated file that it was made from."""
    entry = read_entry(item.path) if item.kind in ("rows", "state") else None
    return None if entry is None else entry.facts.get("result") or entry.facts.get("provenance", {}).get("content")


def least_recently_used(items: Iterable[Item], most_bytes: float) -> list[Item]:
    """Those that must go, for the rest to fit."""
    newest_first = sorted(items, key=lambda item: item.used, reverse=True)
    totals = itertools.accumulate(item.size for item in newest_first)
    return [item for item, total in zip(newest_first, totals, strict=True) if total > most_bytes]


def remove_items(items: Iterable[Item], with_shelves: bool) -> None:
    """`with_shelves` also removes the subfolders that this empties, which is safe only if no job writes to them."""
    for item in items:
        try:
            item.path.unlink(missing_ok=True)
        except OSError as error:
            raise DataError(f"{item.path}: cannot be removed ({error.strerror}). Ask its owner.") from None
        if with_shelves and item.kind not in (FOLDER, UNFINISHED) and item.subfolder != STATES:
            with contextlib.suppress(OSError):
                item.path.parent.rmdir()
