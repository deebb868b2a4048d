"""Drafts a config for unknown raw data: first its files, patches and tables, then what its numbers mean."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import PARTS, natural_key
from domino_pipe.config.schema import RawConfig
from domino_pipe.config.syntax import parse_overrides
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.formats.headers import array_widths
from domino_pipe.ingest.formats.openfoam import is_openfoam_case
from domino_pipe.ingest.formats.pmsh_folders import is_mesh_folder
from domino_pipe.ingest.formats.registry import read_contents, read_source
from domino_pipe.ingest.layout import NOT_CASES
from domino_pipe.ingest.left_out import keys_for_a_file_per_case
from domino_pipe.ingest.patches import NOT_THE_BODY, short_name
from domino_pipe.ingest.patterns import FileFinder, joined_name, joined_suffix, last_number, matching
from domino_pipe.ingest.source import Contents, Request
from domino_pipe.ingest.table_units import without_unit
from domino_pipe.ingest.tables import load_table
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.field_names import find_field, guess_surface_fields, guess_volume_fields
from domino_pipe.inspection.physics import DENSITY, SPEED, guess_physics

_MESHES = (
    *(".pvtp", ".pvtu", ".vtm", ".pvd", ".vtp", ".vtu", ".vtk", ".case", ".encas", ".cgns"),
    *(".pdmsh", ".pmsh", ".zarr"),
)
_SHAPES = (".stl", ".obj")
_TABLES = (".csv", ".json", ".dat")
_SMALL_ENOUGH_TO_READ = 1 << 30
_COLUMNS = {
    SPEED: r"(inlet|inflow|stream|freestream|wind)?(velocity|speed)(inf|inlet)?(ms|kmh|mph)?|(mag)?[uv](inf|infty|ref)",
    DENSITY: r"(air|fluid|freestream)?density|rho(inf|ref)?",
    "forces.area": r"a(rea)?ref|ref(erence)?area",
    "forces.cd_column": r"cd|dragcoeff\w*",
    "forces.cl_column": r"cl|liftcoeff\w*",
}


def starter_config(root: Path, overrides: Sequence[str]) -> Draft:
    """The overrides stand, and the rest is guessed around them. Raises DataError if there is no case to go by."""
    draft = Draft(parse_overrides(overrides))
    draft.ask(SPEED, 1.0, "the free-stream speed, as a number or a table's column. Nothing here gives it.")
    draft.ask("forces.area", None, "the reference area. With null, each body's own frontal area serves.")
    kinds = RawConfig(surface=("*.vtp", "*.vtk"))
    flat_keys = {} if is_openfoam_case(root) else keys_for_a_file_per_case(root, kinds)
    if flat_keys:
        for key, value in flat_keys.items():
            draft.guess(f"raw.{key}", value, "each kind of file lies in one folder for all cases.")
        folders, shapes = [root], list(filter(None, [flat_keys["geometry"]]))
        found = {part: matching(root, flat_keys[part]) for part in PARTS}
        held = {part: (paths[0], _contents(paths[0])) for part, paths in found.items() if paths}
    else:
        folders = _case_folders(root)
        held = _guess_meshes(draft, folders)
        shapes = [_pattern(path, folders[0]) for path in _files(folders[0], _SHAPES)]
        shapes = [] if is_openfoam_case(folders[0]) else shapes  # its mesh tools leave OBJs about
    if "surface" in held:
        guess_surface_fields(draft, held["surface"][1].arrays.get("surface", {}))
        _guess_patches(draft, *held["surface"])
    if "volume" in held:
        guess_volume_fields(draft, held["volume"][1].arrays.get("volume", {}))
    _, contents = next(iter(held.values()))
    _guess_inflow(draft, contents)
    _guess_tables(draft, root, folders[0])
    guess_physics(draft, root, shapes, contents)
    return draft


def _files(folder: Path, suffixes: Sequence[str], depth: int = 4) -> list[Path]:
    """The likeliest first: near the top, and not named like a part of the tunnel or a cut through the flow."""
    found = []
    for parent, folders, names in os.walk(folder):
        steps = len(Path(parent).relative_to(folder).parts)
        wanted = [name for name in folders if name not in NOT_CASES and not name.startswith((".", "processor"))]
        meshes = [name for name in wanted if is_mesh_folder(Path(parent, name))]
        folders[:] = [name for name in wanted if name not in meshes] if steps + 1 < depth else []
        names += meshes
        found += [Path(parent, name) for name in names if name[0] != "." and joined_suffix(Path(name)) in suffixes]

    def rank(path: Path) -> tuple[bool, int, int, int, str]:
        is_aside = bool(NOT_THE_BODY.search(str(path.relative_to(folder))))
        return is_aside, len(path.parts), suffixes.index(joined_suffix(path)), len(path.name), str(path)

    return sorted(found, key=rank)


def _meshes(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return [folder] if is_openfoam_case(folder) else _files(folder, _MESHES)
    return []


def _case_folders(root: Path) -> list[Path]:
    """The first few, since one may lack a part."""
    folders: list[Path] = []
    for name in [] if is_openfoam_case(root) else sorted(FileFinder().entries(root), key=natural_key):
        if len(folders) < 8 and name not in NOT_CASES and _meshes(root / name):
            folders.append(root / name)
    if len(folders) < 2 and (is_openfoam_case(root) or _files(root, _MESHES, depth=1)):
        return [root]
    if not folders:
        raise DataError(
            f"{root}: it holds no cases: no folder with {listing(_MESHES, 14)} files or an OpenFOAM solution. "
            "Give the folder of runs."
        )
    return folders


def _pattern(path: Path, folder: Path) -> str:
    """The file's path in the case's folder, with the case's name and number and any time left open."""
    case = folder.resolve().name
    steps = ["*" if re.fullmatch(r"[0-9.]+", step) else step for step in path.parent.relative_to(folder).parts]
    pattern = "/".join([*steps, joined_name(path.name)]).replace("[", "[[]")
    pattern = re.sub(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", "{case}", pattern)
    return re.sub(rf"(?<![0-9]){last_number(case)}(?![0-9])", "{n}", pattern) if last_number(case) else pattern


def _contents(path: Path) -> Contents:
    if path.suffix == ".part" or (path.suffix == ".vtu" and path.stat().st_size > _SMALL_ENOUGH_TO_READ):
        return Contents({"volume": array_widths(path)}, {}, {}, {})
    return read_contents(path)


def _guess_meshes(draft: Draft, folders: list[Path]) -> dict[str, tuple[Path, Contents]]:
    """For each part, the first file that holds it with a pressure, or else with any array."""
    held: dict[str, tuple[Path, Contents]] = {}
    missing, faults = set(PARTS), []
    for part in PARTS:
        draft.guess(f"raw.{part}", None, f"no file holds {part} cells with fields.")
    candidates = {path: folder for folder in folders for path in _meshes(folder)[:12]}
    for path, folder in candidates.items():
        try:
            contents = _contents(path)
        except DataError as error:
            faults.append(error)
            continue
        for part in (part for part in PARTS if part in missing and contents.arrays.get(part)):
            if find_field(contents.arrays[part], "pressure") or find_field(contents.arrays[part], "cp"):
                missing.remove(part)
            elif part in held:
                continue
            held[part] = path, contents
            if is_openfoam_case(path):
                draft.guess(
                    f"raw.{part}", getattr(RawConfig, part), "where this matches nothing, OpenFOAM's own files serve."
                )
            else:
                draft.guess(f"raw.{part}", _pattern(path, folder), f"{path.name} holds {part} cells.")
        if not missing:
            break
    if not held:
        raise faults[0] if faults else DataError(f"{folders[0]}: its meshes hold no fields. Export the solution.")
    return {part: held[part] for part in PARTS if part in held}


def _guess_patches(draft: Draft, path: Path, contents: Contents) -> None:
    """The body's patches are walls that do not reach across the domain."""
    patches = contents.patches
    if len(patches) < 2:
        return
    blocks = read_source(path, Request({"surface": ()})).blocks
    points = {short_name(block.name): block.polygons.points for block in blocks if block.polygons is not None}
    outer = {name for name, patch in patches.items() if patch.type not in ("wall", None) or NOT_THE_BODY.match(name)}
    if outer or "volume" in contents.arrays:
        domain = np.ptp(np.concatenate(list(points.values())), axis=0)
        outer |= {name for name, own in points.items() if (np.ptp(own, axis=0) > 0.9 * domain).any()}
    body = [name for name in patches if name not in outer]
    if not body:
        draft.ask("raw.patches", list(patches), "keep the body's patches alone.")
        return
    for group in patches[body[0]].groups:
        if len(body) > 1 and body == [name for name, patch in patches.items() if group in patch.groups]:
            body = [group]
    others = listing(sorted(outer), 30) or "none"
    draft.guess("raw.patches", body, f"left out, as no walls, by name, or since they span the domain: {others}.")


def _guess_inflow(draft: Draft, contents: Contents) -> None:
    velocities = set(contents.inflow.values())
    if len(velocities) == 1:
        (velocity,) = velocities
        value = max(map(abs, velocity)) if np.count_nonzero(velocity) == 1 else list(velocity)
        draft.guess(SPEED, value, f"{listing(contents.inflow, 2)} of the first case. If cases differ, name a table.")


def _guess_tables(draft: Draft, root: Path, folder: Path) -> None:
    own = {path: _pattern(path, folder) for path in _files(folder, _TABLES)[:20]}
    shared = {path: path.name for path in _files(root, _TABLES, depth=1)[:20]}
    tables, open_keys = [], dict(_COLUMNS)
    for path, pattern in (own | shared).items():
        try:
            header = load_table(path).header
        except DataError:
            continue
        names = {_column_name(name): _plain(_column_name(name).rpartition(".")[2]) for name in header}
        draft.notes.append(f"{path.name} has the columns: {listing(header, 30)}.")
        for key, wanted in list(open_keys.items()):
            column = next((name for name, plain in names.items() if re.fullmatch(wanted, plain)), None)
            if column is None or (key == "forces.cl_column" and draft.values.get("forces.table") != pattern):
                continue
            del open_keys[key]
            draft.guess(key, column, f"a column of {path.name}.")
            if key == "forces.cd_column":
                draft.guess("forces.table", pattern, "it holds the solver's Cd.")
            elif key != "forces.cl_column" and pattern not in tables:
                tables.append(pattern)
    if tables:
        draft.guess("raw.tables", tables, "they hold the columns that are named here.")


def _column_name(name: str) -> str:
    """A JSON list or a value with its unit goes by its own key."""
    return re.sub(r"(\.values?)?(\.\d+)?$", "", name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", without_unit(name).lower())
