"""What `predict` takes, and what it leaves in its folder."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cli import main
from tests.helpers import DEMO_DATA, command, files_in, table_of, warnings_in
from tests.shapes import egg
from tests.truth import forces_on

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


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_result_is_replaced_only_by_its_successor_and_no_row_disagrees_with_its_files(trained, here):
    shutil.copy(STL, "=other.stl")
    command("predict", trained, "car.stl", "./=other.stl", "--out", "out", "inlet_velocity=36")
    before, files = table_of(here / "out/forces.csv"), files_in(here / "out")
    assert not warnings_in(command("predict", trained, "car.stl", "--out", "out", "--forces-only", "inlet_velocity=40"))
    *earlier, new = table_of(here / "out/forces.csv")
    assert earlier == before and earlier[1]["case"] == "'=other"
    assert (new["case"], new["inlet_velocity"]) == ("car_inlet_velocity_40_air_density_1", "40")
    assert {path.name for path, state in files_in(here / "out").items() if files[path] != state} == {"forces.csv"}

    pv.read(STL).scale((1, 0.95, 1)).save("car.stl")
    command("predict", trained, "car.stl", "--out", "out", *QUICK)
    assert [row["case"] for row in table_of(here / "out/forces.csv")] == ["'=other", "car"]
    kept = ["=other_surface.vtp", "=other_volume.vtu", "car_surface.vtp", "forces.csv", "superseded"]
    assert names_in(here / "out") == kept and names_in(here / "out/superseded") == ["car_volume.vtu", "forces.csv"]
    assert table_of(here / "out/superseded/forces.csv") == [new, before[0]]
    assert "by other weights" in command("predict", trained / "previous.pt", "car.stl", "--out", "out", *QUICK)


def test_no_number_stays_under_the_name_of_a_file_that_can_no_longer_be_read(trained, here):
    command("predict", trained, "car.stl", "--out", "out", *QUICK)
    (here / "car.stl").write_bytes(STL.read_bytes()[:9000])
    command("predict", trained, "car.stl", "--out", "out", *QUICK, status=1)
    assert names_in(here / "out") == ["superseded"]
    assert names_in(here / "out/superseded") == ["car_surface.vtp", "forces.csv"]


def test_namesakes_from_other_folders_add_up(egg_run, here):
    for seed, folder in enumerate("ab"):
        (here / folder).mkdir()
        pv.PolyData.from_regular_faces(*egg(24 + seed)).save(f"{folder}/egg.stl")
    for folder in "aba":
        command("predict", egg_run, f"{folder}/egg.stl", "--out", "out", "--forces-only")
    command("predict", egg_run, "mistyped/egg.stl", "--out", "out", "--forces-only", status=1)
    assert [row["case"] for row in table_of(here / "out/forces.csv")] == ["egg", "b_egg"]


def test_a_volume_alone_is_kept_while_it_holds_and_never_lost_when_it_does_not(egg_run, here):
    for seed in (24, 25):
        pv.PolyData.from_regular_faces(*egg(seed)).save("egg.stl")
        command("predict", egg_run, "egg.stl", "--out", "out", "--only", "volume", f"inlet_velocity={seed % 2 + 30}")
        command("predict", egg_run, "egg.stl", "--out", "out", "--forces-only", f"inlet_velocity={seed % 2 + 30}")
        assert pv.read("out/egg_volume.vtu").n_cells and len(table_of(here / "out/forces.csv")) == 1
        (here / "egg.stl").write_text("solid cut\nfacet")
        command("predict", egg_run, "egg.stl", "--out", "out", "--only", "volume", status=1)
    assert names_in(here / "out") == ["superseded"] and len(list(here.glob("out/**/*.vtu"))) == 2


@pytest.mark.parametrize("renames", range(3, 7))
def test_a_job_that_dies_while_it_publishes_leaves_no_wrong_row_and_loses_none(egg_run, here, monkeypatch, renames):
    pv.PolyData.from_regular_faces(*egg(24)).save("egg.stl")
    words = "predict", egg_run, "egg.stl", "--out", "out", "--only", "surface"
    command(*words, "inlet_velocity=20")
    replace, allowed = Path.replace, iter(range(renames - 1))

    def dying(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        main([*map(str, words), "inlet_velocity=30"])
    for is_recovered in (False, True):
        if is_recovered:
            assert "1 of 1 results were already done" in command(*words, "inlet_velocity=30")
        rows = table_of(here / "out/forces.csv") if (here / "out/forces.csv").exists() else []
        assert len(rows) >= is_recovered
        for row in rows:
            force, _ = forces_on(pv.read("out/egg_surface.vtp"), "p", "wallShearStress")
            assert force[0] == pytest.approx(float(row["drag"]), rel=1e-5)


def test_odd_names_and_a_long_list_of_speeds_get_a_row_each(egg_run, here):
    (here / "shapes").mkdir()
    stems = ["=1+1", "'=1+1", os.fsdecode(b"caf\xe9"), "a" * 215, "b" * 250]
    for stem in stems:
        pv.PolyData.from_regular_faces(*egg(24)).save("egg.stl")
        Path("egg.stl").rename(f"shapes/{stem}.stl")
    words = "predict", egg_run, "shapes", "--out", "out", "--only", "surface"
    command(*words)
    cases = {row["case"] for row in table_of(here / "out/forces.csv")}
    assert len(cases) == len(list(here.glob("out/*.vtp"))) == 5 and {"'=1+1", "''=1+1", "caf%E9", "a" * 215} < cases
    assert "5 of 5 results were already done" in command(*words)
    speeds = f"inlet_velocity={[30 + 1e-9 * step * 1.23456789 for step in range(14)]}"
    command("predict", egg_run, "shapes/=1+1.stl", "--out", "sweep", "--forces-only", speeds)
    assert len(speeds) > 255 and len(table_of(here / "sweep/forces.csv")) == 14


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
@pytest.mark.filterwarnings("error", "ignore:.*have no intervals")
def test_a_density_that_never_varied_scales_the_forces_and_nothing_else(trained, density):
    mesh, predictor = pv.read(STL), dp.Predictor(trained, "cpu")
    plain, dense = (predictor(mesh.points, mesh.regular_faces, [40, rho], parts="surface") for rho in (1, density))
    assert dense["cd"] == plain["cd"] and dense["drag"] == pytest.approx(density * plain["drag"])
    np.testing.assert_array_equal(dense["surface"]["pMean"], plain["surface"]["pMean"])
