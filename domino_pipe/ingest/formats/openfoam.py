"""An OpenFOAM case folder: whether it is one, and where its latest solution lies."""

import re
from pathlib import Path

from domino_pipe.errors import DataError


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
        for piece in folder.glob("processor[0-9]*"):
            if not (piece / latest.name).is_dir():
                raise DataError(
                    f"{piece}: it lacks the latest time, {latest.name}, so the solver was stopped while writing. "
                    "Remove that time from the other processor folders, or solve on."
                )
    return latest


def _time(entry: Path) -> float:
    """0 if this is no time folder."""
    is_time = re.fullmatch(r"[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?", entry.name) and entry.is_dir()
    return float(entry.name) if is_time else 0.0
