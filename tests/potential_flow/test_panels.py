"""The panel method, against the closed forms of conformal maps."""

import numpy as np
import pytest
import torch

from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.panels import MOST_PANELS, Panels, TrailingEdges, solved
from tests.airfoils import Airfoil, in_space

AFT = np.array([1.0, 0, 0])


def flow_around(alpha, *loops):
    """Of loops of complex points, anticlockwise: the panels, their edges' sharpness, and the speed along each."""
    firsts = np.cumsum([0, *map(len, loops)])
    numbers = [first + np.arange(len(loop)) for first, loop in zip(firsts, loops, strict=False)]
    segments = np.vstack([np.column_stack([own, np.roll(own, -1)]) for own in numbers])
    points = QuadraturePoints.of(in_space(np.concatenate(loops)).astype(np.float32), segments, 10.0)
    panels, angle = Panels.of(points, 2, AFT), np.radians(alpha)
    edges = TrailingEdges.of(panels, torch.tensor(AFT[:2]))
    solution = solved(panels, torch.tensor([np.cos(angle), np.sin(angle)]), edges)
    return panels, edges.sharpness.numpy(), solution.vorticity.numpy()


def around(airfoil, count):
    return airfoil.places(airfoil.circle(np.arange(count) / count))


@pytest.mark.parametrize("alpha", [-3, 8])
@pytest.mark.parametrize("power", [2, 1.9])
def test_joukowskis_airfoil_has_its_pressure_and_its_lift(alpha, power):
    airfoil = Airfoil(-0.1 + 0.08j, power)
    panels, sharpness, speeds = flow_around(alpha, around(airfoil, 160))
    true = 1 - np.abs(airfoil.velocity(airfoil.circle((np.arange(160) + 0.5) / 160), alpha)) ** 2
    assert sharpness == 1 and np.linalg.norm(1 - speeds**2 - true) < 0.02 * np.linalg.norm(true)
    assert -2 * speeds @ panels.lengths.numpy() == pytest.approx(airfoil.cl(alpha), abs=0.01)


def test_many_points_share_panels():
    panels, _, speeds = flow_around(5, around(Airfoil(), 3000))
    assert len(speeds) <= MOST_PANELS
    assert -2 * speeds @ panels.lengths.numpy() == pytest.approx(Airfoil().cl(5), rel=0.01)


def test_a_circle_gets_no_circulation_even_beside_an_airfoil():
    circle = 0.5 * np.exp(2j * np.pi * np.arange(90) / 90)
    panels, sharpness, speeds = flow_around(10, circle)
    angles = np.arctan2(*panels.middles.numpy().T[::-1]) - np.radians(10)
    np.testing.assert_allclose(speeds, -2 * np.sin(angles), atol=0.01)
    panels, sharpness, speeds = flow_around(5, circle - 40, around(Airfoil(), 120))
    assert sharpness.tolist() == [0, 1]
    assert (-2 * speeds * panels.lengths.numpy()) @ panels.loops.numpy() == pytest.approx(
        [0, Airfoil().cl(5)], abs=0.01
    )
