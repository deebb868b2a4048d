"""The physics checks, as each command makes them."""

import re
import shutil

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from benchmarks import meaning
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA, TINY, command, copy_runs
from tests.shapes import curated_case, write_cases


def cube(level=5):
    """Its Cd is 1.52 on an area of 1, at a speed of 1."""
    mesh = pv.Box(bounds=(-0.5, 0.5) * 3, level=level)
    mesh.cell_data["p"] = np.where(mesh.cell_centers().points[:, 0] < -0.499, 0.5, -0.2)
    mesh.cell_data["wallShearStress"] = np.tile([-0.01, 0.0, 0.0], (mesh.n_cells, 1))
    return mesh


def prepared(folder, files, *words, status=0):
    (folder / "raw/run_1").mkdir(parents=True, exist_ok=True)
    for name, mesh in files.items():
        mesh.save(folder / "raw/run_1" / name)
    return command(
        "prepare", folder / "raw", folder / "cases", "raw.conditions.inlet_velocity=1", *words, status=status
    )


def test_wrong_units_are_refused_in_one_line_and_an_acceptance_is_remembered(tmp_path):
    raw, store = copy_runs(tmp_path / "raw", "run_1", "run_2"), tmp_path / "cases"
    words = ("prepare", raw, store, "--config", "demo", "raw.pressure_units=coefficient")
    (line,) = (line for line in command(*words, status=1).splitlines() if "highest Cp" in line)
    assert "run_1, run_2" in line and "beside the table's" in line and not store.exists()
    assert "raw.accept=[peak_pressure]" in command(*words, "forces.table=null", status=1)
    assert command(*words, "raw.accept=[peak_pressure]").count("highest Cp") == 1
    assert command("train", store, "--out", tmp_path / "run", *TINY, "train.steps=1").count("highest Cp") == 1
    assert "2 were already done" in command(*words)
    assert "2 were already done" in command(*words, "raw.accept=[peak_pressure,open_surface]")


def test_curated_files_train_and_are_scored_only_once_their_scaling_is_declared(mixed, trained, tmp_path):
    words = ("train", mixed, "--out", tmp_path / "run", *TINY, "train.steps=1", "data.accept=[]")
    assert "data.curated" in command(*words, status=1)
    command(*words, "data.curated.pressure_units=kinematic")
    assert "data.curated" in command("evaluate", trained, mixed, "--split", "all", "--out", tmp_path / "s", status=1)


def test_a_grouped_warning_quotes_the_worst_case(tmp_path):
    raw = copy_runs(tmp_path / "raw", "run_1", "run_2", "run_3")
    for number, factor in ((1, 1.023), (2, 2.52), (3, 0.9)):
        table = raw / f"run_{number}/force_mom_{number}.csv"
        table.write_text(f"cd\n{np.genfromtxt(table, delimiter=',', names=True)['cd'] / factor}\n")
    output = command("prepare", raw, tmp_path / "cases", "--config", "demo", "raw.volume=null")
    assert "run_1, run_2, run_3 (the worst is run_2): our Cd is +152.0% off" in output


def test_a_store_that_records_no_diagnostics_is_measured(tmp_path, monkeypatch):
    raw = copy_runs(tmp_path / "raw", "run_41")
    shutil.copy(DEMO_DATA / "run_42/ahmed_42.stl", raw / "run_41/ahmed_41.stl")
    words = ("prepare", raw, tmp_path / "cases", "--config", "demo")
    assert "raw.geometry" in command(*words, status=1)

    def forgetful(case, forces):
        del case.info.provenance["evidence"]
        return []

    with monkeypatch.context() as patch:
        patch.setattr("domino_pipe.ingest.prepare.findings_of", forgetful)
        prepared(tmp_path / "old", {"wall.vtp": cube(), "body.stl": cube(0).triangulate().scale(1.3)})
    assert "evidence" not in open_stored_case(tmp_path / "old/cases/run_1.zarr").info.provenance
    assert "raw.accept=[other_geometry]" in prepared(tmp_path / "old", {}, status=1)
    assert "1 were already done" in prepared(tmp_path / "old", {}, "raw.accept=other_geometry")
    command("inspect", tmp_path / "old/cases", "data.accept=other_geometry")
    for words in (["cache"], ["inspect"], ["train", "--out", tmp_path / "run"]):
        assert "data.accept=[other_geometry]" in command(*words, tmp_path / "old/cases", *TINY, status=1)
    command(
        "train", tmp_path / "old/cases", "--out", tmp_path / "run", *TINY, "train.steps=1", "data.accept=other_geometry"
    )


def test_a_plate_that_its_winding_turns_round_is_refused(tmp_path):
    front = pv.Plane(direction=(1, 0, 0), i_resolution=4, j_resolution=4)
    plate = pv.PolyData.from_regular_faces(front.points, np.vstack([front.regular_faces, front.regular_faces[:, ::-1]]))
    plate.cell_data["p"] = np.repeat([0.5, -0.2], front.n_cells)
    assert "raw.normals=inward" in prepared(tmp_path, {"plate.vtp": plate}, "raw.wall_shear=null", status=1)
    assert "Warning" not in prepared(tmp_path, {}, "raw.wall_shear=null", "raw.normals=inward")
    assert open_stored_case(tmp_path / "cases/run_1.zarr").info.loads[0][0] == pytest.approx(0.7)


def test_a_thinned_surface_is_named_with_its_share(tmp_path):
    tenth = cube(9).remove_cells(np.arange(600) % 10 > 0)
    assert "cover 10%" in prepared(tmp_path, {"wall.vtp": tenth, "body.stl": cube(0).triangulate()}, status=1)
    arrays = curated_case(volume=0)
    arrays["surface_areas"] *= 0.1
    assert re.search(r"cover \d%", command("inspect", write_cases(tmp_path / "curated", run_1=arrays)))


@pytest.mark.parametrize(
    ("spacing", "velocity", "message"),
    [
        (0.25, (1, 0, 0), "64 of 1,728 sampled volume cells lie inside"),
        (0.08, (1, 0, 0), "Internal flow is not supported"),
        (0.25, (-1, 0, 0), "forces.drag_direction=[-1,0,0]"),
    ],
)
def test_a_volume_that_does_not_fit_is_named(tmp_path, spacing, velocity, message):
    grid = pv.ImageData(dimensions=[13] * 3, spacing=[spacing] * 3, origin=[-6 * spacing] * 3)
    grid.cell_data["p"], grid.cell_data["U"] = np.zeros(grid.n_cells), np.tile(velocity, (grid.n_cells, 1)) * 1.0
    assert message in prepared(tmp_path, {"wall.vtp": cube(), "flow.vtu": grid.cast_to_unstructured_grid()}, status=1)


def test_y_up_is_named(tmp_path):
    wall = pv.read(DEMO_DATA / "run_1/boundary_1.vtp").rotate_x(-90)
    words = ("raw.pressure=pMean", "raw.wall_shear=null", "raw.conditions.inlet_velocity=37.18")
    assert "forces.lift_direction=[0,1,0]" in prepared(tmp_path, {"wall.vtp": wall}, *words)


def test_an_area_in_other_units_than_the_mesh_is_named(tmp_path):
    assert "raw.mesh_scale" in prepared(tmp_path, {"wall.vtp": cube().scale(1000)}, "forces.area=1", status=1)


def test_far_coordinates_are_refused(tmp_path):
    wall = cube()
    wall.points = np.asarray(wall.points, float) * 10 + (5e5, 5.4e6, 0)
    assert "Move the geometry" in prepared(tmp_path, {"wall.vtp": wall}, status=1)


@pytest.mark.filterwarnings("ignore")
def test_a_shape_to_predict_on_is_held_to_the_same_checks(trained):
    predictor, stl = dp.Predictor(trained, "cpu"), pv.read(DEMO_DATA / "run_41/ahmed_41.stl")
    vertices, faces = np.array(stl.points), stl.regular_faces

    def said(*mesh):
        return " ".join(predictor(*mesh, [40, 1], points=[(0.3, 0, 0.2)], parts="volume")["warnings"])

    is_nose = stl.cell_centers().points[:, 0] < vertices[:, 0].min() + 1e-4
    with pytest.raises(dp.DataError, match=r"raw\.accept=\[open_surface\]") as refusal:
        said(vertices, faces[~is_nose])
    size = re.search(r"holes of about (\S+)", str(refusal.value))[1]
    assert float(size) == pytest.approx(stl.compute_cell_sizes()["Area"][is_nose].sum(), rel=0.05)
    with pytest.raises(dp.DataError, match="another origin"):
        said(vertices + np.array([1e5, 0, 0]), faces)


@pytest.mark.parametrize("seed", [*range(16), 1722])  # the last takes in a floor by a wildcard
def test_no_convention_silently_changes_the_drag(seed):
    right, wrong, description = meaning.try_combination(seed)
    assert right.verdict == "same Cd" and wrong.verdict in meaning.GOOD, (right, wrong, description)
