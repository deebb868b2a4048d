"""STEP, 3MF and GLB come in metres, with their parts' names."""

import io
import sys
import zipfile

import numpy as np
import pytest
import pyvista as pv
import trimesh

import domino_pipe as dp
from domino_pipe.config.schema import RawConfig
from domino_pipe.ingest.parts import read_triangles
from tests.helpers import FIXTURES, command, table_of
from tests.solids import box

CUBE = box((0, 0, 0), (1, 1, 1))


def parts_in(path):
    shape = read_triangles(path, RawConfig())
    faces = {name: shape.faces[shape.patch_ids == number] for number, name in enumerate(shape.patch_names)}
    return {name: trimesh.Trimesh(shape.vertices, own) for name, own in faces.items()}


def write_3mf(path, unit):
    """A cube named `hull`, and a copy of a smaller one, named `pod`, that is moved along x."""
    triangles = "".join('<triangle v1="{}" v2="{}" v3="{}"/>'.format(*face) for face in CUBE[1])
    objects = ""
    for number, (name, side) in enumerate({"hull": 100, "pod": 10}.items(), 1):
        vertices = "".join('<vertex x="{}" y="{}" z="{}"/>'.format(*point) for point in side * CUBE[0])
        mesh = f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>"
        objects += f'<object id="{number}" name="{name}" type="model">{mesh}</object>'
    build = '<item objectid="1"/><item objectid="2" transform="1 0 0 0 1 0 0 0 1 200 0 0"/>'
    with zipfile.ZipFile(path, "w") as archive:
        root = f'<model {unit} xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02">'
        archive.writestr("3D/3dmodel.model", f"{root}<resources>{objects}</resources><build>{build}</build></model>")
    return path


def glb():
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.Trimesh(*CUBE), node_name="hull")
    scene.add_geometry(trimesh.Trimesh(*CUBE), node_name="fin", transform=np.diag([0.1, 0.2, 0.3, 1]))
    return scene.export(io.BytesIO(), "glb")


def test_a_step_assembly_in_inches():
    parts = parts_in(FIXTURES / "cad/rig_inch.step")
    assert parts.keys() == {"hull", "pod"}
    assert parts["hull"].volume == pytest.approx(np.pi * 0.17**2, rel=0.003)
    np.testing.assert_allclose(parts["pod"].bounds, [(-0.56, -0.23, 0.16), (-0.44, 0.23, 0.28)], atol=3e-4)


@pytest.mark.parametrize(("unit", "metres"), [("", 1e-3), ('unit="inch"', 0.0254), ('unit="meter"', 1)])
def test_a_3mf_has_its_stated_unit(unit, metres, tmp_path):
    parts = parts_in(write_3mf(tmp_path / "rig.3MF", unit))
    np.testing.assert_allclose(parts["hull"].extents, 100 * metres, rtol=1e-6)
    np.testing.assert_allclose(parts["pod"].bounds[:, 0], np.multiply([200, 210], metres), rtol=1e-6)


def test_a_glb_has_its_nodes(tmp_path):
    (tmp_path / "rig.glb").write_bytes(glb())
    assert {name: part.volume for name, part in parts_in(tmp_path / "rig.glb").items()} == pytest.approx(
        {"hull": 1, "fin": 0.006}
    )


@pytest.mark.parametrize("suffix", ["step", "3mf", "glb"])
def test_a_truncated_file_is_refused(suffix, tmp_path):
    whole = {"step": FIXTURES / "cad/brick.step", "3mf": write_3mf(tmp_path / "whole.3mf", "")}
    (tmp_path / f"cut.{suffix}").write_bytes((whole[suffix].read_bytes() if suffix in whole else glb())[:-200])
    with pytest.raises(dp.DataError, match=f"cut.{suffix}: .*truncated"):
        parts_in(tmp_path / f"cut.{suffix}")


def test_without_opencascade_the_message_names_the_extra(monkeypatch):
    from domino_pipe.ingest.formats.cad import read_step

    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(dp.DataError, match=r'pip install "\.\[cad\]"'):
        read_step(FIXTURES / "cad/brick.step", None)


def test_a_step_file_and_a_fine_stl_give_one_drag(trained, tmp_path):
    """The brick's edges are rounded by 70 mm, so it is the hull of a ball at each of eight corners."""
    corners = box((-0.93, -0.12, 0.12), (-0.07, 0.12, 0.27))[0]
    ball = pv.Sphere(radius=0.07, theta_resolution=80, phi_resolution=41).points
    trimesh.convex.convex_hull((corners[:, None] + ball).reshape(-1, 3)).export(tmp_path / "fine.stl")
    shapes = FIXTURES / "cad/brick.step", tmp_path / "fine.stl"
    command("predict", trained, *shapes, "--out", tmp_path / "out", "--forces-only", "inlet_velocity=40")
    step, stl = table_of(tmp_path / "out/forces.csv")
    assert float(step["cd"]) == pytest.approx(float(stl["cd"]), abs=0.003)
    assert step["cd_patch_brick"] == step["cd"]
