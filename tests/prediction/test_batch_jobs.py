"""`predict` on many shapes and conditions."""

import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.errors import warn
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction import batch_jobs
from tests.helpers import MODULE, command, files_in, run, table_of, torchrun
from tests.ingest.formats.test_vtk_xml import air, save
from tests.reports.reading import prose_of
from tests.shapes import egg


@pytest.fixture
def shapes(tmp_path):
    (tmp_path / "shapes").mkdir()
    for number in range(4):
        pv.PolyData.from_regular_faces(*egg(24 + number)).save(tmp_path / f"shapes/egg_{number}.stl")
    return tmp_path / "shapes"


def drags(folder):
    return {row["case"]: float(row["cd"]) for row in table_of(folder / "forces.csv")}


def test_workers_give_every_shape_and_condition_the_predictors_forces(egg_run, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "2")
    (shapes / "egg_1.stl").write_text("solid cut\nfacet")
    words = ["predict", egg_run, shapes, "--out", tmp_path / "out", "--forces-only", "inlet_velocity=[30,45.5]"]
    output = command(*words, status=1)
    assert "egg_1.stl" in output and "egg_3.stl: it lies outside the training range" in output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["forces.csv"]
    rows, predictor = table_of(tmp_path / "out/forces.csv"), dp.Predictor(egg_run, "cpu")
    assert [row["case"] for row in rows] == [
        f"egg_{n}_inlet_velocity_{speed}" for n in (0, 2, 3) for speed in (30, 45.5)
    ]
    for row in rows[-2:]:
        expected = predictor(*egg(27), {"inlet_velocity": float(row["inlet_velocity"])}, parts="surface")
        assert (float(row["cd"]), float(row["drag"])) == pytest.approx((expected["cd"], expected["drag"]), rel=1e-5)


def test_beside_a_gpu_the_next_files_are_prepared_while_the_network_runs(monkeypatch):
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "1")
    files = [Path(f"{name}.stl") for name in "aabcd"]
    is_ready = [threading.Event() for _ in files]

    def prepare(place, earlier):
        warn(f"about {place}")
        is_ready[place].set()
        if place == 3:
            raise dp.DataError("c is bad")
        return place, earlier

    def finish(place, prepared):
        assert all(own.wait(10) for own in is_ready[: place + 2])
        assert not any(own.is_set() for own in is_ready[place + 2 :])
        return prepared

    with pytest.warns(UserWarning, match="about"):
        outcomes = list(batch_jobs.run_jobs("predict", files, prepare, finish, torch.device("cuda", 0)))
    assert [own.result for own in outcomes] == [(0, None), (1, (0, None)), (2, None), None, (4, None)]
    assert [own.failure for own in outcomes] == [None, None, None, "c is bad", None]
    assert [own.warnings for own in outcomes] == [[f"about {place}"] for place in range(5)]


def test_shapes_that_are_prepared_ahead_get_the_same_rows(egg_run, shapes, tmp_path, monkeypatch):
    pv.PolyData.from_regular_faces(*egg(20)).save(shapes / "other.ply")
    words = ["predict", egg_run, shapes, "--forces-only", "inlet_velocity=[30,45.5]", "--out"]
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "1")
    command(*words, tmp_path / "in_turn")
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "3")
    gpu = torch.device("cuda", 0)
    monkeypatch.setattr("domino_pipe.prediction.files.run_jobs", lambda *given: batch_jobs.run_jobs(*given[:-1], gpu))
    command(*words, tmp_path / "ahead")
    assert table_of(tmp_path / "ahead/forces.csv") == table_of(tmp_path / "in_turn/forces.csv")


def test_chunks_suit_the_device_unless_a_size_is_given(egg_run, monkeypatch):
    trained = TrainedModel(egg_run, "cpu")
    assert ShapeModel(trained).chunk_size == 8192
    trained.device, trained.config = (
        torch.device("cuda", 0),
        load_config("drivaerml", ["model.name=potential"], "potential"),
    )
    for memory, rows in ((80e9, 65536), (16e9, 16384), (1e14, 1 << 20)):  # a point keeps 174 kB
        card = SimpleNamespace(total_memory=memory)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        assert (ShapeModel(trained).chunk_size, ShapeModel(trained, 777).chunk_size) == (rows, 777)
    trained.config = load_config(None, ["model.factory=mine:Model"])
    assert ShapeModel(trained).chunk_size == 8192


def test_a_sweep_redoes_only_what_has_changed(egg_run, shapes, tmp_path):
    words = ["predict", egg_run, shapes, "--out", tmp_path / "out", "--only", "surface"]
    command(*words)
    before, first = files_in(tmp_path / "out"), drags(tmp_path / "out")
    (shapes / "egg_1.stl").write_bytes((shapes / "egg_0.stl").read_bytes())
    (tmp_path / "out/egg_2_surface.vtp").unlink()
    assert "2 of 4 results were already done" in command(*words)
    changed = {path.name for path, state in files_in(tmp_path / "out").items() if before[path] != state}
    assert changed == {"egg_1_surface.vtp", "egg_2_surface.vtp", "forces.csv"}
    assert drags(tmp_path / "out") == first | {"egg_1": first["egg_0"]}
    command(*words[:2], shapes / "egg_0.stl", *words[3:], "--gradient", "cd")
    assert "4 of 4" in command(*words, "--forces-only") and (tmp_path / "out/egg_0_gradient.vtp").exists()
    assert "already done" not in command(*words, "--forces-only", "air_density=1.2")


def test_ranks_share_the_shapes(egg_run, shapes, tmp_path):
    words = ["predict", egg_run, shapes, "--forces-only", "--device", "cpu", "--out"]
    command(*words, tmp_path / "one")
    assert run(*torchrun(), "-m", "domino_pipe", *words, tmp_path / "two").count("egg_3: Cd") == 1
    assert drags(tmp_path / "two") == pytest.approx(drags(tmp_path / "one"), rel=1e-5)


def test_a_prediction_imports_no_library_that_it_can_spare(egg_run, shapes, tmp_path):
    words = "predict", egg_run, next(shapes.glob("*.stl")), "--device", "cpu", "--out"
    command(*words, tmp_path / "compiled")
    imports = run(sys.executable, "-X", "importtime", *MODULE[1:], *words, tmp_path / "out")
    assert "numba" in imports and "scipy.linalg" not in imports and "vtkmodules" not in imports


def test_the_forces_are_those_of_the_fields_and_a_page_shows_them(egg_run, shapes, tmp_path):
    path = (shapes / "egg_0.stl").rename(shapes / "<i>&egg.stl")
    command("predict", egg_run, path, "--out", tmp_path, "--report", "inlet_velocity=30")
    surface, (row,) = pv.read(tmp_path / "<i>&egg_surface.vtp").compute_cell_sizes(), table_of(tmp_path / "forces.csv")
    pressure, shear = surface["p"], surface["wallShearStress"]
    drag = -(pressure * surface.cell_normals[:, 0] + shear[:, 0]) @ surface["Area"]
    assert float(row["drag"]) == pytest.approx(drag, rel=0.02)
    page = prose_of(tmp_path / "<i>&egg_report.html")
    assert "<i>" not in page and "&lt;i&gt;&amp;egg" in page and page.count(f"{float(row['cd']):.4f}") == 3


def test_a_volume_in_segments_keeps_its_polyhedra(egg_run, shapes, tmp_path):
    mesh = air((8, 6, 6), polyhedra=True)
    content = save(mesh, tmp_path / "whole.vtu").read_bytes()
    (tmp_path / "air.vtu.00.part").write_bytes(content[:5000])
    (tmp_path / "air.vtu.01.part").write_bytes(content[5000:])
    command("predict", egg_run, *tmp_path.glob("*.part"), "--geometry", shapes / "egg_0.stl", "--out", tmp_path / "out")
    found = pv.read(tmp_path / "out/air_volume.vtu")
    np.testing.assert_array_equal(found.celltypes, mesh.celltypes)
    np.testing.assert_array_equal(found.compute_cell_sizes()["Volume"], mesh.compute_cell_sizes()["Volume"])
    centers = np.array([cell.points.mean(0) for cell in mesh.cell])
    expected = dp.Predictor(egg_run, "cpu")(*egg(24), points=centers, parts="volume")["volume"]
    for name, values in found.cell_data.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3 * np.nanmax(np.abs(values)))


def test_a_mesh_that_vtk_reads_is_scaled_once_for_each_condition(egg_run, shapes, tmp_path):
    mesh = air().scale(1000)
    mesh.save(tmp_path / "air.vtk")
    words = ["--geometry", shapes / "egg_0.stl", "raw.mesh_scale=0.001", "inlet_velocity=[30,31]"]
    command("predict", egg_run, tmp_path / "air.vtk", "--out", tmp_path / "out", *words)
    found = pv.read(tmp_path / "out/air_inlet_velocity_31_volume.vtu")
    np.testing.assert_allclose(found.points, mesh.points / 1000, atol=1e-6)
