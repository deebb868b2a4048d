"""One OpenFOAM solution, as its case folder and as each export, against the solver's own forces."""

import shutil

import numpy as np
import pytest
import pyvista as pv
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.ingest.formats.vtk.ensight import check_ensight
from domino_pipe.ingest.formats.vtk.files import read_mesh_file
from domino_pipe.store.groups import open_stored_case
from tests.helpers import FIXTURES, command
from tests.raw_files import coefficients

SOLVED = FIXTURES / "openfoam"
FORMS = {
    "case folder": ("cube", "*.vtp", ["processor*"]),
    "decomposed": ("cube", "*.vtp", []),
    "EnSight": ("exports/EnSight", "*.case", []),
    "EnSight as text": ("exports/EnSight-text", "*.case", []),
    "VTM": ("exports/VTK", "*.vtm", []),
    "CGNS": ("exports/CGNS", "*.cgns", []),
}


@pytest.fixture(params=FORMS)
def raw(request, tmp_path):
    source, pattern, left_out = FORMS[request.param]
    folder = shutil.copytree(SOLVED / source, tmp_path / "raw/cube", ignore=shutil.ignore_patterns(*left_out))
    if request.param == "decomposed":
        shutil.rmtree(folder / "60")
    return {
        "raw": {"surface": pattern, "volume": pattern, "conditions": {"inlet_velocity": 20}, "patches": ["bod*"]},
        "forces": {"area": 0.4},
    }


def test_the_body_alone_gives_the_solvers_coefficients(raw, tmp_path):
    dp.prepare(tmp_path / "raw", tmp_path / "store", raw)
    case = open_stored_case(tmp_path / "store/cube.zarr")
    header, values = (SOLVED / "coefficient.dat").read_text().splitlines()
    solver, found = dict(zip(header[1:].split(), map(float, values.split()), strict=True)), coefficients(case)
    assert [found[name] for name in ("cd", "cl", "c_pitch")] == pytest.approx(
        [solver[name] for name in ("Cd", "Cl", "CmPitch")], abs=3e-4
    )
    assert (case.rows("surface"), case.rows("volume"), case.info.surface_patches) == (24, 304, ["body"])
    assert np.median(case.arrays["volume_fields"][:][:, 0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("patches", [None, ["bdy"]])
def test_the_body_must_be_named_among_several_patches(raw, tmp_path, patches):
    raw["raw"]["patches"] = patches
    with pytest.raises(dp.DataError, match=r"raw\.patches, from: .*ground"):
        dp.prepare(tmp_path / "raw", tmp_path / "store", raw)


def test_inspect_guesses_a_config_that_reads_it(raw, tmp_path):
    output = command("inspect", tmp_path / "raw")
    assert 'patches: ["body"]' in output and 'wall_shear: "wallShearStress"' in output
    assert "the highest Cp is 0." in output and "usable" not in output  # its front has only four cells


def test_a_solution_that_changed_is_not_kept_stale(raw, tmp_path):
    dp.prepare(tmp_path / "raw", tmp_path / "store", raw)
    names = ("60/p", "processor0/60/p", "data/00000060/p", "cube_60/boundary/body.vtp", "cube.cgns")
    path = next(path for name in names if (path := tmp_path / "raw/cube" / name).exists())
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(dp.DataError, match=f"{path.name} changed"):
        dp.prepare(tmp_path / "raw", tmp_path / "store", raw)


@pytest.mark.parametrize("raw", ["decomposed"], indirect=True)
@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ({"30": "0", "processor0": "old0", "processor1": "old1"}, "no solution"),
        ({"processor0": "processors2", "processor1": "old"}, "collated.*reconstructPar"),
        ({"processor1/60": "processor1/30"}, "processor1: it lacks the latest time, 60"),
    ],
)
def test_an_earlier_time_never_stands_in_for_the_solution(raw, tmp_path, moves, message):
    for old, new in moves.items():
        (tmp_path / "raw/cube" / old).rename(tmp_path / "raw/cube" / new)
    with pytest.raises(dp.DataError, match=message):
        dp.prepare(tmp_path / "raw", tmp_path / "store", raw)


@pytest.mark.parametrize(
    "name", ["cube", "exports/EnSight/cube.case", "exports/CGNS/cube.cgns", "exports/VTK/cube_60/internal.vtu"]
)
def test_only_the_arrays_asked_for_are_read(name):
    file = read_mesh_file(SOLVED / name, ["p"])
    assert {array for block in file.blocks for array in block.mesh.cell_data} == {"p"}
    assert any(array.startswith("wallShearStress") for array in file.unread)


def test_a_collection_is_read_at_its_latest_time(tmp_path):
    mesh = pv.Sphere()
    for time in range(3):
        mesh.cell_data["p"] = np.full(mesh.n_cells, float(time))
        mesh.save(tmp_path / f"{time}.vtp")
    sets = "".join(f'<DataSet timestep="{time}" file="{time}.vtp"/>' for time in range(3))
    (tmp_path / "all.pvd").write_text(f'<VTKFile type="Collection"><Collection>{sets}</Collection></VTKFile>')
    assert set(read_mesh_file(tmp_path / "all.pvd", ["p"]).blocks[0].mesh["p"]) == {2}


def test_an_ensight_series_is_read_at_its_latest_time(ensight):
    shutil.copytree(ensight / "data/00000060", ensight / "data/00000030")
    shutil.copy(ensight / "data/00000030/U", ensight / "data/00000030/wallShearStress")
    head = (ensight / "cube.case").read_text().partition("number of steps")[0]
    (ensight / "all.case").write_text(f"{head}number of steps: 2\nfilename numbers: 30 60\ntime values: 30 60\n")
    found, expected = (read_mesh_file(ensight / name, None).blocks[1].mesh for name in ("all.case", "cube.case"))
    np.testing.assert_array_equal(found["wallShearStress"], expected["wallShearStress"])


@pytest.fixture(params=["EnSight", "EnSight-text"])
def ensight(request, tmp_path):
    return shutil.copytree(SOLVED / "exports" / request.param, tmp_path / "export")


@pytest.mark.parametrize("name", ["cube.case", "data/constant/geometry", "data/00000060/U"])
def test_no_cut_in_an_ensight_file_crashes_vtk_or_changes_a_value(ensight, name):
    def body_and_flow():
        blocks = read_mesh_file(ensight / "cube.case", ["U"]).blocks[:2]
        return [np.asarray(block.mesh.cell_data.get("U")).tolist() for block in blocks]

    content, whole, refused = (ensight / name).read_bytes(), body_and_flow(), 0
    for length in np.linspace(0, len(content) - 1, 60, dtype=int):
        (ensight / name).write_bytes(content[:length])
        try:
            assert all(found in (expected, None) for found, expected in zip(body_and_flow(), whole, strict=True))
        except dp.DataError:
            refused += 1
    assert refused > 45


@given(
    st.sampled_from(["cube.case", "data/constant/geometry", "data/00000060/p"]), st.floats(0, 1), st.binary(max_size=8)
)
def test_fuzzed_ensight_files_pass_the_check_or_are_refused(ensight, name, place, noise):
    content = (ensight / name).read_bytes()
    start = int(place**3 * len(content))
    (ensight / name).write_bytes(content[:start] + noise + content[start + 4 :])
    try:
        check_ensight(ensight / "cube.case")
    except dp.DataError as error:
        assert str(ensight) in str(error)
    (ensight / name).write_bytes(content)
