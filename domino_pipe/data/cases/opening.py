"""Finds the cases in a folder and opens them: ours in place, curated ones through a shuffled copy in the cache."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from domino_pipe.cases.case import Case, CaseInfo, natural_key
from domino_pipe.config.coercion import plain
from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.errors import DataError, listing, suggest, warn
from domino_pipe.ingest.checks.declared import with_accepted
from domino_pipe.ingest.checks.physics import reading_faults, reading_notes
from domino_pipe.ingest.formats.physicsnemo.pmsh_folders import is_mesh_folder
from domino_pipe.ingest.importing import import_curated
from domino_pipe.runtime.files import local_path
from domino_pipe.store.description import digest
from domino_pipe.store.groups import is_sealed, open_stored_case, verify
from domino_pipe.store.remote.store import RemoteGroup, RemoteStore, no_such_case
from domino_pipe.store.stores import LocalStore

SUFFIXES = (".zarr", ".npz", ".npy")
STATES = "states"  # the cache's shelf for the hashes of curated files
Place = Path | RemoteGroup  # of one case


def _is_case(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(SUFFIXES) and not name.startswith(".") and not name.endswith("scaling_factors.npy")


def is_single_case(store: Path) -> bool:
    return _is_case(store) and (store.is_file() or (store / "stl_coordinates").is_dir())


def holds_cases(path: Path) -> bool:
    """Whether this is a store, as against raw data, which may keep a few bare arrays in `.npy` files."""
    if is_single_case(path) or not path.is_dir():
        return is_single_case(path)
    by_suffix = {entry.suffix.lower(): entry for entry in path.iterdir() if not entry.name.startswith(".")}
    has_meshes = by_suffix.keys() & {".vtp", ".vtu"} or (".zarr" in by_suffix and is_mesh_folder(by_suffix[".zarr"]))
    return bool(by_suffix.keys() & set(SUFFIXES)) and not has_meshes


def find_cases(store: LocalStore | RemoteStore) -> Mapping[str, Place]:
    """By name, in natural order. A local store is a folder of cases, or one case."""
    if isinstance(store, LocalStore):
        found = _local_cases(store.scratch)
        folder = next(iter(found.values())).parent.resolve()
        return {name: folder / path.name for name, path in found.items()}
    groups = store.groups()
    if not groups:
        raise DataError(f"{store}: it holds no cases. Give the address that `prepare` wrote to.")
    return {name: groups[name] for name in sorted(groups, key=natural_key)}


def _local_cases(store: Path) -> dict[str, Path]:
    if not store.exists():
        raise DataError(
            f"{store}: there is no such folder. Give the folder that `prepare` wrote, or one of curated files."
        )
    paths = [store] if is_single_case(store) or store.is_file() else list(store.iterdir())
    found: dict[str, Path] = {}
    for path in sorted(filter(_is_case, paths), key=lambda path: natural_key(path.stem)):
        if path.stem in found:
            raise DataError(
                f"{store}: both {found[path.stem].name} and {path.name} are the case '{path.stem}'. Remove one."
            )
        found[path.stem] = path
    if not found:
        raise DataError(
            f"{store}: it holds no cases ({listing(SUFFIXES)}). For raw CFD files, run `domino-pipe prepare` first."
        )
    return found


def chosen_cases(found: dict[str, Any], wanted: Iterable[str] | None, store: str) -> dict[str, Any]:
    if wanted is None:
        return found
    names = {wanted} if isinstance(wanted, str) else set(map(str, wanted))
    if absent := sorted(names - found.keys(), key=natural_key):
        raise DataError(f"{store}: it has no case named {listing(absent)}. {suggest(absent[0], found)}")
    if not names:
        raise DataError(f"{store}: the list of cases is empty. Name at least one, or pass None for all.")
    return {name: path for name, path in found.items() if name in names}


def cache_for(store: LocalStore | RemoteStore, config: DataConfig) -> Cache:
    """Beside a local store unless told otherwise, and never inside it. That of a bucket lies in the user's own."""
    chosen = config.cache_dir and local_path(config.cache_dir, "data.cache_dir").expanduser().resolve()
    if isinstance(store, RemoteStore):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "domino_pipe/stores")
        name = f"{store.address.rpartition('/')[2]}-{digest(store.address)[:12]}"
        return Cache(chosen or home.absolute() / name, config.fetched_gb)
    path = store.scratch.resolve()
    if not chosen:
        folder = path.parent if is_single_case(path) else path
        return Cache(folder.with_name(f"{folder.name}.cache"))
    if chosen.is_relative_to(path):
        raise DataError(
            f"{chosen}: the cache would lie inside the store, which must hold only cases. "
            "Choose another data.cache_dir."
        )
    return Cache(chosen)


def refreshed(place: Place) -> Place:
    """After a case was found to have changed."""
    if isinstance(place, Path):
        return place
    group = RemoteStore(place.address).group(place.name)
    if group is None:
        raise no_such_case(place)
    return group


def open_case(place: Place, cache: Cache, config: DataConfig) -> Case:
    if isinstance(place, Path):
        return with_accepted(_open_local(place, cache, config), config.accept)
    case = place.case(cache.fetched)
    if case is None:
        raise no_such_case(place)
    return with_accepted(case, config.accept)


def _open_local(path: Path, cache: Cache, config: DataConfig) -> Case:
    case = open_stored_case(path)
    if case is None:
        return _open_curated(path, cache, config)
    if not is_sealed(case):  # it was copied or touched, so check it once
        _once_per_state(path, cache, case.fingerprint, lambda _: verify(case))
    return case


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


def _once_per_state(path: Path, cache: Cache, shelf: str, work: Callable[[list[Path]], Any]) -> Any:
    """Remembers work on a case's bytes for as long as its files keep their sizes, times and inodes."""
    walked = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    files = sorted(walked) if path.is_dir() else [path]
    state = []
    try:
        for file in files:
            status = file.stat()
            name = str(file.relative_to(path))
            state.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
    except OSError as error:
        raise DataError(
            f"{error.filename}: cannot be read ({error.strerror}). Check that it exists and is readable."
        ) from None
    return cache.entry(shelf, "state", state, lambda _: {"result": work(files)}).facts["result"]


def _content_hash(root: Path, files: list[Path]) -> str:
    found, buffer = xxhash.xxh3_128(), bytearray(1 << 20)
    for file in files:
        try:
            with file.open("rb", buffering=0) as stream:
                found.update(f"{file.relative_to(root)}:{os.fstat(stream.fileno()).st_size}".encode())
                while length := stream.readinto(buffer):
                    found.update(memoryview(buffer)[:length])
        except OSError as error:
            raise DataError(f"{file}: cannot be read ({error.strerror}). Check that it is readable.") from None
    return found.hexdigest()
