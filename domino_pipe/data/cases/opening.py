"""Finds the cases in a folder and opens them: ours in place, curated ones through a shuffled copy in the cache."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from domino_pipe.cases.case import PARTS, Case, CaseInfo, natural_key
from domino_pipe.config.coercion import plain
from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.errors import DataError, listing, warn
from domino_pipe.ingest.checks.declared import with_accepted
from domino_pipe.ingest.checks.physics import reading_faults, reading_notes
from domino_pipe.ingest.formats.registry import folder_format, may_hold
from domino_pipe.ingest.importing import import_curated
from domino_pipe.runtime.files import local_path
from domino_pipe.store.description import digest
from domino_pipe.store.groups import verify
from domino_pipe.store.seal import is_sealed
from domino_pipe.store.stores import SUFFIXES, CaseHandle, Store, is_single_case

STATES = "states"  # the cache's subfolder for what depends on files' states: hashes of curated files, and indexes


def holds_cases(path: Path) -> bool:
    """Whether this is a store, as against raw data, which may keep a few bare arrays in `.npy` files."""
    if is_single_case(path) or not path.is_dir():
        return is_single_case(path)
    by_suffix = {entry.suffix.lower(): entry for entry in path.iterdir() if not entry.name.startswith(".")}
    has_meshes = any(folder_format(own) if key in SUFFIXES else may_hold(own, *PARTS) for key, own in by_suffix.items())
    return bool(by_suffix.keys() & set(SUFFIXES)) and not has_meshes


def find_cases(store: Store) -> dict[str, CaseHandle]:
    """By name, in natural order."""
    found = store.cases()
    if not found:
        raise DataError(
            f"{store}: it holds no cases ({listing(SUFFIXES)}). Give the address that `prepare` wrote to. For raw CFD "
            "files, run `domino-pipe prepare` first."
        )
    return {name: found[name] for name in sorted(found, key=natural_key)}


def cache_for(store: Store, config: DataConfig) -> Cache:
    """By default, it lies beside a local store, and for a bucket in the user's cache folder."""
    chosen = config.cache_dir and local_path(config.cache_dir, "data.cache_dir").expanduser().resolve()
    if store.folder is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "domino_pipe/stores")
        name = f"{str(store).rpartition('/')[2]}-{digest(str(store))[:12]}"
        return Cache(chosen or home.absolute() / name, config.fetched_gb)
    path = store.folder.resolve()
    if not chosen:
        folder = path.parent if is_single_case(path) else path
        return Cache(folder.with_name(f"{folder.name}.cache"))
    if chosen.is_relative_to(path):
        raise DataError(
            f"{chosen}: the cache would lie inside the store, which must hold only cases. "
            "Choose another data.cache_dir."
        )
    return Cache(chosen)


def open_case(handle: CaseHandle, cache: Cache, config: DataConfig) -> Case:
    case = handle.open(cache.blocks)
    if case is None:
        if handle.path is None:
            raise DataError(
                f"{handle}: it is gone, or `prepare` did not write it. Copy curated files to a disk to use them."
            )
        case = _open_curated(handle.path, cache, config)
    elif handle.path is not None and not is_sealed(case):  # it was copied or touched, so check it once
        _once_per_state(handle.path, cache, case.fingerprint, lambda _: verify(case))
    return with_accepted(case, config.accept)


def _open_curated(path: Path, cache: Cache, config: DataConfig) -> Case:
    content = content_of(path, cache)
    fingerprint = curated_fingerprint(content, config)

    def build(writer: EntryWriter) -> dict[str, Any]:
        info = import_curated(path, writer, config.curated, config.drop_invalid_rows)
        info.provenance["content"] = content
        if content_of(path, cache) != content:
            raise DataError(
                f"{path}: it was replaced or changed while it was in use. Wait until it is written, and start again."
            )
        return dataclasses.asdict(info)

    entry = cache.entry(fingerprint, "rows", None, build)
    case = Case(path.stem, str(path), entry.arrays, CaseInfo(**entry.facts), fingerprint)
    for fault in reading_faults(case):
        assert fault.name is not None
        refuse_unless_accepted(fault.name, config.accept, f"{path}: {fault.text}", "data")
    for note in reading_notes(case):
        warn(f"{path}: {note.text}")
    return case


def curated_fingerprint(content: str, config: DataConfig) -> str:
    return digest([content, [plain(config.curated), config.drop_invalid_rows]])


def content_of(path: Path, cache: Cache) -> str:
    """A hash of a curated case's bytes."""
    return _once_per_state(path, cache, STATES, lambda files: _content_hash(path, files))


def _once_per_state(path: Path, cache: Cache, subfolder: str, work: Callable[[list[Path]], Any]) -> Any:
    """Remembers work on a case's bytes for as long as its files keep their sizes, times and inodes."""
    walked = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    files = sorted(walked) if path.is_dir() else [path]
    state = []
    with _reading(path):
        for file in files:
            status = file.stat()
            name = str(file.relative_to(path))
            state.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
    return cache.entry(subfolder, "state", state, lambda _: {"result": work(files)}).facts["result"]


def _content_hash(root: Path, files: list[Path]) -> str:
    found: Any = xxhash.xxh3_128()
    for file in files:
        with _reading(file), file.open("rb", buffering=0) as stream:
            found.update(f"{file.relative_to(root)}:{os.fstat(stream.fileno()).st_size}".encode())
            hashlib.file_digest(stream, lambda: found)
    return found.hexdigest()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot be read ({error.strerror}). Check that it exists and is readable."
        raise DataError(f"{error.filename or path}: {cause}") from None
