"""A trained model applied to a shape that has no solution: its conditions, fields and forces."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.forces import Reference, integrate
from domino_pipe.cases.units import check_conditions, in_source_terms
from domino_pipe.config.schema import as_tuple
from domino_pipe.data.derived.volume_table import rows_inside
from domino_pipe.errors import ConfigError, DataError, listing, suggest, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.refinement import refined_triangles
from domino_pipe.geometry.repair import Triangles, longest_side, repaired_geometry
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.inference.novelty import doubts
from domino_pipe.inference.trained import TrainedModel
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
        wanted = (*(as_tuple(parts) or self._trained.parts), *also)
        for part in wanted:
            if part not in self._trained.parts:
                raise ConfigError(
                    f"{self._trained.run}: a {part} prediction was asked for, but this model gives only: "
                    f"{listing(self._trained.parts)}. "
                    "Ask for that, or train with data.mode=combined on cases that have both parts."
                )
        return wanted

    def case_of(self, triangles: Triangles, conditions: Any, origin: str) -> Case:
        known = self._trained.training_set
        info = CaseInfo(source_units=known["source_units"], force_reference=known["force_reference"])
        info.conditions = self._conditions(conditions, origin)
        arrays, info.geometry = repaired_geometry(triangles, origin)
        case = Case("shape", origin, arrays, info, is_solved=False)
        info.warnings = doubts(case, self._trained.normalization)
        for text in info.warnings:
            warn(f"{origin}: {text}")
        return case

    def _conditions(self, given: Any, origin: str) -> dict[str, list[float]]:
        """A condition that is not given takes its reference value if training covered that, else the middle of its
        range."""
        references, ranges = self._trained.normalization.references, self._trained.normalization.ranges
        if given is not None and not isinstance(given, Mapping):
            flat = np.ravel(to_host(given))
            given = dict(
                zip(references, np.split(flat, np.cumsum([len(v) for v in references.values()])[:-1]), strict=True)
            )
            given = {name: values for name, values in given.items() if len(values)}
        given = given or {}
        for name in given.keys() - references.keys():
            raise ConfigError(f"{name}: the model has no such condition. {suggest(name, references)}")
        conditions = {}
        for name, reference in references.items():
            spans = [ranges[name if len(reference) == 1 else f"{name}[{place}]"] for place in range(len(reference))]
            usual = [
                value if low <= value <= high else (low + high) / 2
                for value, (low, high) in zip(reference, spans, strict=True)
            ]
            try:
                conditions[name] = np.array(to_host(given.get(name, usual)), float).reshape(len(reference)).tolist()
            except (TypeError, ValueError):
                raise ConfigError(
                    f"{name}: {given[name]!r} does not fit. Give {len(reference)} plain number(s)."
                ) from None
            if name not in given and any(low < high for low, high in spans):
                warn(f"{name} was not given, so {listing(f'{value:g}' for value in usual)} is used.")
        check_conditions(conditions, origin)
        return conditions

    def surface(self, case: Case, polygons: Polygons | None = None) -> SurfacePrediction:
        """On the given polygons, or else on small pieces of the case's triangles."""
        faces = None
        if polygons is None:
            corners, faces = refined_triangles(*case.triangles(), case.info.geometry["area"])
            polygons = Polygons.of_triangles(corners.reshape(-1, 3), np.arange(corners.size // 3, dtype=np.int32))
        arrays = oriented_surface(polygons, "auto" if faces is None else "outward")
        centers, normals, areas = (arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
        fields = self._fields(case, "surface", arrays)[0]
        wetted = areas
        # Where parts overlap, the air does not reach.
        if faces is not None and case.info.geometry["connected_parts"] > 1:
            step = np.float32(1e-4 * longest_side(case.info.geometry))
            wetted = areas * (signed_distance(*case.triangles(), centers + step * normals)[0] > 0)
        loads = integrate(centers, normals, wetted, fields)[0]
        reference = Reference.of(case, self._trained.config.forces)
        forces = (
            reference.forces(loads)
            | reference.coefficients(loads)
            | {"reference_area": reference.area, "reference_length": reference.length}
        )
        outward = Polygons(*(arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        return SurfacePrediction(outward, faces, areas, self._physical(case, "surface", fields), forces)

    def volume(self, case: Case, points: np.ndarray) -> dict[str, np.ndarray]:
        """At float32 points (N, 3). NaN outside the box and inside the body."""
        box = self._trained.normalization.volume_box
        if not len(rows_inside(frozen(points), np.array(box, np.float32))):
            raise DataError(
                f"{case.origin}: none of the flow's points lies inside the model's volume box {box}. Check their units."
            )
        fields, in_body = self._fields(case, "volume", {"volume_mesh_centers": points})
        fields[in_body] = np.nan
        return self._physical(case, "volume", fields)

    def _fields(self, case: Case, part: str, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Nondimensional fields (N, C) in the order of `arrays`, and a mask of the points inside the body."""
        return self._trained.predict(dataclasses.replace(case, arrays=case.arrays | arrays), part, self._chunk_size)

    def _physical(self, case: Case, part: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        return in_source_terms(self._trained.normalization.fields(part), fields, case.info)
