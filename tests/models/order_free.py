"""Checks that hold for any model whose points see each other."""

import numpy as np
import pyvista as pv
import torch

import domino_pipe as dp
from tests.helpers import DEMO_DATA, copy_runs

SPEED = {"inlet_velocity": 40}


def ahmed_body():
    mesh = pv.read(DEMO_DATA / "run_41/ahmed_41.stl")
    return np.array(mesh.points), np.array(mesh.regular_faces)


def assert_predictions_are_order_free(run, model=None):
    (vertices, faces), rng = ahmed_body(), np.random.default_rng(0)
    points = rng.uniform([0.1, -0.5, 0.05], [1.0, 0.5, 0.6], (90, 3))
    points[1] = points[0]
    state = torch.get_rng_state()
    predictor = dp.Predictor(run, "cpu", model=model)
    torch.set_rng_state(state)
    first = predictor(vertices, faces, SPEED, points=points)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)

    by_vertex, by_face, by_point = (rng.permutation(len(rows)) for rows in (vertices, faces, points))
    turned = np.roll(np.argsort(by_vertex)[faces][by_face], 1, axis=1)
    predictor = dp.Predictor(run, "cpu", model=model, chunk_size=777)
    second = predictor(vertices[by_vertex], turned, SPEED, points=points[by_point])
    for part, order in (("surface", by_face), ("volume", by_point)):
        for name, values in first[part].items():
            assert np.isfinite(values).all() and values.std() > 0
            np.testing.assert_array_equal(second[part][name], values[order])
    assert first["cd"] == second["cd"]


def assert_scores_are_order_free(run, store, folder, model=None, tolerance=1e-6):
    copy_runs(folder / "raw", "run_41")
    dp.prepare(folder / "raw", folder / "reshuffled", {"base": "demo", "raw": {"seed": 5}})
    first = dp.evaluate(run, store, split=["run_41"], model=model)
    second = dp.evaluate(run, folder / "reshuffled", split=["run_41"], model=model, chunk_size=333)
    for name in ("surface_pressure", "wall_shear", "velocity", "volume_pressure"):
        np.testing.assert_allclose(second[name], first[name], rtol=tolerance)
