"""A run takes its stored cases as `predict` takes a new shape."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.cases.forces import UNKNOWN, Reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.runs.description import upgraded
from tests.helpers import FIXTURES, TINY, TINY_OVERRIDES, TINY_STENCIL
from tests.raw_files import SPEED, Run
from tests.shapes import egg, egg_case, joined, write_cases
from tests.solids import cut_in_two

pytestmark = pytest.mark.filterwarnings("ignore")
BRIEF = {"train.steps": 3, "split.val_share": 0, "forces.area": 0.4, "data.mode": "surface"}


@pytest.mark.parametrize("network", [TINY, TINY_STENCIL], ids=["potential", "stencil"])
def test_a_body_of_several_solids_is_scored_and_measured_as_its_skin(tmp_path, network):
    cut = egg_case(0)
    cut["stl_coordinates"], cut["stl_faces"] = joined(*cut_in_two(egg(0), (1, 0, 0), 0.1, 0.4))
    cases, whole = write_cases(tmp_path / "cut", run_0=cut), write_cases(tmp_path / "whole", run_0=egg_case(0))
    run = dp.train(cases, tmp_path / "run", overrides=[*network, *(f"{key}={value}" for key, value in BRIEF.items())])
    vouched = {"data.accept": ["undeclared_scaling"]}
    found, expected = (
        dp.evaluate(run, own, split="all", overrides=vouched)["cases"]["run_0"]["cd"] for own in (cases, whole)
    )
    assert found == pytest.approx(expected, abs=1e-3)
    assert not dp.Predictor(run, "cpu").forces(*egg(0))["warnings"]


def test_curated_cases_meet_the_stream_that_the_config_states(tmp_path):
    case = egg_case(0)
    for name in ("stl_coordinates", "surface_mesh_centers", "surface_normals"):
        case[name] = case[name][:, [2, 0, 1]]
    case["surface_fields"] = case["surface_fields"][:, [0, 3, 1, 2]]
    cases = write_cases(tmp_path / "cases", run_0={name: own for name, own in case.items() if "volume" not in name})
    wakes = []

    class Reader(torch.nn.Linear):
        batch_keys = ("ideal_flow", "surface_normals")

        def forward(self, batch):
            wakes.append(batch["ideal_flow"][0, ..., 1])
            return None, super().forward(batch["surface_normals"])

    settings = BRIEF | {"data.curated": {}, "data.flow_resolution": 8, "forces.drag_direction": [0, 1, 0]}
    run = dp.train(cases, tmp_path / "run", overrides=settings, model=Reader(3, 4))
    assert wakes[0][:, -1].sum() > 10 * max(wakes[0][:, 0].sum(), wakes[0][-1].sum())
    dp.Predictor(run, "cpu", model=Reader(3, 4)).forces(case["stl_coordinates"], egg(0)[1])
    torch.testing.assert_close(wakes[-1], wakes[0], atol=1e-4, rtol=0)


def test_a_thinned_surface_is_scored_on_its_fields_and_gets_no_drag(tmp_path):
    thinned = {name: own[::3] if "surface" in name else own for name, own in egg_case(1).items()}
    cases = write_cases(tmp_path / "cases", run_0=egg_case(0), run_1=thinned)
    scores = dp.evaluate(dp.train(cases, tmp_path / "run", overrides=TINY_OVERRIDES | BRIEF), cases, split="all")
    whole, sample = scores["cases"].values()
    assert whole["cd_true"] > 0 and sample["cd_true"] is sample["cd"] is None and sample["surface_pressure"] > 0


@pytest.mark.parametrize(("measure", "axes"), [("planform", [0, 1]), ("frontal", [1, 2])])
def test_prepare_measures_the_area_unless_a_column_has_that_name(tmp_path, measure, axes):
    run = Run(tmp_path).save(volume=None)
    shadow = np.ptp(run.stl.points, axis=0)[axes].prod()
    case = run.prepare(f"forces.area={measure}", "forces.table=null")
    assert 0.95 * shadow < Reference.of(case, ForcesConfig()).area <= 1.001 * shadow
    (run.folder / "geo_parameters_1.csv").write_text(f"inlet_velocity,{measure}\n{SPEED},0.25\n")
    case = run.prepare(f"forces.area={measure}", "forces.table=null", "raw.overwrite=true")
    assert Reference.of(case, ForcesConfig()).area == 0.25


def test_an_earlier_run_whose_areas_came_from_a_table_knows_none():
    state = torch.load(FIXTURES / "format_3/run/latest.pt", weights_only=True)
    state["config"]["forces"] |= {"area": "Sref", "length": "mac"}
    state["training_set"]["force_reference"] = {"area": None, "length": 0.8}
    assert upgraded(state)["training_set"]["force_reference"] == {"area": UNKNOWN, "length": 0.8}


def test_an_earlier_run_without_an_area_keeps_the_one_along_the_inflow(tmp_path):
    run, direction = Run(tmp_path).save(volume=None), np.array([0.96, 0, 0.28])
    run.prepare("forces.area=null", "forces.table=null", f"forces.drag_direction={direction.tolist()}")
    state = dp.load_checkpoint(dp.train(run.store, tmp_path / "run", overrides=TINY_OVERRIDES | {"train.steps": 1}))
    torch.save(state | {"format_version": 3}, tmp_path / "earlier.pt")
    along_the_inflow = np.abs(run.stl.cell_normals @ direction) @ run.stl.compute_cell_sizes()["Area"] / 2
    for path, area in (("run", np.ptp(run.stl.points, axis=0)[1:].prod()), ("earlier.pt", along_the_inflow)):
        scored = dp.evaluate(tmp_path / path, run.store, split="all")["cases"]["run_1"]
        predicted = dp.Predictor(tmp_path / path, "cpu").forces(run.stl.points, run.stl.regular_faces)
        assert scored["reference_area"] == predicted["reference_area"] == pytest.approx(area, rel=0.01)
