"""The solid and the potential flow, against closed forms."""

import numpy as np
import pytest
import torch

from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.flows import CHANNELS, PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.splines import SplineReader
from tests.shapes import egg, joined, sphere

RADIUS, ALONG_X = 0.5, np.array([1.0, 0, 0])
FREE = FlowGrid.around(((-1, -1, -1), (1, 1, 1)), ((-4, -4, -4), (4, 4, 4)), 28)
GROUNDED = FlowGrid.around(((-1, -1, 0), (1, 1, 1)), ((-4, -4, 0), (4, 4, 4)), 22)


def pieces(mesh, size=0.08):
    return QuadraturePoints.of(mesh[0].astype(np.float32), mesh[1], size / 1.5)[1:3]


def volume_of(grid, mesh):
    widths = [axis.widths for axis in grid.axes]
    return np.einsum("ijk,i,j,k", PotentialFlow(grid).volume_fraction(*pieces(mesh)).numpy(), *widths)


def at(grid, fields, points):
    """(N, 4, C): values, and slopes by length."""
    places, rates = grid.places(torch.tensor(points, dtype=torch.float32))
    readings = SplineReader()(fields[None], grid.shares(places)[None])[0]
    readings[:, 1:] *= rates[..., None]
    return readings.numpy()


def test_the_solid_has_the_bodys_volume_whatever_is_wrong_with_its_mesh():
    vertices, faces = ball = sphere(24, (RADIUS,) * 3)
    whole = volume_of(FREE, ball)
    assert whole == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.04)
    assert volume_of(FREE, (vertices, np.delete(faces, range(0, len(faces), 50), 0))) == pytest.approx(whole, rel=0.02)
    assert volume_of(FREE, joined(ball, sphere(8, (0.2,) * 3))) == pytest.approx(whole, rel=1e-3)
    assert volume_of(FREE, joined(ball, sphere(8, (0.008, 0.008, 0.2), (0, 0, 0.7)))) == pytest.approx(whole, rel=1e-4)
    assert volume_of(GROUNDED, ball) == pytest.approx(whole / 2, rel=0.01)


@pytest.mark.parametrize(("grid", "direction"), [(FREE, (0.6, 0, -0.8)), (GROUNDED, (0.0, -1.0, 0))])
def test_the_flow_around_a_ball_is_a_doublets(grid, direction):
    """The ground is the plane of symmetry of a ball that is half sunk in it."""
    fields = PotentialFlow(grid)(*pieces(sphere(24, (RADIUS,) * 3)), np.array(direction))
    rays = np.random.default_rng(0).normal(size=(200, 3))
    rays[:, 2] = np.abs(rays[:, 2])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    exact = direction + (RADIUS / 0.8) ** 3 / 2 * (direction - 3 * (rays @ direction)[:, None] * rays)
    readings = at(grid, fields, 0.8 * rays)
    velocity = direction + grid.unit * readings[:, 1:, CHANNELS.index("potential")]
    np.testing.assert_allclose(velocity, exact, atol=0.035)
    np.testing.assert_allclose(readings[:, 0, CHANNELS.index("pressure")], 1 - (exact**2).sum(1), atol=0.06)


def test_a_turned_body_in_a_turned_stream_gives_the_turned_fields():
    grid = FlowGrid.around(((-1, -1, -1), (1, 1, 1)), ((-3, -3, -3), (3, 3, 3)), 12)
    centers, vectors = pieces(egg(0), 0.2)
    turn, solver = torch.tensor([[0.0, 1, 0], [0, 0, 1], [-1, 0, 0]]), PotentialFlow(grid)
    turned = solver(centers @ turn.T, vectors @ turn.T, turn.numpy() @ ALONG_X)
    fields = solver(centers, vectors, ALONG_X)
    torch.testing.assert_close(turned, fields.permute(1, 2, 0, 3).flip(2), atol=2e-3, rtol=0)
    before, behind = at(grid, fields, [(-1.4, 0, 0), (1.0, 0, 0)])[:, 0]
    for name in ("wake", "wall_passed"):
        assert before[CHANNELS.index(name)] < 0.01 and behind[CHANNELS.index(name)] > 0.5


@pytest.mark.parametrize("copies", [1, 5], ids=["torch", "kernel"])
def test_splines_give_a_polynomials_values_and_slopes_up_to_the_ends(copies):
    x, y, z = torch.meshgrid(*(torch.arange(count) + 0.5 for count in (5, 4, 3)), indexing="ij")
    fields = torch.stack([x * y * z, 2 * x - z] * copies, -1)
    places = torch.rand(50, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([5, 4, 3])
    readings = SplineReader()(torch.stack([0 * fields, fields]), (places / torch.tensor([5, 4, 3])).expand(2, -1, -1))
    x, y, z = places.T
    torch.testing.assert_close(readings[1, ..., 0], torch.stack([x * y * z, y * z, x * z, x * y], 1), atol=1e-4, rtol=0)
    torch.testing.assert_close(readings[1, :, 0, -1], 2 * x - z)
    assert not readings[0].any()
