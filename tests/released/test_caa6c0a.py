"""What release caa6c0a stored still opens, and still gives its results."""

import json
import shutil

import numpy as np
import pytest

import domino_pipe as dp
from tests.helpers import FIXTURES, assert_same
from tests.shapes import egg

COEFFICIENTS = ("cd", "cl", "cd_interval", "cl_interval")


@pytest.fixture
def kept(tmp_path):
    shutil.unpack_archive(FIXTURES / "caa6c0a.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def results(kept):
    return json.loads((kept / "results.json").read_text())


def test_its_run_predicts_a_clean_solid_as_before(kept, results):
    found = dp.Predictor(kept / "run", "cpu").forces(*egg(24))
    for name in COEFFICIENTS:
        np.testing.assert_allclose(found[name], results["forces"][name], atol=0.003, rtol=0, err_msg=name)


def test_its_run_gets_its_scores_on_its_store(kept, results):
    found = dp.evaluate(kept / "run", kept / "cases")["cases"]
    assert found.keys() == results["scores"].keys()
    for case, scores in results["scores"].items():
        for name in ("surface_pressure", "wall_shear", "cd", "cl", "cd_true", "cd_low", "cd_high", "cl_low", "cl_high"):
            assert found[case][name] == pytest.approx(scores[name], abs=0.003), (case, name)


def test_its_half_finished_run_ends_near_where_it_would_have(kept, results):
    """Not exactly there, since a seed draws other rows now."""
    assert dp.load_checkpoint(kept / "half_run")["step"] == results["half_step"] == 20
    halfway = dp.Predictor(kept / "half_run", "cpu").forces(*egg(24))
    dp.train(kept / "cases", kept / "half_run")
    found = dp.Predictor(kept / "half_run", "cpu").forces(*egg(24))
    for name in COEFFICIENTS:
        tolerance = 0.05 if name.endswith("interval") else 0.02
        np.testing.assert_allclose(found[name], results["resumed_forces"][name], atol=tolerance, rtol=0, err_msg=name)
    assert abs(halfway["cl"] - found["cl"]) > 0.15


def test_its_loaders_state_gives_the_next_batch(kept, results):
    data = dp.DoMINODataset(kept / "cases", dp.DataConfig(mode="surface", surface_points=4), keys=["surface_fields"])
    loader = dp.Loader(data, 5)
    loader.load_state_dict(results["loader_state"])
    unbroken = dp.Loader(data, 5)
    list(unbroken)  # the state was saved after one epoch and one batch
    found, expected = list(loader), list(unbroken)[1:]
    assert found[0]["case_index"].tolist() == results["next_batch"]["case_index"]
    for batch, same in zip(found, expected, strict=True):
        assert_same(batch, same)
