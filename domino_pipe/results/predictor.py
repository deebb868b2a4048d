"""Predictions for a new shape, in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.config.schema import as_tuple
from domino_pipe.data.cache import Cache
from domino_pipe.data.sampler import Sampler
from domino_pipe.data.volume_table import rows_inside
from domino_pipe.errors import ConfigError, DataError, listing, suggest, warn
from domino_pipe.io.case import Case, CaseInfo
from domino_pipe.io.forces import Reference, integrate
from domino_pipe.io.geometry import Triangles, longest_side, repaired_geometry
from domino_pipe.io.polygons import Polygons, oriented_surface
from domino_pipe.io.units import check_conditions
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.checks import checked_faces, checked_points
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.search import signed_distance
from domino_pipe.model.building import Factory
from domino_pipe.results.export import physical_fields
from domino_pipe.results.novelty import doubts
from domino_pipe.results.queries import grid_centers, refined_triangles
from domino_pipe.results.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.runtime.devices import Device


class SurfacePrediction(NamedTuple):
    polygons: Polygons
    faces: np.ndarray | None  # (S,) the triangle of the case that each polygon is a piece of
    areas: np.ndarray  # (S,)
    fields: dict[str, np.ndarray]
    forces: dict[str, float]


class Predictor:
    """A trained run as a function of a shape. The same input always gives the same output.

    `model` names the factory of a run that has its own model, and so allows its import. `chunk_size` bounds the
    network's memory and changes nothing else.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        device: Device = "auto",
        *,
        checkpoint: str = "latest",
        model: str | Factory | None = None,
        chunk_size: int = CHUNK_ROWS,
    ) -> None:
        self._trained, self._chunk_size = TrainedModel(run, device, checkpoint, model), chunk_size
        self._sampler = Sampler(
            self._trained.data_config, self._trained.normalization, Cache(None), self._trained.device
        )
        self.parts = self._trained.parts

    def __call__(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        points: Any = None,
        parts: str | Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Fields and forces for the triangles, in the training data's units and names.

        `conditions` maps names to values, or lists the values in the config's order. `parts` is "surface", "volume"
        or both; by default, all that the model has. The result holds the forces and coefficients by name (`drag`,
        `cd`...), `warnings`, `surface` (fields on each face) and `volume` (fields at `points` (N, 3), or on a grid;
        NaN outside the box and inside the body). What was not predicted is None.
        """
        wanted = self._checked_parts(parts, also=["volume"] * (points is not None))
        vertices = checked_points(to_host(vertices), "vertices")
        faces = checked_faces(to_host(faces), len(vertices), "faces")
        case = self._case(Triangles(vertices, faces, np.arange(len(faces))), conditions, "the shape")
        result: dict[str, Any] = {"surface": None, "volume": None, "warnings": case.info.warnings}
        if "surface" in wanted:
            surface = self._surface(case)
            owners = case.arrays["stl_part_ids"][surface.faces]
            result |= surface.forces | {
                "surface": {
                    name: _mean_by(owners, values, surface.areas, len(faces)) for name, values in surface.fields.items()
                }
            }
        if "volume" in wanted:
            points = (
                grid_centers(self._trained.normalization.volume_box)
                if points is None
                else checked_points(to_host(points), "points")
            )
            result["volume"] = {"points": points} | self._volume(case, points)
        return result

    def _checked_parts(self, parts: Any, also: Sequence[str] = ()) -> tuple[str, ...]:
        wanted = (*(as_tuple(parts) or self.parts), *also)
        for part in wanted:
            if part not in self.parts:
                raise ConfigError(
                    f"{self._trained.run}: a {part} prediction was asked for, but this model gives only: "
                    f"{listing(self.parts)}. "
                    "Ask for that, or train with data.mode=combined on cases that have both parts."
                )
        return wanted

    def _case(self, triangles: Triangles, conditions: Any, origin: str) -> Case:
        known = self._trained.training_set
        info = CaseInfo(source_units=known["source_units"], force_reference=known["force_reference"])
        info.conditions = self._conditions(conditions, origin)
        arrays, info.geometry = repaired_geometry(triangles, origin)
        case = Case("shape", origin, arrays, info)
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

    def _surface(self, case: Case, polygons: Polygons | None = None) -> SurfacePrediction:
        """On the given polygons, or else on small pieces of the case's triangles."""
        faces = None
        if polygons is None:
            corners, faces = refined_triangles(*case.triangles(), case.info.geometry["area"])
            polygons = Polygons.of_triangles(corners.reshape(-1, 3), np.arange(corners.size // 3, dtype=np.int32))
        arrays = oriented_surface(polygons, "auto" if faces is None else "outward")
        centers, normals, areas = (arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
        fields = self._fields(case, "surface", arrays)[0]
        wetted = areas
        if (
            faces is not None and case.info.geometry["connected_parts"] > 1
        ):  # where parts overlap, the air does not reach
            step = np.float32(1e-4 * longest_side(case.info.geometry))
            wetted = areas * (signed_distance(*case.triangles(), centers + step * normals)[0] > 0)
        loads, reference = (
            integrate(centers, normals, wetted, fields)[0],
            Reference.of(case, self._trained.config.forces),
        )
        forces = (
            reference.forces(loads)
            | reference.coefficients(loads)
            | {"reference_area": reference.area, "reference_length": reference.length}
        )
        outward = Polygons(*(arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        return SurfacePrediction(outward, faces, areas, self._physical(case, "surface", fields), forces)

    def _volume(self, case: Case, points: np.ndarray) -> dict[str, np.ndarray]:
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
        view = self._sampler.view(Case(case.name, case.origin, case.arrays | arrays, case.info))
        count, width = view.case.rows(part), len(self._trained.normalization.columns[f"{part}_fields"])
        fields, in_body = np.full((count, width), np.nan, np.float32), np.zeros(count, bool)
        for span, predicted, chunk in self._trained.fields(self._sampler, view, part, self._chunk_size):
            rows = view.table(part).store_rows(span)
            fields[rows] = predicted
            if part == "volume":
                in_body[rows] = to_host(chunk["sdf_nodes"])[:, 0] < -1e-5
        return fields, in_body

    def _physical(self, case: Case, part: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        return physical_fields(part, fields, self._trained.normalization.columns[f"{part}_fields"], case.info)


def _mean_by(owners: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The weighted mean of the rows of each owner; NaN for a face that repair dropped."""
    weights = weights.astype(np.float64) + 1e-300
    sums = np.stack(
        [np.bincount(owners, column * weights, count) for column in values.reshape(len(values), -1).T], axis=1
    )
    with np.errstate(invalid="ignore"):
        return (
            (sums / np.bincount(owners, weights, count)[:, None]).astype(np.float32).reshape(count, *values.shape[1:])
        )
