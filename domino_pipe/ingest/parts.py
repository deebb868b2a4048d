"""Takes a case's geometry, surface and volume out of sources, by the config's names and in the mesh's scale."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.fields import Field, extra_columns, source_names, standard_fields
from domino_pipe.cases.units import source_units
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError, listing, suggest
from domino_pipe.geometry.outlines import flattened, is_outline, slab_as_lines, span_axis_of, with_span
from domino_pipe.geometry.placing import Placing
from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.checks.arrays import checked_cells, checked_columns
from domino_pipe.ingest.discovery.patterns import GZIPPED
from domino_pipe.ingest.formats.registry import read_source
from domino_pipe.ingest.lazy_rows import mapped, stacked
from domino_pipe.ingest.patches import body_blocks, body_triangles, short_name
from domino_pipe.ingest.source import Block, Request, Source
from domino_pipe.kernels.search import nearest

_USUAL_AXES = np.eye(3)
_PROBED_ROWS = 1 << 16
# A field's columns lie side by side in its arrays, each (N, C): a vector is one array, or three.
FieldValues = list[tuple[Field, list[Any]]]  # Rows


@dataclass
class Part:
    """A surface or a volume as the chain takes it: one mesh, not yet checked, with fields in the source's units."""

    name: str
    origin: str
    arrays: dict[str, Any] = field(default_factory=dict)  # Rows by the store's names, each with N of them
    polygons: Polygons | None = None
    fields: FieldValues = field(default_factory=list)
    extras: FieldValues = field(default_factory=list)
    valid: np.ndarray | None = None  # (N,)
    kept_polygons: np.ndarray | None = None  # a mask of the source's polygons, of which `polygons` has the true ones
    patch_names: tuple[str, ...] = ("body",)
    left_out: tuple[str, ...] = ()  # the file's other patches
    winding: str | None = None  # "outward" if the file's word made the polygons so
    span_axis: int | None = None  # of a 2-D flow, whose surface's polygons are lines

    def triangles(self) -> Triangles:
        """The surface as the body's shape, without triangles that have an invalid corner."""
        assert self.polygons is not None
        if self.span_axis is None:
            faces, owners = self.polygons.triangulated()
        else:
            faces, owners = self.polygons.corners.reshape(-1, 2), np.arange(len(self.polygons.offsets) - 1)
        is_finite = np.isfinite(self.polygons.points).all(axis=1)[faces].all(axis=1)
        points = np.nan_to_num(self.polygons.points, posinf=0, neginf=0)
        patch_ids = self.arrays["surface_part_ids"][owners[is_finite]]
        return Triangles(points, faces[is_finite], patch_ids, self.patch_names, self.left_out)


def _named_fields(raw: RawConfig, part: str) -> dict[Field, list[str]]:
    """The standard fields that the config asks for, with the source's names for each."""
    units: Mapping[str, object] = source_units(raw)
    return {known: source_names(known, units) for known in standard_fields(part) if units[str(known.raw_key)]}


def array_names(raw: RawConfig, part: str) -> list[str]:
    standard = [name for names in _named_fields(raw, part).values() for name in names]
    return [*standard, *getattr(raw, f"extra_{part}_fields")]


def check_units(source: Source, raw: RawConfig, part: str, density: float | None, origin: str) -> None:
    """Refuses a config that contradicts the units that the file states."""
    key = "volume_pressure_units" if part == "volume" and raw.volume_pressure_units else "pressure_units"
    declared = getattr(raw, key)
    wanted = {"pressure": declared, "shear": declared, "velocity": "velocity"}
    for known, names in _named_fields(raw, part).items():
        for name in names:
            stated, expected = source.units.get(name), wanted.get(known.scale)
            if None in (stated, expected) or stated == expected:
                continue
            if {stated, expected} == {"kinematic", "pascal"} and density == 1:
                continue
            if known.scale == "velocity" or stated not in ("kinematic", "pascal", "coefficient"):
                raise DataError(
                    f"{origin}: the dimensions of '{name}' are {stated}, which raw.{known.raw_key} cannot have. "
                    "Name the right field."
                )
            raise DataError(
                f"{origin}: the dimensions of '{name}' say {stated}, but raw.{key} is {declared}. Set "
                f"raw.{key}={stated}{' and raw.conditions.air_density' if stated == 'pascal' else ''}. "
                "A surface's pressure and shear must be in the same units."
            )


def read_triangles(path: Path, raw: RawConfig, axes: np.ndarray = _USUAL_AXES, scales_metres: bool = True) -> Triangles:
    """The body's shape, from an STL or from any surface, in its place. `axes` (3, 3) point aft, sideways and up.

    Unless `scales_metres`, `raw.geometry_scale` is meant for other files, and one that states its unit goes without.
    """
    patterns = as_tuple(raw.patches)
    source = read_source(path, Request({"surface": ()}, patches=patterns))
    if source.triangles is None and not source.blocks_of("surface"):
        raise DataError(
            f"{path}: it holds no polygons, so it is not the body's shape. Point raw.geometry at that, or set "
            "raw.geometry=null to take the shape from the surface."
        )
    if source.triangles is None:
        triangles = surface_of(source, RawConfig(patches=raw.patches), str(path), with_fields=False).triangles()
    else:
        triangles = body_triangles(source.triangles, patterns)
    placing = Placing.of(raw, axes, source.is_in_body_axes)
    if source.is_in_metres and not scales_metres:
        placing = placing._replace(scale=1.0)
    return triangles._replace(vertices=placing.applied(triangles.vertices), placing=placing)


def read_joined_triangles(paths: Sequence[Path], raw: RawConfig, axes: np.ndarray) -> Triangles:
    """One shape from several files. A file of one solid becomes a patch of the file's name."""
    shapes = [read_triangles(path, raw, axes) for path in paths]
    if len(shapes) == 1:
        return shapes[0]
    if len({is_outline(shape.faces) for shape in shapes}) > 1:
        raise DataError(f"{listing(paths)}: some are 2D outlines and some are 3D. Narrow raw.geometry to one kind.")
    names: dict[str, int] = {}
    patch_ids = []
    for path, shape in zip(paths, shapes, strict=True):
        own = shape.patch_names if len(shape.patch_names) > 1 else (Path(GZIPPED.sub("", path.name)).stem,)
        numbers = np.array([names.setdefault(name, len(names)) for name in own], np.int32)
        patch_ids.append(numbers[np.zeros(len(shape.faces), int) if shape.patch_ids is None else shape.patch_ids])
    mesh = joined_polygons([Polygons.of_faces(shape.vertices, shape.faces) for shape in shapes])
    left_out = tuple(name for shape in shapes for name in shape.left_out)
    faces = mesh.corners.reshape(-1, 2 if mesh.are_lines else 3)
    return Triangles(mesh.points, faces, np.concatenate(patch_ids), tuple(names), left_out)


def surface_of(
    source: Source, raw: RawConfig, origin: str, shear: Source | None = None, with_fields: bool = True
) -> Part:
    """The body's polygons without ghosts, with fields on their cells."""
    blocks = body_blocks(source, as_tuple(raw.patches), origin)
    names = array_names(raw, "surface") if with_fields else []
    meshes, values = [], []
    for block in blocks:
        place = f"{origin} ({block.name})" if block.name else origin
        points, offsets, corners = checked_cells(block.polygons, place)
        if shear is not None:
            _join_shear(block, shear.blocks[0], raw, f"{origin} (its raw.shear_file)")
        points = np.ascontiguousarray(_scaled(points, raw.mesh_scale), np.float32)
        mesh = Polygons(points, offsets.astype(np.int64), corners[: offsets[-1]].astype(np.int32))
        if block.winding is not None and raw.normals not in ("auto", block.winding):
            raise DataError(
                f"{place}: its format winds faces {block.winding}, but raw.normals is {raw.normals}. "
                "Set raw.normals=auto."
            )
        mesh = mesh.reversed_where(np.full(len(offsets) - 1, block.winding == "inward"))
        rows: Any = slice(None) if block.valid is None else block.valid
        meshes.append(mesh if block.valid is None else mesh.subset(block.valid))
        values.append({name: _on_cells(block, name, raw.location, place)[:][rows] for name in names})
    labels = [short_name(block.name) or "body" for block in blocks]
    polygons = joined_polygons(meshes)
    part = Part("surface", origin, polygons=polygons, patch_names=tuple(dict.fromkeys(labels)))
    others = {short_name(block.name) for block in source.blocks_of("surface")}
    part.left_out = tuple(sorted(others - {"", *labels}))
    part.winding = "outward" if all(block.winding for block in blocks) else None
    if len(polygons.offsets) == 1:
        raise DataError(f"{origin}: it marks every cell as a ghost or as invalid. Export it again.")
    if (lines := polygons if polygons.are_lines else slab_as_lines(polygons)) is not None:
        part.span_axis = span_axis_of(lines.points[lines.corners], origin)
        part.polygons = lines._replace(points=flattened(lines.points, part.span_axis))
    masks = [
        np.ones(len(mesh.offsets) - 1, bool) if block.valid is None else block.valid
        for block, mesh in zip(blocks, meshes, strict=True)
    ]
    part.kept_polygons = np.concatenate(masks)
    block_ids = np.array([part.patch_names.index(label) for label in labels], np.int32)
    part.arrays["surface_part_ids"] = np.repeat(block_ids, [len(mesh.offsets) - 1 for mesh in meshes])
    return _with_fields(part, values, raw) if with_fields else part


def volume_of(source: Source, raw: RawConfig, origin: str, span_axis: int | None, with_fields: bool = True) -> Part:
    """All the volume's blocks as one, still lazy. Ghosts stay, marked, so that rows keep the source's numbers."""
    blocks: list[Any] = source.blocks_of("volume")
    if not blocks:
        raise DataError(
            f"{origin}: it holds no volume cells, so it is a wall, or a 2D flow around a body that is not 2D. "
            "Point raw.volume at the flow's export, or set it to null. For a 2D flow, raw.surface must be its outline."
        )

    def in_metres(points: np.ndarray) -> np.ndarray:
        points = np.asarray(_scaled(points, raw.mesh_scale), np.float32)
        return points if span_axis is None else flattened(points, span_axis)

    for block in blocks if span_axis is not None else ():
        _check_is_planar(block.centers[:_PROBED_ROWS], span_axis, origin)
    centers = stacked([mapped(in_metres, block.centers) for block in blocks])
    part = Part("volume", origin, {"volume_mesh_centers": centers}, span_axis=span_axis)
    if not with_fields:
        return part
    if any(block.valid is not None for block in blocks):
        masks = [np.ones(len(block.centers), bool) if block.valid is None else block.valid for block in blocks]
        part.valid = np.concatenate(masks)
        if not part.valid.any():
            raise DataError(f"{origin}: it marks every cell as a ghost or as invalid. Export it again.")
    names = array_names(raw, "volume")
    values = [{name: _on_cells(block, name, raw.location, origin) for name in names} for block in blocks]
    return _with_fields(part, values, raw)


def _check_is_planar(points: np.ndarray, span_axis: Any, origin: str) -> None:
    """The rows (N, 3) of a 2-D flow lie in one plane, or in the two sides of a slab."""
    levels, slack = points[:, span_axis], 1e-4 * np.ptp(points, axis=0).max()
    if ((levels > levels.min() + slack) & (levels < levels.max() - slack)).any():
        raise DataError(
            f"{origin}: the body is a 2D outline in a plane of constant {'xyz'[span_axis]}, but these cells are not in "
            "such a plane. Give the flow of the same solution, or set raw.volume=null."
        )


def _with_fields(part: Part, values: list[dict[str, Any]], raw: RawConfig) -> Part:
    """`values` holds each block's arrays by name."""
    arrays = {name: stacked([of_block[name] for of_block in values]) for name in values[0]}
    for known, names in _named_fields(raw, part.name).items():
        width = sum(arrays[name].shape[1] for name in names)
        columns = [arrays[name] for name in names]
        if (width, known.is_vector) == (2, True) and part.span_axis is not None:
            columns = [mapped(functools.partial(_in_three_components, part.span_axis), *columns)]
        elif width != len(known.columns):
            raise DataError(
                f"{part.origin}: {' + '.join(names)} has {width} component(s), but raw.{known.raw_key} needs "
                f"{len(known.columns)}. Name the right field(s)."
            )
        part.fields.append((known, columns))
    for name in getattr(raw, f"extra_{part.name}_fields"):
        extra = Field(name, part.name, extra_columns(name, arrays[name].shape[1]), source_name=name)
        part.extras.append((extra, [arrays[name]]))
    part.origin = f"{part.origin} ({', '.join(arrays)})"
    return part


def _in_three_components(span_axis: int, *columns: np.ndarray) -> np.ndarray:
    return with_span(np.hstack(columns), span_axis)


def _scaled(points: np.ndarray, scale: float) -> np.ndarray:
    return points if scale == 1 else points * scale


def _lies_on_points(block: Block, name: str, location: str) -> bool:
    return name in block.point_arrays and (location == "points" or name not in block.arrays)


def _on_points(block: Any, name: str, origin: str) -> np.ndarray:
    return checked_columns(block.point_arrays[name][:], len(block.polygons.points), name, origin)


def _on_cells(block: Any, name: str, location: str, origin: str) -> Any:
    """One of a block's arrays as (N, C)."""
    if _lies_on_points(block, name, location):
        return block.polygons.means(_on_points(block, name, origin))
    if name not in block.arrays:
        known = dict.fromkeys([*block.widths, *block.arrays, *block.point_arrays])
        raise DataError(
            f"{origin}: it has no field '{name}'. Correct the name under `raw` in the config. {suggest(name, known)}"
        )
    count = len(block.centers) if block.polygons is None else len(block.polygons.offsets) - 1
    return checked_columns(block.arrays[name], count, name, origin)


def _join_shear(block: Any, shear: Any, raw: RawConfig, origin: str) -> None:
    """Copies the shear from a file of the same mesh, or of just its points, whose rows are in another order."""
    size = np.linalg.norm(np.ptp(block.polygons.points, axis=0))
    for name in as_tuple(raw.wall_shear):
        ours, target = block.polygons.points, block.point_arrays
        if _lies_on_points(shear, name, raw.location):
            theirs, values = shear.polygons.points, _on_points(shear, name, origin)
        elif shear.polygons is None:
            theirs, values = shear.centers[:], _on_cells(shear, name, "cells", origin)[:]
        else:
            theirs = checked_cells(shear.polygons, origin).means(shear.polygons.points)
            values = _on_cells(shear, name, "cells", origin)[:]
            ours, target = block.polygons.means(ours), block.arrays
        rows, gaps = nearest(theirs, ours, 1)
        if gaps.max() > 1e-5 * size:
            raise DataError(
                f"{origin}: it is another mesh, up to {gaps.max():.3g} away from the pressure's. "
                "Export both from one mesh, or leave the case out."
            )
        target[name] = values[rows[:, 0]]
