"""`optimize` and `dp.optimize` keep every promise about the shape, as measured without them."""

import numpy as np
import pytest
import pyvista as pv
import trimesh
from scipy.spatial import KDTree

import domino_pipe as dp
from domino_pipe.geometry.skin.crossings import Crossings
from domino_pipe.prediction.optimization.deformation import Deformation, Plane
from tests.helpers import command, table_of
from tests.raw_files import ascii_stl
from tests.reports.reading import NARROW, WIDE, Reader
from tests.shapes import egg, joined, sphere

pytestmark = pytest.mark.filterwarnings("ignore")
VERTICES, FACES = egg(24)
IS_TAIL = VERTICES[FACES, 0].mean(1) > 0.4
PATCHES = np.where(IS_TAIL, "tail", "front")
MOVE = 0.03


@pytest.fixture(scope="module")
def predictor(egg_run):
    return dp.Predictor(egg_run, "cpu")


@pytest.fixture(scope="module")
def result(shared, egg_run):
    def fill(folder):
        folder.mkdir()
        corners = 1000 * VERTICES[FACES]
        (folder / "<i>egg.stl").write_bytes(ascii_stl({"front": corners[~IS_TAIL], "tail": corners[IS_TAIL]}))
        flags = "--hold", "cl", "--fix", "tail", "--max-move", MOVE, "--steps", 4, "raw.geometry_scale=0.001"
        command("optimize", egg_run, folder / "<i>egg.stl", "--out", folder, *flags)

    return shared("optimized", fill)


def test_the_drag_falls_and_all_else_is_held(egg_run, predictor):
    found = dp.optimize(egg_run, VERTICES, FACES, hold=["cl"], fix=["tail"], patches=PATCHES, max_move=MOVE, steps=4)
    moved = found["vertices"]
    before, after = (predictor.forces(own, FACES) for own in (VERTICES, moved))
    assert after["cd"] < 0.97 * before["cd"] and after["cl"] == pytest.approx(before["cl"], abs=0.01)
    assert found["change"] == pytest.approx(after["cd"] - before["cd"], abs=1e-5)
    assert found["change_interval"][0] < found["change"] < found["change_interval"][1]
    assert trimesh.Trimesh(moved, FACES).volume == pytest.approx(trimesh.Trimesh(VERTICES, FACES).volume, rel=2e-4)
    assert MOVE / 3 < np.linalg.norm(moved - VERTICES, axis=1).max() <= MOVE
    assert np.array_equal(moved[FACES[IS_TAIL]], VERTICES[FACES[IS_TAIL]])
    assert KDTree(moved).query(moved * (1, -1, 1))[0].max() < 1e-5


def test_it_stops_where_the_model_no_longer_knows_the_shape(egg_run, predictor):
    found = dp.optimize(egg_run, VERTICES, FACES, max_move=0.5, release=["volume"], steps=6)
    assert "with a further step" in found["stopped"] and found["change"] < 0
    assert not predictor.forces(found["vertices"], FACES)["warnings"]


def test_the_command_writes_the_shape_in_the_files_own_frame(result, predictor):
    mesh, steps = pv.read(result / "optimized.stl"), table_of(result / "steps.csv")
    assert float(steps[0]["cd"]) == pytest.approx(predictor.forces(VERTICES, FACES)["cd"], abs=1e-4)
    assert float(steps[-1]["cd"]) == pytest.approx(
        predictor.forces(mesh.points / 1000, mesh.regular_faces)["cd"], abs=1e-4
    )
    assert "solid tail" in (result / "optimized.stl").read_text()


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_the_page_has_the_gain_the_search_and_the_moves(result, browser, width):
    drags = [float(row["cd"]) for row in table_of(result / "steps.csv")]
    with Reader(browser, result / "report.html", width) as reader:
        assert f"lower Cd from {drags[0]:.4f} to {drags[-1]:.4f}" in reader.text(".answer")
        assert "<i>egg" in reader.text("h1") and "the patches tail" in reader.text()
        np.testing.assert_allclose(reader.curves("The predicted Cd")["Cd"][:, 1], drags, rtol=1e-4)
        reader.turn()
        point, values = reader.read("surface")
    base = pv.PolyData.from_regular_faces(VERTICES, FACES)
    true = pv.PolyData(point).compute_implicit_distance(base)["implicit_distance"][0]
    assert values["Move (mm)"] == pytest.approx(1000 * true, abs=1)


def test_a_file_of_the_users_is_not_replaced(result, egg_run, tmp_path):
    (tmp_path / "optimized.stl").write_text("mine")
    words = "optimize", egg_run, result / "optimized.stl", "raw.geometry_scale=0.001", "--out"
    assert "did not write it" in command(*words, tmp_path, status=1)
    assert "would replace it" in command(*words, result, status=1)
    assert (tmp_path / "optimized.stl").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minimize": "drag"}, "minimize: 'drag' is not known"),
        ({"hold": "cd"}, "both lowered and held"),
        ({"fix": "tial"}, "no patch 'tial'.*tail"),
        ({"fix": "*"}, "nothing .* is left to move"),
        ({"max_move": -1}, "max_move"),
    ],
)
def test_a_wrong_goal_is_refused(egg_run, arguments, message):
    with pytest.raises(dp.ConfigError, match=message):
        dp.optimize(egg_run, VERTICES, FACES, patches=PATCHES, **arguments)


def test_only_a_new_cut_counts():
    ball, small = sphere(8), sphere(6, (0.3,) * 3, (1.5, 0, 0))
    vertices, faces = joined(ball, small, sphere(6, (0.3,) * 3, (0, 1, 0)))  # the last one meets the ball already
    crossings, is_small = Crossings(vertices, faces), vertices[:, :1] > 1.1
    assert not len(crossings.new_ones(vertices - np.float32([0.15, 0, 0]) * is_small))
    assert len(crossings.new_ones(vertices - np.float32([0.3, 0, 0]) * is_small))
    dented = vertices.copy()
    dented[len(ball[0]) - 2] = 0.03, 0.02, -1.2  # the top, through the bottom
    assert len(crossings.new_ones(dented))


def test_a_deformation_is_bounded_and_has_its_derivative():
    rng = np.random.default_rng(0)
    deformation = Deformation(VERTICES, np.ones(len(VERTICES)), MOVE, VERTICES[::2], 0.2, [0, 1, 2], Plane(1, 0.0))
    coefficients, step = rng.normal(size=(2, deformation.size))
    weights = rng.normal(size=VERTICES.shape)
    assert np.linalg.norm(deformation.moves(1e3 * coefficients), axis=1).max() <= MOVE * (1 + 1e-9)
    after, before = ((weights * deformation.moves(coefficients + own * step)).sum() for own in (1e-3, -1e-3))
    assert deformation.pulled_back(coefficients, weights) @ step == pytest.approx((after - before) / 2e-3, rel=0.01)
