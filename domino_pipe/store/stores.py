"""The Store contract, and the store in a folder. `remote/store.py` has the one in a bucket."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from domino_pipe.cases.case import Case
from domino_pipe.errors import DataError
from domino_pipe.runtime.files import place_of, put_back, remove, remove_stale_temporaries, writing
from domino_pipe.store.claims import PREFIX, ClaimFiles, case_claim
from domino_pipe.store.groups import open_stored_case, verify
from domino_pipe.store.incomplete import check_is_complete, parts_among
from domino_pipe.store.local import LocalFile, LocalFolder, Turn
from domino_pipe.store.remote.block_cache import BlockCache
from domino_pipe.store.remote.buckets import SCHEMES
from domino_pipe.store.remote.store import RemoteStore
from domino_pipe.store.seal import is_sealed

Address = str | os.PathLike[str]
Addresses = Address | Sequence[Address]
SUFFIXES = (".zarr", ".npz", ".npy")  # of our cases, and of curated files


class CaseHandle(Protocol):
    """Where one case lies. It is plain data: threads may share it, and it survives a fork and pickling."""

    @property
    def path(self) -> Path | None:
        """Absolute. None in a bucket."""

    def open(self, blocks: BlockCache | None = None) -> Case | None:
        """Reads only the metadata. None if the case is gone, or if `prepare` did not write it.

        The arrays give this version of the case or raise DamagedFile. From a bucket, they read through `blocks`.
        """

    def refreshed(self) -> "CaseHandle":
        """A handle on what lies there now, for a case that was found to have changed."""


class Store(Protocol):
    """Cases to open. It prints as its address, and holds nothing else, so it is as safe to share as a CaseHandle."""

    @property
    def folder(self) -> Path | None:
        """None for a bucket."""

    def cases(self) -> Mapping[str, CaseHandle]:
        """By name. Cases that are still being written are left out."""


class WritableStore(Store, ClaimFiles, Protocol):
    """What `prepare` needs besides. Any number of threads and jobs may use it at once, if they hold claims."""

    @property
    def scratch(self) -> Path:
        """The local folder in which cases are built."""

    def address_of(self, name: str) -> str: ...

    def names(self) -> set[str]:
        """A quick look, which may count unfinished cases."""

    def in_use(self, names: list[str]) -> AbstractContextManager[None]:
        """Around the adding of those cases. It clears up after killed writers."""

    def holds(self, name: str) -> bool:
        """Whether anything lies in that case's place."""

    def parts_of(self, name: str) -> list[str]:
        """Even of a damaged case."""

    def whole_case(self, name: str) -> Case | None:
        """None if `prepare` did not write what lies there. Raises DamagedFile, or its kind IncompleteCase."""

    def replacement(self, name: str, turn: Turn) -> AbstractContextManager[LocalFolder]:
        """An empty folder, which becomes the case if the block succeeds, and otherwise leaves no trace.

        `turn` must hold the case's claim.
        """


class LocalCase(NamedTuple):
    """A CaseHandle."""

    path: Path

    def open(self, blocks: BlockCache | None = None) -> Case | None:
        return open_stored_case(self.path)

    def refreshed(self) -> "LocalCase":
        return self


@dataclass(frozen=True)
class LocalStore:
    """A WritableStore. To read, `folder` may also be a single case."""

    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def scratch(self) -> Path:
        return self.folder

    def cases(self) -> dict[str, LocalCase]:
        if not self.folder.exists():
            raise DataError(
                f"{self}: there is no such folder. Give the folder that `prepare` wrote, or one of curated files."
            )
        is_single = is_single_case(self.folder) or self.folder.is_file()
        parent = (self.folder.parent if is_single else self.folder).resolve()
        found: dict[str, LocalCase] = {}
        for path in filter(_is_case, [self.folder] if is_single else self.folder.iterdir()):
            if path.stem in found:
                raise DataError(
                    f"{self}: both {found[path.stem].path.name} and {path.name} are the case '{path.stem}'. Remove one."
                )
            found[path.stem] = LocalCase(parent / path.name)
        return found

    def address_of(self, name: str) -> str:
        return str(self._path(name))

    def names(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.zarr")}

    @contextlib.contextmanager
    def in_use(self, names: list[str]) -> Iterator[None]:
        is_new = not self.folder.exists()
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        for older in self.folder.glob(".*.zarr.partial-*.old"):
            if not place_of(older).exists():  # its writer, on any host, may have died between its two renames
                with case_claim(self, place_of(older).stem):
                    put_back(older)
        remove_stale_temporaries(self.folder)
        yield
        remove_stale_temporaries(self.folder)
        with contextlib.suppress(OSError):
            if is_new:
                self.folder.rmdir()  # if it has stayed empty

    def holds(self, name: str) -> bool:
        return self._path(name).exists()

    def parts_of(self, name: str) -> list[str]:
        return parts_among(_files_below(self._path(name))) if self._path(name).is_dir() else []

    def whole_case(self, name: str) -> Case | None:
        return whole_case_in(self._path(name))

    def replacement(self, name: str, turn: Turn) -> AbstractContextManager[LocalFolder]:
        return LocalFolder(self._path(name)).replacement(turn)

    def claims(self) -> dict[str, float]:
        found = {}
        for path in self.folder.glob(f"{PREFIX}*"):
            with contextlib.suppress(FileNotFoundError):
                found[path.name] = path.stat().st_mtime
        return found

    def read_claim(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError:
            return b""

    def write_claim(self, name: str, content: bytes) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            LocalFile(str(self.folder / name)).write(0, [content])  # in place, so that no listing can miss it

    def remove_claim(self, name: str) -> None:
        remove(self.folder / name)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.zarr"


def _is_case(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(SUFFIXES) and not name.startswith(".") and not name.endswith("scaling_factors.npy")


def is_single_case(path: Path) -> bool:
    return _is_case(path) and (path.is_file() or (path / "stl_coordinates").is_dir())


def whole_case_in(folder: Path) -> Case | None:
    """None if `prepare` did not write it. Raises DamagedFile."""
    if folder.is_dir():
        check_is_complete(str(folder), _files_below(folder), lambda key: (folder / key).read_bytes())
    case = open_stored_case(folder)
    if case is not None and not is_sealed(case):
        verify(case)
    return case


def _files_below(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:  # a folder that cannot be listed must not pass for an empty one
        raise error

    start = len(str(folder)) + 1
    walked = os.walk(folder, onerror=fail, followlinks=True)
    return [f"{parent}/{name}"[start:] for parent, _, names in walked for name in names]


def store_at(address: Address) -> WritableStore:
    """A Path has lost one of the two slashes of a URL, and is taken too."""
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+):/+([^/]*)(.*)", os.fspath(address), re.DOTALL)
    if url is None:
        return LocalStore(Path(address))
    scheme, bucket, folder = url[1].lower(), url[2], url[3].rstrip("/")
    if scheme not in SCHEMES:
        raise DataError(
            f"{scheme}://: a store cannot lie at such an address. Give a path on a local or mounted disk, or an "
            f"address at {', '.join(f'{known}://' for known in SCHEMES)}."
        )
    if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"[?#]", folder):  # it may hold a secret, so it is not shown
        raise DataError(
            f"{scheme}://: this address is not of the form {scheme}://BUCKET/FOLDER. Give that, and put keys and "
            "options into the environment."
        )
    return RemoteStore(f"{scheme}://{bucket}{folder}")
