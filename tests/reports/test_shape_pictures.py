"""The pictures of `predict --report` and of `compare` show the fields that are predicted."""

import re
import types

import numpy as np
import pytest
import pyvista as pv
from scipy.spatial.distance import cdist

import domino_pipe as dp
from tests.helpers import DEMO_DATA, command, table_of
from tests.raw_files import AREA
from tests.reports.reading import Gallery
from tests.truth import winding_numbers

pytestmark = pytest.mark.filterwarnings("ignore")
STL, SPEED = DEMO_DATA / "run_41/ahmed_41.stl", 40


@pytest.fixture(scope="module")
def prediction(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("prediction")
    command("predict", trained, STL, "--out", out, "--report", "--gradient", "cd", f"inlet_velocity={SPEED}")
    return (out / "ahmed_41_report.html").read_text(), pv.read(out / "ahmed_41_surface.vtp")


@pytest.mark.parametrize(
    ("caption", "field", "factor"),
    [("The pressure", "pMean", 2 / SPEED**2), ("Sensitivity", "cd_sensitivity", 1), ("Novelty", "novelty", 1)],
)
def test_the_body_is_coloured_by_the_written_field(prediction, caption, field, factor):
    page, surface = prediction
    gallery = Gallery(page, caption)
    assert len(gallery.views) == 4
    gallery.assert_body_shows(surface, factor * surface.cell_data[field])


def test_the_middle_plane_is_coloured_by_the_predicted_velocity(prediction, trained):
    gallery, body = Gallery(prediction[0], "The middle plane"), pv.read(STL)
    shares = np.random.default_rng(0).uniform(0.01, 0.99, (400, 2))
    points = np.insert((-1.6, 0) + shares * (2.8, 0.7), 1, 0, axis=1)  # the preset's volume box
    flow = dp.Predictor(trained, "cpu")(body.points, body.regular_faces, [SPEED], points=points, parts="volume")
    is_inside = winding_numbers(body.points, body.regular_faces, points) > 0.5
    expected = np.where(is_inside[:, None], 0.75, gallery.color_of(flow["volume"]["UMean"][:, 0] / SPEED))
    misfits = np.abs(gallery.colors("in the middle plane", shares) - expected).max(1)
    assert is_inside.any() and np.quantile(misfits, 0.93) < 0.08


@pytest.fixture(scope="module")
def comparison(trained, tmp_path_factory):
    """Of a body with a taller one. Each has the Cd of its cells, per unit of their area."""
    folder, predictor = tmp_path_factory.mktemp("comparison"), dp.Predictor(trained, "cpu")
    base = pv.read(STL)
    taller = base.scale((1, 1, 1.1))
    for name, body in (("base", base), ("taller", taller)):
        body.save(folder / f"{name}.stl")
        fields = predictor(body.points, body.regular_faces, [SPEED], parts="surface")["surface"]
        normals = body.compute_normals(auto_orient_normals=True).cell_data["Normals"]
        body.cell_data["drag"] = (
            -2 * (fields["pMean"] * normals[:, 0] + fields["wallShearStressMean"][:, 0]) / SPEED**2 / AREA
        )
    command("compare", trained, folder / "base.stl", folder / "taller.stl", "--out", folder, f"inlet_velocity={SPEED}")
    page, (row,) = (folder / "report.html").read_text(), table_of(folder / "changes.csv")
    return types.SimpleNamespace(page=page, base=base, variant=taller, change=float(row["delta_cd"]))


def test_a_comparison_shows_where_the_surface_moved(comparison):
    moves = comparison.variant.cell_centers().compute_implicit_distance(comparison.base)["implicit_distance"]
    Gallery(comparison.page, "Where the geometry differs").assert_body_shows(comparison.variant, moves)


def drag_around(body, points):
    """Its mean under a Gaussian whose width is 1.5% of the body's length."""
    distances = cdist(points, body.cell_centers().points) / (0.015 * np.ptp(body.points[:, 0]))
    weights = np.exp(-(distances**2) / 2) * body.compute_cell_sizes()["Area"]
    return weights @ body["drag"] / weights.sum(1)


def test_a_comparison_shows_where_the_drag_changed(comparison):
    base, variant = comparison.base, comparison.variant
    points = variant.cell_centers().points
    _, nearest = base.find_closest_cell(points, return_closest_point=True)
    changes = drag_around(variant, points) - drag_around(base, nearest)
    Gallery(comparison.page, "Where the drag changes").assert_body_shows(variant, changes)


def test_a_comparisons_curve_sums_the_change_from_front_to_back(comparison):
    zero, curve = (
        np.array([point.split(",") for point in line.split()], float)
        for line in re.findall(r'<polyline points="([^"]*)"', comparison.page)
    )
    sums = (zero[0, 1] - curve[:, 1]) / (zero[0, 1] - curve[-1, 1]) * comparison.change
    stations = comparison.base.bounds[0] + curve[:, 0] * np.ptp(comparison.base.points[:, 0])
    before, after = (
        (body.cell_centers().points[:, 0] <= stations[:, None] + 1e-6)
        @ (body["drag"] * body.compute_cell_sizes()["Area"])
        for body in (comparison.base, comparison.variant)
    )
    assert np.sign(zero[0, 1] - curve[-1, 1]) == np.sign(comparison.change)
    assert np.quantile(np.abs(sums - (after - before)), 0.9) < 0.15 * np.abs(after - before).max()
