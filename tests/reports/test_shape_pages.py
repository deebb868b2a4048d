"""The pages of `predict --report` and of `compare` show the fields that are predicted."""

import types

import numpy as np
import pytest
import pyvista as pv
from scipy.spatial.distance import cdist

import domino_pipe as dp
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.reports.scenes import add_surface
from tests.helpers import DEMO_DATA, command, table_of
from tests.raw_files import AREA
from tests.reports.reading import NARROW, WIDE, Reader, data_of, facets_of
from tests.shapes import sphere

pytestmark = pytest.mark.filterwarnings("ignore")
STL, SPEED = DEMO_DATA / "run_41/ahmed_41.stl", 40
ODD = "<img src=x onerror=alert(1)>taller"


@pytest.fixture(scope="module")
def prediction(shared, trained):
    words = "predict", trained, STL, "--report", "--gradient", "cd", f"inlet_velocity={SPEED}"
    return shared("prediction", lambda folder: command(*words, "--out", folder))


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_a_predictions_surface_and_slices_can_be_read(prediction, trained, browser, width):
    surface, (row,) = pv.read(prediction / "ahmed_41_surface.vtp"), table_of(prediction / "forces.csv")
    with Reader(browser, prediction / "ahmed_41_report.html", width) as reader:
        assert f"a Cd of {float(row['cd']):.4f}" in reader.text(".answer") and "40 m/s" in reader.text("dl")
        reader.choose("surface-layer", "Sensitivity of Cd (1/m\N{SUPERSCRIPT THREE})")
        assert "push the surface in where it is red" in reader.text("#surface-note")
        reader.turn()
        point, values = reader.read("surface")
        written = [surface[name][surface.find_closest_cell(point)] for name in ("Cp", "cd_sensitivity", "novelty")]
        assert list(values.values()) == pytest.approx(written, rel=2e-3, abs=2e-3)
        reader.page.locator("#slice-place").press("Home")
        reader.wait()
        point, values = reader.read("slice", 0.8, 0.5)
    body = pv.read(STL)
    flow = dp.Predictor(trained, "cpu")(body.points, body.regular_faces, [SPEED], points=[point], parts="volume")
    assert point[1] < -0.1 and values["Velocity / U"] == pytest.approx(flow["volume"]["UMean"][0, 0] / SPEED, abs=5e-3)


def test_the_files_carry_their_meaning(prediction, trained):
    surface, (row,) = pv.read(prediction / "ahmed_41_surface.vtp"), table_of(prediction / "forces.csv")
    np.testing.assert_allclose(surface["Cp"], 2 * surface["pMean"] / SPEED**2, atol=1e-6)
    assert surface.field_data["inlet_velocity"] == SPEED
    (name,) = surface.field_data["patch_names"][np.unique(surface["patch_id"])]
    assert row[f"cd_patch_{name}"] == row["cd"]
    body = pv.read(STL)
    names = np.where(body.cell_centers().points[:, 0] > -1e-4, "base", "rest")
    forces = dp.Predictor(trained, "cpu").forces(body.points, body.regular_faces, [SPEED], patches=names)
    assert forces["strangeness"] == pytest.approx(float(row["strangeness"]), rel=1e-4)
    assert sum(forces["cd_by_patch"].values()) == pytest.approx(forces["cd"], abs=1e-6)
    on_base = surface.cell_centers().points[:, 0] > -1e-4
    suction = -(surface["Cp"] * surface.compute_cell_sizes()["Area"])[on_base].sum() / AREA
    assert forces["cd_by_patch"]["base"] == pytest.approx(suction, abs=0.005)


def test_a_fine_mesh_is_shown_coarser_with_its_own_values():
    polygons, scene = Polygons.of_faces(*sphere(100)), {"ranges": {}}
    add_surface(scene, polygons, {"height": polygons.means(polygons.points)[:, 2]}, most=3000)
    middles, values = facets_of(scene)
    assert 1500 < len(middles) <= 3000 and np.abs(values["height"] - middles[:, 2]).max() < 0.03


@pytest.fixture(scope="module")
def comparison(shared, trained):
    """Of a body with a taller one, itself, and itself backwards. Two have the Cd of their cells, per unit area."""
    base, predictor = pv.read(STL), dp.Predictor(trained, "cpu")
    taller = base.scale((1, 1, 1.1))

    def fill(folder):
        folder.mkdir()
        for name, body in {ODD: taller, "copy": base, "turned": base.rotate_z(180, base.center)}.items():
            body.save(folder / f"{name}.stl")
        command("compare", trained, STL, folder, "--out", folder / "out", f"inlet_velocity={SPEED}", status=1)

    out = shared("comparison", fill) / "out"
    for body in (base, taller):
        fields = predictor(body.points, body.regular_faces, [SPEED], parts="surface")["surface"]
        normals = body.compute_normals(auto_orient_normals=True).cell_data["Normals"]
        stresses = fields["pMean"] * normals[:, 0] + fields["wallShearStressMean"][:, 0]
        body.cell_data["drag"] = -2 * stresses / SPEED**2 / AREA
    (scene,) = [own for own in data_of(out / "report.html")["viewer"]["scenes"] if own["name"] == ODD]
    (change,) = [float(row["delta_cd"]) for row in table_of(out / "changes.csv") if row["case"] == ODD]
    return types.SimpleNamespace(page=out / "report.html", scene=scene, base=base, variant=taller, change=change)


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_a_comparison_names_the_same_and_the_backward_shape_and_shows_the_moves(comparison, browser, width):
    with Reader(browser, comparison.page, width) as reader:
        assert ODD in reader.text(".answer") and f"{comparison.change:+.4f}" in reader.text(".answer")
        assert "same shape" in reader.text("tr:has-text('copy')") and "turned.stl: it faces backwards" in reader.text()
        reader.choose("scene", ODD)
        reader.turn()
        point, values = reader.read("surface")
        assert reader.curves("The change of Cd")["change of Cd"][-1, 1] == pytest.approx(comparison.change, abs=1e-4)
        assert reader.page.evaluate("document.querySelector('#surface canvas').toDataURL().length") > 10_000  # to print
        reader.page.emulate_media(media="print")
        assert reader.page.evaluate(
            "[...document.querySelectorAll('.table')].every(t => t.scrollWidth <= t.clientWidth)"
        )
    true = pv.PolyData(point).compute_implicit_distance(comparison.base)["implicit_distance"][0]
    assert values["Move (mm)"] == pytest.approx(1000 * true, abs=0.5)


def drag_around(body, points):
    """Its mean under a Gaussian whose width is 1.5% of the body's length."""
    distances = cdist(points, body.cell_centers().points) / (0.015 * np.ptp(body.points[:, 0]))
    weights = np.exp(-(distances**2) / 2) * body.compute_cell_sizes()["Area"]
    return weights @ body["drag"] / weights.sum(1)


def test_a_comparison_shows_where_the_drag_changed(comparison):
    points, values = facets_of(comparison.scene)
    _, nearest = comparison.base.find_closest_cell(points[::5], return_closest_point=True)
    changes = drag_around(comparison.variant, points[::5]) - drag_around(comparison.base, nearest)
    assert np.quantile(np.abs(values["drag"][::5] - changes), 0.9) < 0.15 * np.quantile(np.abs(changes), 0.99)


def test_a_comparisons_curve_sums_the_change_from_front_to_back(comparison):
    stations, sums = (np.array(comparison.scene["charts"][-1]["data"][-1][axis]) for axis in "xy")
    before, after = (
        (body.cell_centers().points[:, 0] <= stations[:, None] + 1e-6)
        @ (body["drag"] * body.compute_cell_sizes()["Area"])
        for body in (comparison.base, comparison.variant)
    )
    assert np.quantile(np.abs(sums - (after - before)), 0.9) < 0.15 * np.abs(after - before).max()
