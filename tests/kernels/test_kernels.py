import itertools

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import cKDTree

import domino_pipe as dp
from domino_pipe.kernels import WeightTable, nearest, pad, sample_indices, shuffle, signed_distance, unpad
from domino_pipe.kernels.cpu.draws import WEIGHT_BLOCK, _block_at, _row_at
from tests import truth
from tests.shapes import awkward_meshes, sphere

seeds = st.integers(-(2**70), 2**70)


@given(st.integers(0, 3000), st.integers(0, 4000), seeds, st.booleans())
def test_draws_are_distinct_and_repeatable(n, k, seed, weighted):
    weights = np.random.default_rng(n).lognormal(0, 4, n) if weighted else None
    rows = sample_indices(n, k, seed, weights)
    assert rows.dtype == np.int64
    assert len(rows) == len(set(rows.tolist()) & set(range(n))) == min(n, k)
    np.testing.assert_array_equal(rows, sample_indices(n, k, seed, weights))


@numba.njit
def row_at(weights, sums, scale, target):
    block = _block_at(sums, 0, len(sums), target)
    return _row_at(weights, block * WEIGHT_BLOCK, scale, target - (sums[block - 1] if block else 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "spread"), [(37, 1), (1000, 0), (5003, 1), (70_001, 5)])
def test_each_row_owns_exactly_its_stretch_of_the_running_sum(n, spread, dtype):
    rng = np.random.default_rng(n)
    table = WeightTable((rng.lognormal(0, spread, n) * (rng.random(n) > 0.3)).astype(dtype))
    whole = np.array([int(float(weight) * table.scale) + int(weight > 0) for weight in table.weights])
    ends = np.cumsum(whole)
    for row in rng.choice(np.flatnonzero(whole), 300):
        for target in (ends[row] - whole[row], ends[row] - 1):
            assert row_at(table.weights, table.cumulative.sums, table.scale, target) == row


def test_a_draw_from_a_trillion_rows_costs_only_its_size():
    rows = sample_indices(10**12, 4000)
    assert stats.kstest(rows / 1e12, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("n", [3, 7, 70])
def test_every_ordered_pair_is_as_likely(n):
    counts = np.zeros((n, n))
    for seed in range(25_000):
        counts[tuple(sample_indices(n, 2, seed))] += 1
    assert stats.chisquare(counts[~np.eye(n, dtype=bool)]).pvalue > 1e-3


@pytest.mark.parametrize("zeros", [0, 20], ids=["by race", "by rejection"])
def test_weighted_draws_follow_successive_sampling(zeros):
    chances = np.array([0.05, 0.15, 0.3, 0.5])
    table = WeightTable(np.concatenate([chances, np.zeros(zeros)]))
    pairs = list(itertools.permutations(range(4), 2))
    drawn = [tuple(sample_indices(4 + zeros, 2, seed, table).tolist()) for seed in range(6000)]
    expected = [6000 * chances[a] * chances[b] / (1 - chances[a]) for a, b in pairs]
    assert stats.chisquare([drawn.count(pair) for pair in pairs], expected).pvalue > 1e-3


def test_light_rows_keep_their_ratio_beside_a_huge_one():
    weights = np.concatenate([[1e30, 1, 3], np.zeros(30)])
    drawn = np.array([sample_indices(33, 5, seed, weights) for seed in range(1500)])
    assert (drawn[:, 0] == 0).all() and (drawn[:, 3:] > 2).all()
    assert (drawn[:, 1] == 2).mean() == pytest.approx(0.75, abs=0.04)


def test_weights_beyond_2_to_the_24_rows_are_unbiased():
    n = 2**24 + 2**22
    weights = np.ones(n, np.float32)
    weights[2**24 :] = 4
    rows = sample_indices(n, 20_000, 1, weights)
    assert len(np.unique(rows)) == 20_000
    assert (rows >= 2**24).mean() == pytest.approx(0.5, abs=0.015)
    assert (rows % 2).mean() == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_shuffle_pad_and_unpad_keep_the_kind(kind):
    array = kind(np.arange(24.0).reshape(4, 3, 2))
    rows, indices = shuffle(array, seed=3)
    padded, mask = pad(rows, 7, value=-1)
    assert {type(x) for x in (rows, indices, padded, mask)} == {type(array)}
    assert sorted(indices.tolist()) == [0, 1, 2, 3] and (rows == array[indices]).all()
    assert mask.tolist() == [True] * 4 + [False] * 3 and (padded[4:] == -1).all() and padded.dtype == array.dtype
    for foreign in (np.asarray(mask), torch.as_tensor(mask), mask.tolist()):
        assert (unpad(padded, foreign) == rows).all()
    assert pad(array, 2)[0].shape == array.shape
    assert type(sample_indices(4, 2, weights=kind(np.ones(4)))) is type(array)


def test_none_passes_through():
    assert pad(None, 5) == shuffle(None) == (None, None)
    assert unpad(None, None) is None


@pytest.mark.parametrize("name", awkward_meshes())
def test_signed_distance_equals_brute_force(name):
    vertices, faces = awkward_meshes()[name]
    rng = np.random.default_rng(1)
    near = vertices[rng.integers(len(vertices), size=250)] + rng.normal(0, 0.01, (250, 3))
    points = np.concatenate([rng.uniform(-1, 1, (300, 3)), near, vertices[:20], [(0, 0, 0), (9, 9, 9)]]).astype(
        np.float32
    )
    truth.assert_signed_distances(vertices, faces, points, *signed_distance(vertices, faces, points))


def test_a_deep_tree_is_exact_whatever_the_order_or_the_threads(monkeypatch):
    vertices, faces = sphere(200)
    points = np.random.default_rng(0).uniform(-1.5, 1.5, (20, 30, 10, 3)).astype(np.float32)
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "3")
    distance, closest = signed_distance(vertices, faces, torch.from_numpy(points))
    np.testing.assert_allclose(distance, np.linalg.norm(points, axis=-1) - 1, atol=1e-4)
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "1")
    again = signed_distance(vertices, faces, points[::-1, ::3])
    np.testing.assert_array_equal(again[0], distance.numpy()[::-1, ::3])
    np.testing.assert_array_equal(again[1], closest.numpy()[::-1, ::3])


def test_every_layout_of_a_mesh_gives_the_same_distances():
    vertices, faces = sphere(6)
    points = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    expected = signed_distance(vertices, faces, points)[0]
    vtk = np.insert(faces, 0, 3, axis=1)
    for layout in (
        faces.ravel(),
        faces.astype(">f4"),
        np.asfortranarray(faces),
        vtk,
        vtk.ravel(),
        torch.from_numpy(faces),
    ):
        np.testing.assert_array_equal(
            signed_distance(vertices.astype(">f8"), layout, np.asfortranarray(points))[0], expected
        )


def test_a_tetrahedron_is_not_taken_for_vtk_layout():
    corners = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
    assert signed_distance(corners, [3, 0, 1, 0, 3, 2, 1, 2, 3, 0, 2, 1], [(0.2, 0.2, 0.01)])[0] == pytest.approx(-0.01)


@given(st.integers(1, 700), st.integers(1, 12), st.booleans())
def test_nearest_equals_brute_force(n, k, ties):
    rng = np.random.default_rng(n)
    points, queries = (
        (rng.integers(0, 4, (m, 3)) if ties else rng.normal(size=(m, 3))).astype(np.float32) for m in (n, 30)
    )
    rows, distances = nearest(points, queries, k)
    expected = truth.nearest_rows(points, queries, k)
    np.testing.assert_array_equal(rows, expected[0])
    np.testing.assert_allclose(distances, expected[1], rtol=1e-6)


def test_nearest_equals_scipy_on_a_deep_tree():
    points = np.random.default_rng(0).normal(size=(150_000, 3)).astype(np.float32)
    np.testing.assert_array_equal(nearest(points, points[:3000], 7)[0], cKDTree(points).query(points[:3000], 7)[1])


VERTICES, FACES = sphere(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: signed_distance(VERTICES, FACES + 1, VERTICES), "out of range"),
        (lambda: signed_distance(VERTICES, FACES - 1, VERTICES), "out of range"),
        (lambda: signed_distance(VERTICES, FACES[:0], VERTICES), "no triangles"),
        (lambda: signed_distance(VERTICES, FACES * 0.5, VERTICES), "exactly"),
        (lambda: signed_distance(VERTICES, FACES.reshape(-1, 4), VERTICES), "does not hold triangles"),
        (lambda: signed_distance(VERTICES * np.nan, FACES, VERTICES), "vertices.*NaN"),
        (lambda: signed_distance(VERTICES, FACES, [(0, 0, np.inf)]), "points.*NaN"),
        (lambda: nearest(VERTICES, [(0, np.nan, 0)], 1), "queries.*NaN"),
        (lambda: nearest(VERTICES[:0], VERTICES, 1), "none to search"),
        (lambda: nearest(VERTICES[:, :2], VERTICES, 1), "not coordinates"),
        (lambda: sample_indices(3, 1, weights=[1, -1, 1]), "negative"),
        (lambda: sample_indices(3, 1, weights=[1, np.nan, 1]), "NaN"),
        (lambda: sample_indices(3, 1, weights=[0, 0, 0]), "zero"),
        (lambda: sample_indices(3, 1, weights=[1, 1]), "2 for 3 rows"),
        (lambda: sample_indices(-1, 1), "not a count"),
        (lambda: sample_indices(10**15, 10**14), "limit"),
        (lambda: sample_indices(3, 1, device=0), "no device"),
        (lambda: unpad(VERTICES, [True]), "mask"),
    ],
)
def test_bad_arrays_are_refused(call, message):
    with pytest.raises((dp.DataError, dp.ConfigError), match=message):
        call()


def test_a_batch_of_point_sets_or_meshes_is_refused_and_a_batch_of_queries_is_not():
    vertices, faces = sphere(5)
    batch = np.stack([vertices, 2 * vertices])
    for call in (
        lambda: nearest(batch, batch, 1),
        lambda: nearest(torch.from_numpy(batch), vertices, 1),
        lambda: signed_distance(batch, faces, batch),
        lambda: signed_distance(batch, np.stack([faces, faces]), batch),
    ):
        with pytest.raises(dp.DataError, match="is a batch"):
            call()
    queries = 1.1 * batch
    rows = nearest(vertices[None], queries, 1)[0]
    np.testing.assert_array_equal(rows[..., 0], [np.arange(len(vertices))] * 2)
    expected = truth.closest_distances(vertices, faces, queries.reshape(-1, 3)).reshape(2, -1)
    for mesh in (
        (vertices[None], faces[None]),
        (vertices[faces], np.arange(faces.size)),
        (vertices, faces.reshape(-1, 2, 3)),
    ):
        np.testing.assert_allclose(signed_distance(*mesh, queries)[0], expected, rtol=1e-5)
