"""A checkpoint of each version still predicts and scores as it did, and resumes. So does a store open."""

import json
import shutil
import types

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from tests.airfoils import Airfoil
from tests.helpers import FIXTURES, command, metrics_of
from tests.shapes import egg, egg_case, egg_case_of_format_3, write_cases

pytestmark = pytest.mark.filterwarnings("ignore")
SCORES = ("surface_pressure", "wall_shear", "velocity", "volume_pressure", "cd", "cl", "cd_true", "cl_true")
MADE_UP_FLOW = "data.accept=[cells_inside,far_pressure,far_speed,flow_direction,reversed_shear]"  # around the eggs


@pytest.fixture(params=[1, 2, 3, 4])
def stored(request, tmp_path):
    """A copy of that version's run, and the cases that it learnt from."""
    version, cases = request.param, tmp_path / "cases"
    run = shutil.copytree(FIXTURES / f"format_{version}/run", tmp_path / "run")
    assert torch.load(run / "latest.pt", weights_only=True)["format_version"] == version
    if version < 3:
        shutil.copytree(FIXTURES / "format_1/cases", cases)
    else:
        count = 33 if version == 3 else 5
        write_cases(cases, **{f"run_{number}": egg_case_of_format_3(number) for number in range(count)})
    return types.SimpleNamespace(version=version, run=run, cases=cases)


def results_of(version):
    return json.loads((FIXTURES / f"format_{version}/results.json").read_text())


def test_it_scores_as_before(stored):
    found = dp.evaluate(
        stored.run, stored.cases, split="all" if stored.version < 3 else "val", overrides=[MADE_UP_FLOW]
    )["cases"]
    ((case, expected),) = metrics_of(FIXTURES / f"format_{stored.version}")["cases"].items()
    for name in SCORES:
        assert found[case][name] == pytest.approx(expected[name], rel=1e-4, abs=1e-5), name


def test_it_resumes_with_its_weights_and_its_optimiser(stored):
    before = torch.load(stored.run / "latest.pt", weights_only=True)
    step = before["step"]
    words = "train", stored.cases, "--out", stored.run, f"train.steps={step + 1}", MADE_UP_FLOW
    assert f"from step {step}" in command(*words)
    after = dp.load_checkpoint(stored.run)
    assert after["step"] == after["optimizers"][0]["state"][0]["step"] == step + 1 and after["split"] == before["split"]
    largest_change = max((after["model"][name] - weights).abs().max() for name, weights in before["model"].items())
    assert 0 < largest_change < before["config"]["train"]["learning_rate"]


@pytest.mark.parametrize("version", [1, 2])
def test_stencil_predicts_as_before(version):
    block = pv.Box((-1, 0, -1 / 3, 1 / 3, 0.3125, 0.9375)).triangulate()
    found = dp.Predictor(FIXTURES / f"format_{version}/run", "cpu").forces(block.points, block.regular_faces)
    for name, value in results_of(version).items():
        assert found[name] == pytest.approx(value, rel=1e-3), name


def test_version_3_gives_its_forces_intervals_and_novelty():
    found, expected = dp.Predictor(FIXTURES / "format_3/run", "cpu")(*egg(24), points=[(1.5, 0.1, 0)]), results_of(3)
    assert [name for name, _ in found["similar"]] == expected.pop("similar")
    found |= {"novelty": found["novelty"][::40], "velocity": found["volume"]["U"][0]}
    for name, values in expected.items():
        # The surface is cut into other pieces than when the fixture was made.
        np.testing.assert_allclose(found[name], values, rtol=1e-2, atol=2e-3, err_msg=name)


def test_version_4_gives_its_forces():
    found = dp.Predictor(FIXTURES / "format_4/run", "cpu").forces(*egg(24))
    for name, value in results_of(4).items():
        assert found[name] == pytest.approx(value, abs=0.003), name


def test_version_4_knows_its_held_out_cases_under_other_names(tmp_path):
    cases = write_cases(tmp_path / "cases", a=egg_case(0), b=egg_case(3), c=egg_case(4))
    run = dp.train(
        cases, tmp_path / "tuned", overrides={"train.init_from": FIXTURES / "format_4/run", "train.steps": 1}
    )
    assert dp.load_checkpoint(run)["split"] == {"train": ["a"], "val": ["b"], "test": ["c"]}


def test_version_2_of_the_store_gives_its_airfoil(tmp_path):
    config = dp.DataConfig(device="cpu", surface_points=80, surface_sampling="uniform", flow_resolution=8)
    cases = shutil.copytree(FIXTURES / "store_2", tmp_path / "cases")
    assert json.loads((cases / "run_1.zarr/zarr.json").read_text())["attributes"]["format_version"] == 2
    dataset = dp.DoMINODataset(
        cases, config, keys=[f"surface_{name}" for name in ("mesh_centers", "normals", "areas", "weights", "fields")]
    )
    sample = dataset.sample(0)
    forces = dataset.forces(0, sample, sample["surface_fields"])
    assert forces["cl"] == pytest.approx(Airfoil.some(1).cl(4), abs=0.02)
