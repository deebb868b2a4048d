"""`compare`."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.conditions import Conditions
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.comparison import Predicted, local_changes, running_change
from tests.helpers import DEMO_DATA, command, table_of
from tests.reports.reading import prose_of
from tests.shapes import egg

pytestmark = pytest.mark.filterwarnings("ignore")
VERTICES, FACES = egg(24)
WIDER = VERTICES * np.float32([1, 1.25, 1.25])


def test_variants_are_ranked_with_intervals_for_their_changes(egg_run, tmp_path):
    meshes = {"base": VERTICES, "=<b>wider": WIDER, "thinner": VERTICES * np.float32([1, 0.8, 0.8])}
    for name, vertices in meshes.items():
        pv.PolyData.from_regular_faces(vertices, FACES).save(tmp_path / f"{name}.stl")
    pv.read(tmp_path / "base.stl").subdivide(1).save(tmp_path / "remeshed.stl")
    (tmp_path / "empty.stl").touch()
    words = ["compare", egg_run, tmp_path / "base.stl", tmp_path, "--out", tmp_path / "out"]
    assert "empty.stl" in command(*words, status=1)
    thinner, remeshed, wider = rows = table_of(tmp_path / "out/changes.csv")
    assert [(row["case"], row["rank"]) for row in rows] == [("thinner", "1"), ("remeshed", "2"), ("'=<b>wider", "3")]
    assert (thinner["cd_verdict"], remeshed["cd_verdict"]) == ("lower", "same shape")
    base, own = (dp.Predictor(egg_run, "cpu").forces(vertices, FACES) for vertices in (VERTICES, WIDER))
    for name in ("cd", "cl"):
        assert float(wider[f"delta_{name}"]) == pytest.approx(own[name] - base[name], abs=1e-5)
    assert float(remeshed["delta_cd_high"]) - float(remeshed["delta_cd_low"]) < np.ptp(base["cd_interval"]) / 5
    assert float(remeshed["largest_move"]) < 1e-6
    assert float(wider["largest_move"]) == pytest.approx(0.25 * np.abs(VERTICES[:, 1]).max(), rel=0.03)
    page = prose_of(tmp_path / "out/report.html")
    assert "<b>wider" not in page and "=&lt;b&gt;wider" in page and "empty.stl" in page and 'src="http' not in page
    assert all(name in page for name in wider["similar"].split())
    (tmp_path / "out/changes.csv").write_text("my,notes\n")
    assert "did not write it" in command(*words, status=1)


def test_a_change_is_found_where_it_is_and_sums_to_the_whole(egg_run):
    model = ShapeModel(TrainedModel(egg_run, "cpu"), 8192)
    swollen = VERTICES * (1 + 0.2 * (VERTICES[:, :1] < -0.3) * np.float32([0, 1, 1]))
    usual = Conditions({"inlet_velocity": [30.0], "air_density": [1.0]}, ())
    shapes = (model.shape_of(Triangles(own.astype(np.float32), FACES), usual, "egg") for own in (VERTICES, swollen))
    base, variant = (Predicted(shape, model.forces(shape)) for shape in shapes)
    change = variant.forces.values["cd"] - base.forces.values["cd"]
    stations, sums = running_change(base, variant, np.array([1.0, 0, 0]))
    assert sums[-1] == pytest.approx(change, abs=1e-5)
    assert np.interp(0, stations, sums) == pytest.approx(change, abs=0.3 * np.abs(sums).max())
    points = variant.forces.points.centers.numpy()
    moves, drags = local_changes(base, variant, points)
    assert np.abs(moves[points[:, 0] > 0]).max() < 1e-5 < 0.05 < moves.max()
    assert points[np.abs(drags).argmax(), 0] < 0


def test_a_run_without_intervals_says_so(trained, tmp_path):
    shapes = [DEMO_DATA / f"run_{number}/ahmed_{number}.stl" for number in (41, 42)]
    assert "no interval" in command("compare", trained, *shapes, "--out", tmp_path, "inlet_velocity=40")
    (row,) = table_of(tmp_path / "changes.csv")
    assert row["delta_cd_low"] == "" and "have no intervals" in (tmp_path / "report.html").read_text()
    assert "one value of each" in command(
        "compare", trained, *shapes, "--out", tmp_path, "inlet_velocity=[30,40]", status=1
    )
