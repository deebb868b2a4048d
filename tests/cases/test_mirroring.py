"""The signs of named quantities, against a flow and its mirror image."""

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.cases.mirroring import known_signs, mirror_signs


def quantities(velocity_at, point):
    steps = 1e-4 * np.eye(3)
    slopes = np.stack([(velocity_at(point + step) - velocity_at(point - step)) / 2e-4 for step in steps], 1)
    velocity, curl = velocity_at(point), (slopes.T - slopes)[[1, 2, 0], [2, 0, 1]]
    found = {"UMean": velocity, "vorticityMean": curl, "helicity": [velocity @ curl], "kMean": [velocity @ velocity]}
    for place, name in enumerate("xyz"):
        found |= {f"velocity{name}avg": velocity[place : place + 1], f"Vorticity_{name}": curl[place : place + 1]}
    return found


@pytest.mark.parametrize("axis", range(3))
def test_known_signs_are_those_of_the_mirrored_flow(axis):
    matrix, point = np.random.default_rng(0).normal(size=(3, 3)), np.array([0.3, 0.5, -0.2])
    reflection = np.where(np.arange(3) == axis, -1, 1)
    original = quantities(lambda at: np.sin(matrix @ at), point)
    image = quantities(lambda at: reflection * np.sin(matrix @ (reflection * at)), reflection * point)
    for name, values in original.items():
        np.testing.assert_allclose(np.multiply(values, known_signs(name, len(values), axis)), image[name], err_msg=name)


@pytest.mark.parametrize(
    ("name", "assumed"), [("yaw", (1,)), ("v", (1,)), ("vorticity", (1,)), ("omega", (1, -1, 1)), ("R", (1,) * 6)]
)
def test_an_unknown_quantity_is_refused_until_it_is_accepted(name, assumed):
    with pytest.raises(dp.DataError, match=rf"'{name}'.*Do without\..*raw\.accept=\[mirrored_fields\]"):
        mirror_signs(name, len(assumed), 1, (), "raw", "Do without.")
    assert mirror_signs(name, len(assumed), 1, ["mirrored_fields"], "raw", "") == assumed
