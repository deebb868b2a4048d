"""From a folder of wings to a polar, as the manual does it, and all that takes an angle."""

import contextlib
import shutil

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from tests.helpers import TINY, command, metrics_of, table_of
from tests.manual import follow, python_blocks
from tests.reports.reading import NARROW, WIDE, Reader, data_of, prose_of
from tests.wings import solved_wing, some_wing, write_wings

pytestmark = pytest.mark.filterwarnings("ignore")
NEW, ANGLES = 100, (-2, 2, 6, 10)
WING = some_wing(NEW)[0]
BRIEF = *TINY, "data.flow_resolution=10", "model.members=3", "train.steps=200", "train.validations=1"


def follow_the_manual(folder):
    write_wings(folder / "wings", 25)
    pv.PolyData.from_regular_faces(*WING).save(folder / "new_wing.stl")
    follow("docs/wings.md", folder, BRIEF)


@pytest.fixture(scope="module")
def desk(shared):
    return shared("wings", follow_the_manual)


@pytest.fixture(scope="module")
def predictor(desk):
    return dp.Predictor(desk / "run", "cpu")


def test_the_polar_is_near_the_true_one_and_its_page_shows_it(desk):
    rows, page = table_of(desk / "polar/forces.csv"), (desk / "polar/polar.html").read_text()
    assert [(row["case"], float(row["alpha"])) for row in rows] == [(f"new_wing_alpha_{own}", own) for own in ANGLES]
    true = [solved_wing(NEW, alpha)[1]["cl"] for alpha in ANGLES]
    np.testing.assert_allclose([float(row["cl"]) for row in rows], true, atol=0.2 * np.ptp(true))
    for row in rows:
        assert float(row["lift_to_drag"]) == pytest.approx(float(row["cl"]) / float(row["cd"]), rel=1e-5)
        for name in ("cd", "cl", "c_pitch"):
            assert (
                "{:.4f} ({:.4f} to {:.4f})".format(*(float(row[name + end]) for end in ("", "_low", "_high"))) in page
            )
    (curve,) = data_of(desk / "polar/polar.html")["charts"][1]["data"]
    for bars, name in (("error_x", "cd"), ("error_y", "cl")):
        reaches = [float(row[f"{name}_high"]) - float(row[name]) for row in rows]
        np.testing.assert_allclose(curve[bars]["array"], reaches, rtol=1e-3)


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_the_polars_page_opens_with_the_best_angle_and_draws_the_table(desk, browser, width):
    rows = table_of(desk / "polar/forces.csv")
    best = max(rows, key=lambda row: float(row["lift_to_drag"]))
    with Reader(browser, desk / "polar/polar.html", width) as reader:
        assert f"{float(best['lift_to_drag']):.1f}, for 'new_wing.stl' at {best['alpha']} degrees" in reader.text(
            ".answer"
        )
        (drawn,) = reader.curves("Cl against Cd").values()
    np.testing.assert_allclose(drawn, [[float(row["cd"]), float(row["cl"])] for row in rows], rtol=1e-4)


def test_training_says_what_it_found(desk):
    assert load_config(desk / "run/config.yaml").data.circulation
    output = (desk / "output.txt").read_text()
    assert "has no ground" in output and "7 of the 7 shapes" in output and "Polar: polar/polar.html" in output


def test_the_manuals_python_gives_the_tables_row(desk):
    names = {}
    with contextlib.chdir(desk):
        for code in python_blocks("docs/wings.md"):
            exec(code, names)
    row = table_of(desk / "polar/forces.csv")[2]
    assert names["result"]["c_pitch"] == pytest.approx(float(row["c_pitch"]), rel=1e-4)


def test_scores_are_against_the_true_coefficients_in_wind_axes(desk):
    metrics = metrics_of(desk / "scores")
    for name in ("cd", "cl", "c_pitch"):
        errors, held = [], []
        for case, own in metrics["cases"].items():
            alpha = float(table_of(desk / "wings" / case / "setup.csv")[0]["alpha"])
            true = solved_wing(int(case[4:]), alpha)[1][name]
            errors.append(abs(own[name] - true))
            held.append(own[f"{name}_low"] <= true <= own[f"{name}_high"])
        assert metrics[f"{name}_mean_absolute_error"] == pytest.approx(np.mean(errors), abs=1e-5)
        assert metrics[f"{name}_interval_coverage"] == np.mean(held) >= 0.5
    assert metrics["cl_mean_absolute_error"] < metrics["trivial"]["cl_mean_absolute_error"] / 2


def test_an_angle_is_its_vector(predictor):
    by_angle = predictor.forces(*WING, {"inlet_velocity": 40, "alpha": 5, "yaw": 0})
    by_vector = predictor.forces(*WING, {"inlet_velocity": [39.847788, 0, 3.48623]})
    assert by_angle["cl"] == pytest.approx(by_vector["cl"], rel=1e-4)
    unsaid = predictor.forces(*WING, {"alpha": 5})
    assert unsaid["lift"] == pytest.approx(by_angle["lift"], rel=1e-5) and "is used: 40." in unsaid["notes"][0]


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"inlet_velocity": 40}, r"alpha: it varied in training \(-2 to 9.5"),
        ({"alpha": 3, "yaw": 5}, "yaw: every training case had yaw=0"),
        ({"inlet_velocity": [40, 2, 1]}, "inlet_velocity: every training case had yaw=0"),
        ({"inlet_velocity": [40, 0, 1], "alpha": 3}, "three components and no angle"),
        ({"inlet_velocity": -40, "alpha": 3}, "a speed above zero"),
        ({"alpha": float("nan")}, "between -90 and 90"),
        ({"alhpa": 3}, "alpha"),
    ],
)
def test_an_angle_is_neither_made_up_nor_ignored(predictor, conditions, message):
    with pytest.raises(dp.ConfigError, match=message):
        predictor.forces(*WING, conditions)


def test_a_run_with_one_direction_takes_no_angle(egg_run):
    with pytest.raises(dp.ConfigError, match="alpha: this run knows of no angle"):
        dp.Predictor(egg_run, "cpu").forces(*WING, {"alpha": 3})


def test_past_the_trained_angles_there_is_a_warning_and_no_interval(predictor):
    result = predictor.forces(*WING, {"alpha": 16})
    assert result["cl_interval"] is None and "alpha is 16 (trained on -2 to 9.5)" in " ".join(result["warnings"])


def test_a_wing_that_gets_no_circulation_draws_a_warning(desk):
    predictor, (vertices, faces) = (
        dp.Predictor(desk / "run", "cpu", overrides={"raw.accept": ["misplaced_shape"]}),
        WING,
    )
    backwards = vertices * np.float32([-1, 1, 1]) + np.float32([1, 0, 0])
    for shape, is_warned in ((vertices, False), (backwards, True)):
        assert ("gets little or none" in str(predictor.forces(shape, faces, {"alpha": 4})["warnings"])) == is_warned


def test_the_moments_interval_follows_the_reference(predictor):
    usual = predictor.forces(*WING, {"alpha": 4})
    given = predictor.forces(*WING, {"alpha": 4}, area=2 * usual["reference_area"], length=3 * 0.9)
    np.testing.assert_allclose(given["c_pitch_interval"], np.divide(usual["c_pitch_interval"], 6), rtol=1e-5)


@pytest.mark.parametrize("of", ["cl", "c_pitch"])
def test_the_gradient_goes_through_the_circulation(predictor, of):
    vertices, faces = WING
    x, y, _ = vertices.T
    gradient = predictor.gradient(vertices, faces, {"alpha": 4}, of=of, area=3.0)
    steps = 2e-3 * np.array([np.outer(x**2, [0, 0, 1]), np.outer(y, [0, 1, 0]), np.outer(np.abs(y) * x, [1, 0, 1])])
    ends = [
        [predictor.forces(vertices + sign * step, faces, {"alpha": 4}, area=3.0)[of] for sign in (1, -1)]
        for step in steps
    ]
    differences = -np.diff(ends)[:, 0] / 2
    np.testing.assert_allclose((gradient * steps).sum((1, 2)), differences, atol=0.05 * np.abs(differences).max())


def test_the_polar_never_outlives_its_rows(desk, tmp_path):
    shape = shutil.copy(desk / "new_wing.stl", tmp_path / "<b>$x^$.stl")
    words = "predict", desk / "run", shape, "--out", tmp_path, "--forces-only"
    command(*words, "alpha=[0,4]", "inlet_velocity=[39.9,40,40.1]")
    page = prose_of(tmp_path / "polar.html")
    assert "Polar: 3 sweeps" in page and "<b>" not in page and "At inlet_velocity 39.9 m/s," in page
    pv.read(desk / "wings/run_1/wing.stl").save(shape)
    command(*words, "alpha=2")
    assert len(table_of(tmp_path / "forces.csv")) == 1 and not (tmp_path / "polar.html").exists()
    (tmp_path / "polar.html").write_text("mine")
    assert "polar.html" in command(*words, "alpha=[0,4]", status=1)
    assert (tmp_path / "polar.html").read_text() == "mine"


def test_a_column_that_counts_the_other_way_is_not_taken_for_the_angle(tmp_path):
    write_wings(tmp_path / "wings", 4, sign=-1)
    with contextlib.suppress(AssertionError):  # the survey may refuse these cases, after the draft is written
        command("inspect", tmp_path / "wings", "--write-config", tmp_path / "draft.yaml")
    assert load_config(tmp_path / "draft.yaml").raw.conditions["inlet_velocity"] == "speed"
    assert "SET: " in (tmp_path / "draft.yaml").read_text().partition("forces:")[2]
