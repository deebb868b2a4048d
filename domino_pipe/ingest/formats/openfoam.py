"""An OpenFOAM case folder: where its latest solution lies, and what its files state that VTK does not pass on."""

import contextlib
import gzip
import itertools
import math
import mmap
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.source import Patch

_UNITS = {"0 2 -2 0 0": "kinematic", "1 -1 -2 0 0": "pascal", "0 0 0 0 0": "coefficient", "0 1 -1 0 0": "velocity"}
_OWNER_BYTES_PER_CELL = 12  # of binary hexahedra


def is_openfoam_case(folder: Path) -> bool:
    meshes = (folder / "constant/polyMesh", folder / "processor0/constant/polyMesh")
    return (folder / "system/controlDict").is_file() and any(mesh.is_dir() for mesh in meshes)


def case_folder(path: Path) -> Path | None:
    """The case that a folder or a `.foam` file stands for; None for any other file."""
    if path.is_dir():
        return path
    return path.parent if path.suffix.lower() == ".foam" else None


def latest_solution(folder: Path) -> Path:
    """The folder of the latest time: the case's own if that is whole, or else `processor0`'s."""
    homes = [home for home in (folder, folder / "processor0") if (home / "constant/polyMesh").is_dir()]
    times = [entry for home in (*homes, *folder.glob("processors*")) for entry in home.glob("*") if _time(entry) > 0]
    if not times:
        raise DataError(
            f"{folder}: it holds no solution, since it has no time folder after 0. Solve it, or leave it out."
        )
    latest = max(times, key=_time)
    if latest.parent not in homes:
        raise DataError(f"{latest}: the latest time is in OpenFOAM's collated format. Run `reconstructPar` first.")
    if latest.parent != folder:
        for processor in folder.glob("processor[0-9]*"):
            if not (processor / latest.name).is_dir():
                raise DataError(
                    f"{processor}: it lacks the latest time, {latest.name}, so the solver was stopped while writing. "
                    "Remove that time from the other processor folders, or solve on."
                )
    return latest


def solution_files(path: Path) -> list[Path]:
    """The fields of the latest time, for a case folder or its `.foam` file."""
    return list(latest_solution(case_folder(path) or path).iterdir())


def estimate_cells(paths: Sequence[Path]) -> int:
    """From the size of the mesh's `owner` files, for a case folder or its `.foam` file."""
    home = latest_solution(case_folder(paths[0]) or paths[0]).parent
    homes = home.parent.glob("processor[0-9]*") if home.name == "processor0" else [home]
    owners = [path for home in homes for path in home.glob("constant/polyMesh/owner*")]
    return sum(path.stat().st_size for path in owners) // _OWNER_BYTES_PER_CELL


def _time(entry: Path) -> float:
    """0 if this is no time folder."""
    is_time = re.fullmatch(r"[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?", entry.name) and entry.is_dir()
    return float(entry.name) if is_time else 0.0


def patches(folder: Path) -> dict[str, Patch]:
    """By name. A patch that holds the flow still is a wall, whatever type the mesh gives it.

    Raises:
        DataError: The case is axisymmetric, or has regions.
    """
    latest, found = latest_solution(folder), {}
    if any(latest.parent.glob("constant/*/polyMesh")) and not any(map(Path.is_file, latest.iterdir())):
        raise DataError(f"{folder}: its fields lie in regions, which are not supported. Use `foamToVTK -region`.")
    conditions = _boundary_conditions(latest / "U")
    with _text(latest.parent / "constant/polyMesh/boundary") as text:
        entries = re.findall(r"([^\s{}]+)\s*\{([^{}]*nFaces[^{}]*)", bytes(text).decode(errors="replace"))
    for name, entry in entries:
        kind = _value(entry, "type")
        if kind == "wedge" and _value(entry, "nFaces") != "0":
            raise DataError(
                f"{folder}: its patch '{name}' is a wedge, and axisymmetric flows are not supported. Solve it in 3D."
            )
        condition = conditions.get(name, "")
        is_still = _value(condition, "type") == "noSlip" or _fixed_velocity(condition) == (0, 0, 0)
        groups = _value(entry, "inGroups").partition("(")[2].rstrip(")").split()
        found[name] = Patch("wall" if is_still or kind.lower().endswith("wall") else kind, tuple(groups))
    return found


def field_units(folder: Path) -> dict[str, str]:
    """What each field's `dimensions` say. See `Source.units`."""
    units = {}
    for path in filter(Path.is_file, latest_solution(folder).iterdir()):
        with _text(path, 1 << 13) as text:
            found = re.search(rb"\bdimensions\s*\[([-0-9\s]+)\]", text[: 1 << 13])
        if found:
            powers = " ".join(found[1].decode().split()[:5])
            units[path.name.removesuffix(".gz")] = _UNITS.get(powers, f"[{powers}]")
    return {} if units.get("U") == "coefficient" else units  # a case that was solved without dimensions


def inflow(folder: Path) -> dict[str, tuple[float, ...]]:
    """The uniform velocities that the case prescribes away from walls, by where each was found.

    The latest time is asked first, since the solver writes it without macros.
    """
    latest = latest_solution(folder)
    walls = {name for name, patch in patches(folder).items() if patch.type == "wall"}
    homes = [folder] if latest.parent == folder else sorted(folder.glob("processor[0-9]*"))
    for time, places in ((latest.name, homes), ("0", [folder])):
        found = {}
        for home in places:
            for name, condition in _boundary_conditions(home / time / "U").items():
                velocity = _fixed_velocity(condition)
                if any(velocity) and name not in walls:
                    found[f"{time}/U, patch {name}"] = velocity
        if found:
            return found
    with _text(folder / "0/U") as text:
        velocity = _vector(_value(text[: 1 << 13].decode(errors="replace"), "internalField"))
    return {"0/U, internalField": velocity} if any(velocity) else {}


def inflow_velocity(folder: Path) -> tuple[float, ...]:
    """The three components of the one free-stream velocity that the case prescribes.

    Raises:
        DataError: It prescribes none, or several that differ in speed or in direction.
    """
    velocities = inflow(folder)
    fastest = max(velocities.values(), key=lambda velocity: math.hypot(*velocity), default=())
    if not fastest or any(math.dist(other, fastest) > 1e-3 * math.hypot(*fastest) for other in velocities.values()):
        found = listing(f"{list(velocity)} in {place}" for place, velocity in velocities.items()) or "none"
        raise DataError(
            f"{folder}: it prescribes no single uniform inflow ({found}). "
            "Give raw.conditions.inlet_velocity as numbers or as table columns."
        )
    return fastest


def check_wall_values(folder: Path, field: str, names: Collection[str]) -> None:
    """Where a patch stores no values, VTK gives those of the cells beside it, whatever the condition says."""
    path = latest_solution(folder) / field
    for name, condition in _boundary_conditions(path).items():
        kind = _value(condition, "type")
        is_derived = kind in ("fixedGradient", "mixed") and _value(condition, "gradient") != "uniform 0"
        if name in names and is_derived and not _value(condition, "value"):
            raise DataError(
                f"{path}: the patch '{name}' is {kind} and stores no values. Export the case with `foamToVTK`, "
                "which works them out."
            )


@contextlib.contextmanager
def _text(path: Path, enough: int = -1) -> Iterator[Any]:
    """The bytes of a file or of its `.gz`, and none if it is absent. Of a plain one, only those looked at are read."""
    packed = path if path.suffix == ".gz" else path.with_name(f"{path.name}.gz")
    if path != packed and path.is_file() and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            yield text
    elif packed.is_file():
        try:
            with gzip.open(packed) as stream:
                yield stream.read(enough)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{packed}: it is truncated or corrupt ({error}). Copy it again.") from None
    else:
        yield b""


def _boundary_conditions(path: Path) -> dict[str, str]:
    """Each patch's entry in a field's file."""
    with _text(path) as text:
        start = text.rfind(b"boundaryField")
        tail = text[start:].decode("latin-1") if start >= 0 else ""
    # Binary lists may hold any byte, so an entry ends where the next begins, not at a brace.
    sections = re.split(r"\{(?=\s*type\s)", tail)
    return {before[-256:].replace("{", " ").split()[-1]: entry for before, entry in itertools.pairwise(sections)}


def _value(entry: str, key: str) -> str:
    found = re.search(rf"\b{key}\s+([^;]{{1,4096}})", entry)
    return " ".join(found[1].split()) if found else ""


def _fixed_velocity(condition: str) -> tuple[float, ...]:
    is_fixed = _value(condition, "type") == "fixedValue"
    return _vector(_value(condition, "value" if is_fixed else "freestreamValue"))


def _vector(value: str) -> tuple[float, ...]:
    found = re.fullmatch(r"uniform ?\( ?([-+.0-9e]+) ([-+.0-9e]+) ([-+.0-9e]+) ?\)", value)
    return tuple(map(float, found.groups())) if found else ()
