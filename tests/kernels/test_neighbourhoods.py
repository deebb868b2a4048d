"""The radius search and farthest points, against brute force."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.kernels import farthest, within


def points_of(kind, count):
    rng = np.random.default_rng(count)
    return (rng.integers(0, 5, (count, 3)) / 4 if kind == "lattice" else rng.random((count, 3))).astype(np.float32)


each_cloud = pytest.mark.parametrize(("kind", "count"), [("random", 1), ("random", 1500), ("lattice", 700)])


@each_cloud
@pytest.mark.parametrize(("radius", "most"), [(0, 3), (0.25, 40), (0.1, 2), (np.inf, 5)])
def test_within(kind, count, radius, most):
    points, queries = points_of(kind, count), points_of(kind, 60)
    squares = np.square(queries[:, None].astype(float) - points).sum(2)
    expected = np.full((60, most), -1)
    for row, own in enumerate(squares):
        found = [other for other in np.argsort(own, kind="stable")[:most] if own[other] <= radius**2]
        expected[row, : len(found)] = found
    np.testing.assert_array_equal(within(points, queries, radius, most), expected, strict=True)
    assert within(points, torch.from_numpy(queries).view(6, 10, 3), radius, most).shape == (6, 10, most)


@each_cloud
def test_farthest(kind, count):
    points = points_of(kind, count)
    rows, nearest = farthest(points, 300, seed=4), np.full(count, np.inf, np.float32)
    assert len(rows) == min(count, 300) and rows.dtype == np.int64
    for step in range(1, len(rows)):
        nearest = np.minimum(nearest, np.square(points - points[rows[step - 1]]).sum(1))
        nearest[rows[step - 1]] = -1
        assert rows[step] == nearest.argmax()
    assert count == 1 or len({int(farthest(torch.from_numpy(points), 1, seed)[0]) for seed in range(5)}) > 1


def test_wrong_input_is_named():
    points = points_of("random", 9)
    assert within(None, points, 1, 1) is None and farthest(None, 3) is None and farthest(points, 0).shape == (0,)
    for call, message in [
        (lambda: within(points, points, -1, 3), "radius"),
        (lambda: within(points, points, np.nan, 3), "radius"),
        (lambda: within(points, points, 1, 0), "most"),
        (lambda: farthest(points, 2.5), "count"),
        (lambda: farthest(points.reshape(3, 3, 3), 2), "batch"),
        (lambda: farthest(points * np.nan, 2), "NaN"),
    ]:
        with pytest.raises((dp.ConfigError, dp.DataError), match=message):
            call()
