"""The leaderboard's files hold every cell, in the source's order and units."""

import hashlib
import json

import numpy as np
import pytest
import pyvista as pv

from tests.helpers import command, files_in
from tests.raw_files import SPEED, Run

FIELDS = {"surface": {"pMean": 1, "wallShearStressMean": 3}, "volume": {"pMean": 1, "UMean": 3}}


def submitted(folder):
    manifest, rows, pieces = json.loads((folder / "manifest.json").read_text()), 0, []
    for chunk in manifest["chunks"]:
        assert hashlib.sha256((folder / chunk["file"]).read_bytes()).hexdigest() == chunk["sha256"]
        assert chunk["raw_cell_id_start"] == rows and chunk["raw_cell_id_stop"] == rows + chunk["row_count"]
        pieces.append(dict(np.load(folder / chunk["file"])))
        rows += chunk["row_count"]
    arrays = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    np.testing.assert_array_equal(arrays.pop("raw_cell_id"), np.arange(manifest["total_row_count"]))
    return manifest, arrays


def test_every_cell_has_the_value_that_predict_gives_or_else_the_far_flow(trained, tmp_path):
    run = Run(tmp_path)
    run.stl.points[:, 2] += 1e-6  # another shape than the one that was trained on
    run.volume.points[::50] += np.float32([0, 0, 20])
    run.save().prepare(config="demo")
    command("evaluate", trained, run.store, "--out", tmp_path / "out", "--submission", "fluidsbench", "--no-report")
    entry = json.loads((tmp_path / "out/submission/entry.json").read_text())
    assert (entry["schema"], entry["prediction_scope"]) == ("fluidsbench-ahmedml-entry-v1", "surface_and_volume")
    for part, name, suffix in (("surface", "boundary_1", "vtp"), ("volume", "volume_1", "vtu")):
        manifest, arrays = submitted(tmp_path / "out/submission/cases/run_1" / part)
        assert (manifest["support_id"], manifest["field_components"]) == (f"ahmedml_{part}_native_cells", FIELDS[part])
        words = [run.folder / f"{name}.{suffix}", "--geometry", run.folder / "ahmed_1.stl", f"inlet_velocity={SPEED}"]
        command("predict", trained, *words, "--out", tmp_path / "new")
        predicted = pv.read(tmp_path / f"new/{name}_{part}.{suffix}")
        known = np.isfinite(predicted["pMean"])
        assert known.mean() > 0.9
        for field, values in arrays.items():
            assert np.isfinite(values).all()
            np.testing.assert_allclose(values[known], predicted[field][known], atol=1e-3 * np.abs(values).max())
    np.testing.assert_allclose(
        arrays["UMean"][::50], np.broadcast_to([SPEED, 0, 0], arrays["UMean"][::50].shape), atol=0.01
    )
    np.testing.assert_allclose(arrays["pMean"][::50], 0, atol=0.1)


@pytest.mark.parametrize(
    ("setting", "cause"), [("raw.volume_share=0.5", "lacks some"), ("raw.volume=null", "no volume")]
)
def test_a_case_that_lacks_cells_is_refused_before_any_work(trained, tmp_path, setting, cause):
    run = Run(tmp_path).save()
    run.prepare(setting, config="demo")
    assert cause in command(
        "evaluate", trained, run.store, "--out", tmp_path / "out", "--submission", "fluidsbench", status=1
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("split", [[], ["--split", "all"]])
def test_a_shape_that_was_trained_on_is_refused(trained, tmp_path, split):
    run = Run(tmp_path).save()
    run.prepare(config="demo")
    words = "evaluate", trained, run.store, "--out", tmp_path / "out", "--submission", "fluidsbench", *split
    assert "trained on the geometry of run_1" in command(*words, status=1)
    assert not (tmp_path / "out").exists()


def test_a_later_evaluation_keeps_the_submission_whole(trained, store, tmp_path):
    words = "evaluate", trained, store, "--out", tmp_path, "--no-report"
    command(*words, "--submission", "fluidsbench")
    written = files_in(tmp_path / "submission/cases")
    command(*words, "--volume-points", 50)
    assert len(written) == 16 and files_in(tmp_path / "submission/cases") == written
