"""What other tools read is read, and a file is called corrupt only if damage was found."""

import base64
import gzip
import zlib

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.config.schema import RawConfig
from domino_pipe.ingest.formats.registry import read_source, readers_for
from domino_pipe.ingest.formats.vtk import xml as vtk_xml
from domino_pipe.ingest.parts import read_triangles
from domino_pipe.ingest.source import Request
from tests.helpers import examples
from tests.ingest.formats.cubes import CD, cube, prepared, write_ensight
from tests.raw_files import ascii_stl, coefficients

EXAMPLES = examples(25)
BOX = cube(0).triangulate()
CORNERS = BOX.points[BOX.regular_faces]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "raw/run_1").mkdir(parents=True)
    return tmp_path / "raw/run_1"


def corners_in(path, **raw):
    found = read_triangles(path, RawConfig(**raw))
    return found.vertices[found.faces]


def random_obj(rng, solids):
    """Each solid (F, 3, 3) as a group or an object, in any of the format's spellings."""
    corner = rng.choice(["{0}", "{0}//", "{0}/", "{0}/1", "{0}//1", "{0}/1/1"])
    heading = rng.choice(["g {0}", "o {0}", "o {0}\ng {0}_mesh", "g all {0}", "o x{0}\ng {0}", "\tg  {0} # a note"])
    extras = ["usemtl Car paint", "mtllib no such.mtl", "s off", "vt 0 0", "vn 0 0 1", "# v 1 2 3", "", "l 1 2"]
    lines, count, is_relative = [], 0, rng.random() < 0.5
    for name, corners in solids.items():
        points = [f"v {x} {y} {z}{rng.choice(['', ' 1', ' 0.5 0.5 0.5'])}" for x, y, z in corners.reshape(-1, 3)]
        lines += ["g default", *points, heading.format(name), *rng.choice(extras, 3)]
        numbers = np.arange(len(points)) + (-len(points) if is_relative else count + 1)
        gap, end = rng.choice([" ", "\t", " \\\n"]), rng.choice(["", " ", " # a face"])
        lines += [f"f {gap.join(map(corner.format, face))}{end}" for face in numbers.reshape(-1, 3)]
        count += len(points)
    return ("\n".join(lines) + rng.choice(["", "\n"])).replace("\n", rng.choice(["\n", "\r\n"])).encode()


def test_any_spelling_of_an_obj_gives_the_chosen_patches(tmp_path):
    solids = {"body": CORNERS, "ground": CORNERS[:2] * 5, "wheel": CORNERS[:5] + 2}
    with readers_for(1):
        for seed in range(EXAMPLES):
            rng = np.random.default_rng(seed)
            path, content = tmp_path / rng.choice(["a.obj", "a.OBJ", "a.obj.gz"]), random_obj(rng, solids)
            path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
            assert len(read_triangles(path, RawConfig()).patch_names) == 3
            found = read_triangles(path, RawConfig(patches=("body", "wheel")))
            assert [found.patch_names[number] for number in found.patch_ids] == ["body"] * 12 + ["wheel"] * 5
            np.testing.assert_array_equal(found.vertices[found.faces], np.concatenate([CORNERS, solids["wheel"]]))


def test_an_objs_object_chooses_all_its_groups_and_polygons_are_cut_up(tmp_path):
    square = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
    (tmp_path / "a.obj").write_text(f"{square}o car\ng a\nf 1 2 3 4\ng b\nf 1 2 3\no road\nf 1 3 4\n")
    assert read_triangles(tmp_path / "a.obj", RawConfig()).patch_names == ("a", "b", "road")
    assert [len(corners_in(tmp_path / "a.obj", patches=name)) for name in ("car", "a", "road")] == [3, 2, 1]


def binary_stl(count):
    records = b"".join(bytes(12) + face.astype("<f4").tobytes() + bytes(2) for face in CORNERS)
    return b"solid".ljust(80) + count.to_bytes(4, "little") + records


TEXT_STL = ascii_stl({"body": CORNERS})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.stl", binary_stl(0)),
        ("a.stl", binary_stl(1)),
        ("a.stl.gz", gzip.compress(binary_stl(12))),
        ("a.stl", TEXT_STL + bytes(100)),
        ("a.stl", b"# made by a script\n" + TEXT_STL + b"\n# end\n"),
    ],
    ids=["count of zero", "low count", "gzip", "padding", "comments"],
)
def test_a_sound_stl_is_read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    np.testing.assert_array_equal(corners_in(tmp_path / name), CORNERS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.stl", binary_stl(0)[:-7]),
        ("a.stl", binary_stl(12)[:-50]),
        ("a.stl", TEXT_STL + b"\nsol"),
        ("a.stl.gz", gzip.compress(binary_stl(12))[:-20]),
        ("a.stl.gz", gzip.compress(binary_stl(12)[:-50])),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nv 1 2"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n"),
    ],
    ids=range(8),
)
def test_a_cut_shape_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dp.DataError, match=f"{tmp_path / name}: .*(truncated|out of range)"):
        corners_in(tmp_path / name)


@pytest.mark.parametrize("binary", [False, True])
def test_a_ply_is_read_unless_it_is_cut(tmp_path, binary):
    BOX.save(tmp_path / "a.ply", binary=binary)
    np.testing.assert_array_equal(corners_in(tmp_path / "a.ply"), CORNERS)
    (tmp_path / "a.ply").write_bytes((tmp_path / "a.ply").read_bytes()[:-4])
    with pytest.raises(dp.DataError, match=r"a\.ply: .*truncated"):
        corners_in(tmp_path / "a.ply")


def write_vtu(path, count, encode, types="UInt8", root="", **spoilt):
    """A row of hexahedra, whose `p` counts them. `encode` turns an array's bytes into its text."""
    grid = pv.ImageData(dimensions=(count + 1, 2, 2)).cast_to_unstructured_grid()

    def array(name, kind, values, width=1):
        text = spoilt.get(name) or encode(np.ascontiguousarray(values, kind.lower()).tobytes())
        return f'<DataArray type="{kind}" Name="{name}" NumberOfComponents="{width}" format="binary">{text}</DataArray>'

    path.write_text(
        f'<VTKFile type="UnstructuredGrid" version="0.1" byte_order="LittleEndian" {root}><UnstructuredGrid>'
        f'<Piece NumberOfPoints="{grid.n_points}" NumberOfCells="{count}">'
        f"<Points>{array('Points', 'Float64', grid.points, 3)}</Points><Cells>"
        f"{array('connectivity', 'Int32', grid.cell_connectivity)}"
        f"{array('offsets', 'Int32', 8 * np.arange(1, count + 1))}{array('types', types, grid.celltypes)}"
        f"</Cells><CellData>{array('p', 'Float32', np.arange(count))}</CellData></Piece></UnstructuredGrid></VTKFile>"
    )
    return path


def in_base64(*pieces):
    return b"".join(map(base64.b64encode, pieces)).decode()


def compressed(data, blocks=1):
    block = zlib.compress(data)
    return in_base64(np.array([blocks, len(data), 0, *[len(block)] * blocks], "<u4").tobytes(), block * blocks)


@pytest.mark.parametrize("count", [3, 4, 5])
@pytest.mark.parametrize(("word", "types"), [("UInt32", "UInt8"), ("UInt64", "Int64"), ("UInt32", "UInt64")])
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_vtu_is_streamed_whatever_its_header_and_its_cell_types(tmp_path, count, word, types, is_apart):
    def encode(data):
        header = np.array(len(data), word.lower()).tobytes()
        return in_base64(header, data) if is_apart else in_base64(header + data)

    path = write_vtu(tmp_path / "a.vtu", count, encode, types, f'header_type="{word}"')
    (block,) = vtk_xml.read([path], Request({"volume": ["p"]})).blocks
    assert block.arrays["p"][:].tolist() == list(range(count))
    assert block.centers[:].tolist() == [[place + 0.5, 0.5, 0.5] for place in range(count)]


@pytest.mark.parametrize("name", ["p", "connectivity", "Points"])
@pytest.mark.parametrize(("block_bytes", "blocks"), [(20 << 20, 1), (1 << 20, 1000)])
def test_an_array_that_expands_beyond_its_mesh_is_refused_unread(tmp_path, name, block_bytes, blocks):
    bomb = {name: compressed(bytes(block_bytes), blocks)}
    path = write_vtu(tmp_path / "a.vtu", 4, compressed, root='compressor="vtkZLibDataCompressor"', **bomb)
    with pytest.raises(dp.DataError, match=f"'{name}' would expand to {block_bytes * blocks:,} bytes"):
        read_source(path, Request({"volume": ["p"]}))


@pytest.mark.parametrize(
    ("name", "ending"),
    [("car.case", ""), ("car.case", "\nconstant per case: speed 1.0"), ("car.geo", ""), ("car.p", "")],
)
def test_an_ensight_file_needs_no_last_newline(folder, name, ending):
    write_ensight(folder / "car.case")
    (folder / name).write_text((folder / name).read_text().rstrip() + ending)
    assert coefficients(prepared(folder, surface="car.case"))["cd"] == pytest.approx(CD)


@pytest.mark.parametrize("patches", [None, "body"])
@pytest.mark.parametrize(
    ("name", "kind", "holder"),
    [("wall.vtm", "vtkMultiBlockDataSet", "Piece"), ("wall.vtpc", "vtkPartitionedDataSetCollection", "Partitions")],
)
def test_the_pieces_of_a_block_are_one_patch(folder, name, kind, holder, patches):
    for piece in (0, 1):
        cube().extract_cells(np.arange(24) % 2 == piece).save(folder / f"{piece}.vtu")
    pieces = "".join(f'<DataSet index="{piece}" file="{piece}.vtu"/>' for piece in (0, 1))
    (folder / name).write_text(
        f'<VTKFile type="{kind}" version="1.0"><{kind}><{holder} index="0" name="body">{pieces}<DataSet index="2"/>'
        f"</{holder}></{kind}></VTKFile>"
    )
    case = prepared(folder, surface=name, patches=patches)
    assert (coefficients(case)["cd"], case.info.surface_patches) == (pytest.approx(CD), ["body"])


def test_a_gzipped_surface_is_read(folder):
    cube().save(folder / "a.vtp")
    (folder / "wall.vtp.gz").write_bytes(gzip.compress((folder / "a.vtp").read_bytes()))
    assert coefficients(prepared(folder, surface="wall.vtp.gz"))["cd"] == pytest.approx(CD)


def test_what_vtk_cannot_read_is_not_called_corrupt(tmp_path):
    rows = "".join(f"{x} {y} 0 1e-290\n" for x, y in ((0, 0), (1, 0), (0, 1)))
    zone = "ZONE NODES= 3, ELEMENTS= 1, DATAPACKING=POINT, ZONETYPE=FETRIANGLE"
    (tmp_path / "a.dat").write_text(f'VARIABLES = "x","y","z","u"\n{zone}\n{rows}1 2 3\n')
    with pytest.raises(dp.DataError, match=r"VTK cannot read it .*1E-290.*another format") as refusal:
        read_source(tmp_path / "a.dat", Request({"surface": ["u"]}))
    assert "corrupt" not in str(refusal.value).partition("a.dat")[2]
