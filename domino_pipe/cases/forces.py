"""Forces and moments from surface fields, and their coefficients. Sums are in float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import Field
from domino_pipe.cases.units import flow_speed
from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError
from domino_pipe.geometry.repair import longest_side
from domino_pipe.geometry.silhouette import PIXELS
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.raster import depth_image
from domino_pipe.kernels.cpu.triples import cross, plus, row, times

FORCE_NAMES = ("drag", "side_force", "lift", "roll_moment", "pitch_moment", "yaw_moment")
COEFFICIENT_NAMES = ("cd", "cs", "cl", "c_roll", "c_pitch", "c_yaw")


def stresses(fields: Sequence[Field], values: np.ndarray) -> np.ndarray:
    """Of a surface's values (S, C), the pressure and any shear: further fields exert no force."""
    return values[:, : sum(len(field.columns) for field in fields if field.scale != "none")]


def integrate(
    centers: np.ndarray,
    normals: np.ndarray,
    areas: np.ndarray,
    fields: np.ndarray,
    patch_ids: np.ndarray | None = None,
    parts: int = 1,
) -> np.ndarray:
    """For each of `parts` patches, (3, 3) over rho U^2: pressure force, friction force, moment about the origin."""
    loads = np.zeros((max(parts, 1 if patch_ids is None else int(patch_ids.max()) + 1), 3, 3))
    arrays = (frozen(np.ascontiguousarray(array, np.float32)) for array in (centers, normals, areas, fields))
    patch_ids = np.zeros(len(areas), np.int32) if patch_ids is None else patch_ids.astype(np.int32)
    _integrate(*arrays, frozen(patch_ids), loads)
    return loads


@kernel
def _integrate(centers: Any, normals: Any, areas: Any, fields: Any, patch_ids: Any, loads: Any) -> None:
    for i in range(len(areas)):
        weight = -np.float64(areas[i])
        pressure, friction = times(row(normals, i), weight * fields[i, 0]), (0.0, 0.0, 0.0)
        if fields.shape[1] >= 4:
            friction = times((fields[i, 1], fields[i, 2], fields[i, 3]), weight)
        moment = cross(row(centers, i), plus(pressure, friction))
        for axis in range(3):
            loads[patch_ids[i], 0, axis] += pressure[axis]
            loads[patch_ids[i], 1, axis] += friction[axis]
            loads[patch_ids[i], 2, axis] += moment[axis]


def force_reference(forces: ForcesConfig) -> dict[str, Any]:
    """What a case records of the `forces` section. A table's column is still its name here."""
    return {
        name: plain(getattr(forces, name))
        for name in ("area", "length", "moment_center", "drag_direction", "lift_direction")
    }


class Reference(NamedTuple):
    area: float
    length: float
    center: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3): the directions of drag, side force and lift
    dynamic_pressure: float
    is_frontal: bool = False  # whether the area is the body's own, and so changes with it

    @classmethod
    def of(cls, case: Case, fallback: ForcesConfig) -> "Reference":
        """The case's own references if it records any. With no area, the body's frontal area serves."""
        given, conditions = case.info.force_reference or force_reference(fallback), case.info.conditions
        inlet = conditions.get("inlet_velocity", [])
        drag = np.array(given["drag_direction"] or (inlet if len(inlet) == 3 else (1, 0, 0)), float)
        side = np.cross(given["lift_direction"], drag)
        if np.linalg.norm(side) < 1e-6 * np.linalg.norm(drag):
            raise ConfigError(
                f"forces.lift_direction: it is parallel to the drag of {case.origin}. Give the axis that points up."
            )
        axes = np.array([axis / np.linalg.norm(axis) for axis in (drag, side, np.cross(drag, side))])
        is_frontal = not isinstance(given["area"], float)
        area = _frontal_area(case, axes) if is_frontal else given["area"]
        length = given["length"] if isinstance(given["length"], float) else longest_side(case.info.geometry)
        density, speed = conditions.get("air_density", [1.0])[0], flow_speed(conditions) or 1.0
        return cls(area, length, np.array(given["moment_center"]), axes, 0.5 * density * speed**2, is_frontal)

    def coefficients(self, loads: Any) -> dict[str, float]:
        """Of loads (3, 3). Moments are right-handed about the three force axes."""
        pressure, friction, moment = np.asarray(loads)
        force = pressure + friction
        both = np.concatenate([self.axes @ force, self.axes @ (moment - np.cross(self.center, force)) / self.length])
        return dict(zip(COEFFICIENT_NAMES, (2 * both / self.area).tolist(), strict=True))

    def friction_drag(self, loads: Any) -> float:
        return float(2 * self.axes[0] @ np.asarray(loads)[1] / self.area)

    def forces(self, loads: Any) -> dict[str, float]:
        """In physical units, with a density of 1 if the conditions name none."""
        scales = self.dynamic_pressure * self.area * np.repeat([1.0, self.length], 3)
        return dict(zip(FORCE_NAMES, (scales * list(self.coefficients(loads).values())).tolist(), strict=True))


def _frontal_area(case: Case, axes: np.ndarray) -> float:
    vertices, faces = case.triangles()
    image, box = depth_image(vertices @ axes[[1, 2, 0]].T, faces, (PIXELS, PIXELS))
    return max(float(np.isfinite(image).mean() * np.prod(box[1] - box[0])), 1e-30)


def record_loads(case: Case) -> None:
    """Notes the true fields' integral, so that nobody has to read the surface again to know the drag."""
    if "surface_fields" in case.arrays:
        centers, areas, fields = (case.arrays[f"surface_{name}"][:] for name in ("mesh_centers", "areas", "fields"))
        case.info.loads = integrate(centers, case.outward_normals(), areas, fields)[0].tolist()
