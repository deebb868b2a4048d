"""A trained model applied to a shape that has no solution: its conditions, fields and forces."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.forces import Reference, integrate, stresses
from domino_pipe.cases.units import check_conditions, in_source_terms
from domino_pipe.config.schema import as_tuple
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.flow_grid import FLOW_KEY, ideal_flow_of, solid_of
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.derived.volume_table import rows_inside
from domino_pipe.errors import ConfigError, DataError, listing, suggest, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.refinement import pieces_of_size, usual_piece_size
from domino_pipe.geometry.repair import Triangles, longest_side
from domino_pipe.inference.doubts import doubts
from domino_pipe.inference.familiarity import UNKNOWN, Likeness
from domino_pipe.inference.intervals import Interval, intervals
from domino_pipe.inference.stand_ins import sorted_geometry
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.parts import Part
from domino_pipe.ingest.sense import shape_warnings
from domino_pipe.ingest.source import Rows
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.search import signed_distance
from domino_pipe.runtime.progress import Progress

_COARSEST_PIECES = 1.5  # times their usual size
_PIECE_ROWS = 1 << 21


class Shape(NamedTuple):
    """A case that is ready to be predicted on."""

    case: Case
    likeness: Likeness


class SurfacePrediction(NamedTuple):
    polygons: Polygons
    faces: np.ndarray | None  # (S,) the triangle of the case that each polygon is a piece of
    areas: np.ndarray  # (S,)
    fields: dict[str, np.ndarray]
    forces: dict[str, float]
    intervals: dict[str, Interval | None]
    novelty: np.ndarray | None  # (S,)
    centers: np.ndarray  # (S, 3)
    loads: np.ndarray  # (patches of the geometry, 3, 3), as `integrate` gives them
    nondimensional: np.ndarray  # (S, C)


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

    def shape_of(
        self,
        triangles: Triangles | None,
        conditions: Any,
        origin: str,
        surface: Part | None = None,
        half_model: str | None = None,
    ) -> Shape:
        """The shape as `prepare` would make it, with a warning for each reason to doubt its prediction."""
        known = self._trained.training_set
        info = CaseInfo(source_units=known["source_units"], force_reference=known["force_reference"])
        info.conditions = self._conditions(conditions, origin)
        case = Case("shape", origin, {}, info, is_solved=False)
        Chain(case, half_model).add_body(triangles, origin, surface)
        shape = self._studied(case)
        info.warnings += shape_warnings(case) + doubts(case, self._trained.normalization, shape.likeness)
        for text in info.warnings:
            warn(f"{origin}: {text}")
        return shape

    def of_solved(self, view: CaseView, is_left_out: bool = False) -> Shape:
        """A stored case's bare geometry, with its conditions and references.

        `is_left_out`: it is compared with the other training shapes only.
        """
        stored = view.case
        arrays = {name: array[:] for name, array in stored.arrays.items() if "stl_" in name}
        if self._trained.lattice is not None:
            arrays[FLOW_KEY] = view.grids()[FLOW_KEY][:]
        kept = ("conditions", "source_units", "force_reference", "geometry", "geometry_patches")
        info = CaseInfo(**{name: getattr(stored.info, name) for name in kept})
        case = Case(stored.name, stored.origin, arrays, info, is_solved=False)
        return self._studied(case, stored.info.geometry["digest"] if is_left_out else None)

    def surface(self, shape: Shape, with_novelty: bool = True) -> SurfacePrediction:
        """On the case's own surface, or else on small pieces of its triangles."""
        trained, case, faces = self._trained, shape.case, None
        if not case.rows("surface"):
            case, faces = self._with_pieces(case)
        centers, normals, areas = (case.arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
        fields, _ = trained.predict(case, "surface", self._chunk_size)
        wetted = areas if faces is None else areas * self._wetted_shares(case)
        patches = None if faces is None else _patches_of(case, faces)
        pressed = stresses(trained.normalization.fields("surface"), fields)
        loads = integrate(centers, normals, wetted, pressed, patches, len(case.info.geometry_patches))
        reference = Reference.of(case, trained.config.forces)
        forces = reference.forces(loads.sum(0)) | reference.coefficients(loads.sum(0))
        forces |= {"reference_area": reference.area, "reference_length": reference.length}
        bounds = intervals(forces, trained.state["residuals"], shape.likeness.strangeness)
        novelty = None
        if with_novelty and trained.familiarity is not None:
            solid = solid_of(case.arrays[FLOW_KEY])
            novelty = trained.familiarity.novelty(solid, torch.tensor(centers), torch.tensor(normals)).numpy()
        outward = Polygons(*(case.arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        physical = self._physical(case, "surface", fields)
        return SurfacePrediction(outward, faces, areas, physical, forces, bounds, novelty, centers, loads, fields)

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

    def _studied(self, case: Case, ignoring: str | None = None) -> Shape:
        """Adds to the case what the model needs of its geometry as a whole."""
        trained = self._trained
        if trained.network.couples_points:
            case.arrays |= sorted_geometry(case)
        if trained.lattice is not None:
            case.arrays[FLOW_KEY] = ideal_flow_of(case, Cache(None), trained.lattice)
        if trained.familiarity is None:
            return Shape(case, UNKNOWN)
        return Shape(case, trained.familiarity.likeness(case, solid_of(case.arrays[FLOW_KEY]), ignoring))

    def _with_pieces(self, case: Case) -> tuple[Case, np.ndarray]:
        """A copy whose surface is small pieces of its triangles, and the triangle (S,) of each."""
        area, lattice = case.info.geometry["area"], self._trained.lattice
        size = usual_piece_size(area)
        if lattice is not None:  # such a model's fields vary no faster than its lattice's
            size = min(lattice.piece_size(area), _COARSEST_PIECES * size)
        corners, faces = pieces_of_size(*case.triangles(), size)
        numbers = np.arange(corners.size // 3, dtype=np.int32).reshape(-1, 3)
        pieces = Part("surface", case.origin, polygons=Polygons.of_faces(corners.reshape(-1, 3), numbers))
        case = _bare(case)
        Chain(case, normals="outward").add_part(pieces, anywhere=True)
        return case, faces

    def _wetted_shares(self, case: Case) -> np.ndarray:
        """(S,): 0 for the pieces that the air does not reach, where components overlap or wheels enter the ground."""
        centers, normals = case.arrays["surface_mesh_centers"], case.arrays["surface_normals"]
        shares, lattice = np.ones(len(centers), np.float32), self._trained.lattice
        if case.info.geometry["connected_parts"] > 1:
            step = np.float32(1e-4 * longest_side(case.info.geometry))
            shares *= signed_distance(*case.triangles(), centers + step * normals)[0] > 0
        solved = self._trained.training_set.get("surface_extent")
        # A box that merely cuts through the bodies is no wall, and the solver's own cells show which it is.
        if lattice is not None and solved and lattice.exposure(torch.tensor(solved)).min() >= 0.25:
            shares *= lattice.exposure(torch.tensor(centers)).numpy()
        return shares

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
    arrays = {name: array for name, array in case.arrays.items() if "stl_" in name or name == FLOW_KEY}
    return dataclasses.replace(case, arrays=arrays)


def _patches_of(case: Case, faces: np.ndarray) -> np.ndarray | None:
    return case.arrays["stl_part_ids"][faces] if len(case.info.geometry_patches) > 1 else None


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
