"""A raw case's flow conditions and force references, from the config and from tables."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from domino_pipe.cases.angles import ANGLES, LARGEST_ANGLE, body_axes, velocity_at
from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.forces import MEASURED_AREAS, force_reference
from domino_pipe.cases.units import check_conditions, source_units
from domino_pipe.config.schema import Condition, Config, ForcesConfig, as_tuple
from domino_pipe.errors import ConfigError, DataError, listing, suggest
from domino_pipe.ingest.discovery.layout import RawCase
from domino_pipe.ingest.formats.openfoam import inflow_velocity, is_openfoam_case
from domino_pipe.ingest.tables.numbers import load_table
from domino_pipe.ingest.tables.rows import WantedCase

# Numbers that our own formulas use, and so must be in known units. Any other condition is taken as written.
_QUANTITIES = {"inlet_velocity": "speed", "air_density": "density"}
_OPENFOAM_SPEED = "0/U"  # in place of a column
_SAME_DIRECTION = 1e-3  # radians


def check_conditions_are_declared(config: Config) -> None:
    raw = config.raw
    needed = ["inlet_velocity"]
    if "pascal" in (raw.pressure_units, raw.volume_pressure_units):
        needed.append("air_density")
    for name in needed:
        if name not in raw.full_conditions():
            raise ConfigError(
                f"raw.conditions.{name}: it is not set, and the fields are scaled by it. Give a number or a table "
                "column, or choose a preset with --config. The conditions are now: "
                f"{listing(raw.conditions) or 'none'}."
            )


def read_case_info(case: RawCase, config: Config, span_axis: int | None = None) -> CaseInfo:
    """The case's conditions, force references and the solver's own coefficients. A 2-D case's lie in its plane.

    Raises:
        DataError: A table lacks a value, or the value is ambiguous.
    """
    if span_axis is not None:
        config = replace(config, forces=_lifting_in_plane(config, span_axis))
    info, tables = CaseInfo(source_units=source_units(config.raw)), case.matches.get("tables", [])
    info.force_reference = force_reference(config.forces)
    for name, condition in config.raw.full_conditions().items():
        values = list(as_tuple(condition.value))
        if condition.speed:
            downstream = condition.downstream or config.forces.drag_direction or (1, 0, 0)
            axes = body_axes(downstream, config.forces.lift_direction)
            values, info.force_reference["downstream"] = _turned(condition, axes, case, config), axes[0].tolist()
        for column in as_tuple(condition.column):
            values += _look_up(case, tables, column, config, f"raw.conditions.{name}", _QUANTITIES.get(name))
        if name == "inlet_velocity" and len(values) == 1 and is_openfoam_case(case.folder):
            values = _in_stated_direction(values[0], case.folder, config.forces)
        info.conditions[name] = values
        info.references[name] = _references(condition, len(values))
    check_conditions(info.conditions, listing(tables) or str(case.folder))
    if span_axis is not None:
        _check_is_in_plane(info, span_axis, case.folder)

    for size in ("area", "length"):
        column = info.force_reference[size]
        if not isinstance(column, str):
            continue
        is_measured = size == "area" and column in MEASURED_AREAS
        if is_measured and not _has_column(tables, column):
            continue
        found = _look_up(case, tables, column, config, f"forces.{size}", size)
        if len(found) > 1 or not 0 < found[0] < math.inf:
            raise DataError(
                f"{listing(tables)}: '{column}' of '{case.name}' is {listing(found)}. "
                f"Give one reference {size} above zero."
            )
        info.force_reference[size] = found[0]
    _add_solver_coefficients(info, case, config)
    return info


def _lifting_in_plane(config: Config, span_axis: int) -> ForcesConfig:
    """A lift along the span, as the default is for z = 0, becomes one along the plane's axis that is not aft."""
    forces, inflow = config.forces, config.raw.full_conditions().get("inlet_velocity")
    if np.abs(forces.lift_direction).argmax() != span_axis:
        return forces
    downstream = (inflow and inflow.downstream) or forces.drag_direction or (1, 0, 0)
    return replace(forces, lift_direction=tuple(np.abs(body_axes(downstream, forces.lift_direction)[1]).tolist()))


def _check_is_in_plane(info: CaseInfo, span_axis: int, folder: Path) -> None:
    inlet, references = info.conditions["inlet_velocity"], info.force_reference
    directions = {
        "raw.conditions.inlet_velocity": inlet,
        "forces.drag_direction": references["drag_direction"] or (inlet if len(inlet) == 3 else [1, 0, 0]),
        "forces.lift_direction": references["lift_direction"],
    }
    for key, direction in directions.items():
        if len(direction) == 3 and abs(direction[span_axis]) > _SAME_DIRECTION * math.hypot(*direction):
            raise DataError(
                f"{folder}: it is a 2D case in a plane of constant {'xyz'[span_axis]}, but {key} is {direction}, which "
                "leaves that plane. Give a direction within it, and no yaw."
            )


def _turned(condition: Condition, axes: np.ndarray, case: RawCase, config: Config) -> list[float]:
    """The velocity of a speed and two angles."""
    tables, found = case.matches.get("tables", []), {}
    for name in ("speed", *ANGLES):
        given, key = getattr(condition, name) or 0.0, f"raw.conditions.inlet_velocity.{name}"
        quantity, (low, high) = ("angle", (-LARGEST_ANGLE, LARGEST_ANGLE)) if name in ANGLES else (name, (0, math.inf))
        values = _look_up(case, tables, given, config, key, quantity) if isinstance(given, str) else (given,)
        if len(values) > 1 or not low < values[0] < high:
            raise DataError(
                f"{listing(tables) or case.folder}: {key} of '{case.name}' is {listing(values)}. Give one number "
                f"between {low:g} and {high:g}, or name the velocity's three components."
            )
        found[name] = values[0]
    return velocity_at(**found, axes=axes)


def _in_stated_direction(speed: float, folder: Path, forces: ForcesConfig) -> list[float]:
    """A single speed means a free stream along the drag axis, unless the OpenFOAM case states another direction."""
    with contextlib.suppress(DataError):  # the case states no inflow
        stated, drag = inflow_velocity(folder), forces.drag_direction or (1, 0, 0)
        direction = np.divide(stated, math.hypot(*stated))
        is_the_stream = math.isclose(speed, math.hypot(*stated), rel_tol=0.2)  # and not, say, an exhaust
        if is_the_stream and math.dist(direction, np.divide(drag, math.hypot(*drag))) > _SAME_DIRECTION:
            return (speed * direction).tolist()
    return [speed]


def _references(condition: Condition, components: int) -> list[float]:
    """What each component is divided by: the given reference, or a constant itself, or else 1."""
    speed = None if isinstance(condition.speed, str) else condition.speed
    constants = [value or 1.0 for value in as_tuple(condition.value) + as_tuple(speed)]
    references = list(as_tuple(condition.reference)) or constants or [1.0]
    return references * (components // len(references))


def _add_solver_coefficients(info: CaseInfo, case: RawCase, config: Config) -> None:
    """The solver's Cd and Cl only serve as a check, so a fault in their table does not refuse the case."""
    tables = case.matches.get("forces", [])
    if not tables:
        return
    for name, column in (("cd", config.forces.cd_column), ("cl", config.forces.cl_column)):
        try:
            is_optional = name == "cl" and column == ForcesConfig.cl_column  # some datasets give drag alone
            if is_optional and not _has_column(tables, column):
                continue
            value = _look_up(case, tables, column, config, f"forces.{name}_column", "coefficient")[-1]
        except DataError as error:
            info.provenance.setdefault("force_table_fault", str(error).replace(str(case.folder), case.name))
            continue
        if math.isfinite(value):
            info.solver_coefficients[name] = value


def _has_column(tables: list[Path], column: str) -> bool:
    return any(load_table(path).components(column) for path in tables)


def _look_up(
    case: RawCase, tables: list[Path], column: str, config: Config, key: str, quantity: str | None
) -> tuple[float, ...]:
    """The case's value in every table that has the column: one number, or those of a JSON list."""
    raw = config.raw
    if column == _OPENFOAM_SPEED and is_openfoam_case(case.folder):
        return (math.hypot(*inflow_velocity(case.folder)),)
    if not tables:
        raise DataError(
            f"{case.folder}: {key} needs the column '{column}', but no table matches raw.tables "
            f"({listing(as_tuple(raw.tables)) or 'not set'}). Add the table, or give a number."
        )
    found = {}
    for path in tables:
        table, shared = load_table(path), path in case.shared_tables
        wanted = WantedCase(case.name, raw.case_column, shared, raw.name_prefix, case.all_names, case.namesake)
        columns = table.components(column)
        values = tuple(table.number(item, wanted, quantity, raw.mesh_scale, raw.accept) for item in columns)
        if values:
            found[path] = values
    if not found:
        headers = [name for path in tables for name in load_table(path).header]
        raise DataError(f"{listing(tables)}: there is no column '{column}' for {key}. {suggest(column, headers)}")
    if len(set(found.values())) > 1:
        raise DataError(
            f"{listing(found)}: they disagree on '{column}' of '{case.name}'. Narrow the pattern of tables."
        )
    return found.popitem()[1]
