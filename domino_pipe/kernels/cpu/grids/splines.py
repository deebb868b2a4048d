"""The splines of `physics.splines` on a CPU, when nothing is differentiated."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, splat, store


@kernel
def read_quadratics(fields: Any, shares: Any, readings: Any) -> None:
    """Fills (N, 4, C) from float32 fields (nx, ny, nz, C) of at least LANES channels, at shares (N, 3)."""
    nx, ny, nz, channels = fields.shape
    for point in range(len(shares)):
        i, x, dx = _quadratic(shares[point, 0], nx)
        j, y, dy = _quadratic(shares[point, 1], ny)
        k, z, dz = _quadratic(shares[point, 2], nz)
        for start in range(0, channels, LANES):
            first = min(start, channels - LANES)
            value = by_x = by_y = by_z = splat(0)
            for a in range(3):
                for b in range(3):
                    at = (((i + a) * ny + j + b) * nz + k) * channels + first
                    low, middle, high = load(fields, at), load(fields, at + channels), load(fields, at + 2 * channels)
                    line = low * z[0] + middle * z[1] + high * z[2]
                    value = value + line * (x[a] * y[b])
                    by_x = by_x + line * (dx[a] * y[b])
                    by_y = by_y + line * (x[a] * dy[b])
                    by_z = by_z + (low * dz[0] + middle * dz[1] + high * dz[2]) * (x[a] * y[b])
            for row, result in enumerate((value, by_x, by_y, by_z)):
                store(readings, (4 * point + row) * channels + first, result)


@kernel
def spread_cubics(places: Any, vectors: Any, sums: Any) -> None:
    """Adds to each cell of (nx, ny, nz) the vectors (N, 3) dotted with its cubic's gradient at the places (N, 3)."""
    for point in range(len(places)):
        i, x, dx = _cubic(places[point, 0], vectors[point, 0], sums.shape[0])
        j, y, dy = _cubic(places[point, 1], vectors[point, 1], sums.shape[1])
        k, z, dz = _cubic(places[point, 2], vectors[point, 2], sums.shape[2])
        for a in range(4):
            for b in range(4):
                line, level, sloped = sums[i[a], j[b]], x[a] * y[b], dx[a] * y[b] + x[a] * dy[b]
                for c in range(4):
                    line[k[c]] += sloped * z[c] + level * dz[c]


@helper
def _quadratic(share: float, count: int) -> Any:
    """The first of three cells, their weights, and those weights' slopes."""
    place = np.float64(share) * count - 1
    first = min(int(place), count - 3) if place > 0 else 0
    t = place - first
    weights = np.float32(0.5 - t + t * t / 2), np.float32(0.5 + t - t * t), np.float32(t * t / 2)
    return first, weights, (np.float32(t - 1), np.float32(1 - 2 * t), np.float32(t))


@helper
def _cubic(place: float, factor: float, count: int) -> Any:
    """Four cells, mirrored at the axis's ends; their weights; and those weights' slopes times the factor."""
    first = min(int(place + 0.5), count) - 2 if place > 0 else -2
    t = place - 1.5 - first
    s, half = 1 - t, factor / 2
    weights = s * s * s / 6, (4 + t * t * (3 * t - 6)) / 6, (4 + s * s * (3 * s - 6)) / 6, t * t * t / 6
    slopes = -s * s * half, t * (3 * t - 4) * half, s * (4 - 3 * s) * half, t * t * half
    cells = (
        _mirrored(first, count),
        _mirrored(first + 1, count),
        _mirrored(first + 2, count),
        _mirrored(first + 3, count),
    )
    return cells, weights, slopes


@helper
def _mirrored(cell: int, count: int) -> Any:
    return np.uint64(min(max(cell, -1 - cell), 2 * count - 1 - cell))
