"""The reported forces are the integral of the written fields, as VTK takes it, whatever the model and the shape."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.fields import fields_of
from domino_pipe.cases.forces import Stresses, integrate
from domino_pipe.geometry import quadrature, refinement
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.surface_points import SurfacePoints, remapped
from domino_pipe.models.contract import Network
from tests.helpers import SMALL_POTENTIAL, command, table_of
from tests.shapes import egg, joined, sphere
from tests.solids import as_slivers, box, part_of
from tests.truth import forces_on

pytestmark = pytest.mark.filterwarnings("ignore")
EGG, SPEED, AREA = egg(24), 30, 0.4
SHAPES = {
    "coarse": box((-0.6, -0.3, -0.25), (0.6, 0.3, 0.25)),
    "fine": sphere(50, (0.7, 0.3, 0.25)),
    "slivers": as_slivers(EGG, 16),
    "half": part_of(EGG, (0, 1, 0), 0),
    "solids": joined(EGG, box((-0.3, -0.1, 0), (0, 0.12, 0.36))),
}
COUPLED = "tests.own_model:SliceAttention"
NETWORKS = {
    "pooled": SMALL_POTENTIAL | {"data.flow_resolution": 38},
    "stencil": {"model.name": "stencil", "model.members": 1, "data.body_grid": [7, 7, 7], "model.width": 8},
    "coupled": {"model.factory": COUPLED, "data.surface_points": 2048, "data.geometry_points": 64},
}


def brief_run(eggs, folder, network):
    config = {"split": {"train": ["run_0"], "val": []}, "data": {"curated": {}}, "forces": {"area": AREA}}
    settings = {
        "train.steps": 1,
        "data.mode": "surface",
        "data.device": "cpu",
        "data.volume_box": [[-1.5] * 3, [1.5] * 3],
    }
    return dp.train(eggs, folder, config, overrides=NETWORKS[network] | settings)


def coefficients_of(surface):
    force, moment = forces_on(surface, "p", "wallShearStress")
    return 2 * force / SPEED**2 / AREA, 2 * moment / SPEED**2 / AREA


@pytest.mark.parametrize("network", ["potential", *NETWORKS])
def test_the_forces_are_the_integral_of_the_written_fields(egg_run, eggs, tmp_path, monkeypatch, network):
    run = egg_run if network == "potential" else brief_run(eggs, tmp_path / "run", network)
    model = COUPLED if network == "coupled" else None
    monkeypatch.setattr(quadrature, "MOST_STRIPS", 1 << 14)  # so that the slivers are countless
    monkeypatch.setattr(refinement, "_MOST_STRIPS", 3000)
    for name, mesh in SHAPES.items():
        pv.PolyData.from_regular_faces(*mesh).save(tmp_path / f"{name}.stl")
    words = "--only", "surface", "raw.half_model=y", f"inlet_velocity={SPEED}", "forces.length=1"
    command("predict", run, tmp_path, "--out", tmp_path / "out", *words, *(["--model", model] if model else []))
    rows = {row["case"]: row for row in table_of(tmp_path / "out/forces.csv")}
    assert rows.keys() == SHAPES.keys()
    for name, row in rows.items():
        surface = pv.read(tmp_path / f"out/{name}_surface.vtp")
        assert surface.n_cells > 4000 and all(np.isfinite(values).all() for values in surface.cell_data.values())
        force, moment = coefficients_of(surface)
        size = np.linalg.norm(force)
        np.testing.assert_allclose([float(row[key]) for key in ("cd", "cs", "cl")], force, 0, 1e-6 * size, err_msg=name)
        # A tile's load acts at its centroid, so moments agree only as far as the tiles resolve the fields.
        reported = [float(row[key]) for key in ("c_roll", "c_pitch", "c_yaw")]
        np.testing.assert_allclose(reported, moment, 0, (2e-2 if name == "slivers" else 3e-3) * size, err_msg=name)

    predictor, conditions = dp.Predictor(run, "cpu", model=model), {"inlet_velocity": SPEED}
    result, faces = predictor(*SHAPES["coarse"], conditions, parts="surface"), pv.read(tmp_path / "coarse.stl")
    faces.cell_data.update(result["surface"])
    force = coefficients_of(faces)[0]
    np.testing.assert_allclose([result[key] for key in ("cd", "cs", "cl")], force, 0, 1e-6 * np.linalg.norm(force))
    assert predictor.forces(*SHAPES["coarse"], conditions)["cd"] == result["cd"]
    assert result["cd"] == pytest.approx(float(rows["coarse"]["cd"]), abs=2e-6)


def test_a_prediction_runs_the_network_no_more_than_its_forces_do(egg_run, tmp_path, monkeypatch):
    decode, rows = Network.decode, []

    def counting(network, state, batch):
        rows.append(batch["surface_mask"].numel())
        return decode(network, state, batch)

    monkeypatch.setattr(Network, "decode", counting)
    pv.PolyData.from_regular_faces(*EGG).save(tmp_path / "egg.stl")
    command("predict", egg_run, tmp_path / "egg.stl", "--out", tmp_path / "forces", "--forces-only")
    for_the_forces = rows.copy()
    command("predict", egg_run, tmp_path / "egg.stl", "--out", tmp_path / "fields", "--only", "surface")
    assert for_the_forces and rows == 2 * for_the_forces


def test_tiles_resolve_a_field_within_large_faces_and_keep_its_jumps_between_them():
    vertices, faces = box((0, 0, 0), (1, 0.6, 0.002))  # a plate, whose two sides are closer than its points are
    case = Case("plate", "plate", {"stl_coordinates": vertices, "stl_faces": faces}, CaseInfo())
    points = SurfacePoints.of_quadrature(QuadraturePoints.of(vertices, faces, 0.02))
    tiles = SurfacePoints.of_tiles(case, 0.03)

    def field(own):
        return (np.sin(5 * own.centers.numpy()[:, :2]) + 3 * own.normals.numpy()[:, 2:]).astype(np.float32)

    errors = np.abs(remapped(field(points), points, tiles) - field(tiles))
    assert errors.max() < 5 * 0.02 and errors.mean() < 0.015


def test_stresses_are_found_by_name():
    center, normal, area = np.float32([[0, 1, 0]]), np.float32([[1, 0, 0]]), np.float32([2])
    stresses = Stresses.of(fields_of("surface", ["p", "heat", "yplus", "film"]), np.float32([[3, 4, 5, 6]]))
    assert integrate(center, normal, area, stresses).tolist() == [[[-6, 0, 0], [0, 0, 0], [0, 0, 6]]]
