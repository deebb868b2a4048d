"""A trained model applied to a shape that has no solution: its conditions, fields and forces."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.skin import skin_of
from domino_pipe.cases.units import in_source_terms
from domino_pipe.config.schema import as_tuple
from domino_pipe.data.cache.potential_flow import (
    FLOW_KEY,
    flow_around,
    flow_direction,
    quadrature_points_of,
    volume_fraction_of,
)
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.cache.volume_table import rows_inside
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.refinement import pieces_of_size, usual_piece_size
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.conditions import DENSITY, Conditions, has_varied
from domino_pipe.inference.context_points import sorted_geometry
from domino_pipe.inference.forces import Forces, forces_on
from domino_pipe.inference.gradient import Gradient, gradient_of
from domino_pipe.inference.references import reference_of, solved_reference
from domino_pipe.inference.settings import ShapeSettings
from domino_pipe.inference.shape import NEWTONS, PER_DENSITY, Shape
from domino_pipe.inference.smooth_fields import rough_keys, smooth_fields
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.out_of_distribution import UNKNOWN, Likeness
from domino_pipe.inference.uncertainty.range_warnings import (
    beyond_trained_conditions,
    check_gaps,
    check_place,
    check_size,
    doubts,
)
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.checks.physics import shape_warnings
from domino_pipe.ingest.parts import Part
from domino_pipe.ingest.source import Rows
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.runtime.progress import Progress

_TILES_TO_PIECES = 1.5  # a tile's longest edge, over a piece's size
_PIECE_ROWS = 1 << 21
_NEARLY_ALL = 0.995  # of a solver's surface is wetted, however narrow its gaps are


class SurfacePrediction(NamedTuple):
    polygons: Polygons
    faces: np.ndarray | None  # (S,) the triangle of the case that each polygon lies in
    centers: np.ndarray  # (S, 3)
    normals: np.ndarray  # (S, 3)
    areas: np.ndarray  # (S,)
    fields: dict[str, np.ndarray]
    nondimensional: np.ndarray  # (S, C)
    novelty: np.ndarray | None  # (S,)
    forces: Forces


class ShapeModel:
    def __init__(self, trained: TrainedModel, chunk_size: int, settings: ShapeSettings | None = None) -> None:
        if chunk_size < 1:
            raise ConfigError(f"chunk_size: {chunk_size} is too small. Give at least 1.")
        self._trained, self._chunk_size = trained, chunk_size
        self._cell = trained.grid.cell if trained.grid else 0.0
        self.settings = settings or ShapeSettings.of(trained)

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

    def shape_of(
        self,
        triangles: Triangles | None,
        conditions: Conditions,
        origin: str,
        surface: Part | None = None,
        earlier: Shape | None = None,
        with_forces: bool = True,
    ) -> Shape:
        """The shape as `prepare` would make it, with a warning for each reason to doubt its prediction.

        `earlier` is the same shape under other conditions.
        """
        normalization, known = self._trained.normalization, self._trained.training_set
        body, case = (earlier.body, earlier.case) if earlier else self._body_and_skin(triangles, origin, surface)
        info = replace(case.info, conditions={name: conditions.values[name] for name in normalization.references})
        case = replace(case, arrays=dict(case.arrays), info=info)
        if earlier and not np.array_equal(flow_direction(case), flow_direction(earlier.case)):
            case.arrays.pop(FLOW_KEY, None)
        info.warnings = list(body.info.warnings)
        info.warnings += shape_warnings(case, self.settings.raw.accept)
        likeness, pieces = self._study(case)
        beyond = beyond_trained_conditions(case, normalization)
        info.warnings += doubts(case, normalization, likeness) + beyond
        for text in info.warnings:
            warn(f"{origin}: {text}")
        if any(has_varied(name, normalization) for name in conditions.assumed):
            warn(" ".join(conditions.notes()))
        if not with_forces:
            return Shape(case, body, conditions, likeness, pieces, None, None)
        with_density = replace(case, info=replace(info, conditions=conditions.values))
        reference, area_factor = reference_of(self._trained, with_density, self.settings.references)
        is_kinematic = known["source_units"]["surface_units"] != "pascal"
        units = PER_DENSITY if is_kinematic and conditions.values.get(DENSITY, [1.0]) == [1.0] else NEWTONS
        return Shape(case, body, conditions, likeness, pieces, reference, None if beyond else area_factor, units)

    def of_solved(self, view: CaseView, is_left_out: bool = False) -> Shape:
        """A stored case's bare geometry, with its conditions. It keeps its references where `predict` would ask.

        `is_left_out`: it is compared with the other training shapes only.
        """
        stored = view.case
        arrays = {name: array[:] for name, array in stored.arrays.items() if "stl_" in name}
        if self._trained.grid is not None:
            arrays[FLOW_KEY] = view.grids()[FLOW_KEY][:]
        kept = ("conditions", "source_units", "force_reference", "geometry", "geometry_patches")
        info = CaseInfo(**{name: getattr(stored.info, name) for name in kept})
        body = Case(stored.name, stored.origin, arrays, info, is_solved=False)
        case = skin_of(body, self._cell)
        likeness, pieces = self._study(case, stored.info.geometry["digest"] if is_left_out else None)
        reference = solved_reference(self._trained, case)
        return Shape(case, body, Conditions(info.conditions, ()), likeness, pieces, reference, 1.0)

    @torch.no_grad()
    def forces(self, shape: Shape) -> Forces:
        if shape.pieces is None or not self._is_smooth(shape):
            return self.surface(shape, with_novelty=False).forces
        flow = torch.from_numpy(shape.case.arrays[FLOW_KEY])
        fields = smooth_fields(self._trained, shape.case, shape.pieces, flow, self._chunk_size)
        return forces_on(self._trained, shape, shape.pieces, fields)

    def gradient(self, shape: Shape, name: str) -> Gradient:
        return gradient_of(self._trained, shape._replace(case=_bare(shape.case)), name, self._chunk_size)

    def surface(self, shape: Shape, with_novelty: bool = True) -> SurfacePrediction:
        """On the case's own surface, or else on its triangles, cut small."""
        trained, case, faces, are_tiles_small = self._trained, shape.case, None, True
        if not case.rows("surface"):
            case, faces, are_tiles_small = self._with_tiles(case)
        centers, normals, areas = (case.arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
        fields, _ = trained.predict(case, "surface", self._chunk_size)
        owners = np.arange(len(areas)) if faces is None else faces
        cells = QuadraturePoints(owners, torch.tensor(centers), torch.tensor(normals * areas[:, None]))
        if self._is_smooth(shape):
            forces = self.forces(shape)
        elif are_tiles_small:
            forces = forces_on(trained, shape, cells, torch.tensor(fields)[None])
        else:
            forces = self._forces_on_slivers(shape)
        novelty = None
        if with_novelty and trained.familiarity is not None:
            solid = volume_fraction_of(case.arrays[FLOW_KEY])
            novelty = trained.familiarity.novelty(solid, cells.centers, torch.tensor(normals)).numpy()
        outward = Polygons(*(case.arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        physical = self._physical(case, "surface", fields)
        return SurfacePrediction(outward, faces, centers, normals, areas, physical, fields, novelty, forces)

    def volume(self, case: Case, points: np.ndarray, is_mesh: bool = False) -> dict[str, np.ndarray]:
        """At float32 points (N, 3). NaN outside the box and inside the body.

        `is_mesh`: the points are a solver's cells, and so must fit the shape as they must in `prepare`.
        """
        if not self._any_inside(points):
            raise self._none_inside(case)
        if is_mesh:
            self._check_fit(case, points)
        return self._flow(case, points, is_mesh)

    def volume_in_pieces(self, case: Case, centers: Rows) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """The same for a solver's cells (N, 3), however many: pieces of them, each with its fields."""
        if len(centers) <= _PIECE_ROWS:
            points = np.ascontiguousarray(centers[:])
            yield points, self.volume(case, points, is_mesh=True)
            return
        starts, has_any = range(0, len(centers), _PIECE_ROWS), False
        self._check_fit(
            case, np.concatenate([centers[start : start + 64] for start in range(0, len(centers), len(centers) >> 10)])
        )
        with Progress("volume") as progress:
            for start in starts:
                points = np.ascontiguousarray(centers[start : start + _PIECE_ROWS])
                has_any |= self._any_inside(points)
                yield points, self._flow(case, points, is_mesh=False)  # a piece is no fair sample of the mesh
                progress.update((start + len(points)) / len(centers), f"of {len(centers):,} cells")
        if not has_any:
            raise self._none_inside(case)

    def nondimensional_flow(
        self, case: Case, points: np.ndarray, is_mesh: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fields (N, C), which are NaN beyond the box, and which points lie in the body."""
        case = _bare(case)
        Chain(case).add_part(Part("volume", case.origin, {"volume_mesh_centers": points}), anywhere=True)
        if self._any_inside(points):
            return self._trained.predict(case, "volume", self._chunk_size, is_mesh)
        width = len(self._trained.normalization.columns["volume_fields"])
        return np.full((len(points), width), np.nan, np.float32), np.zeros(len(points), bool)

    def _flow(self, case: Case, points: np.ndarray, is_mesh: bool) -> dict[str, np.ndarray]:
        fields, in_body = self.nondimensional_flow(case, points, is_mesh)
        fields[in_body] = np.nan
        return self._physical(case, "volume", fields)

    def _check_fit(self, case: Case, points: np.ndarray) -> None:
        """A mesh of a small region is no mistake if the model's box vouches for its units and for the shape's."""
        low, high = self._trained.normalization.volume_box
        middles = np.array([points.mean(axis=0, dtype=float), case.info.geometry["centroid"]])
        if not ((middles >= low) & (middles <= high)).all():
            Chain(_bare(case)).add_part(Part("volume", case.origin, {"volume_mesh_centers": points}))

    def _any_inside(self, points: np.ndarray) -> bool:
        return len(rows_inside(frozen(points), np.array(self._trained.normalization.volume_box, np.float32))) > 0

    def _none_inside(self, case: Case) -> DataError:
        box = self._trained.normalization.volume_box
        return DataError(
            f"{case.origin}: none of the flow's points lies inside the model's volume box {box}. Check their units."
        )

    def _body_and_skin(self, triangles: Triangles | None, origin: str, surface: Part | None) -> tuple[Case, Case]:
        known, normalization, raw = self._trained.training_set, self._trained.normalization, self.settings.raw
        info = CaseInfo(source_units=known["source_units"], force_reference=known["force_reference"])
        body = Case("shape", origin, {}, info, is_solved=False)
        Chain(body, raw.half_model, accepted=raw.accept).add_body(triangles, origin, surface)
        check_size(body, normalization, raw.geometry_scale if triangles else raw.mesh_scale)
        case = skin_of(body, self._cell)
        check_place(case, normalization, raw.accept)
        if surface is None:
            check_gaps(case, known.get("slot_share", 0.0), raw.accept)
        if triangles is None and case.info.geometry["area"] < _NEARLY_ALL * body.info.geometry["area"]:
            log.info(f"{origin}: some of its cells lie inside the body, so it is taken as a shape, and not as a mesh.")
            case = _bare(case)
        return body, case

    def _study(self, case: Case, ignoring: str | None = None) -> tuple[Likeness, QuadraturePoints | None]:
        """Adds to the case what the model needs of its geometry as a whole."""
        trained, grid = self._trained, self._trained.grid
        if trained.network.couples_points:
            case.arrays |= sorted_geometry(case)
        if grid is None:
            return UNKNOWN, None
        pieces = quadrature_points_of(case, grid)
        if FLOW_KEY not in case.arrays:
            case.arrays[FLOW_KEY] = flow_around(pieces, case, grid).numpy()
        if trained.familiarity is None:
            return UNKNOWN, pieces
        return trained.familiarity.likeness(case, pieces, volume_fraction_of(case.arrays[FLOW_KEY]), ignoring), pieces

    def _is_smooth(self, shape: Shape) -> bool:
        """Whether its forces come from pieces of its own, and not from the cells that carry its fields."""
        is_bare = shape.pieces is not None and not shape.case.rows("surface")
        return is_bare and not (self._trained.network.couples_points or rough_keys(self._trained))

    def _with_tiles(self, case: Case) -> tuple[Case, np.ndarray, bool]:
        """A copy whose surface is its triangles, cut up; the triangle (S,) that each tile lies in; and whether the
        tiles are small, as those of countless slivers are not."""
        area, grid = case.info.geometry["area"], self._trained.grid
        # The fields of a model with a grid vary no faster than that does.
        size = usual_piece_size(area) if grid is None else _TILES_TO_PIECES * grid.piece_size(area)
        corners, faces = pieces_of_size(*case.triangles(), size)
        numbers = np.arange(corners.size // 3, dtype=np.int32).reshape(-1, 3)
        pieces = Part("surface", case.origin, polygons=Polygons.of_faces(corners.reshape(-1, 3), numbers))
        case = _bare(case)
        Chain(case, normals="outward").add_part(pieces, anywhere=True)
        return case, faces, bool(np.ptp(corners, axis=1).max() <= 2 * size)

    def _forces_on_slivers(self, shape: Shape) -> Forces:
        case = _bare(shape.case)
        pieces = QuadraturePoints.of(*case.triangles(), usual_piece_size(case.info.geometry["area"]) / 2)
        areas, normals = pieces.areas_and_normals()
        rows = {"mesh_centers": pieces.centers, "normals": normals, "areas": areas}
        case.arrays |= {f"surface_{name}": values.numpy() for name, values in rows.items()}
        fields, _ = self._trained.predict(case, "surface", self._chunk_size)
        return forces_on(self._trained, shape, pieces, torch.tensor(fields)[None])

    def _physical(self, case: Case, part: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        return in_source_terms(self._trained.normalization.fields(part), fields, case.info)


def _bare(case: Case) -> Case:
    """A copy with the geometry alone."""
    arrays = {name: array for name, array in case.arrays.items() if "stl_" in name or name == FLOW_KEY}
    return replace(case, arrays=arrays)
