"""Turns what was read into a case: mirrors a half, repairs and orients the mesh, converts units and checks the rows.

Raw files, curated files, the files of `predict` and the arrays of `Predictor` all go through it.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import record_loads
from domino_pipe.cases.units import to_nondimensional
from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.errors import DataError
from domino_pipe.geometry.halves import Mirrored
from domino_pipe.geometry.outlines import flat_axis, is_outline, oriented_lines
from domino_pipe.geometry.repair import Triangles, repaired_geometry
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.ingest import halves
from domino_pipe.ingest.checks.arrays import check_same_place, checked_rows, valid_rows
from domino_pipe.ingest.lazy_rows import chosen, mapped
from domino_pipe.ingest.normals import normal_signs
from domino_pipe.ingest.parts import Part
from domino_pipe.kernels.cpu.search.distance import closest_faces
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree
from domino_pipe.kernels.sampling import random_key, sample_indices
from domino_pipe.runtime.memory import require_memory
from domino_pipe.store.shuffling import ArraySink, write_shuffled


@dataclass(frozen=True)
class Chain:
    """Fills in `case`, which starts with its conditions and units alone. Its geometry comes first, then its parts.

    Attributes:
        half_model: The axis across which a half is mirrored.
        normals: How polygons are wound, or "auto" to find out.
        drop_invalid_rows: Whether such rows are dropped and counted, rather than refused.
        section: The config's section that holds `drop_invalid_rows`, if one does.
        volume_share: The share of the volume's rows to keep, drawn by `seed` and recorded.
        sink: Where the rows of parts without polygons go, shuffled. A volume is then never whole in memory.
        accepted: The findings that the user has accepted.
    """

    case: Case
    half_model: str | None = None
    normals: str = "auto"
    drop_invalid_rows: bool = False
    section: str | None = None
    volume_share: float | None = None
    seed: int = 0
    sink: ArraySink | None = None
    accepted: tuple[str, ...] = ()

    def add_body(self, triangles: Triangles | None, origin: str, surface: Part | None = None) -> Mirrored | None:
        """The geometry, and the surface if there is one. Without triangles, the surface is the geometry too.

        Returns how the triangles were mirrored, if they were a half.
        """
        mirror = None
        if surface is not None:
            whole = self._whole(surface)
            if whole is not surface and whole.polygons is not None:
                self._check_reaches_plane(whole.polygons.points[whole.polygons.corners], surface.origin)
            surface = whole
            triangles = _shape_of(surface, triangles, origin)
        assert triangles is not None
        self.case.info.provenance["left_out_patches"] = sorted(
            {*triangles.left_out, *(surface.left_out if surface else ())}
        )
        if self.half_model is not None and not is_outline(triangles.faces):
            triangles, mirror = halves.whole_triangles(triangles, "xyz".index(self.half_model), origin)
            if mirror is not None:
                self._check_reaches_plane(triangles.vertices, origin)
        self.case.arrays, self.case.info.geometry = repaired_geometry(triangles, origin)
        self.case.info.geometry_patches = list(triangles.patch_names)
        if surface is not None:
            self._add_whole(surface)
        return mirror

    def add_part(self, part: Part, anywhere: bool = False) -> None:
        """`anywhere`: its rows are points to ask about, which need not surround the body."""
        self._add_whole(self._whole(part), anywhere)

    def _whole(self, part: Part) -> Part:
        return part if self.half_model is None else halves.whole_part(part, "xyz".index(self.half_model), self.accepted)

    def _check_reaches_plane(self, points: np.ndarray, origin: str) -> None:
        if not halves.touches_plane(points, "xyz".index(str(self.half_model))):
            refuse_unless_accepted(
                "detached_half",
                self.accepted,
                f"{origin}: raw.half_model={self.half_model} would mirror a body that does not reach the plane "
                f"{self.half_model} = 0, which gives two bodies and twice the drag. Check the axis, move the body's "
                "middle to that plane, or set raw.half_model=null for a whole body.",
            )

    def _add_whole(self, part: Part, anywhere: bool = False) -> None:
        case, centers = self.case, f"{part.name}_mesh_centers"
        arrays = self._kept_rows(part)
        is_streamed = self.sink is not None and part.polygons is None
        if part.name == "surface" or not is_streamed:
            require_memory(64 * len(arrays[centers]), f"{part.origin}: its {part.name}", "Use a larger machine.")
            arrays = {name: array[:] for name, array in arrays.items()}
            arrays |= normal_signs(case, arrays) if is_streamed else {}
            case.arrays |= arrays
        if part.name == "surface":
            record_loads(case)
        if self.sink is not None and is_streamed:
            write_shuffled(self.sink, part.name, arrays, case.info, self.seed)
            case.arrays |= {name: array for name, array in self.sink.arrays.items() if name.startswith("volume")}
            low, high = np.array(case.info.moments[centers]["min"]), np.array(case.info.moments[centers]["max"])
        else:
            probe = arrays[centers][:: max(len(arrays[centers]) >> 16, 1) | 1]
            low, high = probe.min(axis=0), probe.max(axis=0)
        if not anywhere:
            check_same_place(case, part.name, low, high, whole=part.polygons is not None)
        if part.name == "surface" and (case.is_solved or not anywhere):
            self._name_patches(part)

    def _kept_rows(self, part: Part) -> dict[str, Any]:
        """The part's arrays, lazy. Unless invalid rows may be dropped, the one pass that reads them checks them."""
        arrays, numbers = self._nondimensional_arrays(part), f"{part.name}_source_rows"
        for keep in (self._chosen_rows, self._finite_rows):
            mask = keep(part, arrays)
            if mask is not None:
                rows = np.arange(len(mask), dtype=np.int32)[mask]
                arrays = {numbers: rows} | {name: chosen(array, rows) for name, array in arrays.items()}
        return {name: checked_rows(array, name, part.origin, self.section) for name, array in arrays.items()}

    def _nondimensional_arrays(self, part: Part) -> dict[str, Any]:
        arrays, info = dict(part.arrays), self.case.info
        if part.polygons is not None:
            if part.span_axis is None:
                oriented = oriented_surface(part.polygons, part.winding or self.normals)
            else:
                oriented = oriented_lines(part.polygons, part.origin)
            self.case.arrays |= {name: oriented.pop(name) for name in list(oriented) if "polygon" in name}
            arrays = oriented | arrays
        if part.kept_polygons is not None and not part.kept_polygons.all():
            self.case.arrays["surface_polygon_source_rows"] = np.flatnonzero(part.kept_polygons).astype(np.int32)
        for key, values in ((f"{part.name}_fields", part.fields), (f"{part.name}_extra_fields", part.extras)):
            if values:
                fields, sources = [field for field, _ in values], [array for _, own in values for array in own]
                arrays[key] = mapped(functools.partial(to_nondimensional, fields, info), *sources)
                info.columns[key] = [column for field in fields for column in field.columns]
        return arrays

    def _chosen_rows(self, part: Part, arrays: dict[str, Any]) -> np.ndarray | None:
        """A mask (N,) of the valid rows within the volume's share, or None for all."""
        share = self.volume_share
        if part.name != "volume" or share is None:
            return part.valid
        count = len(arrays["volume_mesh_centers"])
        self.case.info.provenance |= {"source_volume_rows": count, "volume_share": share, "seed": self.seed}
        if share == 1:
            return part.valid
        drawn = np.zeros(count, bool)
        drawn[sample_indices(count, max(round(count * share), 1), random_key(self.seed, self.case.name))] = True
        return drawn if part.valid is None else part.valid & drawn

    def _finite_rows(self, part: Part, arrays: dict[str, Any]) -> np.ndarray | None:
        """A mask (N,) of the rows without NaN or infinity, or None for all. Notes how many were dropped."""
        keep = valid_rows(arrays, part.origin) if self.drop_invalid_rows else None
        if keep is None:
            return None
        dropped = int((~keep).sum())
        self.case.info.provenance["dropped_surface_rows" if part.name == "surface" else "dropped_volume_rows"] = dropped
        self.case.info.warnings.append(f"dropped {dropped} {part.name} row(s) that held NaN or infinity.")
        return keep

    def _name_patches(self, surface: Part) -> None:
        """A surface of one patch takes the patches of its STL."""
        arrays, info = self.case.arrays, self.case.info
        info.surface_patches = list(surface.patch_names)
        if len(info.surface_patches) == 1 and len(info.geometry_patches) > 1:
            faces = closest_faces(build_mesh_tree(*self.case.triangles()), arrays["surface_mesh_centers"])
            arrays["surface_part_ids"] = arrays["stl_part_ids"][faces]
            info.surface_patches = info.geometry_patches


def _shape_of(surface: Part, triangles: Triangles | None, origin: str) -> Triangles:
    """A 2-D wall is its own shape, unless an outline is given. An STL beside it only served the mesher."""
    if triangles is None or not is_outline(triangles.faces):
        return triangles if triangles and surface.span_axis is None else surface.triangles()
    if flat_axis(triangles.vertices) != surface.span_axis:
        raise DataError(
            f"{origin}: it is a 2D outline, but {surface.origin} is 3D or lies in another plane. Give the shape that "
            "was solved, or set raw.geometry=null."
        )
    return triangles
