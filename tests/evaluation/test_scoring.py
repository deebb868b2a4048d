"""`evaluate`."""

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.inference.evaluator import Evaluator
from tests.helpers import DEMO_DATA, command, metrics_of
from tests.raw_files import AREA, SPEED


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
    # The solver's polygons are warped, so their area vectors come from their outlines, by Stokes's theorem.
    outlines = [surface.points[corners].astype(float) for corners in surface.irregular_faces]
    vectors = np.array([np.cross(own, np.roll(own, -1, axis=0)).sum(0) / 2 for own in outlines])
    pressure, shear = surface["pMean_predicted"], surface["wallShearStressMean_predicted"]
    drag = -pressure @ vectors[:, 0] - shear[:, 0] @ np.linalg.norm(vectors, axis=1)
    assert case["cd"] == pytest.approx(2 * drag / SPEED**2 / AREA, rel=1e-6)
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
    evaluate, chunks, seen = ["evaluate", trained, store, "--out", tmp_path, "--no-report"], Evaluator.chunks, []
    command(*evaluate, "--chunk-size", 777)
    first = metrics_of(tmp_path)
    assert first["cases"]["run_41"]["cd"] == pytest.approx(metrics_of(scores)["cases"]["run_41"]["cd"], rel=1e-6)
    (tmp_path / "cases/run_42.json").write_text("{torn")
    monkeypatch.setattr(
        Evaluator, "chunks", lambda self, *rest: seen.append(self.view.case.name) or chunks(self, *rest)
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
