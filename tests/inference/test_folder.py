"""What `predict` takes, and what it leaves in its folder."""

import shutil

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.inference import export
from tests.helpers import DEMO_DATA, command, table_of

STL, WALL = DEMO_DATA / "run_1/ahmed_1.stl", DEMO_DATA / "run_1/boundary_1.vtp"
QUICK = ["--only", "surface", "inlet_velocity=40"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STL, "car.stl")
    return tmp_path


def test_no_input_and_no_file_of_the_users_is_replaced(trained, here):
    shutil.copy(WALL, "car_surface.vtp")
    assert "is an input" in command("predict", trained, "car.stl", "car_surface.vtp", "--out", ".", status=1)
    assert "did not write it" in command("predict", trained, "car.stl", "--out", ".", status=1)
    assert (here / "car_surface.vtp").read_bytes() == WALL.read_bytes()
    (here / "forces.csv").write_text("case,cd\ncar,0.3\n")
    assert "forces.csv: it would be replaced" in command("predict", trained, STL, "--out", ".", status=1)
    assert sorted(path.name for path in here.iterdir()) == ["car.stl", "car_surface.vtp", "forces.csv"]


def test_a_folder_keeps_earlier_rows_and_no_stale_part(trained, here):
    shutil.copy(STL, "=other.stl")
    command("predict", trained, "car.stl", "./=other.stl", "--out", "out", "inlet_velocity=36")
    before = table_of(here / "out/forces.csv")
    assert "Warning" not in command("predict", trained, "car.stl", "--out", "out", *QUICK)
    other, car = table_of(here / "out/forces.csv")
    assert other == before[1] and other["case"] == "'=other" and (car["case"], car["inlet_velocity"]) == ("car", "40")
    names = ["=other_surface.vtp", "=other_volume.vtu", "car_surface.vtp", "forces.csv"]
    assert sorted(path.name for path in (here / "out").iterdir()) == names
    assert "by other weights" in command("predict", trained / "previous.pt", "car.stl", "--out", "out", *QUICK)


def test_a_folder_of_shapes_and_a_shape_of_several_patches_are_predicted(trained, here):
    (here / "shapes").mkdir()
    shutil.copy(STL, "shapes/b.STL")
    pv.MultiBlock({"body": pv.read(STL), "floor": pv.Plane(i_size=9)}).save("blocks.vtm")
    command("predict", trained, "shapes", "--out", "out", *QUICK)
    assert "raw.patches" in command("predict", trained, "blocks.vtm", "--out", "out", *QUICK, status=1)
    command("predict", trained, "blocks.vtm", "--out", "out", *QUICK, "raw.patches=[body]")
    whole, chosen = table_of(here / "out/forces.csv")
    assert whole["case"] == "b" and float(chosen["cd"]) == pytest.approx(float(whole["cd"]), rel=0.05)
    assert "raw.patches: no effect" in command("predict", trained, "car.stl", "--out", "out", *QUICK, "raw.patches=[a]")
    assert "--geometry: no effect" in command("predict", trained, "car.stl", "--geometry", STL, "--out", "out", *QUICK)
    assert "a run fixes that" in command("predict", trained, "car.stl", "--out", "out", "raw.pressure=x", status=1)


@pytest.mark.parametrize("density", [1.225, 1000])
@pytest.mark.filterwarnings("error")
def test_a_density_that_never_varied_scales_the_forces_and_nothing_else(trained, density):
    mesh, predictor = pv.read(STL), dp.Predictor(trained, "cpu")
    plain, dense = (predictor(mesh.points, mesh.regular_faces, [40, rho], parts="surface") for rho in (1, density))
    assert dense["cd"] == plain["cd"] and dense["drag"] == pytest.approx(density * plain["drag"])
    np.testing.assert_array_equal(dense["surface"]["pMean"], plain["surface"]["pMean"])


def test_a_fields_name_stays_text(tmp_path):
    name, mesh = "p <&> \"größe\" 'x'", pv.Sphere()
    export.save_mesh(export.with_arrays(mesh, {name: np.arange(mesh.n_cells)}), tmp_path / "a.vtp")
    assert pv.read(tmp_path / "a.vtp")[name].tolist() == list(range(mesh.n_cells))
