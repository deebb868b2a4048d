"""Derivatives by the shape, against central differences and closed forms."""

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.silhouette import on_vertices, outline_of
from domino_pipe.inference.gradient import Gradient
from domino_pipe.potential_flow.grid import FlowGrid
from tests.helpers import command
from tests.shapes import egg, joined, sphere

pytestmark = pytest.mark.filterwarnings("ignore")
VERTICES, FACES = egg(24)


def waves(seed):
    return np.sin(2 * VERTICES @ np.random.default_rng(seed).normal(size=(3, 3)) + 1)


def assert_matches_differences(predictor, of, size, tolerance=0.05):
    gradient = predictor.gradient(VERTICES, FACES, of=of)
    steps = [size * waves(seed) for seed in range(4)]
    ends = np.array([[predictor.forces(VERTICES + sign * step, FACES)[of] for sign in (1, -1)] for step in steps])
    differences = (ends[:, 0] - ends[:, 1]) / 2
    found = [(gradient * step).sum() for step in steps]
    np.testing.assert_allclose(found, differences, atol=tolerance * np.abs(differences).max())


@pytest.mark.parametrize("of", ["cd", "cl", "c_pitch", "c_yaw"])
def test_it_matches_central_differences(egg_run, of):
    with torch.no_grad():  # as in a user's own inference code
        assert_matches_differences(dp.Predictor(egg_run, "cpu"), of, 1e-3)


def test_pooled_points_change_the_forces_little_and_keep_the_derivative(egg_run, monkeypatch):
    predictor = dp.Predictor(egg_run, "cpu")
    exact = predictor.forces(VERTICES, FACES)["cd"]
    monkeypatch.setattr(FlowGrid, "is_fine", True)
    assert 0 < abs(predictor.forces(VERTICES, FACES)["cd"] - exact) < 0.03 * exact
    assert_matches_differences(predictor, "cd", 1e-3)


class Pointwise(torch.nn.Module):
    batch_keys = ("surface_mesh_centers", "surface_normals")

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))

    def forward(self, batch):
        return None, self.layers(torch.cat([batch[key] for key in self.batch_keys], -1))


def test_so_does_that_of_an_own_model_on_each_bodys_frontal_area(eggs, tmp_path):
    settings = {"data.curated": {}, "data.surface_points": 64, "data.device": "cpu", "train.steps": 30}
    run = dp.train(eggs, tmp_path / "run", overrides=settings, model=Pointwise)
    assert_matches_differences(dp.Predictor(run, "cpu", model=Pointwise), "cd", 1e-2, tolerance=0.1)


def test_a_soup_of_triangles_has_the_same_derivative(egg_run):
    predictor = dp.Predictor(egg_run, "cpu")
    soup = np.concatenate([VERTICES[FACES[:, ::-1]].reshape(-1, 3), [[9, 9, 9]]])
    found = predictor.gradient(soup, np.arange(len(soup) - 1).reshape(-1, 3))
    step, whole = waves(0), predictor.gradient(VERTICES, FACES)
    assert (found[:-1] * step[FACES[:, ::-1].ravel()]).sum() == pytest.approx((whole * step).sum(), rel=0.02)
    assert not found[-1].any()


def test_drag_does_not_jump(egg_run):
    predictor = dp.Predictor(egg_run, "cpu")
    drags = [predictor.forces(VERTICES + 1e-4 * step * waves(0), FACES)["cd"] for step in range(24)]
    assert np.abs(np.diff(drags, 2)).max() < 1e-6


@pytest.mark.parametrize("rings", [12, 40])
def test_the_sensitivity_of_a_spheres_volume_and_area_is_known_on_any_mesh(rings):
    vertices, faces = sphere(rings, (0.5,) * 3)
    points = QuadraturePoints.of(torch.tensor(vertices, requires_grad=True), faces, 0.02)
    areas, normals = points.areas_and_normals()
    for quantity, expected in (((points.centers * points.vectors).sum() / 3, 1), (areas.sum(), 2 / 0.5)):
        derivatives = torch.autograd.grad(quantity, points[1:3], retain_graph=True, materialize_grads=True)
        gradient = Gradient(None, *(own.detach().numpy() for own in (*points[1:3], *derivatives)))
        found = gradient.sensitivity(gradient.centers[::50], normals.detach().numpy()[::50], 0.08)
        np.testing.assert_allclose(np.percentile(found, [5, 95]), expected, rtol=0.1)


def test_a_hidden_body_adds_nothing_to_the_frontal_areas_derivative():
    vertices, faces = joined(sphere(30), sphere(8, (0.3,) * 3, (0, 0, 3)))
    gradient = on_vertices(vertices, faces, *outline_of(vertices, faces, np.eye(3)))
    assert (gradient * vertices).sum() == pytest.approx(2 * np.pi, rel=0.01)
    assert not gradient[vertices[:, 2] > 2].any()


def test_the_command_writes_the_derivative_and_a_sensitivity_that_sums_to_it(egg_run, tmp_path):
    mesh = pv.PolyData.from_regular_faces(VERTICES, FACES)
    mesh.save(tmp_path / "egg.stl")
    mesh.subdivide(1).save(tmp_path / "fine.stl")
    command("predict", egg_run, tmp_path, "--out", tmp_path / "out", "--gradient", "cd", "--only", "surface")
    raw, totals = pv.read(tmp_path / "out/egg_gradient.vtp"), []
    expected = dp.Predictor(egg_run, "cpu").gradient(raw.points, raw.regular_faces)
    np.testing.assert_allclose(raw["cd_gradient"], expected, atol=1e-3 * np.abs(expected).max())
    for name in ("egg", "fine"):
        surface = pv.read(tmp_path / f"out/{name}_surface.vtp").compute_cell_sizes()
        swelling = (surface.cell_centers().points * surface.cell_normals).sum(1)
        totals.append((surface["cd_sensitivity"] * swelling * surface["Area"]).sum())
    assert totals == pytest.approx([(expected * raw.points).sum()] * 2, rel=0.15)
    assert totals[0] == pytest.approx(totals[1], rel=0.02)


def test_a_model_that_cannot_be_differentiated_is_refused(stencil_run, egg_run, tmp_path):
    with pytest.raises(dp.ConfigError, match=r"cannot be differentiated.*sdf_body_grid"):
        dp.Predictor(stencil_run, "cpu").gradient(VERTICES, FACES)
    assert "model.name=potential" in command(
        "predict", stencil_run, "a.stl", "--out", tmp_path, "--gradient", "cd", status=1
    )
    with pytest.raises(dp.ConfigError, match="Did you mean 'cd'"):
        dp.Predictor(egg_run, "cpu").gradient(VERTICES, FACES, of="Cd")
