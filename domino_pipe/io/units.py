"""Between a source's units and ours: pressure and shear over rho U^2, velocity over U, viscosity over U L."""

from typing import Any

import numpy as np

from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError


def source_units(raw: RawConfig) -> dict[str, Any]:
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
        size = np.linalg.norm(values) if len(values) > 1 else values[0] if values else np.nan
        if not np.isfinite(size) or (name in ("inlet_velocity", "air_density") and size <= 0):
            raise DataError(
                f"{origin}: the condition '{name}' is {values}. Give finite values, "
                "and a speed and a density above zero."
            )


def unit_terms(
    part: str, columns: list[str], units: dict[str, Any], conditions: dict[str, list[float]], length: float
) -> tuple[np.ndarray, np.ndarray]:
    """(factor, offset), each (C,), such that the source's value is ours times factor, plus offset."""
    speed, density = flow_speed(conditions) or 1.0, conditions.get("air_density", [1.0])[0]
    kind = units[f"{part}_units"]
    stress = {"kinematic": speed**2, "pascal": density * speed**2, "coefficient": 2.0}[kind]
    shear = stress if units["shear_on"] == "fluid" else -stress
    factors = {
        "p": stress,
        "tau_x": shear,
        "tau_y": shear,
        "tau_z": shear,
        "u": speed,
        "v": speed,
        "w": speed,
        "nut": speed * length,
    }
    gauge = 0.0 if kind == "coefficient" else units["reference_pressure"]
    return np.array([factors.get(name, 1.0) for name in columns]), np.array([gauge * (name == "p") for name in columns])
