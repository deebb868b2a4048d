"""Assembles one raw case: reads its files, checks them, and converts them to the store's conventions."""

import functools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import fields_of
from domino_pipe.cases.forces import record_loads
from domino_pipe.cases.units import unit_terms
from domino_pipe.config.schema import Config, RawConfig
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import repaired_geometry
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.ingest import halves, parts
from domino_pipe.ingest.checks import check_same_place, valid_rows
from domino_pipe.ingest.conditions import read_case_info
from domino_pipe.ingest.formats.vtk_files import MeshFile, read_mesh_file
from domino_pipe.ingest.layout import RawCase, joined_suffix
from domino_pipe.kernels.cpu.distance import closest_faces
from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.cpu.mesh_tree import build_mesh_tree
from domino_pipe.kernels.sampling import random_key, sample_indices
from domino_pipe.runtime.files import remove, temporary_name, writing
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges


@profile
def read_raw_case(source: RawCase, config: Config, scratch: Path) -> Case:
    """The case in memory, with rows in the source's order. Byte pieces are joined in the folder `scratch`."""
    try:
        return _read(source, config, scratch)
    except OSError as error:
        raise DataError(
            f"{error.filename or source.folder}: cannot be read ({error.strerror}). "
            "Check that it exists and is readable."
        ) from None
    except MemoryError:
        raise DataError(
            f"{source.folder}: memory ran out while reading it. Lower raw.workers, or set raw.volume=null."
        ) from None


def _read(source: RawCase, config: Config, scratch: Path) -> Case:
    raw = config.raw
    files = {role: source.files(role) for role in ("geometry", "surface", "shear_file", "volume")}
    if not files["surface"] and not files["volume"]:
        raise DataError(
            f"{source.folder}: '{source.name}' has no file that matches raw.surface ({raw.surface}) or raw.volume "
            f"({raw.volume}). Add one, or remove the case."
        )
    if not files["surface"] and not files["geometry"]:
        raise DataError(
            f"{source.folder}: '{source.name}' has a volume but no geometry. "
            f"Add an STL that matches raw.geometry ({raw.geometry})."
        )
    if files["surface"] and raw.shear_file and not files["shear_file"]:
        raise DataError(
            f"{files['surface'][0]}: no file matches raw.shear_file for '{source.name}'. Add it, or remove the case."
        )
    origin = str(source.folder if raw.folders is not None else (files["surface"] or files["volume"])[0])
    case = Case(source.name, origin, {}, read_case_info(source, config))
    axis = None if raw.half_model is None else "xyz".index(raw.half_model)

    def load(role: str, arrays: list[str]) -> MeshFile:
        return _read_pieces(files[role], arrays, scratch / f"{source.name}.zarr")

    surface = mesh_file = None
    one_file = files["surface"] == files["volume"]
    if files["surface"]:
        names = parts.array_names(raw, "surface")
        mesh_file = load("surface", names + parts.array_names(raw, "volume") * one_file)
        surface = parts.read_surface(
            mesh_file, raw, str(files["surface"][0]), load("shear_file", names) if files["shear_file"] else None
        )
        surface = surface if axis is None else halves.whole_surface(surface, axis)

    triangles = (
        surface.triangles() if surface and not files["geometry"] else parts.read_triangles(files["geometry"][0], raw)
    )
    triangles = triangles if axis is None else halves.whole_triangles(triangles, axis)
    case.arrays, case.info.geometry = repaired_geometry(triangles, str((files["geometry"] or files["surface"])[0]))
    case.info.geometry_patches = list(triangles.patch_names)
    if surface is not None:
        _add_surface(case, surface, raw, str(files["surface"][0]))
    del triangles, surface

    if files["volume"]:
        mesh_file = mesh_file if one_file and mesh_file else load("volume", parts.array_names(raw, "volume"))
        volume = parts.read_volume(mesh_file, raw, str(files["volume"][0]))
        del mesh_file  # frees the connectivity, which is most of the memory
        _add_volume(case, volume if axis is None else halves.whole_volume(volume, axis), raw, str(files["volume"][0]))
    return case


def _read_pieces(pieces: list[Path], arrays: list[str], scratch: Path) -> MeshFile:
    if pieces[0].suffix.lower() != ".part":
        return read_mesh_file(pieces[0], arrays)
    joined = temporary_name(scratch).with_suffix(joined_suffix(pieces[0]))
    try:
        with writing(joined), joined.open("wb") as target:
            for piece in pieces:
                with piece.open("rb") as file:
                    shutil.copyfileobj(file, target, 1 << 22)
        return read_mesh_file(joined, arrays, origin=pieces[-1])
    finally:
        remove(joined)


def _add_surface(case: Case, surface: parts.Surface, raw: RawConfig, origin: str) -> None:
    arrays = oriented_surface(surface.polygons, raw.normals)
    case.arrays |= {name: arrays.pop(name) for name in list(arrays) if "polygon" in name}
    _add_rows(case, "surface", arrays | {"surface_part_ids": surface.patch_ids}, surface, None, raw, origin)
    record_loads(case)
    case.info.surface_patches = list(surface.patch_names)
    if len(surface.patch_names) == 1 and len(case.info.geometry_patches) > 1:
        faces = closest_faces(build_mesh_tree(*case.triangles()), case.arrays["surface_mesh_centers"])
        case.arrays["surface_part_ids"], case.info.surface_patches = (
            case.arrays["stl_part_ids"][faces],
            case.info.geometry_patches,
        )


def _add_volume(case: Case, volume: parts.Volume, raw: RawConfig, origin: str) -> None:
    keep, count = volume.keep, len(volume.centers)
    case.info.provenance |= {"source_volume_rows": count, "volume_share": raw.volume_share, "seed": raw.seed}
    if raw.volume_share < 1:
        chosen = np.zeros(count, bool)
        chosen[sample_indices(count, max(round(count * raw.volume_share), 1), random_key(raw.seed, case.name))] = True
        keep = chosen if keep is None else keep & chosen
    _add_rows(case, "volume", {"volume_mesh_centers": volume.centers}, volume, keep, raw, origin)


def _add_rows(
    case: Case,
    part: str,
    arrays: dict[str, np.ndarray],
    source: Any,
    keep: np.ndarray | None,
    raw: RawConfig,
    origin: str,
) -> None:
    """Adds a part's fields in our units, without the rows that `keep` or `raw.drop_invalid_rows` rule out."""
    info, fields, extras = case.info, source.fields, source.extras
    if keep is not None:
        arrays = {name: array[keep] for name, array in arrays.items()} | {
            f"{part}_source_rows": np.flatnonzero(keep).astype(np.int32)
        }
        fields, extras = [array[keep] for array in fields], [array[keep] for array in extras]
    columns = info.columns[f"{part}_fields"] = [
        name for _, names in parts.quantities(raw, part).values() for name in names
    ]
    terms = unit_terms(fields_of(part, columns), info)
    arrays[f"{part}_fields"] = _converted(fields, *terms)
    if extras:
        arrays[f"{part}_extra_fields"] = np.concatenate(extras, axis=1, dtype=np.float32)
        info.columns[f"{part}_extra_fields"] = [
            f"{name}_{component}" if array.shape[1] > 1 else name
            for name, array in zip(getattr(raw, f"extra_{part}_fields"), extras, strict=True)
            for component in range(array.shape[1])
        ]
    valid = valid_rows(arrays, f"{origin} ({', '.join(parts.array_names(raw, part))})", raw.drop_invalid_rows, "raw")
    if valid is not None:
        arrays.setdefault(f"{part}_source_rows", np.arange(len(valid), dtype=np.int32))
        arrays = {name: array[valid] for name, array in arrays.items()}
        info.provenance[f"dropped_{part}_rows"] = int((~valid).sum())
        info.warnings.append(f"dropped {(~valid).sum()} {part} row(s) that held NaN or infinity.")
    case.arrays |= arrays
    centers = arrays[f"{part}_mesh_centers"]
    probe = centers[:: max(len(centers) >> 16, 1) | 1]
    check_same_place(case, part, probe.min(axis=0), probe.max(axis=0), whole=True)


def _converted(fields: list[np.ndarray], factor: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(N, C) float32. The arithmetic is in float64, so that a large reference pressure does not swamp the rest."""
    result, first = np.empty((len(fields[0]), len(factor)), np.float32), 0
    for values in fields:
        values = np.ascontiguousarray(values, values.dtype if values.dtype == np.float32 else np.float64)
        parallel_ranges(functools.partial(_convert, values, factor, offset, result, first), len(values), 1 << 18)
        first += values.shape[1]
    return result


@kernel
def _convert(values: Any, factor: Any, offset: Any, result: Any, first: int, start: int, stop: int) -> None:
    for i in range(start, stop):
        for column in range(values.shape[1]):
            result[i, first + column] = (values[i, column] - offset[first + column]) / factor[first + column]
