"""Turns a file that PhysicsNeMo's curator wrote into a checked case, with its rows shuffled."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import PARTS, SURFACE_COLUMNS, VOLUME_COLUMNS, Case, CaseInfo
from domino_pipe.cases.forces import record_loads
from domino_pipe.cases.units import check_conditions, source_units
from domino_pipe.config.schema import CuratedConfig, RawConfig
from domino_pipe.errors import DataError, listing
from domino_pipe.geometry.repair import Triangles, longest_side, repaired_geometry
from domino_pipe.ingest.checks import check_cell_count, check_same_place, invalid_rows, invalid_rows_error, valid_rows
from domino_pipe.ingest.formats.curated_files import open_container, reading
from domino_pipe.kernels.cpu.distance import query_mesh
from domino_pipe.kernels.cpu.mesh_tree import build_mesh_tree
from domino_pipe.runtime.memory import require_memory
from domino_pipe.store.shuffling import ArraySink, write_shuffled

_ROW_SHAPES: dict[str, dict[str, tuple[int, ...] | None]] = {
    "surface": {"surface_mesh_centers": (3,), "surface_normals": (3,), "surface_areas": (), "surface_fields": None},
    "volume": {"volume_mesh_centers": (3,), "volume_fields": None},
}
_CURATOR_DEFAULTS = {"inlet_velocity": 30.0, "air_density": 1.205}


class _Rows:
    """A foreign array as native float32, scaled and checked as it is read. `kept` lists the rows to show."""

    dtype = np.dtype(np.float32)

    def __init__(self, array: Any, name: str, origin: str, row_shape: tuple[int, ...] | None) -> None:
        width = math.prod(array.shape[1:])
        if (
            array.dtype.kind not in "fiu"
            or len(array.shape) > 2
            or (row_shape is not None and width != math.prod(row_shape))
        ):
            wanted = "(N, C)" if row_shape is None else ("N", *row_shape)
            raise DataError(
                f"{origin}: '{name}' is {array.dtype} of shape {array.shape}. Give numbers of shape {wanted}."
            )
        check_cell_count(array.shape[0], f"{origin}: '{name}'")
        self._array, self._name, self._origin = array, name, origin
        self._row_shape = (width,) if row_shape is None else row_shape
        self.factors: np.ndarray | None = None
        self.kept: np.ndarray | None = None
        self.strict = True

    def __len__(self) -> int:
        return self._array.shape[0] if self.kept is None else len(self.kept)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._row_shape)

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        picks = None if self.kept is None else self.kept[start:stop]
        with reading(f"{self._origin}: '{self._name}'"), np.errstate(over="ignore", invalid="ignore"):
            rows = self._array[start:stop] if picks is None else self._array[picks[0] : picks[-1] + 1][picks - picks[0]]
            rows = np.ascontiguousarray(rows, np.float32).reshape(len(rows), *self._row_shape)
        if self.strict and (invalid := invalid_rows(self._name, rows)) is not None:
            raise invalid_rows_error(self._origin, self._name, start + int(invalid.argmax()), "data")
        return rows if self.factors is None else rows * self.factors


def import_curated(path: Path, sink: ArraySink, declared: CuratedConfig | None, drop_invalid: bool) -> CaseInfo:
    """Writes the case's arrays to `sink`. With `declared` scaling, the fields come out in the store's convention."""
    origin, info = str(path), CaseInfo(geometry_patches=["body"], surface_patches=["body"])
    with contextlib.ExitStack() as files:
        content = {
            name: value for name, value in open_container(path, files, info.warnings).items() if _is_present(value)
        }
        geometry, info.geometry = repaired_geometry(
            Triangles(_whole(content, "stl_coordinates", origin), _whole(content, "stl_faces", origin)), origin
        )
        case = Case(path.stem, origin, {name: geometry[name] for name in ("stl_coordinates", "stl_faces")}, info)
        for name, array in case.arrays.items():
            sink.declare(name, array.shape, array.dtype)
            sink.write(name, 0, array)
        factors = _read_conditions(content, case, declared)
        for part in PARTS:
            arrays = _part_arrays(content, part, case, factors, drop_invalid)
            if not arrays:
                continue
            case.arrays |= arrays
            if part == "surface":
                require_memory(64 * case.rows(part), f"{origin}: its surface", "Use a machine with more memory.")
                arrays = {name: array[:] for name, array in arrays.items()}
                arrays |= _normal_signs(arrays, case)
                case.arrays |= arrays
                record_loads(case)
            write_shuffled(sink, part, arrays, info)
            extent = info.moments[f"{part}_mesh_centers"]
            check_same_place(case, part, np.array(extent["min"]), np.array(extent["max"]), whole=False)
    if not any(case.rows(part) for part in PARTS):
        raise DataError(
            f"{origin}: it has neither surface nor volume cells, only: {listing(content, 20)}. Curate it again."
        )
    return info


def _is_present(value: Any) -> bool:
    """Writers mark an absent part by leaving it out, by None, or by a 0-d NaN."""
    shape = getattr(value, "shape", ())
    if shape:
        return math.prod(shape) > 0
    return value is not None and not (np.ndim(value) == 0 and np.asarray(value).dtype.kind == "f" and np.isnan(value))


def _whole(content: dict[str, Any], name: str, origin: str) -> np.ndarray:
    if name not in content:
        raise DataError(
            f"{origin}: '{name}' is absent or empty, so there are no triangles. It has: {listing(content, 20)}. "
            "Curate it again."
        )
    value = content[name]
    require_memory(32 * math.prod(getattr(value, "shape", ())), f"{origin}: '{name}'", "Check the file's header.")
    with reading(f"{origin}: '{name}'"):
        return np.array(value[:] if getattr(value, "shape", ()) else value)


def _read_conditions(content: dict[str, Any], case: Case, declared: CuratedConfig | None) -> dict[str, float]:
    """Fills in the case's conditions and units, and returns the factor that makes each column ours."""
    info, origin = case.info, case.origin

    def numbers(name: str) -> list[float]:
        with reading(f"{origin}: '{name}'"):
            return _whole(content, name, origin).astype(np.float32).reshape(-1).tolist()

    if "global_params_values" in content:
        values = numbers("global_params_values")
    else:
        values = [
            numbers(name)[0]
            for name in ("stream_velocity", "air_density")
            if name in content and "stream_velocity" in content
        ]
    names = [*_CURATOR_DEFAULTS, *(f"parameter_{place}" for place in range(2, len(values)))]
    if not values:
        values = list(_CURATOR_DEFAULTS.values())
        if declared is None or declared.scaled_by_velocity is None:
            info.warnings.append(
                "it records no flow conditions, so the curator's defaults (30 m/s, 1.205 kg/m3) are assumed. If they "
                "were others, declare them under data.curated."
            )
    defaults = [*_CURATOR_DEFAULTS.values(), *[1.0] * len(values)][: len(values)]
    references = numbers("global_params_reference") if "global_params_reference" in content else defaults
    if len(references) != len(values) or not np.isfinite(references).all():
        raise DataError(
            f"{origin}: 'global_params_reference' {references} does not fit the values {values}. Curate it again."
        )
    info.conditions = {name: [value] for name, value in zip(names, values, strict=False)}
    info.references = {name: [value] for name, value in zip(names, references, strict=False)}
    check_conditions(info.conditions, origin)
    info.source_units = source_units(RawConfig(turbulent_viscosity="nut", pressure_units="pascal"))
    info.provenance["scaling"] = "undeclared" if declared is None else "declared"
    if declared is None:
        return {}

    recorded = _CURATOR_DEFAULTS | {name: value for name, (value,) in info.conditions.items()}
    used_speed = declared.scaled_by_velocity or recorded["inlet_velocity"]
    used_density = declared.scaled_by_density or recorded["air_density"]
    speed, density = (
        declared.inlet_velocity or recorded["inlet_velocity"],
        declared.air_density or recorded["air_density"],
    )
    info.conditions |= {name: [value] for name, value in zip(info.conditions, (speed, density), strict=False)}
    info.source_units |= {
        "surface_units": declared.pressure_units,
        "volume_units": declared.pressure_units,
        "shear_on": declared.shear_on,
    }
    stress = used_density * used_speed**2 / (speed**2 * (density if declared.pressure_units == "pascal" else 1.0))
    shear = stress if declared.shear_on == "fluid" else -stress
    return (
        {"p": stress}
        | dict.fromkeys(SURFACE_COLUMNS[1:], shear)
        | dict.fromkeys(("u", "v", "w", "nut"), used_speed / speed)
    )


def _part_arrays(
    content: dict[str, Any], part: str, case: Case, factors: dict[str, float], drop: bool
) -> dict[str, Any]:
    origin, shapes = case.origin, _ROW_SHAPES[part]
    present = {
        name: np.asarray(content[name]) if isinstance(content[name], list) else content[name]
        for name in shapes
        if name in content
    }
    if not present:
        return {}
    for name in shapes:
        if not getattr(present.get(name), "shape", ()) and (name in present or not name.endswith("fields")):
            raise DataError(f"{origin}: it has {listing(present)}, but no rows of '{name}'. Curate it again.")
    arrays: dict[str, Any] = {name: _Rows(array, name, origin, shapes[name]) for name, array in present.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        counts = listing(f"'{name}' has {len(array)}" for name, array in arrays.items())
        raise DataError(
            f"{origin}: the row counts differ: {counts}. Curate it again, with fields and coordinates from one mesh."
        )
    if (fields := arrays.get(f"{part}_fields")) is not None:
        width, known = fields.shape[1], list(SURFACE_COLUMNS if part == "surface" else VOLUME_COLUMNS)
        known = known if width >= 4 else known[: 1 if part == "surface" else 3 * (width == 3)]
        columns = case.info.columns[f"{part}_fields"] = [*known, *(f"field_{i}" for i in range(len(known), width))][
            :width
        ]
        fields.factors = np.array([factors.get(name, 1.0) for name in columns], np.float32) if factors else None
    if drop:
        for array in arrays.values():
            array.strict = False
        keep = valid_rows(arrays, origin, True, "data")
        if keep is not None:
            kept = np.flatnonzero(keep).astype(np.int32)
            for array in arrays.values():
                array.kept = kept
            arrays[f"{part}_source_rows"] = kept
            case.info.provenance[f"dropped_{part}_rows"] = len(keep) - len(kept)
            case.info.warnings.append(f"dropped {len(keep) - len(kept)} {part} row(s) that held NaN or infinity.")
    return arrays


def _normal_signs(arrays: dict[str, np.ndarray], case: Case) -> dict[str, np.ndarray]:
    """Finds which way the stored normals face, by stepping along them from the repaired geometry."""
    centers, normals, areas = (arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
    tree, size = build_mesh_tree(*case.triangles()), longest_side(case.info.geometry)

    def climb(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        on_body = query_mesh(tree, np.ascontiguousarray(centers[rows]))
        step = normals[rows] * np.float32(2e-4 * size)
        ahead, behind = (query_mesh(tree, on_body[:, 1:] + side * step)[:, 0] for side in (1, -1))
        return (ahead - behind) / (4e-4 * size), np.abs(on_body[:, 0]) < 0.02 * size

    slope, is_near = climb(slice(None, None, max(len(centers) // 8192, 1)))
    clear = slope[is_near & (np.abs(slope) > 0.7)]
    if len(clear) < len(slope) / 2:  # the cells do not follow the STL closely enough to ask it
        flux = np.einsum("i,ij,ij->", areas.astype(float), centers - np.array(case.info.geometry["centroid"]), normals)
        case.info.normal_sign = 1 if flux >= 0 else -1
    elif min((clear > 0).mean(), (clear < 0).mean()) < 0.01:
        case.info.normal_sign = 1 if clear.mean() > 0 else -1
    else:
        case.info.normal_sign = 0
        case.info.warnings.append("its surface normals face both ways, so each was turned outward by the STL.")
        return {"surface_normal_signs": np.where(climb(slice(None))[0] < 0, -1, 1).astype(np.float32)}
    return {}
