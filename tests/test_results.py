"""`evaluate`, `predict`, `Predictor`, the report and `inspect`."""

import csv
import re
import shutil

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.results.trained import TrainedModel
from tests.helpers import DEMO_DATA, TINY, command, metrics_of
from tests.raw_files import AREA, SPEED, Run
from tests.shapes import curated_case, joined, sphere, write_cases

STL = DEMO_DATA / "run_1/ahmed_1.stl"


@pytest.fixture(scope="module")
def scores(trained, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    command("evaluate", trained, store, "--out", folder, "--split", "all", "--export")
    return folder


@pytest.fixture(scope="module")
def drag(trained):
    predictor = dp.Predictor(trained, "cpu")
    return lambda mesh: predictor(mesh.points, mesh.regular_faces, {"inlet_velocity": SPEED}, parts="surface")["cd"]


def forces_on(surface, pressure, shear):
    """Force and moment over rho, by VTK's own areas and normals, for outward polygons."""
    sized = surface.compute_normals(consistent_normals=False).compute_cell_sizes()
    loads = (
        -(surface[pressure][:, None] * sized.cell_data["Normals"] + surface[shear]) * sized.cell_data["Area"][:, None]
    )
    return loads.sum(0), np.cross(surface.cell_centers().points, loads).sum(0)


def table_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_scores_follow_from_the_exported_fields(scores):
    metrics = metrics_of(scores)
    case, source = metrics["cases"]["run_1"], pv.read(DEMO_DATA / "run_1/boundary_1.vtp")
    surface, volume = pv.read(scores / "fields/run_1_surface.vtp"), pv.read(scores / "fields/run_1_volume.vtu")
    np.testing.assert_allclose(surface["pMean_true"], source["pMean"], rtol=1e-5)
    for cell in range(0, source.n_cells, 97):
        assert sorted(surface.get_cell(cell).points.tolist()) == sorted(source.get_cell(cell).points.tolist())
    assert volume.n_points == 3000
    for score, mesh, name in (
        ("surface_pressure", surface, "pMean"),
        ("wall_shear", surface, "wallShearStressMean"),
        ("velocity", volume, "UMean"),
        ("volume_pressure", volume, "pMean"),
    ):
        assert case[score] == pytest.approx(
            np.linalg.norm(mesh[f"{name}_error"]) / np.linalg.norm(mesh[f"{name}_true"]), rel=1e-4
        )
        assert metrics[score] == pytest.approx(
            np.mean([case[score] for case in metrics["cases"].values() if case[score] is not None])
        )
    areas = source.compute_cell_sizes()["Area"]
    assert case["surface_pressure_area_weighted"] ** 2 == pytest.approx(
        areas @ surface["pMean_error"] ** 2 / (areas @ source["pMean"] ** 2), rel=0.02
    )
    assert case["cd"] == pytest.approx(
        2 * forces_on(surface, "pMean_predicted", "wallShearStressMean_predicted")[0][0] / SPEED**2 / AREA, rel=5e-3
    )
    assert (
        case["cd_true"] == pytest.approx(case["cd_solver"], rel=1e-4)
        and case["drag_by_part"]["body"]["cd"] == case["cd"]
    )
    predicted, true = np.array([(case["cd"], case["cd_true"]) for case in metrics["cases"].values() if case["cd"]]).T
    assert metrics["cd_r2"] == pytest.approx(1 - ((predicted - true) ** 2).sum() / ((true - true.mean()) ** 2).sum())
    assert metrics["cd_rank_correlation"] == pytest.approx(
        np.corrcoef(predicted.argsort().argsort(), true.argsort().argsort())[0, 1]
    )
    assert metrics["cases"]["run_9"]["velocity"] is None and metrics["cases"]["run_10"]["cd_true"] is None


def test_evaluation_resumes_by_case_and_can_subsample(trained, store, scores, tmp_path, monkeypatch):
    evaluate, fields, seen = ["evaluate", trained, store, "--out", tmp_path, "--no-report"], TrainedModel.fields, []
    command(*evaluate, "--chunk-size", 777)
    first = metrics_of(tmp_path)
    assert first["cases"]["run_41"]["cd"] == pytest.approx(metrics_of(scores)["cases"]["run_41"]["cd"], rel=1e-6)
    (tmp_path / "cases/run_42.json").write_text("{torn")
    monkeypatch.setattr(
        TrainedModel,
        "fields",
        lambda self, sampler, view, *rest: seen.append(view.case.name) or fields(self, sampler, view, *rest),
    )
    command(*evaluate, "--chunk-size", 777)
    assert set(seen) == {"run_42"} and metrics_of(tmp_path) == first
    command(*evaluate, "--volume-points", 1000)
    assert first["velocity"] != metrics_of(tmp_path)["velocity"] == pytest.approx(first["velocity"], rel=0.15)


def test_surface_cells_beyond_the_box_still_count(train, mixed, tmp_path):
    for name, box in (("whole", "null"), ("cut", "[[0,-2,-2],[3,2,2]]")):
        train(name, "train.steps=1", f"data.volume_box={box}")
        command("evaluate", tmp_path / name, mixed, "--out", tmp_path / name, "--split", "all", "--no-report")
    whole, cut = (metrics_of(tmp_path / name)["cases"]["run_0"] for name in ("whole", "cut"))
    assert cut["cd_true"] == whole["cd_true"] and cut["trivial"]["wall_shear"] == pytest.approx(
        whole["trivial"]["wall_shear"]
    )


def test_the_report_is_self_contained_and_text_stays_text(scores, tmp_path):
    page = (scores / "report.html").read_text()
    assert page.count('src="data:image/png') == 8 and not re.search(r"https?://|<script|<link", page)
    folder = write_cases(tmp_path / "cases", **{"=1+<script>$x_$": curated_case(), "b": curated_case(1, volume=0)})
    command("train", folder, "--out", tmp_path / "run", *TINY, "train.steps=1")
    command("evaluate", tmp_path / "run", folder, "--out", tmp_path / "out", "--split", "all")
    assert "=1+&lt;script&gt;" in (page := (tmp_path / "out/report.html").read_text()) and "<script" not in page
    assert table_of(tmp_path / "out/cases.csv")[0]["case"] == "'=1+<script>$x_$"


def test_predict_gives_physical_fields_and_their_forces(trained, scores, tmp_path, drag):
    output = command("predict", trained, STL, "--out", tmp_path, f"inlet_velocity={SPEED}")
    assert "Warning" not in output
    (row,), surface, volume = (
        table_of(tmp_path / "forces.csv"),
        pv.read(tmp_path / "ahmed_1_surface.vtp"),
        pv.read(tmp_path / "ahmed_1_volume.vtu"),
    )
    force, moment = forces_on(surface, "pMean", "wallShearStressMean")
    names = ("drag", "side_force", "lift", "roll_moment", "pitch_moment", "yaw_moment")
    assert [float(row[name]) for name in names] == pytest.approx([*force, *moment], abs=0.1)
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


def test_drag_changes_smoothly_as_a_shape_is_morphed(drag):
    widths = np.linspace(0.8, 0.95, 9)
    values = np.array([drag(pv.read(STL).scale((1, width, 1))) for width in widths])
    assert (np.diff(values) > 0).all()
    assert np.abs(values - np.polyval(np.polyfit(widths, values, 2), widths)).max() < 0.002 * values.mean()


def test_a_part_buried_in_the_body_adds_no_drag(drag):
    mesh = pv.read(STL)
    both = pv.PolyData.from_regular_faces(
        *joined((mesh.points, mesh.regular_faces), sphere(8, (0.06,) * 3, (-0.9, 0, 0.2)))
    )
    assert drag(both) == pytest.approx(drag(mesh), rel=0.01)


@pytest.mark.parametrize(
    ("scale", "speed", "message"),
    [(1000, 40, "other units .millimetres"), ((1, 1, 1.3), 40, "size in z"), (1, 90, "inlet_velocity is 90")],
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


@pytest.mark.parametrize(
    ("mode", "other", "files"),
    [("surface", "volume", ["ahmed_1_surface.vtp", "forces.csv"]), ("volume", "surface", ["ahmed_1_volume.vtu"])],
)
def test_a_model_of_one_part_gives_that_part(store, tmp_path, mode, other, files):
    command("train", store, "--out", tmp_path / "run", "--config", "demo", *TINY, "train.steps=2", f"data.mode={mode}")
    command("predict", tmp_path / "run", STL, "--out", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == files
    assert f"gives only: {mode}" in command(
        "predict", tmp_path / "run", STL, "--out", tmp_path / "out", "--only", other, status=1
    )
    command("evaluate", tmp_path / "run", store, "--out", tmp_path / "scores")
    assert (metrics_of(tmp_path / "scores")["cd_r2"] is None) == (mode == "volume")


def test_inspect_reads_raw_files_a_store_and_a_run(store, trained, tmp_path):
    for path in (DEMO_DATA, store):
        output = command("inspect", path, "--config", "demo")
        assert re.search(r"run_1 +4,320 +7,108 +3,000 +37.18 +0.4712 +0.4712", output) and "Warning" not in output
    assert "step 250" in command("inspect", trained)
    raw = Run(tmp_path).save()
    (tmp_path / "starter.yaml").write_text(command("inspect", raw.root).partition("\ncase ")[0])
    assert raw.prepare(config=load_config(tmp_path / "starter.yaml")).info.conditions == {"inlet_velocity": [SPEED]}


def test_inspect_finds_outliers_and_unusable_cases(tmp_path):
    cases = {f"run_{seed}": curated_case(seed) for seed in range(6)}
    cases["run_2"]["surface_fields"][0, 0] = -500
    cases["run_4"]["volume_fields"][0, 0] = np.nan
    output = command("inspect", write_cases(tmp_path / "cases", **cases), status=1)
    assert "run_2: an outlier, with largest surface |p| 500" in output and "Unusable: run_4" in output
    assert [path.name for path in tmp_path.iterdir()] == ["cases"]


def test_the_demo_ends_by_naming_its_report(tmp_path):
    assert (
        command("demo", "--out", tmp_path, "train.steps=2", *TINY)
        .strip()
        .endswith(str(tmp_path / "evaluation/report.html"))
    )
    assert sum(path.stat().st_size for path in DEMO_DATA.rglob("*.*")) < 8e6
