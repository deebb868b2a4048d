"""The CPU's short cuts in the potential flow, against torch and dense algebra."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from domino_pipe.geometry.quadrature import quadrature_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.kernels.cpu.grids.products import FEWEST_COLUMNS, least_outputs, multiply
from domino_pipe.kernels.cpu.layers import packed
from domino_pipe.potential_flow.flows import IdealFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.poisson import EvenMedium
from domino_pipe.potential_flow.products import along
from domino_pipe.potential_flow.splines import spread_normals
from tests.shapes import egg

SEEDS = st.integers(0, 1000)


@given(SEEDS, st.integers(1, 9), st.integers(1, 12), st.sampled_from((1, 15, 16, 17, 64, 65, 150)))
def test_products_equal_numpys(seed, rows, inner, width):
    rng = np.random.default_rng(seed)
    left = (rng.normal(size=(rows, inner)) * (rng.random((rows, inner)) < 0.5)).astype(np.float32)
    rights, results = rng.standard_normal((2, inner, width), np.float32), np.full((3, rows, width), 7, np.float32)
    np.testing.assert_allclose(along(torch.tensor(rights), torch.tensor(left), 1), left @ rights, atol=1e-5)
    if width >= FEWEST_COLUMNS:
        multiply(left, rights, results[:2])
        np.testing.assert_allclose(results[:2], left @ rights, atol=1e-5)
        assert (results[2] == 7).all()
    matrix, least = rng.standard_normal((inner + 1, 4 * rows), np.float32), np.empty(width, np.float32)
    least_outputs(packed(matrix[:-1], matrix[-1:]), rights[0].T.copy(), least)
    np.testing.assert_allclose(least, (rights[0].T @ matrix[:-1] + matrix[-1]).min(1), atol=1e-5)


def test_elimination_solves_what_the_eigenvectors_solve():
    rng = np.random.default_rng(0)
    medium = EvenMedium([rng.uniform(0.5, 3, count) for count in (9, 6, 7)], torch.zeros(()))
    sources = torch.from_numpy(rng.standard_normal((9, 6, 7), np.float32))
    quickly = medium.quickly(sources.transpose(0, 1).contiguous()).transpose(0, 1)
    torch.testing.assert_close(quickly, medium(sources), atol=1e-5, rtol=0)


def test_the_ideal_flow_has_the_same_bits_on_any_number_of_threads():
    vertices, faces = egg(0)
    bounds = np.array([vertices.min(0), vertices.max(0)])
    grid = FlowGrid.around(bounds + np.array([[-0.1], [0.1]]), bounds + np.array([[-1], [1]]), 24)
    pieces, flows, usual = QuadraturePoints.of(vertices, faces, 0.05), [], torch.get_num_threads()
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            flows.append(IdealFlow(grid)(pieces.centers, pieces.vectors, np.array([1.0, 0, 0])))
    finally:
        torch.set_num_threads(usual)
    assert flows[0].std() > 0.01 and all(torch.equal(own, flows[0]) for own in flows)


def test_normals_are_spread_alike_with_and_without_a_derivative():
    rng, shape = np.random.default_rng(0), (6, 7, 8)
    places = torch.tensor((rng.uniform(-0.2, 1.2, (200, 3)).clip(0, 1) * shape), dtype=torch.float32)
    vectors = torch.from_numpy(rng.standard_normal((200, 3), np.float32))
    by_torch = spread_normals(places.clone().requires_grad_(), vectors, shape).detach()
    torch.testing.assert_close(spread_normals(places, vectors, shape), by_torch)


def integral(corners, function, size):
    _, weights, shares = quadrature_of(corners, np.array([[0, 1, 2]]), size)
    return shares.astype(float) @ function(weights @ corners)


@given(SEEDS, st.sampled_from((1, 0.1, 1e-4)))
def test_a_quadrature_is_exact_for_a_line_and_near_for_a_parabola(seed, thinness):
    corners = np.random.default_rng(seed).normal(size=(3, 3)) * [1, thinness, thinness]
    np.testing.assert_allclose(integral(corners, lambda points: points + 1, 0.1), corners.mean(0) + 1, atol=1e-5)
    mean_square = ((corners**2).sum() + (corners.sum(0) ** 2).sum()) / 12
    assert integral(corners, lambda points: (points**2).sum(1), 0.1) == pytest.approx(mean_square, abs=0.1**2 / 3)


def test_a_quadrature_never_jumps_as_a_triangle_grows_and_its_longest_edge_changes():
    def error(step):
        corners = np.array([[0, 0, 0], [0.5 + step, 0, 0], [0.3, 0.5 + 1.5 * step * step, 0]])
        return integral(corners, lambda points: np.sin(3 * points).sum(1), 0.6)

    changes = np.abs(np.diff([error(step) for step in np.linspace(0, 1.2, 2400)]))
    assert changes.max() < 2e-3
