"""The `.cu` kernels, through the production launcher, against the NumPy back end and brute force."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.kernels import farthest, nearest, pad, sample_indices, shuffle, signed_distance, unpad, within
from domino_pipe.kernels.cuda.launch import launch
from tests import truth
from tests.shapes import awkward_meshes, sphere

SIZES = [0, 1, 127, 128, 129, 1000]


@pytest.fixture
def up(gpu):
    """Copies an array to the GPU. The GPU is not left selected."""

    def upload(array):
        with gpu.cupy.cuda.Device(int(gpu.name[-1])):
            return gpu.cupy.asarray(np.ascontiguousarray(array), blocking=True)

    return upload


@pytest.fixture
def same(gpu):
    def check(found, expected):
        for ours, theirs in zip(*((x if isinstance(x, tuple) else (x,)) for x in (found, expected)), strict=True):
            assert isinstance(ours, gpu.cupy.ndarray) and ours.device.id == int(gpu.name[-1])
            np.testing.assert_array_equal(gpu.cupy.asnumpy(ours), theirs, strict=True)

    return check


@pytest.mark.parametrize("n", [*SIZES, 9001, 70_001])
def test_a_seed_draws_the_same_rows(gpu, up, same, n):
    rng = np.random.default_rng(n)
    skewed = rng.lognormal(0, 6, n) * (rng.random(n) > 0.3) + (np.arange(n) == 0)
    for k in {0, 1, n // 5, n // 2, n + 5}:
        same(sample_indices(n, k, 7, device=gpu.name), sample_indices(n, k, 7))
        for weights in (rng.random(n, np.float32) + 0.1, skewed):
            same(sample_indices(n, k, 7, up(weights)), sample_indices(n, k, 7, weights))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("dtype", "row"), [("f4", (3,)), ("f8", (2, 3)), ("i2", ()), ("?", (5,))])
def test_shuffle_pad_and_unpad(up, same, n, dtype, row):
    array = np.random.default_rng(0).integers(0, 3, (n, *row)).astype(dtype)
    same(shuffle(up(array), 3), shuffle(array, 3))
    padded, mask = pad(up(array), n + 3, 1)
    same((padded, mask), pad(array, n + 3, 1))
    for given in (mask, np.arange(n + 3) < n, torch.arange(n + 3) < n):
        same(unpad(padded, given), array)
    np.testing.assert_array_equal(unpad(pad(array, n + 3)[0], mask), array)
    np.testing.assert_array_equal(unpad(torch.from_numpy(pad(array, n + 3)[0]), mask), array)


@pytest.mark.parametrize("name", awkward_meshes())
def test_signed_distance(gpu, up, same, name):
    vertices, faces = awkward_meshes()[name]
    grid = np.stack(np.indices((5, 5, 5)), -1).reshape(-1, 3) / 2 - 1  # symmetric, so full of ties
    points = np.concatenate([np.random.default_rng(0).uniform(-1, 1, (300, 3)), grid, vertices[:9]]).astype(np.float32)
    found = signed_distance(up(vertices), up(faces), up(points))
    same(found, signed_distance(vertices, faces, points))
    truth.assert_signed_distances(vertices, faces, points, *map(gpu.cupy.asnumpy, found))


@pytest.mark.parametrize("n", SIZES)
def test_searches_of_any_size(gpu, up, same, n):
    vertices, faces = sphere(60)
    queries = np.random.default_rng(n).uniform(-1.2, 1.2, (n, 3))
    same(signed_distance(vertices, faces, up(queries)), signed_distance(vertices, faces, queries))
    for points, k in ((vertices, 7), (vertices[:1], 3), (vertices[:9], 20), (np.round(vertices * 2), 12)):
        found = nearest(up(points), up(queries), k)
        same(found, nearest(points, queries, k))
        np.testing.assert_array_equal(
            gpu.cupy.asnumpy(found[0])[:40], truth.nearest_rows(points, queries[:40].astype("f4"), k)[0]
        )


@pytest.mark.parametrize("n", SIZES[1:])
def test_a_radius_search_and_farthest_points(up, same, n):
    scattered = np.random.default_rng(n).uniform(-1, 1, (n, 3))
    for points in (scattered, np.round(2 * scattered)):  # which are full of ties
        for radius, most in ((0, 2), (0.3, 9), (1, 40)):
            same(within(points, up(points[:130]), radius, most), within(points, points[:130], radius, most))
        for count in (0, 1, 150):
            same(farthest(up(points), count, 3), farthest(points, count, 3))


def test_bad_values_on_the_device_are_refused(up):
    with pytest.raises(dp.DataError, match="NaN"):
        signed_distance(*sphere(4), up(np.array([[0, np.nan, 0]])))
    with pytest.raises(dp.DataError, match="negative"):
        sample_indices(2, 1, weights=up(np.array([1.0, -1.0])))


def test_the_launcher_checks_what_cupy_does_not(gpu, up):
    rows = up(np.zeros(8, np.int64))
    with rows.device:
        wrong = [
            (8, 0, 1.5, rows),
            (8, 0, 1, np.zeros(8, np.int64)),
            (8, 0, 1, rows.astype(np.int32)),
            (8, 0, 1, rows[::2]),
            (8, 0, rows),
        ]
        for arguments in wrong:
            with pytest.raises((TypeError, ValueError)):
                launch("sampling.cu", "permute", 4, *arguments)


def test_tensors_stay_on_their_device(gpu):
    """On the stand-in, which cannot make a CUDA tensor, the result's way back through DLPack is what is checked."""
    weights = torch.rand(500, generator=torch.Generator().manual_seed(0))
    rows = sample_indices(500, 20, 1, weights, device=gpu.name)
    assert rows.device.type == ("cuda" if gpu.is_real else "cpu")
    assert rows.tolist() == sample_indices(500, 20, 1, weights).tolist()
    vertices, faces = map(torch.from_numpy, sphere(6))
    points = (1.5 * vertices).to(rows.device)
    for found, expected in zip(
        signed_distance(vertices, faces, points), signed_distance(vertices, faces, points.cpu()), strict=True
    ):
        assert found.device == points.device and torch.equal(found.cpu(), expected)
    assert torch.equal(unpad(points, torch.arange(len(points)) < 3), points[:3])
