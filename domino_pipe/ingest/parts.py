"""Reads a case's geometry, surface and volume from mesh files, in the source's units."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyvista as pv

from domino_pipe.cases.case import SURFACE_COLUMNS, VOLUME_COLUMNS
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.formats import cells
from domino_pipe.ingest.formats.stl import read_stl
from domino_pipe.ingest.formats.vtk_files import MeshFile, read_mesh_file
from domino_pipe.kernels.search import nearest


class Surface(NamedTuple):
    polygons: Polygons
    fields: list[np.ndarray]  # each (S, components)
    extras: list[np.ndarray]
    patch_ids: np.ndarray  # (S,)
    patch_names: tuple[str, ...]

    def triangles(self) -> Triangles:
        faces, owners = self.polygons.fan()
        sound = np.isfinite(self.polygons.points).all(axis=1)[faces].all(axis=1)
        return Triangles(
            np.nan_to_num(self.polygons.points, posinf=0, neginf=0),
            faces[sound],
            self.patch_ids[owners[sound]],
            self.patch_names,
        )


class Volume(NamedTuple):
    centers: np.ndarray  # (N, 3)
    fields: list[np.ndarray]  # each (N, components)
    extras: list[np.ndarray]
    keep: np.ndarray | None  # (N,) false on ghosts


def quantities(raw: RawConfig, part: str) -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """By config key: the source's array names, and the columns that they fill."""
    if part == "surface":
        named = {"pressure": (raw.pressure, SURFACE_COLUMNS[:1]), "wall_shear": (raw.wall_shear, SURFACE_COLUMNS[1:])}
    else:
        named = {
            "velocity": (raw.velocity, VOLUME_COLUMNS[:3]),
            "volume_pressure": (raw.volume_pressure or raw.pressure, VOLUME_COLUMNS[3:4]),
            "turbulent_viscosity": (raw.turbulent_viscosity, VOLUME_COLUMNS[4:]),
        }
    return {key: (as_tuple(names), columns) for key, (names, columns) in named.items() if names}


def array_names(raw: RawConfig, part: str) -> list[str]:
    return [name for names, _ in quantities(raw, part).values() for name in names] + list(
        getattr(raw, f"extra_{part}_fields")
    )


def _fields(raw: RawConfig, part: str, read: Callable[[str], np.ndarray], origin: str) -> list[np.ndarray]:
    fields = []
    for key, (names, columns) in quantities(raw, part).items():
        arrays = [read(name) for name in names]
        if (width := sum(array.shape[1] for array in arrays)) != len(columns):
            raise DataError(
                f"{origin}: {' + '.join(names)} has {width} component(s), but raw.{key} needs {len(columns)}. "
                "Name the right field(s)."
            )
        fields += arrays
    return fields


def _stacked(blocks: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for arrays in zip(*blocks, strict=True)]


def read_surface(
    file: MeshFile, raw: RawConfig, origin: str, shear: MeshFile | None = None, with_fields: bool = True
) -> Surface:
    """The body's polygons without ghosts, with fields on their cells."""
    meshes, fields, extras = [], [], []
    patches = cells.body_patches(file, raw.patches, origin)
    for patch in patches:
        mesh, place = cells.as_polygon_mesh(patch.mesh), f"{origin} ({patch.name})" if patch.name else origin
        if shear is not None:
            _join_shear(mesh, shear, raw, origin)
        keep, polygons = cells.owned(mesh), cells.polygons_of(mesh, raw.mesh_scale, place)
        rows: Any = slice(None) if keep is None else keep

        def read(name: str, mesh: Any = mesh, place: str = place, rows: Any = rows) -> np.ndarray:
            return cells.field(mesh, name, raw.location, False, place, file.unread)[rows]

        meshes.append(polygons if keep is None else polygons.subset(keep))
        fields.append(_fields(raw, "surface", read, place) if with_fields else [])
        extras.append([read(name) for name in raw.extra_surface_fields if with_fields])
    labels = [patch.name.rpartition("/")[2] or "body" for patch in patches]
    names = tuple(dict.fromkeys(labels))
    patch_ids = np.repeat(
        np.array([names.index(label) for label in labels], np.int32), [len(mesh.offsets) - 1 for mesh in meshes]
    )
    return Surface(joined_polygons(meshes), _stacked(fields), _stacked(extras), patch_ids, names)


def _join_shear(mesh: Any, shear: MeshFile, raw: RawConfig, origin: str) -> None:
    """Copies the shear from a file of the same mesh whose rows are in another order."""
    other, origin = cells.as_polygon_mesh(shear.blocks[0].mesh), f"{origin} (its raw.shear_file)"
    for name in as_tuple(raw.wall_shear):
        on_points = cells.lies_on_points(other, name, raw.location)
        values = cells.field(other, name, raw.location, on_points, origin, shear.unread)
        ours, theirs = (
            np.asarray(m.points) if on_points else cells.cell_means(m, np.asarray(m.points), origin)
            for m in (mesh, other)
        )
        rows, gaps = nearest(theirs, ours, 1)
        if gaps.max() > 1e-5 * mesh.length:
            raise DataError(
                f"{origin}: it is another mesh, up to {gaps.max():.3g} away from the pressure's. "
                "Export both from one mesh, or leave the case out."
            )
        (mesh.point_data if on_points else mesh.cell_data)[name] = values[rows[:, 0]]


def volume_blocks(file: MeshFile, origin: str) -> list[Any]:
    """The blocks of solid cells, or else a bare cloud of points."""
    solids = [block.mesh for block in file.blocks if cells.dimension(block.mesh) == 3]
    blocks = solids or [block.mesh for block in file.blocks if cells.dimension(block.mesh) == 0]
    if not blocks:
        raise DataError(
            f"{origin}: it holds no volume cells. Point raw.volume at the flow's export, or set it to null."
        )
    grids = [mesh if isinstance(mesh, pv.UnstructuredGrid) else mesh.cast_to_unstructured_grid() for mesh in blocks]
    return [cells.solid_cells(grid) for grid in grids] if solids else grids


def read_volume(file: MeshFile, raw: RawConfig, origin: str) -> Volume:
    """Rows are cells, or the mesh's points if every field lies on them."""
    centers, fields, extras, keeps = [], [], [], []
    for mesh in volume_blocks(file, origin):
        on_points = all(cells.lies_on_points(mesh, name, raw.location) for name in array_names(raw, "volume"))

        def read(name: str, mesh: Any = mesh, on_points: bool = on_points) -> np.ndarray:
            return cells.field(mesh, name, raw.location, on_points, origin, file.unread)

        fields.append(_fields(raw, "volume", read, origin))
        extras.append([read(name) for name in raw.extra_volume_fields])
        points = np.asarray(mesh.points) if on_points else cells.cell_means(mesh, np.asarray(mesh.points), origin)
        centers.append([np.asarray(points if raw.mesh_scale == 1 else points * raw.mesh_scale, np.float32)])
        keeps.append(cells.owned(mesh, on_points))
    keep = None
    if any(mask is not None for mask in keeps):
        keep = np.concatenate(
            [np.ones(len(rows), bool) if mask is None else mask for mask, (rows,) in zip(keeps, centers, strict=True)]
        )
    return Volume(_stacked(centers)[0], _stacked(fields), _stacked(extras), keep)


def read_triangles(path: Path, raw: RawConfig) -> Triangles:
    """An STL, or any surface that VTK reads. `raw.patches` also chooses among an STL's solids, if it matches any."""
    if path.suffix.lower() != ".stl":
        unscaled = RawConfig(patches=raw.patches, mesh_scale=raw.geometry_scale)
        return read_surface(read_mesh_file(path, ()), unscaled, str(path), with_fields=False).triangles()
    triangles = read_stl(path)
    chosen = np.array([cells.matches_patch(name, raw.patches) for name in triangles.patch_names])
    if triangles.patch_ids is not None and chosen.any():
        keep = chosen[triangles.patch_ids]
        names = tuple(name for name, wanted in zip(triangles.patch_names, chosen, strict=True) if wanted)
        triangles = Triangles(
            triangles.vertices, triangles.faces[keep], (np.cumsum(chosen) - 1)[triangles.patch_ids[keep]], names
        )
    return (
        triangles._replace(vertices=triangles.vertices * raw.geometry_scale) if raw.geometry_scale != 1 else triangles
    )
