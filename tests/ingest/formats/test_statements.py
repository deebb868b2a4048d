"""What a file states wins over the config and over any guess."""

import gzip
import json
import lzma

import numpy as np
import pytest
import pyvista as pv
import zarr

import domino_pipe as dp
from domino_pipe.ingest.formats.registry import read_contents, read_source
from domino_pipe.ingest.source import Patch, Request
from tests.helpers import FIXTURES
from tests.ingest.formats.cubes import CD, cube, prepared, write_ensight, write_openfoam
from tests.raw_files import coefficients

PASCALS = {"units": "1 -1 -2", "scale": 1.2}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "raw/run_1").mkdir(parents=True)
    return tmp_path / "raw/run_1"


def cd(case):
    return pytest.approx(coefficients(case)["cd"], rel=1e-5)


@pytest.mark.parametrize(
    ("written", "raw"),
    [
        ({}, {}),
        ({}, {"patches": "carGroup", "normals": "inward"}),
        ({"plate": True}, {"patches": "body"}),
        ({"body": "patch", "far": "wall"}, {"patches": "body"}),
        ({"scale": 400}, {"conditions": {"inlet_velocity": "0/U"}}),
        (PASCALS, {"pressure_units": "pascal", "conditions": {"inlet_velocity": 1, "air_density": 1.2}}),
        ({"units": "1 -1 -2"}, {"conditions": {"inlet_velocity": 1, "air_density": 1}}),
        ({"condition": "fixedGradient; gradient uniform 0"}, {}),
    ],
)
def test_an_openfoam_case_is_read_as_it_states(folder, written, raw):
    write_openfoam(folder, **written)
    case = prepared(folder, **raw)
    assert cd(case) == CD
    assert case.info.geometry["defects"]["rewound_triangles"] == 0


@pytest.mark.parametrize(
    ("written", "raw", "message"),
    [
        (PASCALS, {}, "'p' say pascal, but raw.pressure_units is kinematic"),
        ({}, {"pressure_units": "coefficient"}, "'p' say kinematic"),
        ({}, {"wall_shear": "U"}, "'U' are velocity"),
        ({}, {"normals": "outward"}, "winds faces inward"),
        ({}, {"patches": "*"}, r"far \(patch\), which the file says is no wall"),
        ({"far": "wedge"}, {}, "axisymmetric"),
        ({"condition": "fixedGradient; gradient uniform 0.2"}, {}, "'body' is fixedGradient and stores no values"),
    ],
)
def test_what_contradicts_an_openfoam_case_is_refused(folder, written, raw, message):
    write_openfoam(folder, **written)
    with pytest.raises(dp.DataError, match=message):
        prepared(folder, **raw)


def test_compressed_openfoam_files_state_the_same(folder):
    write_openfoam(folder, **PASCALS)
    for path in [*folder.glob("100/*"), folder / "constant/polyMesh/boundary"]:
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    found = read_contents(folder)
    assert found.units == {"p": "pascal", "U": "velocity"}
    assert found.patches == {"body": Patch("wall", ("wall", "carGroup")), "far": Patch("patch")}


def test_the_contents_of_a_solved_case():
    found = read_contents(FIXTURES / "openfoam/cube")
    assert found.arrays["surface"] == {"p": 1, "U": 3, "wallShearStress": 3}
    assert found.units == {"p": "kinematic", "U": "velocity", "wallShearStress": "kinematic"}
    assert [name for name, patch in found.patches.items() if patch.type == "wall"] == ["body", "ground"]
    assert found.inflow == {"60/U, patch inlet": (20, 0, 0)}


@pytest.mark.parametrize("name", ["all.pvd", "all.vtp.series"])
def test_the_latest_time_of_a_series_is_read_wherever_it_is_listed(folder, name):
    times = {"b": 9, "a": 10, "c": 2}
    for stem, time in times.items():
        mesh = cube()
        mesh["p"] *= time / 10
        mesh.save(folder / f"{stem}.vtp")
        (folder / f"{stem}.pvtp").write_text(
            '<VTKFile type="PPolyData"><PPolyData><PCellData><PDataArray type="Float64" Name="p"/></PCellData><PPoints>'
            f'<PDataArray type="Float32" NumberOfComponents="3"/></PPoints><Piece Source="{stem}.vtp"/></PPolyData>'
            "</VTKFile>"
        )
    sets = "".join(f'<DataSet timestep="{time}" file="{stem}.pvtp"/>' for stem, time in times.items())
    (folder / "all.pvd").write_text(f'<VTKFile type="Collection"><Collection>{sets}</Collection></VTKFile>')
    files = [{"name": f"{stem}.vtp", "time": time} for stem, time in times.items()]
    (folder / "all.vtp.series").write_text(json.dumps({"files": files}))
    assert cd(prepared(folder, surface=name)) == CD


@pytest.mark.parametrize(
    ("name", "on", "marked", "suffix"),
    [
        ("vtkGhostLevels", "cell", 1, "vtp"),
        ("vtkGhostLevels", "cell", 2, "vtk"),
        ("vtkValidPointMask", "point", 0, "vtp"),
    ],
)
def test_marked_surface_cells_do_not_count(folder, name, on, marked, suffix):
    both = cube().append_polydata(cube().translate((0.01, 0, 0)))
    count = getattr(both, f"n_{on}s")
    getattr(both, f"{on}_data")[name] = np.repeat([not marked, marked], count // 2).astype(np.uint8)
    both.save(folder / f"wall.{suffix}")
    assert cd(prepared(folder, surface="wall.*")) == CD


@pytest.mark.parametrize("suffix", ["vti", "vts", "vtu"])
@pytest.mark.parametrize(("on", "name", "marked"), [("cell", "vtkGhostType", 32), ("point", "vtkValidPointMask", 0)])
def test_blanked_volume_rows_do_not_count(folder, suffix, on, name, marked):
    grid = pv.ImageData(dimensions=(3, 3, 3))
    grid = {"vti": grid, "vts": grid.cast_to_structured_grid(), "vtu": grid.cast_to_unstructured_grid()}[suffix]
    data, rows = getattr(grid, f"{on}_data"), np.arange(getattr(grid, f"n_{on}s"))
    data["p"], data[name] = rows * 1.0, np.where(rows == 3, marked, not marked).astype(np.uint8)
    grid.save(folder / f"flow.{suffix}")
    (block,) = read_source(folder / f"flow.{suffix}", Request({"volume": ["p"]})).blocks
    kept = block.arrays["p"][:] if block.valid is None else block.arrays["p"][:][block.valid]
    assert kept.ravel().tolist() == np.delete(rows, 3).tolist()


def test_fluents_suffix_for_ensight_is_read(folder):
    write_ensight(folder / "car.encas")
    assert cd(prepared(folder, surface="car.encas")) == CD


def test_a_surface_that_is_wound_inward_throughout_has_no_defect(folder):
    cube().flip_faces().save(folder / "wall.vtp")
    case = prepared(folder)
    assert (cd(case), case.info.geometry["defects"]["rewound_triangles"]) == (CD, 0)


def _plane_of_flow(path):
    plane = pv.Plane()
    plane["p"] = np.zeros(plane.n_cells)
    plane.save(path)


def _open_line(path):
    line = pv.Line()
    line.cell_data["p"] = [0.0]
    line.save(path)


def _mixed(path):
    pv.ImageData(dimensions=(2, 2, 2)).cast_to_unstructured_grid().merge(cube(), merge_points=False).save(path)


@pytest.mark.parametrize(
    ("role", "name", "write", "message"),
    [
        ("surface", "car.case", lambda path: write_ensight(path, ghosts=True), "ghost elements are not supported"),
        ("surface", "line.vtp", _open_line, "2D"),
        ("surface", "flow.vtp", _plane_of_flow, "2D"),
        ("surface", "all.vtu", _mixed, "mixes dimensions"),
        ("volume", "plane.vtp", lambda path: pv.Plane().save(path), "2D"),
        ("volume", "flow.vtu", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        ("geometry", "car.stl.xz", lambda path: path.write_bytes(lzma.compress(b"solid")), "Unpack it"),
        ("geometry", "edges.obj", lambda path: path.write_text("v 0 0 0\nv 1 0 0\nl 1 2\n"), "raw.geometry=null"),
    ],
)
def test_a_refusal_names_the_true_cause(folder, role, name, write, message):
    cube().save(folder / "wall.vtp")
    write(folder / name)
    with pytest.raises(dp.DataError, match=f"{name}.*{message}"):
        prepared(folder, **{"surface": "wall.vtp"} | {role: name})


def test_physicsnemos_mesh_layout_is_named(tmp_path):
    attributes = {"physicsnemo_mesh_type": "DomainMesh"}
    zarr.open_group(tmp_path / "cases/a.zarr", mode="w", attributes=attributes).create_group("global_data")
    with pytest.raises(dp.DataError, match="DomainMesh, which is raw data"):
        dp.DoMINODataset(tmp_path / "cases")[0]
