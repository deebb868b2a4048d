"""Finds the inflow, the references and the solver's coefficients among the columns of a case's tables."""

import re
from collections.abc import Mapping
from pathlib import Path

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import as_tuple
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.formats.openfoam import inflow_velocity, is_openfoam_case
from domino_pipe.ingest.formats.registry import may_hold
from domino_pipe.ingest.tables.numbers import load_table
from domino_pipe.ingest.tables.units import without_unit
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.files import Cases, files_in

SPEED, DENSITY = "raw.conditions.inlet_velocity", "raw.conditions.air_density"
OPENFOAM_INFLOW = "0/U"
_MOST_TABLES = 30

# Matched against a name's letters and digits, in lower case.
_STREAM = r"(?:inlet|inflow|stream|freestream|wind|inf|infty|ref|in)?"
_VELOCITY = rf"{_STREAM}(?:velocity|vel|u|v){_STREAM}"
_COLUMNS = {
    SPEED: rf"{_STREAM}(velocity|speed){_STREAM}(ms|kmh|mph)?|(mag)?[uv](inf|infty|ref|inlet)",
    DENSITY: r"(air|fluid|freestream)?density|rho(inf|ref)?",
    "forces.area": r"(a|area|s)ref(erence)?|ref(erence)?(a|area|s)|(frontal|planform|wing)area",
    "forces.length": r"mac|meanaerodynamicchord|(l|c|length|chord)ref(erence)?|ref(erence)?(l|length|chord)",
    "forces.cd_column": r"cd|dragcoeff\w*",
    "forces.cl_column": r"cl|liftcoeff\w*",
}
_ANGLES = {"alpha": r"(alpha|aoa|angleofattack|incidence)", "yaw": r"(yaw(angle)?|beta|sideslip(angle)?)"}


def guess_columns(draft: Draft, root: Path, cases: Cases, folder: Path) -> dict[str, str]:
    """Goes by the cases' own tables, and those beside the cases. Returns the columns of `alpha` and `yaw`."""
    own = _own_tables(cases, folder)
    shared = {path: path.name for path in files_in(root, _is_table, depth=1)[:20] if root != folder}
    found: dict[str, tuple[str | list[str], Path, str]] = {}
    angles = {}
    for pattern, path in {pattern: path for path, pattern in reversed((own | shared).items())}.items():
        try:
            header = load_table(path).header
        except DataError:
            continue
        draft.notes.append(f"{path.name} has the columns: {listing(header, 30)}.")
        names = {_column_name(name): _plain(_column_name(name).rpartition(".")[2]) for name in header}
        for angle, form in _ANGLES.items():
            if matching := [name for name, plain in names.items() if re.fullmatch(f"{form}(deg|rad)?", plain)]:
                angles[angle] = matching[0]
        for key, wanted in _COLUMNS.items():
            column = next((name for name, plain in names.items() if re.fullmatch(wanted, plain)), None)
            vector = _vector(names) if key == SPEED else None
            if draft.is_given(key):  # only its table is still to be found
                given = as_tuple(draft.values.get(key, draft.values.get(f"{key}.column")))
                column, vector = next((name for name in given if name in (*names, *header)), None), None
            has_vector = isinstance(found.get(key, [None])[0], list)
            if vector or (column and not has_vector):  # the likeliest table comes last
                found[key] = vector or str(column), path, pattern
    if is_openfoam_case(folder) and not isinstance(found.get(SPEED, [None])[0], list) and _guess_inflow(draft, folder):
        found.pop(SPEED, None)
    if found.get("forces.cl_column", [None] * 2)[1] != found.get("forces.cd_column", [None] * 2)[1]:
        found.pop("forces.cl_column", None)
    tables = {}
    for key, (column_names, path, pattern) in found.items():
        draft.guess(key, column_names, f"{'a column' if isinstance(column_names, str) else 'columns'} of {path.name}.")
        misses = cases.misses(pattern) if path in own else ""
        if key == "forces.cd_column":
            (draft.ask if misses else draft.guess)("forces.table", pattern, f"it holds the solver's Cd.{misses}")
        elif key != "forces.cl_column":
            tables[pattern] = misses.replace(" It ", f" {pattern} ")
    if tables:
        said = f"they hold the columns that are named here.{''.join(tables.values())}"
        (draft.ask if any(tables.values()) else draft.guess)("raw.tables", list(tables), said)
    return angles


def _own_tables(cases: Cases, folder: Path) -> dict[Path, str]:
    """With their patterns: one of each kind, from `folder` or else from the first case that has it."""
    tables: dict[Path, str] = {}
    for case in cases.spread_from(folder):
        known = {path for pattern in tables.values() for path in cases.matches(pattern, case)}
        paths = [path for path in files_in(case, _is_table)[:20] if path not in known]
        tables |= {path: cases.pattern_for(path, case) for path in paths[: _MOST_TABLES - len(tables)]}
    return tables


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".json", ".dat") and not may_hold(path, *PARTS)


def _vector(names: Mapping[str, str]) -> list[str] | None:
    """The three columns of the free stream's components, if the table has them."""
    for form in (rf"({_VELOCITY}){{}}({_STREAM})(?:ms)?", rf"{{}}({_VELOCITY})()(?:ms)?"):
        by_axis = [
            {match.groups(): name for name, plain in names.items() if (match := re.fullmatch(form.format(axis), plain))}
            for axis in "xyz"
        ]
        for stem in by_axis[0]:
            if all(stem in columns for columns in by_axis):
                return [columns[stem] for columns in by_axis]
    return None


def _guess_inflow(draft: Draft, folder: Path) -> bool:
    if draft.is_given(SPEED):
        return False
    try:
        velocity = inflow_velocity(folder)
    except DataError:
        return False
    said = f"each case's own boundary conditions give its speed and direction: {list(velocity)} in {folder.name}."
    draft.guess(SPEED, OPENFOAM_INFLOW, said)
    return True


def _column_name(name: str) -> str:
    """A JSON list or a value with its unit goes by its own key."""
    return re.sub(r"(\.values?)?(\.\d+)?$", "", name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", without_unit(name).lower())
