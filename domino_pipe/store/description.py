"""A stored case's metadata, and the one place where older versions of it are upgraded."""

import dataclasses
import json
from typing import Any, TypedDict

import xxhash

from domino_pipe.cases.case import CaseInfo
from domino_pipe.errors import DataError
from domino_pipe.store.bytes import damaged

FORMAT, FORMAT_VERSION = "domino_pipe.case", 2  # version 2 adds 2-D cases, and only those are written in it
CONVENTIONS = {
    "length": "the source's unit times raw.mesh_scale; metres in every preset",
    "p": "(pressure - reference) / (rho U^2), with no 1/2",
    "tau": "stress on the fluid / (rho U^2)",
    "u, v, w": "velocity / U",
    "nut": "turbulent viscosity / (U L), with L the longest side of the geometry's box",
    "normals": "unit, out of the body, so that the force is -sum((p n + tau) A)",
    "extra fields": "as in the source",
}
_NAMES_ON_DISK = {"geometry_patches": "geometry_parts", "surface_patches": "surface_parts"}


class ArrayEntry(TypedDict):
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int
    checksum: str  # of its chunks' checksums


class Description(TypedDict):
    """The attributes of a case's Zarr group."""

    format: str
    format_version: int
    conventions: dict[str, str]
    case: dict[str, Any]  # a CaseInfo
    arrays: dict[str, ArrayEntry]
    checksum: str  # of `conventions`, `case` and `arrays`


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def describe(info: CaseInfo, arrays: dict[str, ArrayEntry]) -> Description:
    case = {_NAMES_ON_DISK.get(name, name): value for name, value in dataclasses.asdict(info).items()}
    checksum = digest({"conventions": CONVENTIONS, "case": case, "arrays": arrays})
    return Description(
        format=FORMAT,
        format_version=FORMAT_VERSION if "span_axis" in info.geometry else 1,
        conventions=CONVENTIONS,
        case=case,
        arrays=arrays,
        checksum=checksum,
    )


def info_from(description: Description, origin: str) -> CaseInfo:
    """Checks the description, and gives its facts as this release names them."""
    version = description.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{origin}: its format version is {version}, newer than version {FORMAT_VERSION}, "
            "which this release reads. Upgrade domino_pipe."
        )
    content = {key: description.get(key) for key in ("conventions", "case", "arrays")}
    if digest(content) != description.get("checksum"):
        raise damaged(f"{origin}/zarr.json", "the metadata fails its checksum")
    ours = {theirs: name for name, theirs in _NAMES_ON_DISK.items()}
    return CaseInfo(**{ours.get(name, name): value for name, value in description["case"].items()})
