"""The one integral from surface fields to forces and moments, and their coefficients.

Points i have positions x, outward normals n and areas a. With the pressure p, and the shear tau that the wall exerts on
the fluid, both over rho U^2:

    f_i = -a_i (p_i n_i + tau_i),    F = sum_i f_i,    M = sum_i x_i x f_i,    Cd = 2 F . e_drag / A_ref.

The points are a solver's cells, or a shape's quadrature points. Sums are in float64.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from domino_pipe.cases.angles import body_axes
from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import Field, fields_of
from domino_pipe.cases.records import ForceReference
from domino_pipe.cases.units import flow_speed
from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError, listing
from domino_pipe.geometry.repair import longest_side
from domino_pipe.geometry.silhouette import PIXELS
from domino_pipe.kernels.cpu.jit import frozen, helper, kernel
from domino_pipe.kernels.cpu.raster import depth_image
from domino_pipe.kernels.cpu.triples import cross, plus, row

FORCE_NAMES = ("drag", "side_force", "lift", "roll_moment", "pitch_moment", "yaw_moment")
COEFFICIENT_NAMES = ("cd", "cs", "cl", "c_roll", "c_pitch", "c_yaw")
AXLE_NAMES = ("cl_front", "cl_rear")
STRESSES = {"surface_pressure": 1, "wall_shear": 3}  # the fields that exert a force, and their widths
MEASURED_AREAS = ("frontal", "planform")  # the body's shadow along its own length, and along its own height
ALONG_THE_INFLOW = "(along the inflow)"  # the frontal area on which runs up to version 3 were calibrated
UNKNOWN = "(unknown)"  # in a run's record of an area or a length that says nothing of a new shape's


class Stresses(NamedTuple):
    """Arrays or tensors, over rho U^2."""

    pressure: Any  # (N, 1)
    shear: Any  # (N, 3)

    @classmethod
    def of(cls, fields: Sequence[Field], values: Any) -> "Stresses":
        """Of a surface's values (N, C), which hold those fields. One that is absent is zero."""
        found = {field.name: values[:, field.places] for field in fields}
        return cls(*(found[name] if name in found else 0 * values[:, [0] * width] for name, width in STRESSES.items()))


def point_forces(area: Any, normal: Any, pressure: Any, shear: Any) -> tuple[Any, Any]:
    """The pressure force and the friction force in f_i, of numbers, arrays or tensors."""
    return -area * pressure * normal, -area * shear


_compiled_forces = helper(point_forces)


def integrate(
    centers: np.ndarray,
    normals: np.ndarray,
    areas: np.ndarray,
    stresses: Stresses,
    patch_ids: np.ndarray | None = None,
    patches: int = 1,
) -> np.ndarray:
    """The loads (patches, 3, 3) over rho U^2: the pressure force, the friction force, the moment about the origin."""
    patch_ids = np.zeros(len(areas), np.int32) if patch_ids is None else patch_ids.astype(np.int32)
    loads = np.zeros((max(patches, patch_ids.max(initial=0) + 1), 3, 3))
    arrays = (frozen(np.asarray(array, np.float32)) for array in (centers, normals, areas, *stresses))
    _integrate(*arrays, frozen(patch_ids), loads)
    return loads


@kernel
def _integrate(centers: Any, normals: Any, areas: Any, pressure: Any, shear: Any, patch_ids: Any, loads: Any) -> None:
    for i in range(len(areas)):
        area = np.float64(areas[i])
        px, fx = _compiled_forces(area, normals[i, 0], pressure[i, 0], shear[i, 0])
        py, fy = _compiled_forces(area, normals[i, 1], pressure[i, 0], shear[i, 1])
        pz, fz = _compiled_forces(area, normals[i, 2], pressure[i, 0], shear[i, 2])
        terms = (px, py, pz), (fx, fy, fz), cross(row(centers, i), plus((px, py, pz), (fx, fy, fz)))
        for kind in range(3):
            for axis in range(3):
                loads[patch_ids[i], kind, axis] += terms[kind][axis]


def force_reference(forces: ForcesConfig) -> ForceReference:
    """What a case records of the `forces` section. A table's column is still its name here."""
    names = ("area", "length", "moment_center", "drag_direction", "lift_direction")
    axles = {"axles": list(forces.axles)} if forces.axles else {}
    return cast(ForceReference, {name: plain(getattr(forces, name)) for name in names} | axles)


def refuse_column_names(sizes: Mapping[str, Any], origin: str) -> None:
    """Only `prepare` looks up an area or a length in a table."""
    for name, words in (("area", (*MEASURED_AREAS, ALONG_THE_INFLOW)), ("length", (UNKNOWN,))):
        if isinstance(size := sizes.get(name), str) and size not in words:
            measures = f", or one of {listing(MEASURED_AREAS)}" if name == "area" else ""
            raise ConfigError(f"forces.{name}: {origin} has no table with '{size}'. Give a number{measures}.")


class Reference(NamedTuple):
    area: float
    length: float | None  # None if it is unknown, and so are the moments' coefficients then
    center: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3): the directions of drag, side force and lift
    dynamic_pressure: float
    view: np.ndarray | None = None  # (3, 3) for an area that is measured: the body's shadow along the last axis
    is_longest_side: bool = False  # whether the length is measured on the shape
    axles: np.ndarray | None = None  # (2, 3): the front and the rear, in line with the centre

    @classmethod
    def of(cls, case: Case, fallback: ForcesConfig, **sizes: Any) -> "Reference":
        """The case's own references if it records any, but for `sizes`. With no area, its frontal area serves,
        or in two dimensions its chord."""
        given: dict[str, Any] = {"axles": fallback.axles, **(case.info.force_reference or force_reference(fallback))}
        given |= sizes
        conditions = case.info.conditions
        inlet = conditions.get("inlet_velocity", [])
        drag = np.array(given["drag_direction"] or (inlet if len(inlet) == 3 else (1, 0, 0)), float)
        side = np.cross(given["lift_direction"], drag)
        if np.linalg.norm(side) < 1e-6 * np.linalg.norm(drag):
            raise ConfigError(
                f"forces.lift_direction: it is parallel to the drag of {case.origin}. Give the axis that points up."
            )
        axes = np.array([axis / np.linalg.norm(axis) for axis in (drag, side, np.cross(drag, side))])
        refuse_column_names(given, case.origin)
        area: Any = given["area"] or ("frontal" if case.span_axis is None else "planform")
        length, view = given["length"] or longest_side(case.info.geometry), None
        if area in (*MEASURED_AREAS, ALONG_THE_INFLOW):
            view = axes[[1, 2, 0]] if area == ALONG_THE_INFLOW else _view_of(area, drag, given["lift_direction"])
            area = _shadow(case, view)
        density, speed = conditions.get("air_density", [1.0])[0], flow_speed(conditions) or 1.0
        center = np.array(given["moment_center"])
        reference = cls(area, None if length == UNKNOWN else length, center, axes, 0.5 * density * speed**2, view)
        axles = _axles(given, drag, case.origin) if given.get("axles") else None
        return reference._replace(is_longest_side=not given["length"], axles=axles)

    def coefficients(self, loads: Any) -> dict[str, Any]:
        """Of loads (3, 3). Moments are right-handed about the three force axes."""
        force, moment = 2 * self._resolved(loads) / self.area
        moments = [None] * 3 if self.length is None else (moment / self.length).tolist()
        found = dict(zip(COEFFICIENT_NAMES, [*force.tolist(), *moments], strict=True))
        if self.axles is None:
            return found
        front = self._front_lift(loads, *self.axles)
        return found | dict(zip(AXLE_NAMES, (front, found["cl"] - front), strict=True))

    def terms(self, name: str, centers: Any, normals: Any, areas: Any, stresses: Stresses) -> Any:
        """(N,): what each point adds to one of `COEFFICIENT_NAMES`. Of tensors, it can be differentiated."""
        is_moment, place = divmod(COEFFICIENT_NAMES.index(name), 3)
        pressure, friction = point_forces(areas[:, None], normals, *stresses)
        parts, size = list((pressure + friction).T), self.area
        if is_moment:
            assert self.length is not None
            arms = [own - middle for own, middle in zip(centers.T, self.center.tolist(), strict=True)]
            parts = [arms[j] * parts[k] - arms[k] * parts[j] for j, k in ((1, 2), (2, 0), (0, 1))]
            size *= self.length
        return sum(weight * own for weight, own in zip((2 * self.axes[place] / size).tolist(), parts, strict=True))

    def _front_lift(self, loads: Any, front: np.ndarray, rear: np.ndarray) -> float:
        """The coefficient of the lift at the front axle that has the loads' pitching moment about the rear axle."""
        pressure, friction, moment = np.asarray(loads)
        wheelbase = np.linalg.norm(rear - front)
        side = body_axes(rear - front, self.axes[2])[1]
        return float(2 * side @ (moment - np.cross(rear, pressure + friction)) / wheelbase / self.area)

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


def _axles(given: Mapping[str, Any], drag: np.ndarray, origin: str) -> np.ndarray:
    aft = body_axes(given.get("downstream") or drag, given["lift_direction"])[0]
    axles = np.where(aft != 0, np.array(given["axles"])[:, None], given["moment_center"])
    if (axles[1] - axles[0]) @ aft < 0:
        raise ConfigError(
            f"forces.axles: the first of {list(given['axles'])} lies downstream of the second in {origin}. Give the "
            "front axle first."
        )
    return axles


def _view_of(measure: str, drag: np.ndarray, lift: Sequence[float]) -> np.ndarray:
    """The body's own axes are the coordinate axes, so that its area does not change with the angle of attack."""
    aft, side, up = np.abs(body_axes(drag, lift))
    return np.array([side, up, aft] if measure == "frontal" else [aft, side, up])


def _shadow(case: Case, view: np.ndarray) -> float:
    if case.span_axis is not None:
        return float((np.abs(view[:2]) @ np.ptp(case.info.geometry["bounds"], axis=0)).sum())
    vertices, faces = case.triangles()
    image, box = depth_image(vertices @ view.T, faces, (PIXELS, PIXELS))
    return max(float(np.isfinite(image).mean() * np.prod(box[1] - box[0])), 1e-30)


def record_loads(case: Case) -> None:
    """Notes the true fields' integral, so that nobody has to read the surface again to know the drag."""
    if "surface_fields" in case.arrays:
        centers, areas, values = (case.arrays[f"surface_{name}"][:] for name in ("mesh_centers", "areas", "fields"))
        stresses = Stresses.of(fields_of("surface", case.info.columns["surface_fields"]), values)
        case.info.loads = integrate(centers, case.outward_normals(), areas, stresses)[0].tolist()
