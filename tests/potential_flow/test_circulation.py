"""A wing's planform, its vortex lattice and its flow on the grid, against closed forms."""

import dataclasses

import numpy as np
import pytest
import torch

from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.circulation import lattice_of
from domino_pipe.potential_flow.flows import CHANNELS, PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from tests.potential_flow.test_flows import at
from tests.shapes import egg, joined, sphere
from tests.wings import wing

AXES = np.eye(3)
FREE = FlowGrid.around(((-0.4, -2.4, -0.4), (1.6, 2.4, 0.4)), ((-5, -8, -6), (8, 8, 6)), 40)


def stream(alpha):
    return np.array([np.cos(np.radians(alpha)), 0, np.sin(np.radians(alpha))])


def points_of(mesh):
    return QuadraturePoints.of(*mesh, 0.04)[1:3]


def lattice(mesh, alpha=5, grid=FREE):
    return lattice_of(*points_of(mesh), stream(alpha), AXES, grid)


def test_the_planform_and_the_camber_are_the_wings_own():
    found = lattice(wing(4, taper=0.5, sweep=20, camber=0.04)).wing
    y = torch.tensor([-1.7, -0.3, 0, 1.0], dtype=torch.float64)
    chords = 1 - y.abs() / 4
    assert found.certainty == 1 and found.half_span.item() == pytest.approx(2, rel=0.003)
    np.testing.assert_allclose(found.chord(y), chords, atol=0.01)
    np.testing.assert_allclose(found.station(y, -0.5), 0.25 + y.abs() * np.tan(np.radians(20)), atol=0.005)
    np.testing.assert_allclose(found.height(found.station(y, 0.0), y), 0.04 * chords, atol=0.001)


@pytest.mark.parametrize("aspect_ratio", [6, 20])
def test_an_elliptic_wings_lift_slope_is_helmbolds_and_its_load_is_elliptic(aspect_ratio):
    span = aspect_ratio * np.pi / 4
    found = lattice(wing(span, elliptic=True, strips=60))
    slope = found.lift_area().item() / (np.pi * span / 4) / np.sin(np.radians(5))
    assert slope == pytest.approx(2 * np.pi * aspect_ratio / (2 + np.hypot(aspect_ratio, 2)), rel=0.035)
    loads, across = found.strengths.sum(1), (found.edges[1:] + found.edges[:-1]) / span
    # A lifting surface's load falls a little faster than a lifting line's in the last strip.
    np.testing.assert_allclose((loads / loads.max())[1:-1], np.sqrt(1 - across.numpy() ** 2)[1:-1], atol=0.05)


def test_a_long_wing_with_a_circular_arc_has_no_lift_at_joukowskis_angle():
    """That is -2 camber, whatever the thickness."""
    mesh = wing(30, camber=0.03, rows=30)
    level, raised = (lattice(mesh, alpha).lift_area().item() for alpha in (0, 1))
    assert level / (raised - level) == pytest.approx(np.degrees(0.06), rel=0.03)


def test_the_ground_adds_the_lift_that_a_vortex_image_does():
    """A long plate at the height h has 1 + (c / 4h)^2 times the lift. Its trailing vortices' images add a little."""
    grounded = FlowGrid.around(((-1, -60, -0.5), (2, 60, 1)), ((-9, -99, -0.5), (9, 99, 9)), 4)
    free, near = (lattice(wing(100, strips=60), 1, grid).lift_area() for grid in (FREE, grounded))
    assert 1.2 < near / free < 1.32


@pytest.mark.parametrize(
    "mesh",
    [
        sphere(12),
        egg(0),
        sphere(16, (0.5, 2, 0.2)),
        (wing()[0] * np.float32([-1, 1, 1]), wing()[1][:, ::-1].copy()),
        joined(wing(), (wing()[0] + np.float32([3, 0, 0]), wing()[1])),
    ],
    ids=["ball", "slender", "round edge", "backwards", "tandem"],
)
def test_other_bodies_get_none(mesh):
    assert lattice(mesh) is None


def test_a_bluff_bodys_flow_keeps_its_bits():
    solver, points = PotentialFlow(FlowGrid.around(((-1,) * 3, (1,) * 3), ((-4,) * 3, (4,) * 3), 12)), points_of(egg(0))
    assert torch.equal(solver(*points, stream(5), AXES), solver(*points, stream(5)))


def test_the_grids_flow_carries_the_lattices_lift_and_leaves_the_trailing_edge_smoothly():
    mesh = wing(4, camber=0.02, thickness=0.1)
    solver, found = PotentialFlow(FREE), lattice(mesh)
    lifting, plain = (solver(*points_of(mesh), stream(5), axes) for axes in (AXES, None))
    x, y = np.meshgrid(np.linspace(-0.35, 1.55, 96), np.linspace(-2.35, 2.35, 95))

    def jump(flow, name, height=0.15):
        above, below = (at(FREE, flow, np.c_[x.ravel(), y.ravel(), 0 * x.ravel() + z]) for z in (height, -height))
        return (above - below)[:, 0, CHANNELS.index(name)].reshape(x.shape)

    lift_area = found.lift_area().item()
    assert -jump(lifting, "pressure").mean() * 1.9 * 4.7 == pytest.approx(lift_area, rel=0.2)
    assert abs(jump(plain, "pressure").mean() * 1.9 * 4.7) < 0.15 * lift_area
    loads, plain_loads = (-jump(flow, "pressure", 0.05)[47] for flow in (lifting, plain))
    assert np.abs(loads[x[0] > 1]).max() < 0.15 * loads.max()
    assert plain_loads[x[0] > 0.8].min() < -0.1 * loads.max()  # without it, the air turns round the edge


def test_the_flow_is_the_same_on_other_axes():
    grid = FlowGrid.around(((-0.4, -2.4, -0.4), (1.6, 2.4, 0.4)), ((-5, -8, -6), (8, 8, 6)), 12)
    x, y, z = grid.axes
    turned = dataclasses.replace(
        grid, axes=(y, z, dataclasses.replace(x, low=-x.high, high=-x.low, before=x.after, after=x.before))
    )
    axes = np.array([[0.0, 0, -1], [-1, 0, 0], [0, 1, 0]])
    centers, vectors = points_of(wing(4, taper=0.6, sweep=15, camber=0.03))
    usual = PotentialFlow(grid)(centers, vectors, stream(5), AXES)
    turn = torch.tensor(axes, dtype=torch.float32)
    other = PotentialFlow(turned)(centers @ turn, vectors @ turn, stream(5) @ axes, axes)
    pressure = CHANNELS.index("pressure")
    np.testing.assert_allclose(other[..., pressure].permute(2, 0, 1).flip(0, 1), usual[..., pressure], atol=0.01)


def test_the_lift_is_smooth_in_the_vertices():
    vertices, faces = wing(4, taper=0.6, sweep=15, camber=0.03)
    step = 2e-3 * np.sin(vertices @ np.random.default_rng(0).normal(size=(3, 3))).astype(np.float32)
    lifts = np.array([lattice((vertices + count * step, faces)).lift_area().item() for count in range(12)])
    assert np.abs(np.diff(lifts, 2)).max() < 0.05 * np.abs(np.diff(lifts)).mean()
