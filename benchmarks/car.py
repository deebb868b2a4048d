"""The benchmarks' car-sized case, made from nothing: a curved, bumpy body, and cells that crowd toward its wall."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.forces import record_loads
from domino_pipe.cases.units import source_units
from domino_pipe.config.schema import RawConfig
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles, repaired_geometry
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.store.groups import CaseWriter
from domino_pipe.store.local import LocalFolder

TRIANGLES, SURFACE_CELLS, VOLUME_CELLS = 1_100_000, 2_000_000, 16_000_000
# The fields are smooth functions of the place and no flow, and the volume fills the body too.
MADE_UP = "[flow_direction,peak_pressure,far_pressure,far_speed,reversed_shear,negative_drag,cells_inside]"
BOXES = {"surface_box": ((-1.5, -1.4, -0.32), (5.0, 1.4, 1.4)), "volume_box": ((-3.5, -2.25, -0.32), (8.5, 2.25, 3.0))}
SPEED = 30.0
_CENTER, _HALF = np.float32([1.5, 0.0, 0.42]), np.float32([2.3, 0.9, 0.58])


def wall(directions: np.ndarray) -> np.ndarray:
    """The body's points (N, 3), seen from its centre along unit directions (N, 3)."""
    x, y, z = directions.T
    radius = np.square(np.square(directions.T)).sum(0) ** -0.25 * (1 + 0.015 * np.sin(19 * x) * np.cos(13 * y + 7 * z))
    cabin = 1 + 0.45 * np.exp(-5 * (x - 0.15) ** 2) * np.maximum(z, 0) ** 2
    return (_CENTER + directions * _HALF * (radius * cabin)[:, None]).astype(np.float32)


def box_wall(directions: np.ndarray) -> np.ndarray:
    return (_CENTER + directions / np.abs(directions).max(1, keepdims=True) * _HALF).astype(np.float32)


def quads(count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` outward quads (Q, 4) on the unit sphere, of uneven size, and their points (P, 3)."""
    side = round((count / 6) ** 0.5)
    ticks = np.linspace(-1, 1, side + 1)
    ticks = 1.4 * ticks - 0.4 * ticks**3
    ticks = (ticks - ticks[::-1]) / 2
    u, v = (axis.ravel() for axis in np.meshgrid(ticks, ticks, indexing="ij"))
    index = np.arange(len(u)).reshape(side + 1, -1)
    face = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1).reshape(-1, 4)
    points, corners = [], []
    for axis in range(3):
        for sign in (1, -1):
            corners.append(face[:, ::sign] + len(u) * len(points))
            points.append(np.roll(np.stack([u, v, np.full_like(u, sign)], 1), axis, 1))
    points = np.concatenate(points)
    return points / np.linalg.norm(points, axis=1, keepdims=True), np.concatenate(corners).astype(np.int32)


def triangulated(corners: np.ndarray) -> np.ndarray:
    return corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def clean_mesh(triangles: int = TRIANGLES, wall: Callable = wall) -> tuple[np.ndarray, np.ndarray]:
    directions, corners = quads(triangles // 2)
    arrays, _ = repaired_geometry(Triangles(wall(directions), triangulated(corners)), "car")
    return arrays["stl_coordinates"], arrays["stl_faces"].reshape(-1, 3)


def hard_mesh(triangles: int = TRIANGLES) -> tuple[np.ndarray, np.ndarray]:
    """An open body with no floor, and 200 more parts: plates 2 mm thick, thin rods, wheels, and single sheets."""
    rng = np.random.default_rng(0)
    directions, corners = quads(triangles // 4)
    parts = [(wall(directions), triangulated(corners[directions[corners[:, 0], 2] > -0.85]))]
    directions, corners = quads((triangles - len(parts[0][1])) // 350)
    for number in range(200):
        size = [(0.25, 0.15, 0.001), (0.4, 0.004, 0.004), (0.16, 0.16, 0.05), (0.3, 0.2, 0.02)][number % 4]
        turn, place = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.normal(size=(1, 3))
        points = (directions * size) @ (turn * np.linalg.det(turn)) + wall(place / np.linalg.norm(place))
        parts.append(
            (
                points.astype(np.float32),
                triangulated(corners[directions[corners[:, 0], 2] > (0 if number % 4 == 3 else -2)]),
            )
        )
    starts = np.cumsum([0, *(len(points) for points, _ in parts)]).tolist()
    return np.concatenate([points for points, _ in parts]), np.concatenate(
        [faces + start for (_, faces), start in zip(parts, starts, strict=False)]
    )


def fields_at(points: np.ndarray, width: int) -> np.ndarray:
    return np.stack([np.sin(points[:, column % 3] * (column + 1) + points[:, 0]) for column in range(width)], 1)


def volume_points(count: int, seed: int = 0, wall: Callable = wall) -> np.ndarray:
    """Wall distances are log-uniform from 0.5 mm to 4 m, so that some cells lie outside the box, as in real cases."""
    rng = np.random.default_rng(seed)
    directions = rng.standard_normal((count, 3), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = (
        wall(directions) + directions * np.exp(np.float32(np.log(8000)) * rng.random((count, 1), np.float32)) * 5e-4
    )
    points[:, 2] = np.abs(points[:, 2] + 0.32) - 0.3199
    return points


class _Generated:
    """Rows that are made when they are sliced, so that a volume of any size is written in pieces."""

    dtype = np.dtype(np.float32)

    def __init__(self, count: int, width: int, pieces: dict, wall: Callable) -> None:
        self.shape, self._pieces, self._wall = (count, width), pieces, wall

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        if start not in self._pieces:
            self._pieces.clear()
            self._pieces[start] = volume_points(stop - start, start, self._wall)
        return self._pieces[start] if self.shape[1] == 3 else fields_at(self._pieces[start], self.shape[1])


def write_car(
    store: Path,
    surface_cells: int = SURFACE_CELLS,
    volume_cells: int = VOLUME_CELLS,
    triangles: int = TRIANGLES,
    wall: Callable = wall,
    has_quads: bool = True,
) -> Path:
    """A store with the one case `car`, unless it is there already."""
    if not (store / "car.zarr").exists():
        info = CaseInfo(
            {"inlet_velocity": [SPEED], "air_density": [1.0]}, {"inlet_velocity": [SPEED], "air_density": [1.0]}
        )
        info.columns = {
            "surface_fields": ["p", "tau_x", "tau_y", "tau_z"],
            "volume_fields": ["u", "v", "w", "p", "nut"],
        }
        info.source_units = source_units(RawConfig(turbulent_viscosity="nut", pressure_units="kinematic"))
        info.surface_patches = ["car"]
        arrays, info.geometry = repaired_geometry(Triangles(*clean_mesh(triangles, wall)), "car")
        directions, corners = quads(surface_cells if has_quads else surface_cells // 2)
        corners = corners if has_quads else triangulated(corners)
        offsets = np.arange(0, corners.size + 1, corners.shape[1])
        arrays |= oriented_surface(Polygons(wall(directions), offsets, corners.ravel()), "outward")
        arrays["surface_fields"], pieces = fields_at(arrays["surface_mesh_centers"], 4), {}
        arrays |= {
            "volume_mesh_centers": _Generated(volume_cells, 3, pieces, wall),
            "volume_fields": _Generated(volume_cells, 5, pieces, wall),
        }
        case = Case("car", "car", arrays, info)
        record_loads(case)
        with LocalFolder(store / "car.zarr").replacement() as group:
            CaseWriter(group, "car").finish(case)
    return store


def write_cars(store: Path, count: int, scale: float) -> Path:
    """A store of the cases car_0, car_1 and so on, which differ in length. `scale` shrinks the counts of cells."""
    store.mkdir(parents=True, exist_ok=True)
    counts = [max(int(full * scale), 2000) for full in (SURFACE_CELLS, VOLUME_CELLS, TRIANGLES)]
    for number in range(count):
        if not (store / f"car_{number}.zarr").exists():
            stretch = np.float32([1 - 0.01 * number, 1, 1])
            single = write_car(store.with_name("one_car"), *counts, lambda rays, stretch=stretch: wall(rays) * stretch)
            (single / "car.zarr").rename(store / f"car_{number}.zarr")
    return store


def write_raw_car(raw: Path, volume_cells: int = VOLUME_CELLS, compression: str | None = "zlib") -> Path:
    """The same sizes as raw files in the `ahmed_rans` layout, saved by pyvista, with a volume of hexahedra."""
    import pyvista as pv

    folder = raw / "run_1"
    if not (folder / "geo_parameters_1.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        directions, corners = quads(TRIANGLES // 2)
        pv.PolyData.from_regular_faces(wall(directions), triangulated(corners)).save(folder / "ahmed_1.stl")
        directions, corners = quads(SURFACE_CELLS)
        surface = pv.PolyData.from_regular_faces(wall(directions), corners[:, ::-1].copy())
        fields = fields_at(surface.points[corners[:, 0]], 4)
        surface.cell_data.update({"pMean": fields[:, 0].copy(), "wallShearStressMean": fields[:, 1:].copy()})
        surface.save(folder / "boundary_1.vtp", compression=compression)
        counts = np.round(np.array([400, 200, 200]) * (volume_cells / VOLUME_CELLS) ** (1 / 3)).astype(int)
        axes = [
            np.linspace(low, high, count + 1, dtype=np.float32)
            for low, high, count in zip(*BOXES["volume_box"], counts, strict=True)
        ]
        volume = pv.RectilinearGrid(*axes).cast_to_unstructured_grid()
        volume.points = volume.points.astype(np.float32)
        fields = fields_at(volume_points(volume.n_cells), 5)
        volume.cell_data.update(
            {"UMean": fields[:, :3].copy(), "pMean": fields[:, 3].copy(), "nutMean": fields[:, 4].copy()}
        )
        volume.save(folder / "volume_1.vtu", compression=compression)
        (folder / "geo_parameters_1.csv").write_text(f"inlet_velocity\n{SPEED}\n")
    return raw
