"""Where a store lies: in a folder or in a bucket. `prepare` adds cases to either in the same way."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.errors import DataError
from domino_pipe.runtime.files import abandoned, sweep, writing
from domino_pipe.store.buckets import SCHEMES
from domino_pipe.store.bytes import ByteFolder
from domino_pipe.store.groups import is_sealed, open_stored_case, verify
from domino_pipe.store.local import LocalFolder
from domino_pipe.store.remote import RemoteStore

Address = str | os.PathLike[str]
Addresses = Address | Sequence[Address]


class Store(Protocol):
    """It prints as its address."""

    @property
    def scratch(self) -> Path:
        """The local folder in which cases are built."""

    def address_of(self, name: str) -> str: ...

    def names(self) -> set[str]:
        """A quick look, which may count unfinished cases."""

    def in_use(self) -> AbstractContextManager[None]:
        """Around the adding of cases."""

    def holds(self, name: str) -> bool:
        """Whether anything lies in that case's place."""

    def parts_of(self, name: str) -> list[str]:
        """Even of a damaged case."""

    def whole_case(self, name: str) -> Case | None:
        """None if `prepare` did not write what lies there. Raises DamagedFile."""

    def replacement(self, name: str) -> AbstractContextManager[ByteFolder]:
        """An empty folder, which becomes the case if the block succeeds, and otherwise leaves no trace."""

    def tidy(self, name: str) -> None:
        """Removes what killed writers left of a case that is now whole."""


@dataclass(frozen=True)
class LocalStore:
    """A Store."""

    scratch: Path

    def __str__(self) -> str:
        return str(self.scratch)

    def address_of(self, name: str) -> str:
        return str(self._path(name))

    def names(self) -> set[str]:
        return {path.stem for path in self.scratch.glob("*.zarr")}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        is_new = not self.scratch.exists()
        with writing(self.scratch):
            self.scratch.mkdir(parents=True, exist_ok=True)
        for older in abandoned(self.scratch, "*.old"):  # its writer died between the two renames of a replacement
            with contextlib.suppress(OSError):
                older.rename(older.with_name(older.name[1:].rpartition(".partial-")[0]))
        sweep(self.scratch)
        yield
        with contextlib.suppress(OSError):
            if is_new:
                self.scratch.rmdir()  # if it has stayed empty

    def holds(self, name: str) -> bool:
        return self._path(name).exists()

    def parts_of(self, name: str) -> list[str]:
        return [part for part in PARTS if (self._path(name) / f"{part}_mesh_centers").exists()]

    def whole_case(self, name: str) -> Case | None:
        case = open_stored_case(self._path(name))
        if case is not None and not is_sealed(case):
            verify(case)
        return case

    def replacement(self, name: str) -> AbstractContextManager[ByteFolder]:
        return LocalFolder(self._path(name)).replacement()

    def tidy(self, name: str) -> None:
        sweep(self.scratch, finished=self._path(name).name)

    def _path(self, name: str) -> Path:
        return self.scratch / f"{name}.zarr"


def store_at(address: Address) -> LocalStore | RemoteStore:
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
