"""Converts fields between the solver's units and the store's nondimensional form.

    p* = (p - p_ref) / (rho U^2)     tau* = tau / (rho U^2)     u* = u / U     nut* = nut / (U L)

U is the inlet speed, L is the longest side of the body's bounding box, and tau is the stress on the fluid.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.fields import Field, source_names
from domino_pipe.cases.records import SourceUnits
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import longest_side


def source_units(raw: RawConfig) -> SourceUnits:
    """What a case records so that predictions can be written in the source's names and units."""
    return {
        "pressure": raw.pressure,
        "wall_shear": list(as_tuple(raw.wall_shear)),
        "velocity": list(as_tuple(raw.velocity)),
        "volume_pressure": raw.volume_pressure or raw.pressure,
        "turbulent_viscosity": raw.turbulent_viscosity,
        "surface_units": raw.pressure_units,
        "volume_units": raw.volume_pressure_units or raw.pressure_units,
        "reference_pressure": raw.reference_pressure,
        "shear_on": raw.shear_on,
    }


def flow_speed(conditions: dict[str, list[float]]) -> float | None:
    return float(np.linalg.norm(conditions["inlet_velocity"])) if "inlet_velocity" in conditions else None


def check_conditions(conditions: dict[str, list[float]], origin: str) -> None:
    for name, values in conditions.items():
        size = values[0] if len(values) == 1 else np.linalg.norm(values)
        must_be_positive = name in ("inlet_velocity", "air_density")
        if not values or not np.isfinite(size) or (must_be_positive and size <= 0):
            raise DataError(
                f"{origin}: the condition '{name}' is {values}. Give finite values, "
                "and a speed and a density above zero."
            )


def unit_terms(fields: Sequence[Field], info: CaseInfo) -> np.ndarray:
    """(2, C): a factor and an offset, such that the source's value is ours times factor, plus offset."""
    return np.transpose([_field_terms(field, info) for field in fields for _ in field.columns])


def _field_terms(field: Field, info: CaseInfo) -> tuple[float, float]:
    speed = flow_speed(info.conditions) or 1.0
    density = info.conditions.get("air_density", [1.0])[0]
    kind = info.source_units["surface_units" if field.part == "surface" else "volume_units"]
    stress = {"kinematic": speed**2, "pascal": density * speed**2, "coefficient": 2.0}[kind]
    factors = {
        "pressure": stress,
        "shear": stress if info.source_units["shear_on"] == "fluid" else -stress,
        "velocity": speed,
        "viscosity": speed * longest_side(info.geometry),
        "none": 1.0,
    }
    has_gauge = field.scale == "pressure" and kind != "coefficient"
    return factors[field.scale], info.source_units["reference_pressure"] if has_gauge else 0.0


def to_nondimensional(fields: Sequence[Field], info: CaseInfo, *arrays: np.ndarray) -> np.ndarray:
    """The source's arrays, each (N, K), side by side as nondimensional float32 values (N, C).

    The arithmetic is in float64, so that a large reference pressure does not swamp the rest.
    """
    factor, offset = unit_terms(fields, info)
    result = np.empty((len(arrays[0]), len(factor)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # the caller refuses rows that are not finite
        for place, column in enumerate(column for values in arrays for column in values.T):
            result[:, place] = np.subtract(column, offset[place], dtype=np.float64) / factor[place]
    return result


def in_source_terms(fields: Sequence[Field], values: np.ndarray, info: CaseInfo) -> dict[str, np.ndarray]:
    """Nondimensional values (N, C) as the source's arrays, (N,) or (N, 3), by its names and in its units."""
    factor, offset = unit_terms(fields, info)
    physical = (values * factor + offset).astype(np.float32)
    return {name: np.ascontiguousarray(own) for name, own in by_source_name(fields, physical, info).items()}


def by_source_name(fields: Sequence[Field], values: Any, info: CaseInfo) -> dict[str, Any]:
    """Views (...) or (..., 3) of an array or a tensor (..., C)."""
    arrays: dict[str, Any] = {}
    for field in fields:
        names = source_names(field, info.source_units)
        if len(names) == len(field.columns):
            arrays |= {name: values[..., place] for place, name in enumerate(names, field.first)}
        else:
            arrays[names[0]] = values[..., field.places]
    return arrays
