"""A trained model applied to a shape that has no solution: its conditions, fields and forces."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.forces import Reference, integrate, stresses
from domino_pipe.cases.units import check_conditions, in_source_terms
from domino_pipe.config.schema import as_tuple
from domino_pipe.data.derived.volume_table import rows_inside
from domino_pipe.errors import ConfigError, DataError, listing, suggest, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.refinement import refined_triangles
from domino_pipe.geometry.repair import Triangles, longest_side
from domino_pipe.inference.novelty import doubts
from domino_pipe.inference.stand_ins import sorted_geometry
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.parts import Part
from domino_pipe.ingest.sense import shape_warnings
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.search import signed_distance


class SurfacePrediction(NamedTuple):
    polygons: Polygons
    faces: np.ndarray | None  # (S,) the triangle of the case that each polygon is a piece of
    areas: np.ndarray  # (S,)
    fields: dict[str, np.ndarray]
    forces: dict[str, float]


class ShapeModel:
    def __init__(self, trained: TrainedModel, chunk_size: int) -> None:
        self._trained, self._chunk_size = trained, chunk_size

    def checked_parts(self, parts: Any, also: Sequence[str] = ()) -> tuple[str, ...]:
        """The parts asked for, or else all that the model has."""
        wanted = (*(as_tuple(parts) or self._trained.parts), *also)
        for part in wanted:
            if part not in self._trained.parts:
                raise ConfigError(
                    f"{self._trained.run}: a {part} prediction was asked for, but this model gives only: "
                    f"{listing(self._trained.parts)}. "
                    "Ask for that, or train with data.mode=combined on cases that have both parts."
                )
        return wanted

    def case_of(
        self,
        triangles: Triangles | None,
        conditions: Any,
        origin: str,
        surface: Part | None = None,
        half_model: str | None = None,
    ) -> Case:
        """The shape as `prepare` would make it, with a warning for each reason to doubt its prediction."""
        known = self._trained.training_set
        info = CaseInfo(source_units=known["source_units"], force_reference=known["force_reference"])
        info.conditions = self._conditions(conditions, origin)
        case = Case("shape", origin, {}, info, is_solved=False)
        Chain(case, half_model).add_body(triangles, origin, surface)
        if self._trained.network.couples_points:
            case.arrays |= sorted_geometry(case)
        info.warnings += shape_warnings(case) + doubts(case, self._trained.normalization)
        for text in info.warnings:
            warn(f"{origin}: {text}")
        return case

    def surface(self, case: Case) -> SurfacePrediction:
        """On the case's own surface, or else on small pieces of its triangles."""
        faces = None
        if not case.rows("surface"):
            corners, faces = refined_triangles(*case.triangles(), case.info.geometry["area"])
            numbers = np.arange(corners.size // 3, dtype=np.int32).reshape(-1, 3)
            pieces = Part("surface", case.origin, polygons=Polygons.of_faces(corners.reshape(-1, 3), numbers))
            case = _bare(case)
            Chain(case, normals="outward").add_part(pieces, anywhere=True)
        centers, normals, areas = (case.arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
        fields, _ = self._trained.predict(case, "surface", self._chunk_size)
        wetted = areas
        # Where components overlap, the air does not reach.
        if faces is not None and case.info.geometry["connected_parts"] > 1:
            step = np.float32(1e-4 * longest_side(case.info.geometry))
            wetted = areas * (signed_distance(*case.triangles(), centers + step * normals)[0] > 0)
        loads = integrate(centers, normals, wetted, stresses(self._trained.normalization.fields("surface"), fields))[0]
        reference = Reference.of(case, self._trained.config.forces)
        forces = reference.forces(loads) | reference.coefficients(loads)
        forces |= {"reference_area": reference.area, "reference_length": reference.length}
        outward = Polygons(*(case.arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        return SurfacePrediction(outward, faces, areas, self._physical(case, "surface", fields), forces)

    def volume(self, case: Case, points: np.ndarray, is_mesh: bool = False) -> dict[str, np.ndarray]:
        """At float32 points (N, 3). NaN outside the box and inside the body.

        `is_mesh`: the points are a solver's cells, and so must fit the shape as they must in `prepare`.
        """
        box = self._trained.normalization.volume_box
        if not len(rows_inside(frozen(points), np.array(box, np.float32))):
            raise DataError(
                f"{case.origin}: none of the flow's points lies inside the model's volume box {box}. Check their units."
            )
        # A mesh of a small region is no mistake if the model's box vouches for its units and for the shape's.
        middles = np.array([points.mean(axis=0, dtype=float), case.info.geometry["centroid"]])
        anywhere = not is_mesh or bool(((middles >= box[0]) & (middles <= box[1])).all())
        case = _bare(case)
        Chain(case).add_part(Part("volume", case.origin, {"volume_mesh_centers": points}), anywhere)
        fields, in_body = self._trained.predict(case, "volume", self._chunk_size, is_mesh)
        fields[in_body] = np.nan
        return self._physical(case, "volume", fields)

    def _physical(self, case: Case, part: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        return in_source_terms(self._trained.normalization.fields(part), fields, case.info)

    def _conditions(self, given: Any, origin: str) -> dict[str, list[float]]:
        references = self._trained.normalization.references
        given = _by_name(given, references)
        for name in given.keys() - references.keys():
            raise ConfigError(f"{name}: the model has no such condition. {suggest(name, references)}")
        conditions = {}
        for name, reference in references.items():
            if name in given:
                conditions[name] = _as_numbers(name, given[name], len(reference))
            else:
                conditions[name] = self._usual_condition(name, reference)
        check_conditions(conditions, origin)
        return conditions

    def _usual_condition(self, name: str, reference: Sequence[float]) -> list[float]:
        """Its reference value if training covered that, or else the middle of its range."""
        usual, has_varied = [], False
        for place, value in enumerate(reference):
            low, high = self._trained.normalization.ranges[name if len(reference) == 1 else f"{name}[{place}]"]
            usual.append(float(value if low <= value <= high else (low + high) / 2))
            has_varied |= low < high
        if has_varied:
            warn(f"{name} was not given, so {listing(f'{value:g}' for value in usual)} is used.")
        return usual


def _bare(case: Case) -> Case:
    """A copy with the geometry alone."""
    return dataclasses.replace(case, arrays={name: array for name, array in case.arrays.items() if "stl_" in name})


def _by_name(given: Any, references: Mapping[str, Sequence[float]]) -> Mapping[str, Any]:
    """Bare values are taken in the order of the references, and may stop short of the last."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    ends = np.cumsum([len(reference) for reference in references.values()])
    shares = np.split(np.ravel(to_host(given)), ends[:-1])
    return {name: values for name, values in zip(references, shares, strict=True) if len(values)}


def _as_numbers(name: str, value: Any, count: int) -> list[float]:
    try:
        return np.array(to_host(value), float).reshape(count).tolist()
    except (TypeError, ValueError):
        raise ConfigError(f"{name}: {value!r} does not fit. Give {count} plain number(s).") from None
