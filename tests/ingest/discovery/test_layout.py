"""Which files make a case, and what is said of the rest. No file is opened but the tables."""

import fnmatch
import os
import re
import shlex

import pytest

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.ingest.discovery.layout import find_raw_cases
from domino_pipe.ingest.tables.conditions import read_case_info

pytestmark = pytest.mark.filterwarnings("error")


def write(root, *names, text="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def find(root, *overrides, preset=None):
    return {case.name: case for case in find_raw_cases(root, load_config(preset, overrides))}


def infos(root, *overrides, preset=None):
    config = load_config(preset, overrides)
    return {case.name: read_case_info(case, config) for case in find_raw_cases(root, config)}


def test_whatever_looks_like_a_case_is_found_or_named(tmp_path):
    write(tmp_path, "run_1/a.vtp", "run_1/a.vtu.gz", "packed/a.vtp.gz", "run_4/log", "run_5.tar.gz", "old/run_6/a.vtp")
    write(tmp_path, "other/a.cgns", "run_1.zip", "README.md", "scripts/plot.py", "slices/a.vtp")
    (tmp_path / "run_3").symlink_to(tmp_path / "gone")
    with pytest.warns(UserWarning) as caught:
        assert list(find(tmp_path)) == ["run_1"]
    named = {re.search(r"left out (.*?):", str(warning.message))[1] for warning in caught}
    assert named == {"run_1/a.vtu.gz", "packed", "run_3", "run_4", "run_5.tar.gz", "old", "other"}


def test_with_no_case_the_error_names_what_was_left_out(tmp_path):
    write(tmp_path, "run_1/a.vtp.gz")
    with pytest.raises(dp.DataError, match=r"no cases.*run_1.*Unpack"):
        find(tmp_path)


def test_an_unreadable_folder_is_skipped_with_a_note(tmp_path, monkeypatch):
    write(tmp_path, "run_1/a.vtp", "lost+found/a.vtp")
    listdir = os.listdir

    def guarded(folder):
        if folder.name == "lost+found":
            raise PermissionError(13, "Permission denied")
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", guarded)
    with pytest.warns(UserWarning, match=r"lost\+found.*Permission denied"):
        assert list(find(tmp_path)) == ["run_1"]


def test_the_work_of_finding_cases_is_linear(tmp_path, monkeypatch):
    calls, match = [], fnmatch.fnmatchcase
    monkeypatch.setattr(fnmatch, "fnmatchcase", lambda *pair: calls.append(1) or match(*pair))
    counts = []
    for size in (20, 80):
        root = tmp_path / str(size)
        write(root, "all.csv", *(name for n in range(size) for name in (f"run_{n}/a.vtp", f"forces_{n}_x.csv")))
        calls.clear()
        cases = find(root, "raw.tables=all*.csv", "forces.table=forces_{n}*.csv")
        assert [path.name for path in cases["run_1"].matches["forces"]] == ["forces_1_x.csv"]
        counts.append(len(calls))
    assert counts[1] < 5 * counts[0]


@pytest.mark.parametrize(
    ("pattern", "times"),
    [
        ("postProcessing/walls/*/car.vtp", ["50", "100"]),
        ("postProcessing/air/walls/*/car.vtp", ["1e-05", "0.25", "0.5"]),
        ("VTK/a_*/b.vtp", [9, 10]),
        ("VTK/body/body_*.vtk", [9, 10]),
        ("surface_flow_*.vtu", ["00099", "00100"]),
    ],
)
def test_the_latest_time_wins(tmp_path, pattern, times):
    paths = [f"run_1/{pattern.replace('*', str(time))}" for time in times]
    write(tmp_path, *paths, paths[0].replace("run_1", "run_2"))
    assert find(tmp_path, f"raw.surface={pattern}")["run_1"].files("surface") == [tmp_path / paths[-1]]


@pytest.mark.parametrize("pattern", ["*/car.vtp", "speeds/*/car.vtp", "postProcessing/*/car.vtp", "car_*.vtp"])
def test_other_numbers_are_no_times(tmp_path, pattern):
    root, paths = tmp_path / "postProcessing/raw", [pattern.replace("*", speed) for speed in ("30", "40")]
    write(root / "run_1", *paths)
    write(root / "run_2", *paths)
    with pytest.raises(dp.DataError, match=", ".join(paths)):
        find(root, f"raw.surface={pattern}")["run_1"].files("surface")


def test_tables_in_numbered_folders_must_agree(tmp_path):
    write(tmp_path, "run_1/a.vtp")
    for speed in (30, 40):
        write(tmp_path, f"run_1/{speed}/setup.csv", text=f"speed\n{speed}\n")
    with pytest.raises(dp.DataError, match=r"30/setup.*40/setup.*disagree"):
        infos(tmp_path, "raw.tables=*/setup.csv", "raw.conditions.inlet_velocity=speed")


def test_an_ambiguous_pattern_shows_the_folders(tmp_path):
    write(tmp_path, "run_1/fine/car.vtp", "run_1/coarse/car.vtp")
    with pytest.raises(dp.DataError, match=r"coarse/car\.vtp, fine/car\.vtp"):
        find(tmp_path, "raw.surface=*/car.vtp")["run_1"].files("surface")


def test_segments_replace_an_empty_whole(tmp_path):
    write(tmp_path, "run_1/a.vtu", "run_1/a.vtu.00.part", "run_1/a.vtu.01.part")
    assert [path.name for path in find(tmp_path)["run_1"].files("volume")] == ["a.vtu"]
    write(tmp_path, "run_1/a.vtu", text="")
    assert [path.name for path in find(tmp_path)["run_1"].files("volume")] == ["a.vtu.00.part", "a.vtu.01.part"]


def test_files_that_a_list_names_in_vain_are_named(tmp_path):
    write(tmp_path, "run_1/a.vtp", "run_1/body.stl", "run_1/wheel.stl")
    for later in ("wheel.stl", "wheel*.stl"):
        with pytest.warns(UserWarning, match=r"run_1/wheel\.stl.*raw\.geometry"):
            find(tmp_path, f"raw.geometry=[body.stl,{later}]")
    assert find(tmp_path, "raw.geometry=[body.stl,*.stl]")["run_1"].files("geometry") == [tmp_path / "run_1/body.stl"]


@pytest.mark.parametrize("folders", [("stls/", "vtps/"), ("", "")])
def test_a_file_for_each_case_gets_the_keys_that_read_it(tmp_path, folders):
    for n in (1, 2, 10):
        write(tmp_path, f"{folders[0]}ahmed_{n}_small.stl", f"{folders[1]}boundary_{n}_mapped.vtp")
    with pytest.warns(UserWarning, match="raw.folders=null"):
        find(tmp_path, "raw.surface=boundary_1_mapped.vtp", "raw.geometry=ahmed_1_small.stl")
    with pytest.raises(dp.DataError, match=r"raw\.folders=null") as refusal:
        find(tmp_path, preset="ahmedml")
    cases = find(tmp_path, *shlex.split(str(refusal.value).split("`")[1]), preset="ahmedml")
    assert list(cases) == ["1", "2", "10"]
    assert cases["10"].files("geometry")[0].name == "ahmed_10_small.stl"


def test_a_setting_that_selects_nothing_says_so(tmp_path, caplog):
    write(tmp_path, "run_1/a.vtp", "run_1/a.csv")
    find(tmp_path)
    assert not caplog.text
    find(tmp_path, "raw.volume=flow.vtu", "forces.table=forces.csv", "raw.tables=a.csv")
    assert all(key in caplog.text for key in ("raw.volume", "forces.table", "raw.tables has no effect"))


def test_a_restarted_force_history_gives_its_end(tmp_path):
    write(tmp_path, "run_2/a.vtp")
    write(tmp_path, "run_2/forces/0/coefficient.dat", text="# Time\tCd\tCl\n1\t9\t9\n2\t5\t5\n")
    write(tmp_path, "run_2/forces/2/coefficient.dat", text="# Time\tCd\tCl\n2\t5\t5\n3\t1.52\t0.1\n")
    found = infos(tmp_path, "forces.table=forces/*/coefficient.dat")
    assert found["run_2"].solver_coefficients == {"cd": 1.52, "cl": 0.1}


def test_conditions_from_a_json_file_for_each_case(tmp_path):
    write(tmp_path, "run_1/a.vtp", "run_2/a.vtp")
    write(tmp_path, "run_1/run_1.json", text='{"flow": {"U": [30, 1, 0], "rho": 1.2}}')
    write(tmp_path, "run_2.json", text='{"U": [40, 0, 0], "flow": {"rho": 1.1}}')
    found = infos(tmp_path, "raw.tables={case}.json", "raw.conditions={inlet_velocity: U, air_density: flow.rho}")
    assert found["run_1"].conditions == {"inlet_velocity": [30, 1, 0], "air_density": [1.2]}
    assert found["run_2"].conditions == {"inlet_velocity": [40, 0, 0], "air_density": [1.1]}


def test_drivaernets_tables(tmp_path):
    write(tmp_path, "PressureVTK/E/DrivAer_E_S_075.vtk", "PressureVTK/F/F_D_075.vtk")
    write(tmp_path, "areas.csv", text="Car Design,Frontal Area (m²)\nDrivAer_F_D_075,2.5\nE_S_075,2.25\n")
    write(tmp_path, "drag.csv", text="ID,Drag_Value\nF_D_075,0.25\nE_S_075,0.3\n")
    overrides = ["raw.tables=areas.csv", "forces.area=Frontal Area (m²)", "forces.table=drag.csv"]
    found = infos(tmp_path, *overrides, preset="drivaernet").values()
    assert [(info.force_reference["area"], info.solver_coefficients, info.provenance) for info in found] == [
        (2.25, {"cd": 0.3}, {}),
        (2.5, {"cd": 0.25}, {}),
    ]
