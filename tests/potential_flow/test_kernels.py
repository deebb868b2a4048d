"""The numerical parts of the potential flow, against NumPy, SciPy and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from domino_pipe.geometry.quadrature import quadrature_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.flows import PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.poisson import PoissonSolver
from domino_pipe.potential_flow.products import along
from domino_pipe.potential_flow.splines import spread_normals
from tests.shapes import egg

SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize("axis", range(3))
def test_a_matrix_is_applied_along_one_axis(axis):
    rng = np.random.default_rng(axis)
    fields = rng.normal(size=(2, 3, 4, 5))
    matrix = rng.normal(size=(6, fields.shape[1 + axis]))
    expected = np.apply_along_axis(matrix.dot, 1 + axis, fields)
    np.testing.assert_allclose(along(torch.tensor(fields), torch.tensor(matrix), axis), expected)


def test_elimination_solves_what_the_eigenvectors_solve():
    rng = np.random.default_rng(0)
    solver = PoissonSolver([rng.uniform(0.5, 3, count) for count in (9, 6, 7)], torch.zeros(()))
    sources = torch.from_numpy(rng.standard_normal((9, 6, 7), np.float32))
    eliminated = solver.by_elimination(sources.transpose(0, 1).contiguous()).transpose(0, 1)
    torch.testing.assert_close(eliminated, solver(sources), atol=1e-5, rtol=0)


def test_the_potential_flow_has_the_same_bits_on_any_number_of_threads():
    vertices, faces = egg(0)
    bounds = np.array([vertices.min(0), vertices.max(0)])
    grid = FlowGrid.around(bounds + np.array([[-0.1], [0.1]]), bounds + np.array([[-1], [1]]), 24)
    pieces, flows, usual = QuadraturePoints.of(vertices, faces, 0.05), [], torch.get_num_threads()
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            flows.append(PotentialFlow(grid)(pieces.centers, pieces.vectors, np.array([1.0, 0, 0])))
    finally:
        torch.set_num_threads(usual)
    assert flows[0].std() > 0.01 and all(torch.equal(own, flows[0]) for own in flows)


def test_normals_are_spread_by_the_gradient_of_scipys_cubic_spline():
    rng, shape = np.random.default_rng(0), (6, 7, 8)
    places, vectors = rng.uniform(1.5, np.subtract(shape, 1.5), (200, 3)), rng.normal(size=(200, 3))
    cubic = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    offsets = [places[:, [axis]] - np.arange(count) - 0.5 for axis, count in enumerate(shape)]
    expected = np.zeros(shape)
    for sloped in range(3):
        factors = [np.nan_to_num(cubic(own, nu=axis == sloped)) for axis, own in enumerate(offsets)]
        expected += np.einsum("n,ni,nj,nk->ijk", vectors[:, sloped], *factors)
    np.testing.assert_allclose(spread_normals(torch.tensor(places), torch.tensor(vectors), shape), expected, atol=1e-12)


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
