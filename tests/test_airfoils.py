"""Two dimensions, from a folder of airfoils to a better one, as the manual does it."""

import contextlib

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.store.groups import open_stored_case
from tests.airfoils import (
    AMBIENT,
    DENSITY,
    SPEED,
    Airfoil,
    write_airfoils,
    write_selig,
    write_slab,
    write_su2,
    write_vtk,
)
from tests.helpers import DEMO_DATA, TINY, TINY_STENCIL, command, metrics_of, table_of
from tests.manual import follow, python_blocks
from tests.raw_files import coefficients
from tests.reports.reading import NARROW, WIDE, Reader, data_of
from tests.shapes import egg

pytestmark = pytest.mark.filterwarnings("ignore")
NEW = Airfoil(-0.08 + 0.05j)
OUTLINE = NEW.outline()
BRIEF = *TINY, "model.members=3", "train.steps=200", "train.validations=1"


def follow_the_manual(folder):
    write_airfoils(folder / "airfoils", 25)
    write_selig(folder / "new.dat", OUTLINE[0])
    write_selig(folder / "thinner.dat", OUTLINE[0] * (1, 0.9))
    follow("docs/airfoils.md", folder, BRIEF)


@pytest.fixture(scope="module")
def desk(shared):
    return shared("airfoils", follow_the_manual)


@pytest.fixture(scope="module")
def predictor(desk):
    return dp.Predictor(desk / "run", "cpu")


@pytest.mark.parametrize("write", [write_vtk, write_slab, write_su2])
def test_each_solvers_files_give_the_true_lift_with_the_drafted_config(write, tmp_path):
    raw, known = write_airfoils(tmp_path / "raw", 3, write), []
    if write is write_su2:
        known = [f"raw.conditions.air_density={DENSITY}", f"raw.reference_pressure={AMBIENT}"]
    command("inspect", raw, "--write-config", tmp_path / "draft.yaml", *known)
    command("prepare", raw, tmp_path / "cases", "--config", tmp_path / "draft.yaml")
    for number, alpha in enumerate((-2, 4, 10)):
        case = open_stored_case(tmp_path / f"cases/run_{number}.zarr")
        assert (case.span_axis, case.rows("surface")) == (2, 80) and case.rows("volume") >= 8 * 80
        assert not case.arrays["volume_mesh_centers"][:][:, 2].any()
        assert coefficients(case)["cl"] == pytest.approx(Airfoil.some(number).cl(alpha), abs=0.03)


def test_the_draft_is_right_and_training_says_what_it_found(desk):
    output, config = (desk / "output.txt").read_text(), load_config(desk / "airfoils.yaml")
    assert config.forces.lift_direction == (0, 1, 0) and config.raw.volume == "flow.vtu"
    assert config.raw.pressure_units == "kinematic" and "training range" not in output.partition("Polar:")[0]
    assert "two dimensions and no ground" in output and "gets circulation" in output


def test_the_lift_of_a_new_airfoil_is_near_the_closed_form(desk):
    rows, metrics = table_of(desk / "polar/forces.csv"), metrics_of(desk / "scores")
    np.testing.assert_allclose([float(row["cl"]) for row in rows], NEW.cl(np.array([0, 4, 8])), atol=0.08)
    assert [float(row["cs"]) for row in rows] == [0, 0, 0]
    assert float(rows[0]["reference_area"]) == pytest.approx(1, abs=1e-3)
    assert metrics["surface_pressure"] < 0.3 * metrics["trivial"]["surface_pressure"]
    names = {}
    with contextlib.chdir(desk):
        exec("".join(python_blocks("docs/airfoils.md")), names)
    assert names["result"]["cl"] == pytest.approx(float(rows[1]["cl"]), rel=1e-4)


def test_the_order_and_the_number_of_the_segments_do_not_matter(predictor):
    (points, segments), rng = OUTLINE, np.random.default_rng(0)
    shuffled = rng.permutation(rng.permuted(segments, axis=1))
    usual, mixed, fine = (
        predictor.forces(*own, {"alpha": 4})["cl"] for own in (OUTLINE, (points, shuffled), NEW.outline(900))
    )
    assert mixed == pytest.approx(usual, abs=1e-5) and fine == pytest.approx(usual, abs=0.03)


@pytest.mark.parametrize("of", ["cd", "cl"])
def test_the_gradient_is_that_of_differences(predictor, of):
    (points, segments), (x, y) = OUTLINE, OUTLINE[0].T
    gradient = predictor.gradient(points, segments, {"alpha": 4}, of=of, area=1.0)
    steps = 1e-3 * np.array([np.outer(x**2, [0, 1]), np.outer(8 * y, [0, 1]), np.outer(np.sin(3 * x), [1, 1])])
    ends = [
        [predictor.forces(points + sign * step, segments, {"alpha": 4}, area=1.0)[of] for sign in (1, -1)]
        for step in steps
    ]
    differences = -np.diff(ends)[:, 0] / 2
    np.testing.assert_allclose((gradient * steps).sum((1, 2)), differences, atol=0.05 * np.abs(differences).max())


def test_the_better_airfoil_keeps_its_area_and_its_lift_at_each_angle(desk, predictor):
    before, after = (np.loadtxt(desk / name, skiprows=1)[:-1] for name in ("new.dat", "better/optimized.dat"))
    areas = [np.sum(x * np.roll(y, -1) - y * np.roll(x, -1)) for x, y in (before.T, after.T)]
    assert areas[1] == pytest.approx(areas[0], rel=3e-4)
    old, new = (
        [predictor.forces(points, OUTLINE[1], {"alpha": alpha}, area=1.0) for alpha in (2, 6)]
        for points in (before, after)
    )
    assert [own["cl"] for own in new] == pytest.approx([own["cl"] for own in old], abs=0.01)
    assert sum(own["cd"] for own in new) < sum(own["cd"] for own in old)


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_the_pages_draw_cp_along_the_chord(desk, browser, width):
    wall = pv.read(desk / "polar/new_alpha_4_surface.vtp")
    written = np.column_stack([wall.cell_centers().points[:, 0], wall["Cp"]])
    with Reader(browser, desk / "polar/new_alpha_4_report.html", width) as reader:
        (drawn,) = reader.curves("Cp along the chord").values()
        assert np.abs(drawn[:, None] - written).max(2).min(0).max() < 1e-3 and "per metre of span" in reader.text()
        point, values = reader.read("slice", 0.55, 0.45)
    true = dp.Predictor(desk / "run", "cpu")(*OUTLINE, {"alpha": 4}, points=[point[:2]], parts="volume")["volume"]
    assert values["Cp"] == pytest.approx(2 * true["p"][0] / SPEED**2, abs=0.01)


def test_the_other_pages_have_the_solvers_cp_and_the_baselines(desk):
    scene = data_of(desk / "scores/report.html")["viewer"]["scenes"][0]
    solved = pv.read(desk / "airfoils" / scene["name"] / "wall.vtp")["p"] * 2 / SPEED**2
    assert scene["mesh"] is None
    np.testing.assert_allclose(np.sort(scene["charts"][0]["data"][0]["y"]), np.sort(solved), atol=1e-3)
    curves = data_of(desk / "comparison/report.html")["viewer"]["scenes"][0]["charts"][1]["data"]
    assert np.ptp(curves[1]["y"]) == pytest.approx(0.9 * np.ptp(curves[0]["y"]), rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (egg(0), "this run is 2D"),
        ((OUTLINE[0], OUTLINE[1][:60]), "does not close"),
        ((OUTLINE[0][[*range(20), 59, *range(21, 59), 20, *range(60, 80)]], OUTLINE[1]), "crosses or meets itself"),
        ((1000 * OUTLINE[0], OUTLINE[1]), "raw.geometry_scale=0.001"),
        ((OUTLINE[0] * (-1, 1) + (1, 0), OUTLINE[1]), "faces backwards"),
    ],
)
def test_what_is_no_such_airfoil_is_refused(predictor, shape, message):
    with pytest.raises(dp.DataError, match=message):
        predictor.forces(*shape, {"alpha": 4})


def test_two_and_three_dimensions_do_not_mix(desk, trained, tmp_path):
    assert "training cases are 3D" in command(
        "predict", trained, desk / "new.dat", "--out", tmp_path, "inlet_velocity=40", status=1
    )
    assert "training cases are 2D" in command(
        "predict", desk / "run", DEMO_DATA / "run_1/ahmed_1.stl", "--out", tmp_path, "alpha=4", status=1
    )


def test_another_network_learns_from_them_too(desk, tmp_path):
    command("train", desk / "cases", "--out", tmp_path, *TINY_STENCIL, "model.members=1", "train.steps=120")
    scores = dp.evaluate(tmp_path, desk / "cases")
    assert scores["surface_pressure"] < scores["trivial"]["surface_pressure"]
    assert np.isfinite(dp.Predictor(tmp_path, "cpu").forces(*OUTLINE, {"alpha": 4})["cl"])
