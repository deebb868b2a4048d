"""`predict` and `Predictor`."""

import shutil

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from tests.helpers import DEMO_DATA, TINY, command, metrics_of, table_of, warnings_in
from tests.raw_files import AREA, SPEED
from tests.shapes import joined, sphere
from tests.truth import forces_on

STL = DEMO_DATA / "run_1/ahmed_1.stl"


def drag_by(run):
    predictor = dp.Predictor(run, "cpu")
    return lambda mesh: predictor(mesh.points, mesh.regular_faces, {"inlet_velocity": SPEED}, parts="surface")["cd"]


@pytest.fixture(scope="module")
def drag(trained):
    return drag_by(trained)


def test_predict_gives_physical_fields_and_their_forces(trained, scores, tmp_path, drag):
    output = command("predict", trained, STL, "--out", tmp_path, f"inlet_velocity={SPEED}")
    assert not warnings_in(output)
    (row,), surface, volume = (
        table_of(tmp_path / "forces.csv"),
        pv.read(tmp_path / "ahmed_1_surface.vtp"),
        pv.read(tmp_path / "ahmed_1_volume.vtu"),
    )
    force, moment = forces_on(surface, "pMean", "wallShearStressMean")
    names = ("drag", "side_force", "lift", "roll_moment", "pitch_moment", "yaw_moment")
    assert [float(row[name]) for name in names] == pytest.approx([*force, *moment], abs=0.1)
    assert [float(row[name]) for name in names[:3]] == pytest.approx(force, abs=1e-4)
    assert (
        float(row["cd"])
        == pytest.approx(2 * force[0] / SPEED**2 / AREA, rel=1e-4)
        == pytest.approx(drag(pv.read(STL)), rel=1e-4)
    )
    assert float(row["cd"]) == pytest.approx(metrics_of(scores)["cases"]["run_1"]["cd"], rel=0.05)
    assert np.median(volume["UMean"][:, 0]) == pytest.approx(SPEED, rel=0.1) and np.isfinite(volume["nutMean"]).all()
    assert volume.volume == pytest.approx(2.8 * 1.2 * 0.7 - pv.read(STL).volume, rel=0.01)


def test_predict_on_meshes_takes_the_path_of_evaluate(trained, scores, tmp_path):
    meshes = [DEMO_DATA / "run_1" / name for name in ("boundary_1.vtp", "volume_1.vtu")]
    command("predict", trained, *meshes, f"inlet_velocity={SPEED}", "--out", tmp_path, "--geometry", STL)
    for ours, theirs, name in (
        ("boundary_1_surface.vtp", "run_1_surface.vtp", "pMean"),
        ("volume_1_volume.vtu", "run_1_volume.vtu", "UMean"),
    ):
        np.testing.assert_allclose(
            pv.read(tmp_path / ours)[name], pv.read(scores / "fields" / theirs)[f"{name}_predicted"], atol=2e-3
        )
    assert "using the shape" in command("predict", trained, meshes[1], "--out", tmp_path)


@pytest.mark.parametrize(
    ("mesh", "scale", "shift"), [("boundary_1.vtp", 1, 0.3), ("boundary_1.vtp", 1000, 0), ("volume_1.vtu", 1000, 0)]
)
def test_a_mesh_with_another_shape_is_refused_as_prepare_refuses_it(trained, tmp_path, mesh, scale, shift):
    pv.read(STL).scale(scale).translate((0, shift, 0)).save(tmp_path / "other.stl")
    words = DEMO_DATA / "run_1" / mesh, "--out", tmp_path / "out", "--geometry", tmp_path / "other.stl"
    assert ("another origin" if shift else "in other units (millimetres") in command(
        "predict", trained, *words, status=1
    )
    assert not (tmp_path / "out").exists()


def test_a_mesh_of_a_small_region_gets_the_flow_at_its_cells(trained, tmp_path):
    wake = pv.ImageData(dimensions=(5, 5, 5), spacing=(0.01,) * 3, origin=(0.3, 0, 0.2)).cast_to_unstructured_grid()
    wake.save(tmp_path / "wake.vtu")
    command("predict", trained, tmp_path / "wake.vtu", f"inlet_velocity={SPEED}", "--out", tmp_path, "--geometry", STL)
    body, centers = pv.read(STL), wake.cell_centers().points
    flow = dp.Predictor(trained, "cpu")(body.points, body.regular_faces, [SPEED], points=centers, parts="volume")
    np.testing.assert_allclose(
        pv.read(tmp_path / "wake_volume.vtu").cell_data["UMean"], flow["volume"]["UMean"], atol=1e-3, equal_nan=False
    )


def test_drag_depends_on_the_shape_not_on_its_mesh(trained, drag):
    mesh = pv.read(STL)
    coarse = mesh.decimate(0.9, volume_preservation=True)
    assert coarse.n_cells < 500
    for other in (coarse, mesh.subdivide(2, "linear"), mesh.flip_faces()):
        assert drag(other) == pytest.approx(drag(mesh), rel=0.01)
    assert drag(mesh) == drag(mesh)
    chunked = dp.Predictor(trained, "cpu", chunk_size=1001)(
        mesh.points, mesh.regular_faces, [SPEED, 1.0], points=[(0.3, 0, 0.2), (-0.5, 0, 0.2), (9, 0, 0)]
    )
    assert chunked["cd"] == pytest.approx(drag(mesh), rel=1e-6) and chunked["surface"]["pMean"].shape == (mesh.n_cells,)
    assert np.isnan(chunked["volume"]["pMean"]).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("run", "widths"),
    [
        ("stencil_run", np.linspace(0.8, 0.95, 9)),
        # Cd ripples as a flat side crosses the cells of the flow's grid, so the sides move by a fifth of a cell.
        ("trained", np.linspace(0.87, 0.89, 6)),
    ],
)
def test_drag_changes_smoothly_as_a_shape_is_morphed(request, run, widths):
    drag = drag_by(request.getfixturevalue(run))
    values = np.array([drag(pv.read(STL).scale((1, width, 1))) for width in widths])
    assert (np.diff(values) > 0).all()
    assert np.abs(values - np.polyval(np.polyfit(widths, values, 2), widths)).max() < 0.002 * values.mean()


def test_a_component_buried_in_the_body_adds_no_drag(drag):
    mesh = pv.read(STL)
    both = pv.PolyData.from_regular_faces(
        *joined((mesh.points, mesh.regular_faces), sphere(8, (0.06,) * 3, (-0.9, 0, 0.2)))
    )
    assert drag(both) == pytest.approx(drag(mesh), rel=0.01)


@pytest.mark.parametrize(
    ("scale", "speed", "message"),
    [((1, 1, 1.3), 40, "size in z"), (1, 90, "inlet_velocity is 90")],
)
def test_what_lies_outside_the_training_set_is_warned_of(trained, scale, speed, message):
    mesh = pv.read(STL).scale(scale)
    with pytest.warns(UserWarning, match=message):
        assert dp.Predictor(trained)(mesh.points, mesh.regular_faces, {"inlet_velocity": speed}, parts="surface")[
            "warnings"
        ]


def test_bad_requests_are_refused_and_good_files_still_served(trained, tmp_path):
    assert "Did you mean 'inlet_velocity'" in command(
        "predict", trained, STL, "--out", tmp_path / "a", "inlet_velocty=3", status=1
    )
    assert not (tmp_path / "a").exists()
    shutil.copy(STL, tmp_path / "=cmd.stl")
    assert "absent.stl" in command(
        "predict",
        trained,
        tmp_path / "absent.stl",
        tmp_path / "=cmd.stl",
        "--out",
        tmp_path,
        "--only",
        "surface",
        status=1,
    )
    assert [row["case"] for row in table_of(tmp_path / "forces.csv")] == ["'=cmd"]


@pytest.mark.parametrize("key", ["raw", "speed", "data.seed"])
def test_an_override_that_a_run_does_not_allow_is_refused(trained, store, key):
    with pytest.raises(dp.ConfigError, match=f"{key}: a run fixes that"):
        dp.Predictor(trained, "cpu", overrides={key: 1})
    with pytest.raises(dp.ConfigError, match=f"{key}: a run fixes that"):
        dp.evaluate(trained, store, overrides={key: 1})


@pytest.mark.parametrize(
    ("mode", "other", "files"),
    [("surface", "volume", ["ahmed_1_surface.vtp", "forces.csv"]), ("volume", "surface", ["ahmed_1_volume.vtu"])],
)
def test_a_model_of_one_part_gives_that_part(store, tmp_path, mode, other, files):
    settings = f"data.mode={mode}", "split.train=[run_1]", "split.val=[run_41,run_42]"
    command("train", store, "--out", tmp_path / "run", "--config", "demo", *TINY, "train.steps=2", *settings)
    command("predict", tmp_path / "run", STL, "--out", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == files
    assert f"gives only: {mode}" in command(
        "predict", tmp_path / "run", STL, "--out", tmp_path / "out", "--only", other, status=1
    )
    command("evaluate", tmp_path / "run", store, "--out", tmp_path / "scores")
    assert (metrics_of(tmp_path / "scores")["cd_r2"] is None) == (mode == "volume")
