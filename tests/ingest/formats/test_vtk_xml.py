"""Our reader of VTU and VTP files gives what VTK's gives, and a spoilt file gives an error or a whole reading."""

import contextlib
import itertools
import re
import shutil

import numpy as np
import pytest
import pyvista as pv
from hypothesis import given, settings
from hypothesis import strategies as st
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

import domino_pipe as dp
from domino_pipe.ingest.formats.vtk import xml as vtk_xml
from domino_pipe.ingest.formats.vtk.xml_arrays import NotStreamable
from domino_pipe.ingest.source import Request
from domino_pipe.store.external_shuffle import BLOCK_ROWS
from tests.ingest.formats.cubes import cube, prepared
from tests.raw_files import in_source_order

RAW = {
    "volume": "volume.vtu",
    "velocity": "U",
    "turbulent_viscosity": None,
    "accept": ["cells_inside", "far_pressure", "far_speed", "flow_direction"],
}
FORMS = ("inline", "appended base64", "appended raw")
CODECS = ("None", "ZLib", "LZ4", "LZMA")
FACES = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]


def air(shape=(4, 3, 3), polyhedra=False, dtype="f4", on_points=False, seed=0):
    rng = np.random.default_rng(seed)
    mesh = pv.StructuredGrid(*np.meshgrid(*(np.linspace(-2, 2, n + 1) for n in shape), indexing="ij"))
    mesh = mesh.cast_to_unstructured_grid()
    if polyhedra:  # among tetrahedra, wedges and hexahedra
        cells, types = [], []
        for corners, kind in zip(mesh.cells.reshape(-1, 9)[:, 1:], itertools.cycle((42, 10, 13, 12)), strict=False):
            own = {10: corners[[0, 1, 3, 4]], 13: corners[[0, 1, 3, 4, 5, 7]], 12: corners}.get(kind)
            own = [6, *np.insert(corners[FACES], 0, 4, axis=1).ravel()] if own is None else own
            cells += [len(own), *own]
            types.append(kind)
        mesh = pv.UnstructuredGrid(cells, types, mesh.points)
    mesh.points = (mesh.points + rng.normal(0, 0.01, mesh.points.shape)).astype(dtype)
    data, count = (mesh.point_data, mesh.n_points) if on_points else (mesh.cell_data, mesh.n_cells)
    data["unread"] = rng.integers(9, size=(count, 2))
    data["U"] = rng.normal([1, 0, 0], 0.1, (count, 3)).astype(dtype)
    mesh.cell_data["p"] = rng.normal(0, 0.1, mesh.n_cells).astype(dtype)
    return mesh


def save(mesh, path, form="inline", codec="ZLib", block=32768, is_wide=True, is_big_endian=False):
    writer = vtkXMLUnstructuredGridWriter(file_name=str(path), block_size=block, header_type=64 if is_wide else 32)
    writer.SetInputData(mesh)
    writer.SetDataModeToBinary() if form == "inline" else writer.SetDataModeToAppended()
    writer.SetEncodeAppendedData(form == "appended base64")
    getattr(writer, f"SetCompressorTypeTo{codec}")()
    writer.SetByteOrder(int(not is_big_endian))
    writer.SetIdType(64 if is_wide else 32)
    assert writer.Write()
    return path


def case_folder(folder):
    (folder / "raw/a").mkdir(parents=True)
    cube().save(folder / "raw/a/surface.vtp")
    return folder / "raw/a"


def stored(folder, **raw):
    shutil.rmtree(folder.parents[1] / "store", ignore_errors=True)
    return prepared(folder, **(RAW | {"surface": "surface.vtp", "geometry": None} | raw))


def not_streamable(*_):
    raise NotStreamable


@settings(max_examples=30)
@given(
    st.sampled_from(FORMS),
    st.sampled_from(CODECS),
    st.sampled_from((64, 104, 32768)),
    st.tuples(*[st.booleans()] * 5),
    st.sampled_from(("f4", "f8")),
)
def test_both_readers_give_one_store(tmp_path_factory, form, codec, block, choices, dtype):
    is_wide, is_big_endian, polyhedra, on_points, has_ghosts = choices
    folder, mesh = case_folder(tmp_path_factory.mktemp("both")), air((5, 3, 3), polyhedra, dtype, on_points)
    if has_ghosts:
        mesh.cell_data["vtkGhostType"] = (np.arange(mesh.n_cells) % 7 == 0).astype(np.uint8)
    assert vtk_xml.streams([save(mesh, folder / "volume.vtu", form, codec, block, is_wide, is_big_endian)])
    ours = stored(folder)
    assert ours.rows("volume") == (38 if has_ghosts else 45)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vtk_xml, "read", not_streamable)
        assert stored(folder).fingerprint == ours.fingerprint


@pytest.mark.parametrize(("form", "codec"), [("inline", "None"), ("appended raw", "LZ4")])
def test_a_volume_of_several_chunks_in_segments_keeps_every_row(tmp_path, form, codec):
    folder, mesh = case_folder(tmp_path), air((90, 80, 75))
    assert mesh.n_cells > BLOCK_ROWS
    content = save(mesh, tmp_path / "whole.vtu", form, codec).read_bytes()
    for number, (start, stop) in enumerate(itertools.pairwise([0, 1001, len(content) // 2 + 1, len(content)])):
        (folder / f"volume.vtu.{number:02}.part").write_bytes(content[start:stop])
    case = stored(folder)
    np.testing.assert_array_equal(in_source_order(case, "volume_fields"), np.c_[mesh["U"], mesh["p"]])
    centers = mesh.points[mesh.cell_connectivity.reshape(-1, 8)].mean(axis=1)
    np.testing.assert_allclose(in_source_order(case, "volume_mesh_centers"), centers, atol=1e-6)
    assert abs(np.corrcoef(case.arrays["volume_source_rows"][:], np.arange(mesh.n_cells))[0, 1]) < 0.01


def test_text_is_left_to_vtk(tmp_path):
    folder, mesh = case_folder(tmp_path), air()
    mesh.save(folder / "volume.vtu", binary=False)
    assert not vtk_xml.streams([folder / "volume.vtu"])
    np.testing.assert_allclose(in_source_order(stored(folder), "volume_fields")[:, 3], mesh["p"], atol=1e-6)


def spoilt(content, rng):
    place, choice = rng.integers(len(content)), rng.integers(5)
    if choice == 0:
        return content[:place] + bytes([rng.integers(256)]) + content[place + 1 :]
    if choice == 1:
        return content[:place] + content[place + rng.integers(1, 200) :]
    if choice == 2:
        return content[:place] + rng.bytes(rng.integers(1, 9)) + content[place:]
    pattern = (
        rb'(?<==")[^"]*' if choice == 3 else rb"(?s)(?<=>)\s*(_.{8}|[\w+/]{8})"
    )  # an attribute, or an array's header
    found = list(re.finditer(pattern, content))
    start, stop = found[rng.integers(len(found))].span()
    words = (b"0", b"-1", b"1", b"7", b"9" * 15, b"", b"Int8", b"Float64", b"UInt64", b"String", b"////////", b"raw")
    return content[:start] + words[rng.integers(len(words))] + content[stop:]


@pytest.mark.parametrize(("form", "codec"), list(itertools.product(FORMS, CODECS)))
def test_a_spoilt_file_is_refused_or_read_whole(tmp_path, form, codec, rounds=150):
    """Where a codec has a checksum, what is read is also right."""
    mesh, rng = air(polyhedra=True), np.random.default_rng(0)
    path = save(mesh, tmp_path / "a.vtu", form, codec, block=128)
    content, outcomes = path.read_bytes(), set()
    for _ in range(rounds):
        path.write_bytes(changed := spoilt(content, rng))
        outcome = "refused"
        with contextlib.suppress(dp.DataError, NotStreamable):
            for block in vtk_xml.read([path], Request({"volume": ["p", "U"]})).blocks:
                rows = {name: array[:] for name, array in block.arrays.items()}
                assert {len(own) for own in rows.values()} <= {len(block.centers[:])}
                is_same_type = changed.count(b"Float32") == content.count(b"Float32")
                if codec == "ZLib" and form == "inline" and "p" in rows and is_same_type:
                    np.testing.assert_array_equal(rows["p"], mesh["p"])
            outcome = "read"
        outcomes.add(outcome)
    assert outcomes == {"read", "refused"}
