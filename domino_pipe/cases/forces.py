"""Forces and moments from surface fields, and their coefficients. Sums are in float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import Field
from domino_pipe.cases.units import flow_speed
from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError, listing
from domino_pipe.geometry.repair import longest_side
from domino_pipe.geometry.silhouette import PIXELS
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.raster import depth_image
from domino_pipe.kernels.cpu.triples import cross, plus, row, times

FORCE_NAMES = ("drag", "side_force", "lift", "roll_moment", "pitch_moment", "yaw_moment")
COEFFICIENT_NAMES = ("cd", "cs", "cl", "c_roll", "c_pitch", "c_yaw")
MEASURED_AREAS = ("frontal", "planform")  # the body's shadow along its own length, and along its own height
ALONG_THE_INFLOW = "(along the inflow)"  # the frontal area on which runs up to version 3 were calibrated
UNKNOWN = "(unknown)"  # in a run's record of an area or a length that says nothing of a new shape's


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
    length: float | None  # None if it is unknown, and so are the moments' coefficients then
    center: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3): the directions of drag, side force and lift
    dynamic_pressure: float
    view: np.ndarray | None = None  # (3, 3) for an area that is measured: the body's shadow along the last axis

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
        area: Any = given["area"] or "frontal"
        length, view = given["length"] or longest_side(case.info.geometry), None
        if area in (*MEASURED_AREAS, ALONG_THE_INFLOW):
            view = axes[[1, 2, 0]] if area == ALONG_THE_INFLOW else _view_of(area, drag, given["lift_direction"])
            area = _shadow(case, view)
        for name, size in (("area", area), ("length", None if length == UNKNOWN else length)):
            if isinstance(size, str):
                measures = f", or one of {listing(MEASURED_AREAS)}" if name == "area" else ""
                raise ConfigError(f"forces.{name}: {case.origin} has no table with '{size}'. Give a number{measures}.")
        density, speed = conditions.get("air_density", [1.0])[0], flow_speed(conditions) or 1.0
        center = np.array(given["moment_center"])
        return cls(area, None if length == UNKNOWN else length, center, axes, 0.5 * density * speed**2, view)

    def coefficients(self, loads: Any) -> dict[str, Any]:
        """Of loads (3, 3). Moments are right-handed about the three force axes."""
        force, moment = 2 * self._resolved(loads) / self.area
        moments = [None] * 3 if self.length is None else (moment / self.length).tolist()
        return dict(zip(COEFFICIENT_NAMES, [*force.tolist(), *moments], strict=True))

    def friction_drag(self, loads: Any) -> float:
        return float(2 * self.axes[0] @ np.asarray(loads)[1] / self.area)

    def forces(self, loads: Any) -> dict[str, float]:
        """In physical units, with a density of 1 if the conditions name none."""
        return dict(zip(FORCE_NAMES, (2 * self.dynamic_pressure * self._resolved(loads)).ravel().tolist(), strict=True))

    def _resolved(self, loads: Any) -> np.ndarray:
        """(2, 3): the force, and its moment about the centre, along the three axes."""
        pressure, friction, moment = np.asarray(loads)
        force = pressure + friction
        return np.array([self.axes @ force, self.axes @ (moment - np.cross(self.center, force))])


def _view_of(measure: str, drag: np.ndarray, lift: Sequence[float]) -> np.ndarray:
    """The body's own axes are the coordinate axes, so that its area does not change with the angle of attack."""
    up = int(np.abs(lift).argmax())
    aft = int((np.abs(drag) * (np.arange(3) != up)).argmax())
    side = 3 - up - aft
    return np.eye(3)[[side, up, aft] if measure == "frontal" else [aft, side, up]]


def _shadow(case: Case, view: np.ndarray) -> float:
    vertices, faces = case.triangles()
    image, box = depth_image(vertices @ view.T, faces, (PIXELS, PIXELS))
    return max(float(np.isfinite(image).mean() * np.prod(box[1] - box[0])), 1e-30)


def record_loads(case: Case) -> None:
    """Notes the true fields' integral, so that nobody has to read the surface again to know the drag."""
    if "surface_fields" in case.arrays:
        centers, areas, fields = (case.arrays[f"surface_{name}"][:] for name in ("mesh_centers", "areas", "fields"))
        case.info.loads = integrate(centers, case.outward_normals(), areas, fields)[0].tolist()
