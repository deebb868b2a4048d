"""`data.extra_targets`, on fields with closed forms."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.training.augmentation import Mirror
from tests.helpers import DEMO_DATA, copy_runs, small_config
from tests.reports.reading import data_of

RUNS = ("run_1", "run_2", "run_3", "run_41")
CONFIG = {
    "base": "demo",
    "raw": {"extra_surface_fields": ["T", "flux", "stress"], "extra_volume_fields": ["gaps", "T", "p"]},
    "data": {"extra_targets": ["T", "flux", "p"], "flow_resolution": 12, "device": "cpu"},
    "split": {"val": ["run_41"]},
    "model": {"members": 1, "options": {"width": 32, "depth": 2, "tokens": 4, "token_width": 8, "probes": 16}},
    "train": {"steps": 120, "validations": 1},
}


def temperature(points):
    return 300 + 20 * points[:, 0] + 50 * points[:, 2]


def flux(points):
    """Odd in y, as the mirror needs."""
    return 1e4 * points * [1, 3, -2]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    raw = copy_runs(tmp_path_factory.mktemp("targets") / "raw", *RUNS)
    for path in raw.glob("*/boundary_*"):
        mesh = pv.read(path)
        centers = mesh.cell_centers().points
        mesh.cell_data.update({"T": temperature(centers), "flux": flux(centers), "stress": np.ones((len(centers), 6))})
        mesh.save(path)
    for path in raw.glob("*/volume_*"):
        mesh = pv.read(path)
        mesh.point_data.update({"T": temperature(mesh.points), "p": 7 + mesh.points[:, 0]})
        mesh.point_data["gaps"] = np.where(mesh.points[:, 0] > 0, np.nan, 1)
        mesh.save(path)
    dp.prepare(raw, raw.parent / "cases", CONFIG)
    return raw.parent / "cases"


@pytest.fixture(scope="module")
def run(cases):
    return dp.train(cases, cases.parent / "run", CONFIG)


def dataset(cases, *targets):
    return dp.DoMINODataset(cases, small_config(surface_box=None, volume_box=None, extra_targets=targets))


def test_targets_follow_the_standard_columns_and_are_mirrored_as_vectors(cases):
    data = dataset(cases, "flux", "T")
    plain, unscale = dataset(cases), data.normalization.unscale
    for sample in (data[0], Mirror("y", data.normalization)(data[0])):
        points = unscale("surface_mesh_centers", sample["surface_mesh_centers"]).numpy()
        values = unscale("surface_fields", sample["surface_fields"]).numpy()
        np.testing.assert_allclose(values[:, 4:7], flux(points), atol=100)
        np.testing.assert_allclose(values[:, 7], temperature(points), atol=0.2)
    np.testing.assert_array_equal(data[0]["surface_fields"][:, :4], plain[0]["surface_fields"])
    everywhere = np.concatenate([temperature(pv.read(next((DEMO_DATA / name).glob("vol*"))).points) for name in RUNS])
    assert data.normalization.statistics["volume_fields"]["std"][5] == pytest.approx(everywhere.std(), rel=1e-4)


def test_targets_are_learnt_scored_pictured_and_exported(cases, run, tmp_path):
    metrics = dp.evaluate(run, cases, out=tmp_path, export=True)
    for name in ("surface_T", "surface_T_area_weighted", "volume_T", "flux", "p"):
        assert metrics[name] < 0.25 * metrics["trivial"][name]
    surface, volume = pv.read(tmp_path / "fields/run_41_surface.vtp"), pv.read(tmp_path / "fields/run_41_volume.vtu")
    np.testing.assert_allclose(volume["T_true"], temperature(volume.points), rtol=1e-6)
    error = np.linalg.norm(surface["flux_predicted"] - flux(surface.cell_centers().points))
    assert error / np.linalg.norm(surface["flux_true"]) == pytest.approx(metrics["flux"], rel=1e-3)
    assert metrics["cases"]["run_41"]["cd_true"] == pytest.approx(metrics["cases"]["run_41"]["cd_solver"], rel=1e-4)
    viewer = data_of(tmp_path / "report.html")["viewer"]
    assert {"T, error", "|flux|, error"} <= {layer["title"] for layer in viewer["surface"]}
    assert "T, error" in {layer["title"] for layer in viewer["flow"]}


def test_predictions_carry_targets_by_name_and_in_their_units(run):
    mesh, points = pv.read(DEMO_DATA / "run_2/ahmed_2.stl"), np.array([[0.5, 0.1, 0.3], [-1.3, -0.2, 0.1]])
    result = dp.Predictor(run, "cpu")(mesh.points, mesh.regular_faces, {"inlet_velocity": 36}, points=points)
    np.testing.assert_allclose(result["volume"]["T"], temperature(points), atol=4)
    assert np.abs(result["surface"]["T"] - temperature(mesh.cell_centers().points)).mean() < 1.5
    assert result["surface"]["flux"].shape == (mesh.n_cells, 3)


def test_a_vector_target_is_no_wall_shear(cases, tmp_path):
    raw = CONFIG["raw"] | {"wall_shear": None, "volume": None}
    config = CONFIG | {"raw": raw, "data": CONFIG["data"] | {"extra_targets": ["flux"]}, "train": {"steps": 1}}
    dp.prepare(cases.parent / "raw", tmp_path / "cases", config)
    case = dp.evaluate(dp.train(tmp_path / "cases", tmp_path / "run", config), tmp_path / "cases")["cases"]["run_41"]
    assert case["cd_friction"] is None and case["wall_shear"] is None
    assert 0.7 * case["cd_solver"] < case["cd_true"] < case["cd_solver"] and abs(case["cd"]) < 2


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("t", dp.ConfigError, r"no case has a field 't'.*Did you mean 'T'"),
        ("stress", dp.ConfigError, "6 components"),
        ("gaps", dp.DataError, "'gaps' holds NaN"),
    ],
)
def test_what_cannot_be_learnt_is_refused(cases, name, error, message):
    with pytest.raises(error, match=message):
        dataset(cases, name)
