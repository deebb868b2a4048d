"""A trained model applied to a shape that has no solution: its conditions, fields and forces."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.directions import flow_direction
from domino_pipe.cases.forces import Stresses
from domino_pipe.cases.units import in_source_terms
from domino_pipe.config.schema import as_tuple
from domino_pipe.data.cache.view import CaseView
from domino_pipe.errors import ConfigError, DataError, listing, warn
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.bodies import Bodies
from domino_pipe.inference.conditions import DENSITY, Conditions, has_varied
from domino_pipe.inference.evaluator import Evaluator
from domino_pipe.inference.forces import Forces, forces_on
from domino_pipe.inference.references import reference_of, solved_reference
from domino_pipe.inference.settings import ShapeSettings
from domino_pipe.inference.shape import NEWTONS, PER_DENSITY, PER_SPAN, Body, Shape, bare
from domino_pipe.inference.surface_points import SurfacePoints, remapped
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.range_warnings import (
    beyond_trained_conditions,
    range_warnings,
)
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.checks.physics import shape_warnings
from domino_pipe.ingest.parts import Part
from domino_pipe.ingest.source import Rows
from domino_pipe.kernels.cpu.gather import rows_inside
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.models.out_of_distribution import NO_SCORE
from domino_pipe.runtime.progress import Progress

_BLOCK_ROWS = 1 << 21


class SurfacePrediction(NamedTuple):
    """The fields on polygons. Their integral is `forces`."""

    cells: SurfacePoints  # S of them, with their polygons
    fields: np.ndarray  # (S, C), nondimensional
    novelty: np.ndarray | None  # (S,)
    forces: Forces


class ShapeModel:
    def __init__(
        self, trained: TrainedModel, chunk_size: int | None = None, settings: ShapeSettings | None = None
    ) -> None:
        self.trained, self.chunk_size = trained, trained.chunk_rows(chunk_size)
        self._settings = settings or ShapeSettings.of(trained)
        self._bodies = Bodies(trained, self._settings.raw)

    def checked_parts(self, parts: Any, also: Sequence[str] = ()) -> tuple[str, ...]:
        """The parts asked for, or else all that the model has."""
        wanted = (*(as_tuple(parts) or self.trained.parts), *also)
        for part in wanted:
            if part not in self.trained.parts:
                raise ConfigError(
                    f"{self.trained.run}: a {part} prediction was asked for, but this model gives only: "
                    f"{listing(self.trained.parts)}. "
                    "Ask for that, or train with data.mode=combined on cases that have both parts."
                )
        return wanted

    def shape_of(
        self,
        triangles: Triangles | None,
        conditions: Conditions,
        origin: str,
        surface: Part | None = None,
        earlier: Shape | None = None,
        with_forces: bool = True,
        sizes: Mapping[str, Any] | None = None,
    ) -> Shape:
        """The shape as `prepare` would make it, with a warning for each way in which it lies outside the training set.

        `earlier` is the same shape under other conditions. `sizes` are references, over the settings' own.
        """
        normalization, known = self.trained.normalization, self.trained.training_set
        body = earlier.body if earlier else self._bodies.checked(triangles, origin, surface, conditions)
        info = replace(body.wetted.info, conditions={key: conditions.values[key] for key in normalization.references})
        case = replace(body.wetted, info=info)
        info.warnings = list(body.whole.info.warnings)
        info.warnings += shape_warnings(case, self._settings.raw.accept)
        if earlier and np.array_equal(flow_direction(case), flow_direction(earlier.case)):
            shape = Shape(body, case, conditions, earlier.points, earlier.inputs, earlier.ood)
        else:
            shape = self._with_inputs(body, case, conditions)
        if not earlier and (shape.ood.is_backwards or shape.ood.strangeness > 1):
            self._bodies.refuse_if_misplaced(triangles, origin, conditions)
        beyond = beyond_trained_conditions(case, normalization, self.trained.inflow)
        info.warnings += range_warnings(case, normalization, shape.ood) + beyond
        info.warnings += self.trained.shapes.warnings(case, shape.points) if shape.points else []
        for text in info.warnings:
            warn(f"{origin}: {text}")
        guessed = [name for name in conditions.assumed if name == DENSITY or known["only_speed"] is None]
        if any(has_varied(name, normalization) for name in guessed):
            warn(" ".join(conditions.notes()))
        if not with_forces:
            return shape
        with_density = replace(case, info=replace(info, conditions=conditions.values))
        reference, factor = reference_of(self.trained, with_density, {**self._settings.references, **(sizes or {})})
        is_kinematic = known["source_units"]["surface_units"] != "pascal"
        units = PER_DENSITY if is_kinematic and conditions.values.get(DENSITY, [1.0]) == [1.0] else NEWTONS
        units = units if case.span_axis is None else PER_SPAN[units]
        return shape._replace(reference=reference, area_factor=None if beyond else factor, force_units=units)

    def of_solved(self, view: CaseView, is_left_out: bool = False) -> Shape:
        """A stored case's bare geometry, with its conditions. It keeps its references where `predict` would ask.

        `is_left_out`: it is compared with the other training shapes only.
        """
        stored = view.case
        arrays = {name: array[:] for name, array in bare(stored).arrays.items()}
        kept = ("conditions", "source_units", "force_reference", "geometry", "geometry_patches")
        info = CaseInfo(**{name: getattr(stored.info, name) for name in kept})
        body = self._bodies.wetted(Case(stored.name, stored.origin, arrays, info, is_solved=False))
        cached = self.trained.shapes.cached_inputs(view)
        ignoring = info.geometry["digest"] if is_left_out else None
        shape = self._with_inputs(body, body.wetted, Conditions(info.conditions, ()), cached, ignoring)
        return shape._replace(reference=solved_reference(self.trained, shape.case), area_factor=1.0)

    def forces(self, shape: Shape) -> Forces:
        """The only run of the network over a shape's surface."""
        return forces_on(self.trained, shape, self._points(shape), self.chunk_size)

    def novelty(self, shape: Shape, points: SurfacePoints) -> np.ndarray | None:
        """(P,), if the run has an out-of-distribution score."""
        scorer = self.trained.ood
        return scorer.novelty(shape.inputs, points.centers, points.normals).numpy() if scorer else None

    def cp(self, surface: SurfacePrediction) -> np.ndarray:
        """(S,): the pressure coefficient on its cells."""
        return 2 * Stresses.of(self.trained.normalization.fields("surface"), surface.fields).pressure[:, 0]

    def surface(self, shape: Shape, with_novelty: bool = True, forces: Forces | None = None) -> SurfacePrediction:
        """On the solver's cells if the shape has them, or else on tiles of its triangles. `forces` may be at hand."""
        forces = forces or self.forces(shape)
        cells = forces.points if forces.points.polygons else self._tiles(shape.case)
        novelty = self.novelty(shape, cells) if with_novelty else None
        return SurfacePrediction(cells, remapped(forces.fields, forces.points, cells), novelty, forces)

    def volume(self, shape: Shape, points: np.ndarray) -> dict[str, np.ndarray]:
        """At float32 points (N, 3), in the source's terms. NaN outside the box and inside the body."""
        if not self._any_inside(points):
            raise self._none_inside(shape.case)
        return self._flow(shape, points)

    def volume_in_blocks(self, shape: Shape, centers: Rows) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """The same for a solver's cells (N, 3), however many: blocks of them, each with its fields.

        They must fit the shape, as they must in `prepare`.
        """
        count, has_any = len(centers), False
        sample = [centers[start : start + 64] for start in range(0, count, max(count >> 10, 64))]
        self._check_fit(shape.case, np.concatenate(sample))
        with Progress("volume") as progress:
            for start in range(0, count, _BLOCK_ROWS):
                points = np.ascontiguousarray(centers[start : start + _BLOCK_ROWS])
                has_any |= self._any_inside(points)
                yield points, self._flow(shape, points, is_mesh=len(points) == count)  # a part is no fair sample
                progress.update((start + len(points)) / count, f"of {count:,} cells")
        if not has_any:
            raise self._none_inside(shape.case)

    def nondimensional_flow(
        self, shape: Shape, points: np.ndarray, is_mesh: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fields (N, C), which are NaN beyond the box, and a mask (N,) of the points in the body.

        `is_mesh`: the points are all of a solver's cells, and so need no context points unless they are few.
        """
        case, cells = bare(shape.case), self.trained.training_set["cells"]
        Chain(case).add_part(Part("volume", case.origin, {"volume_mesh_centers": points}), anywhere=True)
        if not self._any_inside(points):
            return np.full((len(points), self.trained.width("volume")), np.nan, np.float32), np.zeros(len(points), bool)
        evaluator = Evaluator.in_memory(self.trained, case, "volume", self.chunk_size, shape.inputs)
        return evaluator.fields(with_context=not (is_mesh and cells and 2 * len(points) >= cells["count"]))

    def physical(self, shape: Shape, part: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        """Nondimensional fields (N, C) in the names and units of the training data."""
        return in_source_terms(self.trained.normalization.fields(part), fields, shape.case.info)

    def _flow(self, shape: Shape, points: np.ndarray, is_mesh: bool = False) -> dict[str, np.ndarray]:
        fields, in_body = self.nondimensional_flow(shape, points, is_mesh)
        fields[in_body] = np.nan
        return self.physical(shape, "volume", fields)

    def _check_fit(self, case: Case, points: np.ndarray) -> None:
        """A mesh of a small region is no mistake if the model's box vouches for its units and for the shape's."""
        low, high = self.trained.normalization.volume_box
        middles = np.array([points.mean(axis=0, dtype=float), case.info.geometry["centroid"]])
        if not ((middles >= low) & (middles <= high)).all():
            Chain(bare(case)).add_part(Part("volume", case.origin, {"volume_mesh_centers": points}))

    def _any_inside(self, points: np.ndarray) -> bool:
        return len(rows_inside(frozen(points), np.array(self.trained.normalization.volume_box, np.float32))) > 0

    def _none_inside(self, case: Case) -> DataError:
        box = self.trained.normalization.volume_box
        return DataError(
            f"{case.origin}: none of the flow's points lies inside the model's volume box {box}. Check their units."
        )

    def _with_inputs(
        self,
        body: Body,
        case: Case,
        conditions: Conditions,
        cached: Mapping[str, Tensor] | None = None,
        ignoring: str | None = None,
    ) -> Shape:
        shapes, scorer = self.trained.shapes, self.trained.ood
        if not shapes.keys:
            return Shape(body, case, conditions, None, {}, NO_SCORE)
        points = self._quadrature(case)
        inputs = cached or shapes.inputs(case, points)
        ood = scorer.score(case, points, inputs, ignoring) if scorer else NO_SCORE
        return Shape(body, case, conditions, points, inputs, ood)

    def _points(self, shape: Shape) -> SurfacePoints:
        """The solver's cells, or else the quadrature points, which are smooth functions of the vertices.

        A model that is not smooth anyway may read its cells' areas and neighbours, so it gets tiles like a mesh's.
        """
        case = shape.case
        if case.rows("surface"):
            return SurfacePoints.of_cells(case.arrays, np.arange(case.rows("surface")))
        if case.span_axis is not None:
            return SurfacePoints.of_outline(shape.points or self._quadrature(case), case.span_axis)
        if self.trained.why_not_differentiable:
            tiles, size = self._tiles(case), self.trained.shapes.tile_size(case.info.geometry["area"])
            assert tiles.polygons is not None
            if np.ptp(tiles.polygons.points[tiles.polygons.corners].reshape(-1, 3, 3), axis=1).max() <= 2 * size:
                return tiles
        return SurfacePoints.of_quadrature(shape.points or self._quadrature(case))

    def _quadrature(self, case: Case) -> QuadraturePoints:
        return QuadraturePoints.of(*case.mesh(), self.trained.shapes.spacing(case.info.geometry["area"]))

    def _tiles(self, case: Case) -> SurfacePoints:
        return SurfacePoints.of_tiles(case, self.trained.shapes.tile_size(case.info.geometry["area"]))
