"""One entry in the table of formats is enough for every command."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.ingest.formats.registry import READERS, read_contents
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA, command, table_of
from tests.raw_files import AREA, CD, SPEED, coefficients
from tests.shapes import egg

WALL = DEMO_DATA / "run_1/boundary_1.vtp"
READER = "tests.ingest.formats.npz_surface:read"


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, **arrays)


def save_wall(path):
    wall = pv.read(WALL).triangulate()
    save(path, points=wall.points, faces=wall.regular_faces, **wall.cell_data)


@pytest.mark.parametrize("names", [("run_1/wall.new", "run_2/wall.new"), ("walls/car_1.new", "walls/car_2.new")])
def test_the_starter_config_finds_a_new_format_and_prepare_reads_it(tmp_path, monkeypatch, names):
    raw, given = tmp_path / "raw", [f"raw.conditions.inlet_velocity={SPEED}", f"forces.area={AREA}"]
    for name in names:
        save_wall(raw / name)
    assert "holds no cases" in command("inspect", raw, *given, status=1)
    monkeypatch.setitem(READERS, ".new", READER)
    assert "All 2 case(s) are usable" in command("inspect", raw, "--write-config", tmp_path / "mine.yaml", *given)
    _, name = dp.prepare(raw, tmp_path / "store", load_config(tmp_path / "mine.yaml"))
    assert coefficients(open_stored_case(tmp_path / f"store/{name}.zarr"))["cd"] == pytest.approx(CD, rel=1e-4)


def test_a_folder_of_a_new_format_is_not_left_out_in_silence(tmp_path, monkeypatch):
    save_wall(tmp_path / "raw/baseline/wall.new")
    monkeypatch.setitem(READERS, ".new", READER)
    with pytest.raises(dp.DataError, match="left out baseline: no pattern matches its meshes"):
        dp.prepare(tmp_path / "raw", tmp_path / "store", "ahmed_rans")


def test_predict_reads_a_new_format_as_it_reads_a_vtp(egg_run, tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, ".new", READER)
    vertices, faces = egg(3)
    save(tmp_path / "ours.new", points=vertices, faces=faces)
    pv.PolyData.from_regular_faces(vertices, faces).save(tmp_path / "theirs.vtp")
    files = tmp_path / "ours.new", tmp_path / "theirs.vtp"
    command("predict", egg_run, *files, "--out", tmp_path / "out", "--only", "surface")
    ours, theirs = table_of(tmp_path / "out/forces.csv")
    assert (ours["case"], float(ours["cd"])) == ("ours", pytest.approx(float(theirs["cd"]), rel=1e-6))


def test_a_surface_in_segments_is_known_for_a_surface(tmp_path):
    content, segments = WALL.read_bytes(), [tmp_path / f"wall.vtp.0{number}.part" for number in range(2)]
    segments[0].write_bytes(content[:5000])
    segments[1].write_bytes(content[5000:])
    widths = {name: array.size // len(array) for name, array in pv.read(WALL).cell_data.items()}
    assert read_contents(*segments).arrays == {"surface": widths}
