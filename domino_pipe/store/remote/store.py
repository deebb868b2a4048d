"""A store in a bucket. It has the files of a local one, and a case is there once its `zarr.json` is.

There is no rename, so that goes up last. A case that replaces another first goes up whole under `.replacing/`, and is
read from there for as long as the one in its proper place is incomplete. Writers take turns at each case.
"""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import Case
from domino_pipe.errors import DataError, listing, warn
from domino_pipe.runtime.files import remove_stale_temporaries, temporary_beside, writing
from domino_pipe.runtime.scratch import private_folder
from domino_pipe.store.bytes import damaged
from domino_pipe.store.claims import case_claim
from domino_pipe.store.groups import case_in
from domino_pipe.store.incomplete import METADATA, OUR_KEY, check_is_complete, parts_among
from domino_pipe.store.local import LocalFolder, Turn
from domino_pipe.store.remote.block_cache import BlockCache
from domino_pipe.store.remote.buckets import bucket_at, forget_buckets
from domino_pipe.store.remote.file import REQUESTS_AT_ONCE, CachedRemoteFile, RemoteFile
from domino_pipe.store.shards import shard_name

_REPLACING, _CLAIMS = ".replacing", ".claims"
_SCRATCH_REMEDY = "A case is built there before it is uploaded. Point TMPDIR at a larger disk."
_UPLOADS_AT_ONCE, _COPIED_BYTES = 4, 1 << 24


@dataclasses.dataclass(frozen=True)
class RemoteCase:
    """A CaseHandle. It holds the case's metadata as it was when the store was listed."""

    store: str
    name: str
    folder: str  # its proper place in the store, or its spare one
    metadata: bytes
    path = None

    def __str__(self) -> str:
        return f"{self.store}/{self.name}.zarr"

    def open(self, blocks: BlockCache | None = None) -> Case | None:
        def open_shard(key: str, size: int, checksum: str) -> RemoteFile:
            return RemoteFile(self.store, f"{self.folder}/{key}", size, checksum)

        case = case_in(self.metadata, self.name, str(self), open_shard)
        if case is not None and blocks is not None:
            case.arrays = {
                key: CachedRemoteFile.under(own, blocks, case.fingerprint) for key, own in case.arrays.items()
            }
        return case

    def refreshed(self) -> "RemoteCase":
        gone = dataclasses.replace(self, metadata=b"{}")  # which opens as None
        return RemoteStore(self.store).find(self.name) or gone


@dataclasses.dataclass(frozen=True)
class RemoteStore:
    """A WritableStore."""

    address: str
    folder = None

    def __post_init__(self) -> None:
        forget_buckets()

    def __str__(self) -> str:
        return self.address

    @property
    def scratch(self) -> Path:
        return Path(private_folder("uploads"))

    def cases(self) -> dict[str, RemoteCase]:
        folders = bucket_at(self.address).folders()
        folders += bucket_at(self.address).folders(_REPLACING) if _REPLACING in folders else []
        names = list(dict.fromkeys(own.removesuffix(".zarr") for own in folders if re.fullmatch(r"[^.].*\.zarr", own)))
        found = dict(zip(names, _in_parallel(self.find, names, REQUESTS_AT_ONCE * 2), strict=True))
        if unfinished := [name for name, handle in found.items() if handle is None]:
            warn(f"{self}: left out {listing(unfinished)}, of which no upload is complete. Let `prepare` finish.")
        return {name: handle for name, handle in found.items() if handle is not None}

    def find(self, name: str) -> RemoteCase | None:
        proper, spare = _folders(name)
        for folder in (proper, spare, proper):  # a replacement may end between two requests
            if reply := bucket_at(self.address).get(f"{folder}/{METADATA}"):
                return RemoteCase(self.address, name, folder, reply.content)
        return None

    def address_of(self, name: str) -> str:
        return f"{self.address}/{name}.zarr"

    def names(self) -> set[str]:
        return {folder.removesuffix(".zarr") for folder in bucket_at(self.address).folders()}

    @contextlib.contextmanager
    def in_use(self, names: list[str]) -> Iterator[None]:
        remove_stale_temporaries(self.scratch)
        yield
        spares = {folder.removesuffix(".zarr") for folder in bucket_at(self.address).folders(_REPLACING)}
        for name in sorted(spares.intersection(names)):
            with case_claim(self, name):
                self._recover(name)

    def holds(self, name: str) -> bool:
        """What a killed upload left does not count."""
        return self.find(name) is not None or not all(map(OUR_KEY.fullmatch, self._sizes(_folders(name)[0])))

    def parts_of(self, name: str) -> list[str]:
        return parts_among([key for folder in _folders(name) for key in self._sizes(folder)])

    def whole_case(self, name: str) -> Case | None:
        handle = self.find(name)
        case = handle.open() if handle else None
        if handle and case:
            sizes = self._sizes(handle.folder)
            check_is_complete(str(handle), {*sizes, METADATA}, lambda _: handle.metadata)
            for array_name, array in case.arrays.items():
                if sizes.get(shard_name(array_name, array.shape)) != array.file.length:
                    raise damaged(array.file.path, f"the chunks of '{array_name}' are missing or truncated")
        return case

    @contextlib.contextmanager
    def replacement(self, name: str, turn: Turn) -> Iterator[LocalFolder]:
        with temporary_beside(self.scratch / name) as folder:
            with writing(folder, _SCRATCH_REMEDY):
                folder.mkdir(parents=True)
                yield LocalFolder(folder, is_durable=False)
            with turn(folder):
                self._recover(name)
                proper, spare = _folders(name)
                is_replacing = self.find(name) is not None
                if is_replacing:
                    self._upload(folder, spare)
                self._upload(folder, proper)
                if is_replacing:
                    self._delete(spare, self._sizes(spare))

    def claims(self) -> dict[str, float]:
        return {key: own["last_modified"].timestamp() for key, own in bucket_at(self.address).objects(_CLAIMS).items()}

    def read_claim(self, name: str) -> bytes:
        reply = bucket_at(self.address).get(f"{_CLAIMS}/{name}")
        return reply.content if reply else b""

    def write_claim(self, name: str, content: bytes) -> None:
        bucket_at(self.address).put_bytes(f"{_CLAIMS}/{name}", content)

    def remove_claim(self, name: str) -> None:
        bucket_at(self.address).delete(f"{_CLAIMS}/{name}")

    def _recover(self, name: str) -> None:
        """Finishes or undoes a replacement that was cut short."""
        proper, spare = _folders(name)
        sizes = self._sizes(spare)
        handle = self.find(name) if METADATA in sizes else None
        if handle is not None and handle.folder == spare:
            with temporary_beside(self.scratch / name) as folder:
                for key, size in sizes.items():
                    self._download(f"{spare}/{key}", size, folder / key)
                self._upload(folder, proper)
        self._delete(spare, sizes)

    def _upload(self, source: Path, folder: str) -> None:
        bucket = bucket_at(self.address)
        files = {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}
        metadata = files.pop(METADATA)
        arrays = json.loads(metadata.read_bytes())["attributes"]["arrays"]
        tags = {shard_name(name, entry["shape"]): entry["checksum"] for name, entry in arrays.items()}
        self._delete(folder, self._sizes(folder).keys() - files.keys())
        _in_parallel(lambda key: bucket.put(f"{folder}/{key}", files[key], tags.get(key)), files, _UPLOADS_AT_ONCE)
        arrived = self._sizes(folder)
        if lost := [key for key, file in files.items() if arrived.get(key) != file.stat().st_size]:
            raise DataError(
                f"{self}/{folder}: the bucket does not hold what was just uploaded ({listing(lost, 3)}). Check that "
                "nothing else deletes objects there, and run again."
            )
        bucket.put(f"{folder}/{METADATA}", metadata)

    def _download(self, key: str, size: int, target: Path) -> None:
        source = RemoteFile(self.address, key, size, tag=None)
        with writing(target, _SCRATCH_REMEDY):
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                for start in range(0, size, _COPIED_BYTES):
                    file.write(source.reply(start, min(start + _COPIED_BYTES, size)).content)

    def _delete(self, folder: str, keys: Iterable[str]) -> None:
        """The metadata goes first, so that the case is never there in part."""
        for key in sorted(filter(OUR_KEY.fullmatch, keys), key=lambda key: key != METADATA):
            bucket_at(self.address).delete(f"{folder}/{key}")

    def _sizes(self, folder: str) -> dict[str, int]:
        return {key: own["size"] for key, own in bucket_at(self.address).objects(folder).items()}


def _folders(name: str) -> tuple[str, str]:
    """A case's proper place, and its spare one."""
    return f"{name}.zarr", f"{_REPLACING}/{name}.zarr"


def _in_parallel(request: Callable[[str], Any], keys: Iterable[str], count: int) -> list[Any]:
    with ThreadPoolExecutor(count, "domino-request") as pool:
        return list(pool.map(request, keys))
