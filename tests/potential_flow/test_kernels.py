"""The numerical parts of the potential flow, against NumPy, SciPy and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from domino_pipe.geometry.quadrature import quadrature_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow import flows
from domino_pipe.potential_flow.flows import PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.poisson import PoissonSolver, potential
from domino_pipe.potential_flow.products import along
from domino_pipe.potential_flow.splines import spread_normals
from tests.shapes import egg

SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("dtype", [np.float64, np.float32], ids=["torch", "kernel"])
@pytest.mark.parametrize(("shape", "rows"), [((2, 3, 4, 5), 6), ((7, 19, 8), 17), ((2, 13, 11, 41), 125)])
def test_a_matrix_is_applied_along_one_axis(axis, dtype, shape, rows):
    rng = np.random.default_rng(axis)
    fields, dense = rng.normal(size=shape), rng.normal(size=(rows, shape[axis - 3]))
    for matrix in (dense, np.triu(np.tril(dense, 1), -2)):
        found = along(torch.tensor(fields.astype(dtype)), torch.tensor(matrix.astype(dtype)), axis)
        np.testing.assert_allclose(found, np.apply_along_axis(matrix.dot, axis - 3, fields), atol=2e-5)


@pytest.mark.parametrize("box", [np.s_[0:9, 0:6, 0:7], np.s_[2:7, 1:5, 0:4], np.s_[0:8, 2:6, 3:6]])
def test_a_solve_in_a_box_and_its_derivative_are_those_of_the_whole_dense_system(box):
    rng, shape = np.random.default_rng(0), (9, 6, 7)
    widths, cells = [rng.uniform(0.5, 3, count) for count in shape], torch.arange(9 * 6 * 7).view(shape)
    sources = torch.tensor(rng.normal(size=cells[box].shape), requires_grad=True)
    matrix, changes = torch.zeros(cells.numel(), cells.numel(), dtype=torch.float64), []

    def joining(cells, conductances, axis):
        ends = (cells.narrow(axis, start, conductances.shape[axis]).flatten() for start in (0, 1))
        steps = torch.sub(*(torch.eye(len(matrix), dtype=torch.float64)[own] for own in ends))
        return steps.T @ (conductances.reshape(-1, 1) * steps)

    for axis in range(3):
        factors = [2 / (own[1:] + own[:-1]) if at == axis else own for at, own in enumerate(widths)]
        uniform = torch.tensor(np.einsum("i,j,k", *factors))
        inside = uniform[box].narrow(axis, 0, sources.shape[axis] - 1)
        changes.append((-inside * torch.tensor(rng.uniform(0, 0.9, inside.shape))).requires_grad_())
        matrix = matrix + joining(cells, uniform, axis) + joining(cells[box], changes[-1], axis)
    everywhere = torch.zeros(shape, dtype=torch.float64)
    everywhere[box] = sources - sources.mean()
    volumes = torch.tensor(np.einsum("i,j,k", *widths)).flatten()  # the mean over them is 0
    expected = torch.linalg.solve(matrix + volumes[:, None] * volumes, everywhere.flatten()).view(shape)

    solver = PoissonSolver(widths, torch.zeros(()))
    found = potential((sources - sources.mean()).float(), [own.float() for own in changes], solver, box)
    torch.testing.assert_close(found.double(), expected, atol=2e-5, rtol=0)
    probe = torch.tensor(rng.normal(size=shape))
    gradients = [torch.autograd.grad((own * probe).sum(), [sources, *changes]) for own in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("direction", [(1.0, 0, 0), (0.0, -0.8, 0.6), (0.6, 0, -0.8)])
def test_the_kernels_give_the_flow_that_torch_gives_on_the_whole_grid(direction, monkeypatch):
    vertices, faces = egg(0)
    bounds = np.array([vertices.min(0), vertices.max(0)])
    grid = FlowGrid.around(bounds + np.array([[-0.3], [0.3]]), bounds + np.array([[-1], [1]]), 20)
    centers, vectors = QuadraturePoints.of(vertices, faces, 0.02)[1:3]
    found = PotentialFlow(grid)(centers, vectors, np.array(direction))
    assert found[..., 0][flows._box_around(1 - found[..., 0])].numel() < found[..., 0].numel() / 2
    monkeypatch.setattr(flows, "_FAINT", -1)
    expected = PotentialFlow(grid)(centers.requires_grad_(), vectors, np.array(direction))
    torch.testing.assert_close(found, expected.detach(), atol=2e-3, rtol=0)


def test_the_potential_flow_has_the_same_bits_on_any_number_of_threads():
    vertices, faces = egg(0)
    bounds = np.array([vertices.min(0), vertices.max(0)])
    grid = FlowGrid.around(bounds + np.array([[-0.1], [0.1]]), bounds + np.array([[-1], [1]]), 24)
    pieces, found, usual = QuadraturePoints.of(vertices, faces, 0.05), [], torch.get_num_threads()
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            found.append(PotentialFlow(grid)(pieces.centers, pieces.vectors, np.array([1.0, 0, 0])))
    finally:
        torch.set_num_threads(usual)
    assert found[0].std() > 0.01 and all(torch.equal(own, found[0]) for own in found)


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
    by_kernel = spread_normals(torch.tensor(places).float(), torch.tensor(vectors).float(), shape)
    np.testing.assert_allclose(by_kernel, expected, atol=1e-5)
    ends = torch.tensor(rng.choice([0, 0.03, 0.5, 0.97, 1], (200, 3)) * shape), torch.tensor(vectors)
    np.testing.assert_allclose(
        spread_normals(*(own.float() for own in ends), shape), spread_normals(*ends, shape), atol=1e-5
    )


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
