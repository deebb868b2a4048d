"""Guesses a config for unknown raw data, from the files and fields of one case."""

import re
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import natural_key
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.formats.headers import array_widths
from domino_pipe.ingest.formats.openfoam import is_openfoam_case
from domino_pipe.ingest.formats.registry import read_contents
from domino_pipe.ingest.layout import NOT_CASES, joined_name, joined_suffix
from domino_pipe.ingest.tables import load_table

_MESH_SUFFIXES = (".pvtp", ".pvtu", ".vtm", ".vtp", ".vtu", ".vtk", ".case", ".cgns")
_SMALL_ENOUGH_TO_READ = 1 << 30
_GUESSES = {
    "pressure": (1, r"p(mean\w*|avg)?|(static_?)?pressure\w*|cp(avg|mean\w*)?"),
    "wall_shear": (3, r"wall_?shear\w*|tau\w*|wss\w*|cf[xyz]?(avg)?"),
    "velocity": (3, r"u(mean\w*|avg)?|velocity\w*"),
    "turbulent_viscosity": (1, r"nut(mean\w*|avg)?"),
}
_NOT_THE_BODY = r"inlet|outlet|ground|floor|road|side|top|roof|sym|tunnel|front.*back|(lower|upper)wall|proc|far"


def starter_config(root: Path) -> tuple[dict[str, Any], list[str]]:
    """The config's values, and notes on what was found and what must be checked."""
    folders = sorted(
        (path for path in root.iterdir() if path.is_dir() and path.name not in NOT_CASES and path.name[0] != "."),
        key=lambda path: natural_key(path.name),
    )
    folders = [folder for folder in ([root] if is_openfoam_case(root) else folders) if _meshes(folder)] or [
        root
    ] * bool(_meshes(root))
    if not folders:
        raise DataError(
            f"{root}: it holds no cases: no folder with {listing(_MESH_SUFFIXES)} files or an OpenFOAM solution. "
            "Give the folder of runs."
        )
    raw: dict[str, Any] = {"surface": None, "volume": None}
    notes, faults = [], []
    for folder in folders[:8]:  # the first may lack a part
        for path in _meshes(folder):
            try:
                notes += _learn_from(path, raw) if None in (raw["surface"], raw["volume"]) else []
            except DataError as error:
                faults.append(error)
    if raw["surface"] is None and raw["volume"] is None and faults:
        raise faults[0]
    folder = folders[0]
    if shapes := sorted(
        (path for path in folder.iterdir() if path.suffix.lower() in (".stl", ".obj") and path.name[0] != "."),
        key=lambda path: len(path.name),
    ):
        raw["geometry"] = _pattern(shapes[0], folder)
    raw |= {
        "pressure_units": "coefficient" if str(raw.get("pressure")).lower().startswith("cp") else "kinematic",
        "conditions": {"inlet_velocity": 1.0},
    }
    forces: dict[str, Any] = {"area": None}
    for path in sorted({*folder.glob("[!.]*.csv"), *root.glob("[!.]*.csv")}, key=lambda path: len(path.name)):
        try:
            header = load_table(path).header
        except DataError:
            continue
        notes.append(f"{path.name} has the columns: {listing(header, 30)}")
        if speed := next(
            (
                name
                for name in header
                if re.fullmatch(r"(inlet|stream|free.?stream)?.?(velocity|speed)|u.?inf", name, re.I)
            ),
            None,
        ):
            raw |= {"tables": _pattern(path, folder), "conditions": {"inlet_velocity": speed}}
        if "cd" in map(str.lower, header):
            forces.setdefault("table", _pattern(path, folder))
    if "tables" not in raw:
        notes.append("SET conditions.inlet_velocity: no table gives it, and 1.0 stands in")
    notes.append(
        "check pressure_units (kinematic, pascal or coefficient), and set forces.area (null: each body's frontal area)"
    )
    return {"raw": raw, "forces": forces}, notes


def _meshes(folder: Path) -> list[Path]:
    if is_openfoam_case(folder):
        return [folder]
    found = [path for path in folder.iterdir() if joined_suffix(path) in _MESH_SUFFIXES and path.name[0] != "."]
    return sorted(found, key=lambda path: (_MESH_SUFFIXES.index(joined_suffix(path)), path.name))


def _pattern(path: Path, folder: Path) -> str:
    number = re.search(r"[0-9]+$", folder.resolve().name)
    name = joined_name(path.name).replace(folder.resolve().name, "{case}")
    return re.sub(rf"(?<![0-9]){number[0]}(?![0-9])", "{n}", name) if number else name


def _learn_from(path: Path, raw: dict[str, Any]) -> list[str]:
    """Fills in the roles that this file can play and that are still open."""
    if path.suffix == ".part" or (path.suffix == ".vtu" and path.stat().st_size > _SMALL_ENOUGH_TO_READ):
        found, patches = {"volume": array_widths(path)}, list[str]()
    else:
        held = read_contents(path)
        found, patches = held.arrays, list(held.patches)
    notes = []
    for role, widths in found.items():
        if raw[role] is not None or not widths:
            continue
        raw[role] = f"*.{'vtp' if role == 'surface' else 'vtu'}" if path.is_dir() else _pattern(path, path.parent)
        notes.append(
            f"{path.name} has the {role} fields: {listing((f'{name} ({width})' for name, width in widths.items()), 40)}"
        )
        keys = (
            {"pressure": "pressure", "wall_shear": "wall_shear"}
            if role == "surface"
            else {"velocity": "velocity", "volume_pressure": "pressure", "turbulent_viscosity": "turbulent_viscosity"}
        )
        for key, kind in keys.items():
            guess = _guess(widths, *_GUESSES[kind])
            raw |= {key: guess} if guess or key in ("wall_shear", "turbulent_viscosity") else {}
        if role == "surface" and len(patches) > 1:
            raw["patches"] = [name for name in patches if not re.search(_NOT_THE_BODY, name, re.I)] or patches
            notes.append(f"check that `patches` names the body alone, from: {listing(patches, 60)}")
    return notes


def _guess(widths: dict[str, int], width: int, pattern: str) -> str | list[str] | None:
    """Time averages win over snapshots."""
    named = [name for name in widths if re.fullmatch(pattern, name, re.I) and "prime" not in name.lower()]
    named.sort(key=lambda name: (name.lower().startswith("cp"), not re.search("mean|av", name, re.I), name))
    scalars = [name for name in named if widths[name] == 1]
    return next(
        (name for name in named if widths[name] == width), scalars[:3] if width == 3 and len(scalars) >= 3 else None
    )
