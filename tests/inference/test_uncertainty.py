"""Intervals, novelty and similar cases, and what small changes do."""

import warnings

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from tests.helpers import SMALL_POTENTIAL, command, metrics_of, table_of
from tests.shapes import egg, joined, sphere

ANYWHERE = {"raw.accept": ["misplaced_shape"]}
VERTICES, FACES = egg(24)


@pytest.fixture(scope="module")
def predict(egg_run):
    predictor = dp.Predictor(egg_run, "cpu")

    def quietly(vertices, faces=FACES):
        with warnings.catch_warnings(action="ignore"):
            return predictor(vertices, faces, parts="surface")

    return quietly


def is_strange(result):
    return any("unlike any training shape" in text for text in result["warnings"])


def test_scores_from_the_bare_geometry_are_the_predictors_and_intervals_hold(egg_run, eggs, predict, tmp_path):
    on_the_mesh = dp.evaluate(egg_run, eggs, out=tmp_path, report=False)
    output = command("evaluate", egg_run, eggs, "--out", tmp_path, "--from-geometry")
    bare, own = metrics_of(tmp_path), predict(VERTICES)
    case = bare["cases"]["run_24"]
    assert (case["cd"], case["cd_low"], case["cd_high"]) == pytest.approx((own["cd"], *own["cd_interval"]), abs=1e-5)
    assert case["cd"] != on_the_mesh["cases"]["run_24"]["cd"]
    assert case["cd_true"] == on_the_mesh["cases"]["run_24"]["cd_true"]
    assert bare["surface_pressure"] == pytest.approx(on_the_mesh["surface_pressure"], abs=0.05)
    assert bare["surface_pressure"] < 0.3 * bare["trivial"]["surface_pressure"]
    rows = table_of(tmp_path / "cases.csv")
    held = [float(row["cd_low"]) <= float(row["cd_true"]) <= float(row["cd_high"]) for row in rows]
    assert bare["cd_interval_coverage"] == np.mean(held) >= 0.75
    assert bare["cd_interval_width"] < 8 * bare["cd_mean_absolute_error"]
    assert "intervals that hold it" in output and "bare geometry" in output


@pytest.mark.parametrize(
    "mesh",
    [
        (VERTICES * np.float32([-1, 1, 1]), FACES),
        (VERTICES[:, [1, 0, 2]], FACES),
        (VERTICES + np.float32([0, 0, 0.2]), FACES),
        sphere(10, (0.4,) * 3),
    ],
    ids=["backwards", "sideways", "raised", "ball"],
)
def test_a_strange_shape_draws_a_warning_and_wider_intervals(egg_run, predict, mesh):
    with warnings.catch_warnings(action="ignore"):
        usual, strange = predict(VERTICES), dp.Predictor(egg_run, "cpu", overrides=ANYWHERE)(*mesh, parts="surface")
    assert is_strange(strange) and not is_strange(usual)
    assert ("backwards" in " ".join(strange["warnings"])) == (mesh[0][0, 0] * VERTICES[0, 0] < 0)
    assert np.ptp(strange["cd_interval"]) > 1.3 * np.ptp(usual["cd_interval"])
    assert (usual["novelty"] > 1).mean() < 0.05 < (strange["novelty"] > 1).mean()


def test_novelty_marks_a_new_feature_and_similar_finds_a_training_shape(predict):
    vertices, faces = egg(7)
    result = predict(*joined((vertices, faces), sphere(6, (0.12,) * 3, (0.5, 0, 0.4))))
    assert (result["novelty"][: len(faces)] > 1).mean() < 0.1 and (result["novelty"][len(faces) :] > 1).mean() > 0.5
    names, distances = zip(*predict(vertices)["similar"], strict=True)
    assert names[0] == "run_7" and distances[0] < 1e-3 < distances[1] <= distances[2]


def test_a_rod_or_another_triangulation_hardly_moves_the_drag(predict):
    usual = predict(VERTICES)["cd"]
    finer = pv.PolyData.from_regular_faces(VERTICES, FACES).subdivide(1, "linear")
    assert predict(finer.points, finer.regular_faces)["cd"] == pytest.approx(usual, rel=3e-3)
    assert predict(VERTICES, np.random.default_rng(0).permutation(FACES))["cd"] == pytest.approx(usual, rel=1e-5)
    rod = sphere(6, (0.003, 0.003, 0.1), (0, 0, VERTICES[:, 2].max()))
    assert predict(*joined((VERTICES, FACES), rod))["cd"] == pytest.approx(usual, rel=3e-3)


def test_predict_writes_intervals_novelty_and_similar_cases(egg_run, predict, tmp_path):
    pv.PolyData.from_regular_faces(VERTICES, FACES).save(tmp_path / "egg.stl")
    output = command("predict", egg_run, tmp_path / "egg.stl", "--out", tmp_path)
    (row,), own = table_of(tmp_path / "forces.csv"), predict(VERTICES)
    bounds = [float(row[name]) for name in ("cd_low", "cd_high", "cl_low", "cl_high")]
    assert bounds == pytest.approx([*own["cd_interval"], *own["cl_interval"]], abs=1e-5)
    assert row["similar"].split() == [name for name, _ in own["similar"]] and f"{bounds[0]:.3f} to" in output
    assert pv.read(tmp_path / "egg_surface.vtp")["novelty"].mean() == pytest.approx(own["novelty"].mean(), rel=0.2)


@pytest.mark.parametrize(("floor", "is_ground"), [(-0.6, True), (-0.3, False)])
def test_what_lies_in_the_ground_adds_no_force_unless_solved_surfaces_reached_there(eggs, tmp_path, floor, is_ground):
    boxes = {"data.surface_box": [[-1, -1, floor], [1, 1, 1]], "data.volume_box": [[-3, -3, floor], [3, 3, 3]]}
    settings = SMALL_POTENTIAL | boxes | {"train.steps": 1, "data.flow_resolution": 16, "forces.area": 2.0}
    vertices, faces = sphere(24, (0.5,) * 3, (0, 0, floor))
    with warnings.catch_warnings(action="ignore"):
        run = dp.train(eggs, tmp_path / "run", {"split": {"train": "run_{0..7}"}}, overrides=settings)
        result = dp.Predictor(run, "cpu", overrides=ANYWHERE)(vertices, faces, [1.0, 1.0], parts="surface")
    a, b, c = vertices[faces].transpose(1, 0, 2)
    vectors, (pressure, shear) = np.cross(b - a, c - a) / 2, result["surface"].values()
    lifts = -pressure * vectors[:, 2] - shear[:, 2] * np.linalg.norm(vectors, axis=1)
    buried = lifts[vertices[faces, 2].max(1) < floor - 0.05]
    assert not buried.any() if is_ground else abs(buried.sum()) > 0.01
    assert result["cl"] == pytest.approx(lifts.sum(), abs=1e-6) and abs(result["cl"]) > 0.01


def test_a_model_that_cannot_know_says_nothing(stencil_run):
    with warnings.catch_warnings(action="ignore"):
        result = dp.Predictor(stencil_run, "cpu", overrides=ANYWHERE)(VERTICES / 2, FACES, parts="surface")
    assert [result[key] for key in ("cd_interval", "cl_interval", "novelty", "similar")] == [None, None, None, []]
