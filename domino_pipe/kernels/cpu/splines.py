"""The B-splines of `potential_flow.splines`, point by point, for when nothing is differentiated."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, multiply_add, splat, store


@kernel
def read_quadratic(fields: Any, shares: Any, readings: Any) -> None:
    """Fills the readings (N, 4, C) of fields (nx, ny, nz, C) at the shares (N, 3). C is at least `LANES`."""
    nx, ny, nz, channels = fields.shape
    for point in range(len(shares)):
        i, x, dx = _quadratic(shares[point, 0], nx)
        j, y, dy = _quadratic(shares[point, 1], ny)
        k, z, dz = _quadratic(shares[point, 2], nz)
        for group in range(0, channels, LANES):
            channel = min(group, channels - LANES)
            value = by_x = by_y = by_z = splat(0)
            for a in range(3):
                for b in range(3):
                    at = (((i + a) * ny + j + b) * nz + k) * channels + channel
                    line = load(fields, at), load(fields, at + channels), load(fields, at + 2 * channels)
                    level = _weighted(line, z)
                    value = multiply_add(level, x[a] * y[b], value)
                    by_x = multiply_add(level, dx[a] * y[b], by_x)
                    by_y = multiply_add(level, x[a] * dy[b], by_y)
                    by_z = multiply_add(_weighted(line, dz), x[a] * y[b], by_z)
            at = 4 * point * channels + channel
            store(readings, at, value)
            store(readings, at + channels, by_x)
            store(readings, at + 2 * channels, by_y)
            store(readings, at + 3 * channels, by_z)


@helper
def _quadratic(share: float, count: int) -> Any:
    """The first of three cells, their weights, and the weights' slopes."""
    one, half = np.float32(1), np.float32(0.5)
    place: Any = share * np.float32(count) - one
    first = int(min(place, count - 3)) if place > 0 else 0
    t = place - np.float32(first)
    s = one - t
    return first, (half * s * s, half + t * s, half * t * t), (-s, s - t, t)


@helper
def _weighted(line: Any, weights: Any) -> Any:
    return multiply_add(line[2], weights[2], multiply_add(line[1], weights[1], line[0] * weights[0]))


@kernel
def spread_cubic(places: Any, vectors: Any, sums: Any) -> None:
    """Adds a . grad B(p - c) to each cell c of the sums (nx, ny, nz), for places p and vectors a (N, 3)."""
    cells, weights, slopes = np.empty((3, 4), np.uint64), np.empty((3, 4), np.float32), np.empty((3, 4), np.float32)
    for point in range(len(places)):
        for axis, count in enumerate(sums.shape):
            _cubic(places[point, axis], vectors[point, axis], count, cells[axis], weights[axis], slopes[axis])
        for a in range(4):
            for b in range(4):
                across = slopes[0, a] * weights[1, b] + weights[0, a] * slopes[1, b]
                level = weights[0, a] * weights[1, b]
                for c in range(4):
                    sums[cells[0, a], cells[1, b], cells[2, c]] += across * weights[2, c] + level * slopes[2, c]


@helper
def _cubic(place: float, factor: float, count: int, cells: Any, weights: Any, slopes: Any) -> None:
    """Fills in four cells, which are mirrored at the ends, their weights, and the weights' slopes times the factor."""
    first = int(min(place, count) + 0.5) - 2 if place > 0 else -2
    for step in range(4):
        cell = max(first + step, -1 - first - step)
        cells[step] = min(cell, 2 * count - 1 - cell)
    t = place - 1.5 - first
    s, sixth, half = 1 - t, 1 / 6, factor / 2
    weights[0], weights[1] = s * s * s * sixth, (4 + t * t * (3 * t - 6)) * sixth
    weights[2], weights[3] = (4 + s * s * (3 * s - 6)) * sixth, t * t * t * sixth
    slopes[0], slopes[1] = -s * s * half, t * (3 * t - 4) * half
    slopes[2], slopes[3] = s * (4 - 3 * s) * half, t * t * half
