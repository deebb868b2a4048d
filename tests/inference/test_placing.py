"""A shape is refused with the settings that fit it, and where it stands along the stream changes nothing."""

import re

import numpy as np
import pytest
import pyvista as pv
from scipy.spatial import KDTree

import domino_pipe as dp
from domino_pipe.inference.trained import TrainedModel
from tests.helpers import DEMO_DATA, command, table_of
from tests.shapes import joined
from tests.solids import read_mesh

pytestmark = pytest.mark.filterwarnings("ignore")
BODY, FACES = read_mesh(DEMO_DATA / "run_41/ahmed_41.stl")
MISPLACED = {
    "millimetres": 1000 * BODY,
    "inches": BODY / 0.0254 + (30, 0, 0),
    "other axes": BODY[:, [1, 2, 0]] * (-1, 1, -1),
    "another origin": np.add(BODY, (1.0, 0.3, 0)),
    "faces backwards": BODY * (-1, -1, 1) - (1, 0, 0),
}


@pytest.fixture(scope="module")
def predictor(trained):
    return dp.Predictor(trained, "cpu")


@pytest.mark.parametrize("fault", MISPLACED)
def test_the_settings_that_a_refusal_gives_restore_the_drag(trained, predictor, fault, tmp_path):
    pv.PolyData.from_regular_faces(MISPLACED[fault], FACES).save(tmp_path / "shape.stl")
    words = "predict", trained, tmp_path / "shape.stl", "--out", tmp_path / "out", "--forces-only", "inlet_velocity=40"
    refusal = command(*words, status=1)
    settings = re.search(r"give (raw.geometry_scale=\S+ raw.geometry_axes=\S+ raw.geometry_shift=\S+\])", refusal)
    assert fault in refusal
    command(*words, *settings[1].split())
    (row,) = table_of(tmp_path / "out/forces.csv")
    assert float(row["cd"]) == pytest.approx(predictor.forces(BODY, FACES, [40])["cd"], abs=0.003)


def test_a_longer_or_a_higher_variant_is_not_taken_for_misplaced(predictor):
    for variant in (BODY * np.float32([1.15, 1, 1]), BODY + np.float32([0, 0, 0.03])):
        assert predictor.forces(variant, FACES, [40])["cd"] > 0


def test_sliding_a_body_along_the_stream_keeps_its_drag(predictor):
    drags = [predictor.forces(BODY + np.float32([x, 0, 0]), FACES, [40])["cd"] for x in np.linspace(0, -0.014, 4)]
    assert np.ptp(drags) < 1e-3


def unsewn(vertices, faces, gap, rng, whole_patches):
    """In patches that each draw back from their rims, by up to half of `gap`. Some have finer triangles than their
    neighbours. Each patch, or else each triangle, is wound at random."""
    centers = vertices[faces].mean(1)
    owners = np.linalg.norm(centers[:, None] - rng.permutation(centers)[:14], axis=2).argmin(1)
    patches = []
    for number in range(14):
        mesh = pv.PolyData.from_regular_faces(vertices, faces[owners == number]).clean().subdivide(number % 2, "linear")
        points, own, inward = np.array(mesh.points), mesh.regular_faces, np.zeros((mesh.n_points, 3))
        np.add.at(inward, own, points[own].mean(1, keepdims=True) - points[own])
        rim = KDTree(points).query(mesh.extract_feature_edges(feature_edges=False).points)[1]
        points[rim] += gap / 2 * inward[rim] / np.linalg.norm(inward[rim], axis=1, keepdims=True).clip(1e-3)
        is_turned = rng.random((1 if whole_patches else len(own), 1)) < 0.5
        patches.append((points, np.where(is_turned, own[:, ::-1], own)))
    return joined(*patches)


@pytest.mark.parametrize(("seed", "cells"), [(0, 0.1), (1, 0.1), (2, 0.03), (3, 0.001)])
def test_seams_and_mixed_winding_hardly_change_the_forces(trained, predictor, seed, cells):
    """A seam along a sharp edge is closed by a chamfer, so that is not quite the same body."""
    gap = cells * TrainedModel(trained, "cpu").shapes.cell
    whole = predictor.forces(BODY, FACES, [40])
    vertices, faces = unsewn(BODY, FACES, gap, np.random.default_rng(seed), seed % 2)
    found = predictor.forces(vertices, faces, [40])
    assert (found["cd"], found["cl"]) == pytest.approx((whole["cd"], whole["cl"]), abs=0.002 + 0.06 * cells)
    assert found["strangeness"] == pytest.approx(whole["strangeness"], rel=0.05)
    if seed == 1:
        widening = [(predictor.gradient(*own, [40]) * own[0])[:, 1].sum() for own in ((BODY, FACES), (vertices, faces))]
        assert widening[1] == pytest.approx(widening[0], rel=0.1)
