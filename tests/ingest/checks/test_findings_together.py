"""The angle of the stream, halves and missing cells, on bodies known by hand. No finding hides another."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cases.forces import force_reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.for_a_run import as_in_a_run
from domino_pipe.ingest.checks.physics import findings_of
from tests.ingest.checks.test_physics import cube, prepared
from tests.shapes import write_cases


def along(degrees):
    return np.array([np.cos(np.radians(degrees)), 0, np.sin(np.radians(degrees))])


def plank(drag=0.05, lift=0.5):
    """On its plan's area of 1, its pressure gives these coefficients along x and z, and its friction 0.01 along x."""
    mesh = pv.Box(bounds=(-0.5, 0.5, -0.5, 0.5, -0.05, 0.05), level=5)
    x, _, z = mesh.cell_centers().points.T
    mesh.cell_data["p"] = np.select([x < -0.499, x > 0.499, z > 0.0499], [0.5, 0.5 - 5 * drag, -lift / 2], 0)
    mesh.cell_data["wallShearStress"] = np.tile([-0.005 / 2.4, 0, 0], (mesh.n_cells, 1))
    return mesh


def flow(degrees, start=-1.5):
    """From x = `start`, with a downwash of 6 degrees behind the body."""
    points = np.random.default_rng(0).uniform((start, -1, -1), (4, 1, 1), (1500, 3))
    points = points[np.abs(points).max(axis=1) > 0.55]
    mesh = pv.PolyData(points).cast_to_unstructured_grid()
    mesh["U"], mesh["p"] = np.where(points[:, :1] > 0.5, along(degrees - 6), along(degrees)), np.zeros(len(points))
    return mesh


def test_the_angle_is_judged_ahead_of_the_body_and_never_in_its_wake(tmp_path):
    output = prepared(tmp_path / "bare", {"wall.vtp": plank(), "flow.vtu": flow(2.5)}, status=1)
    assert "2.5 degrees off" in output and "raw.accept=[flow_direction]" in output
    assert "degrees" not in prepared(tmp_path / "sound", {"wall.vtp": plank(), "flow.vtu": flow(0)})
    assert "degrees" not in prepared(tmp_path / "wake", {"wall.vtp": plank(), "flow.vtu": flow(0, start=1)})


@pytest.mark.parametrize(("degrees", "more_drag", "status"), [(1, 0, 1), (0, 0.01, 0)])
def test_a_table_that_a_turn_explains_proves_the_direction_wrong(tmp_path, degrees, more_drag, status):
    (tmp_path / "raw/run_1").mkdir(parents=True)
    force = np.array([0.06 + more_drag, 0, 0.5])
    (tmp_path / "raw/run_1/f.csv").write_text(f"cd,cl\n{force @ along(degrees)},{force @ along(degrees + 90)}\n")
    output = prepared(tmp_path, {"wall.vtp": plank()}, "forces.table=f.csv", "forces.area=1", status=status)
    assert ("along [0.9998, 0.0, 0.0175], 1.0 degrees" in output) == bool(status)


def test_a_warning_about_the_direction_does_not_excuse_a_negative_drag(tmp_path):
    wall = plank(drag=-0.1)
    wall["p"] = wall["p"] * 0.4 + 0.5 * (wall.cell_centers().points[:, 2] < -0.0499)  # it stagnates underneath
    output = prepared(tmp_path, {"wall.vtp": wall}, "raw.wall_shear=null", status=1)
    assert "raw.accept=[negative_drag]" in output and "raw.accept=[flow_direction]" not in output


def half(mesh):
    return mesh.remove_cells(mesh.cell_centers().points[:, 1] < 0)


def test_an_accepted_finding_hides_no_other(tmp_path):
    twice = half(cube()).append_polydata(half(cube()))
    output = prepared(tmp_path / "twice", {"wall.vtp": twice}, "raw.accept=[doubled_surface]", status=1)
    assert "raw.accept=[undeclared_half]" in output
    holed = half(cube())
    holed = holed.remove_cells(np.linalg.norm(holed.cell_centers().points - (0.5, 0.25, 0), axis=1) < 0.1)
    output = prepared(tmp_path / "holed", {"wall.vtp": holed}, "raw.accept=[undeclared_half]", status=1)
    assert "raw.accept=[open_surface]" in output
    wall = cube()
    wall["wallShearStress"] *= -1
    words = ("raw.normals=inward", "raw.accept=[inward_normals]")
    assert "raw.accept=[reversed_shear]" in prepared(tmp_path / "turned", {"wall.vtp": wall}, *words, status=1)


def test_a_half_wing_whose_root_is_little_of_its_outline_is_named_as_a_half(tmp_path):
    wall, shape = half(plank()), pv.Box(bounds=(-0.5, 0.5, -0.05, 0.5, -0.05, 0.05), level=10).triangulate()
    for mesh in (wall, shape):
        mesh.points[:, 0] += 2 * mesh.points[:, 1]
    output = prepared(tmp_path, {"wall.vtp": wall, "wing.stl": shape}, status=1)
    assert "raw.half_model=y" in output and "raw.accept=[undeclared_half]" in output


@pytest.mark.filterwarnings("ignore:.*records no flow conditions")
@pytest.mark.parametrize(
    ("is_kept", "shrunk", "refused", "has_forces"),
    [
        (lambda x, y, z: z > -0.499, 1, [], True),
        (lambda x, y, z: z > -1, 0.93, [], True),
        (lambda x, y, z: np.random.default_rng(0).random(len(x)) < 0.88, 1, [], False),
        (lambda x, y, z: (x > -0.499) | (np.hypot(y, z) > 0.19), 1, ["open_surface"], True),
    ],
    ids=["on the ground", "coarse", "thinned", "holed"],
)
def test_a_curated_surface_gives_forces_only_if_it_closes(tmp_path, is_kept, shrunk, refused, has_forces):
    mesh = cube(11).triangulate().compute_normals(auto_orient_normals=True).compute_cell_sizes()
    centers = mesh.cell_centers().points
    fields = np.column_stack([mesh["p"], mesh["wallShearStress"]])
    surface = {"mesh_centers": centers, "normals": mesh.cell_data["Normals"], "areas": shrunk * mesh["Area"]}
    arrays = {f"surface_{name}": rows[is_kept(*centers.T)] for name, rows in (surface | {"fields": fields}).items()}
    arrays |= {"stl_coordinates": mesh.points, "stl_faces": mesh.regular_faces.ravel()}
    cases = CaseCollection(write_cases(tmp_path / "cases", a=arrays), dp.DataConfig(accept=["undeclared_scaling"]))
    (stored,) = cases.as_stored()
    found = findings_of(stored, ForcesConfig())
    assert [finding.name for finding in found if finding.is_refused] == refused
    assert any("no true forces" in finding.text for finding in found) != has_forces
    in_a_run = as_in_a_run(stored, cases.member("a").cache, force_reference(ForcesConfig()))
    assert bool(in_a_run.info.loads) == has_forces
