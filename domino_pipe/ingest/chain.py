"""The one way from what was read to a case: halves, repair, orientation, units, invalid rows, place and loads.

Raw files, curated files, the files of `predict` and the arrays of `Predictor` all take it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import record_loads
from domino_pipe.cases.units import in_our_terms
from domino_pipe.geometry.repair import Triangles, repaired_geometry
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.ingest import halves
from domino_pipe.ingest.checks import StreamedRows, check_same_place, valid_rows
from domino_pipe.ingest.normals import normal_signs
from domino_pipe.ingest.parts import FieldValues, Part
from domino_pipe.kernels.cpu.distance import closest_faces
from domino_pipe.kernels.cpu.mesh_tree import build_mesh_tree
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
        sink: Where the parts' rows go, shuffled, if they are lazy. A volume is then never whole in memory.
    """

    case: Case
    half_model: str | None = None
    normals: str = "auto"
    drop_invalid_rows: bool = False
    section: str | None = None
    volume_share: float | None = None
    seed: int = 0
    sink: ArraySink | None = None

    def add_body(self, triangles: Triangles | None, origin: str, surface: Part | None = None) -> None:
        """The geometry, and the surface if there is one. Without triangles, the surface is the geometry too."""
        if surface is not None:
            whole = self._whole(surface)
            if whole is not surface and not halves.touches_plane(surface, "xyz".index(str(self.half_model))):
                self.case.info.warnings.append(
                    f"raw.half_model={self.half_model} mirrors a body that does not reach that plane, so there are "
                    "two bodies and twice the drag. Check the axis, and that the plane lies at 0."
                )
            surface = whole
            triangles = triangles or surface.triangles()
        assert triangles is not None
        if self.half_model is not None:
            triangles = halves.whole_triangles(triangles, "xyz".index(self.half_model))
        self.case.arrays, self.case.info.geometry = repaired_geometry(triangles, origin)
        self.case.info.geometry_patches = list(triangles.patch_names)
        if surface is not None:
            self._add_whole(surface)

    def add_part(self, part: Part, anywhere: bool = False) -> None:
        """`anywhere`: its rows are points to ask about, which need not surround the body."""
        self._add_whole(self._whole(part), anywhere)

    def _whole(self, part: Part) -> Part:
        return part if self.half_model is None else halves.whole_part(part, "xyz".index(self.half_model))

    def _add_whole(self, part: Part, anywhere: bool = False) -> None:
        case = self.case
        arrays = self._in_memory(part) if self.sink is None else self._streamed(part)
        case.arrays |= arrays
        if part.name == "surface":
            record_loads(case)
        if self.sink is None:
            centers = arrays[f"{part.name}_mesh_centers"]
            probe = centers[:: max(len(centers) >> 16, 1) | 1]
            low, high = probe.min(axis=0), probe.max(axis=0)
        else:
            write_shuffled(self.sink, part.name, arrays, case.info)
            extent = case.info.moments[f"{part.name}_mesh_centers"]
            low, high = np.array(extent["min"]), np.array(extent["max"])
        if not anywhere:
            check_same_place(case, part.name, low, high, whole=part.polygons is not None)
        if part.name == "surface" and case.is_solved:
            self._name_patches(part)

    def _in_memory(self, part: Part) -> dict[str, np.ndarray]:
        """The part's arrays, with fields in our units, and without the rows that do not count."""
        arrays, info, numbers = part.arrays, self.case.info, f"{part.name}_source_rows"
        if part.polygons is not None:
            oriented = oriented_surface(part.polygons, part.winding or self.normals)
            self.case.arrays |= {name: oriented.pop(name) for name in list(oriented) if "polygon" in name}
            arrays = oriented | arrays
        keep = self._chosen_rows(part)
        rows: Any = slice(None) if keep is None else keep
        arrays = {name: array[rows] for name, array in arrays.items()}
        if keep is not None:
            arrays[numbers] = np.flatnonzero(keep).astype(np.int32)
        if part.fields:
            fields = [field for field, _ in part.fields]
            arrays[f"{part.name}_fields"] = in_our_terms(fields, _values(part.fields, rows), info)
            info.columns[f"{part.name}_fields"] = _columns(part.fields)
        if part.extras:
            arrays[f"{part.name}_extra_fields"] = np.concatenate(_values(part.extras, rows), axis=1, dtype=np.float32)
            info.columns[f"{part.name}_extra_fields"] = _columns(part.extras)
        kept = self._sound_rows(part, arrays)
        if kept is None:
            return arrays
        arrays = {name: array[kept] for name, array in arrays.items()}
        arrays.setdefault(numbers, kept)
        return arrays

    def _streamed(self, part: Part) -> dict[str, Any]:
        """The same for lazy rows. Unless rows may be dropped, they are checked in the one pass that writes them.

        A surface is read whole, to orient it and to sum its loads.
        """
        kept = self._sound_rows(part, part.arrays) if self.drop_invalid_rows else None
        arrays: dict[str, Any] = {}
        for name, array in part.arrays.items():
            factors = part.factors if name.endswith("fields") else None
            arrays[name] = StreamedRows(array, name, part.origin, self.section, kept, factors)
        if kept is not None:
            arrays[f"{part.name}_source_rows"] = kept
        if part.name == "volume":
            return arrays
        size = 64 * len(arrays["surface_areas"])
        require_memory(size, f"{part.origin}: its surface", "Use a machine with more memory.")
        arrays = {name: array[:] for name, array in arrays.items()}
        return arrays | normal_signs(self.case, arrays)

    def _chosen_rows(self, part: Part) -> np.ndarray | None:
        """A mask (N,) of the valid rows within the volume's share, or None for all."""
        share = self.volume_share
        if part.name != "volume" or share is None:
            return part.valid
        count = len(part.arrays["volume_mesh_centers"])
        self.case.info.provenance |= {"source_volume_rows": count, "volume_share": share, "seed": self.seed}
        if share == 1:
            return part.valid
        chosen = np.zeros(count, bool)
        chosen[sample_indices(count, max(round(count * share), 1), random_key(self.seed, self.case.name))] = True
        return chosen if part.valid is None else part.valid & chosen

    def _sound_rows(self, part: Part, arrays: dict[str, Any]) -> np.ndarray | None:
        """The numbers of the rows without NaN or infinity, or None for all. Notes how many were dropped."""
        keep = valid_rows(arrays, part.origin, self.drop_invalid_rows, self.section)
        if keep is None:
            return None
        dropped = int((~keep).sum())
        self.case.info.provenance[f"dropped_{part.name}_rows"] = dropped
        self.case.info.warnings.append(f"dropped {dropped} {part.name} row(s) that held NaN or infinity.")
        return np.flatnonzero(keep).astype(np.int32)

    def _name_patches(self, surface: Part) -> None:
        """A surface of one patch takes the patches of its STL."""
        arrays, info = self.case.arrays, self.case.info
        info.surface_patches = list(surface.patch_names)
        if len(info.surface_patches) == 1 and len(info.geometry_patches) > 1:
            faces = closest_faces(build_mesh_tree(*self.case.triangles()), arrays["surface_mesh_centers"])
            arrays["surface_part_ids"] = arrays["stl_part_ids"][faces]
            info.surface_patches = info.geometry_patches


def _values(fields: FieldValues, rows: Any) -> list[np.ndarray]:
    return [array[rows] for _, arrays in fields for array in arrays]


def _columns(fields: FieldValues) -> list[str]:
    return [column for field, _ in fields for column in field.columns]
