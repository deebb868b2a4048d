"""The built-in networks learn the demo's real CFD. They are scored on cases that they never saw."""

import numpy as np
import pytest

import domino_pipe as dp
from tests.helpers import metrics_of

UNSEEN = ("run_41", "run_42", "run_43", "run_44")
# The largest error allowed, as a share of the trivial predictor's. The eddy viscosity lives in thin shear layers,
# which ten shapes teach least well.
SHARES = {
    "surface_pressure": 0.25,
    "wall_shear": 0.5,
    "velocity": 0.5,
    "volume_pressure": 0.25,
    "turbulent_viscosity": 0.8,
}


@pytest.fixture(scope="module")
def unseen(trained, scores):
    assert not set(UNSEEN) & set(dp.load_checkpoint(trained)["split"]["train"])
    return [metrics_of(scores)["cases"][name] for name in UNSEEN]


@pytest.mark.parametrize("field", SHARES)
def test_the_default_network_is_well_under_the_trivial_predictors_error(unseen, field):
    errors, trivial = np.array([(case[field], case["trivial"][field]) for case in unseen]).T
    assert errors.mean() < SHARES[field] * trivial.mean()
    assert (errors < trivial).all()


def test_its_drag_is_nearer_than_the_training_cases_mean(unseen):
    errors, trivial = np.abs(
        [(case["cd"] - case["cd_true"], case["trivial"]["cd"] - case["cd_true"]) for case in unseen]
    ).T
    assert errors.mean() < 0.6 * trivial.mean()


def test_stencil_is_under_the_trivial_predictors_error(stencil_run, store):
    metrics = dp.evaluate(stencil_run, store)
    for field in ("surface_pressure", "wall_shear", "velocity", "volume_pressure"):
        assert metrics[field] < 0.6 * metrics["trivial"][field]
