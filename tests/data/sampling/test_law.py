"""The law of docs/sampling.md, on data that is stored in spatial order and read in runs."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.spatial import cKDTree

import domino_pipe as dp
from domino_pipe.data.cache import surface_table
from tests.helpers import small_config
from tests.shapes import BOXES, curated_case, write_cases

EPOCHS = 1200


def draws(tmp_path, arrays, part, **settings):
    """The source rows of each epoch's sample, (EPOCHS, k)."""
    key = "geometry_coordinates" if part == "geometry" else f"{part}_mesh_centers"
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), small_config(**settings), keys=[key])
    points = np.stack([data.sample(0, epoch)[key].numpy() for epoch in range(EPOCHS)])
    source = arrays["stl_coordinates"] if part == "geometry" else data.normalization.scale(key, arrays[key])
    distinct, places = np.unique(np.ascontiguousarray(points).view("V12"), return_inverse=True)
    return cKDTree(source).query(distinct.view(np.float32).reshape(-1, 3))[1][places].reshape(EPOCHS, -1)


def assert_law(rows, chances):
    assert all(len(set(sample)) == len(sample) for sample in rows[:50].tolist())
    counts, expected = np.bincount(rows.ravel(), minlength=len(chances)), EPOCHS * chances
    assert not counts[chances == 0].any() and (counts[chances == 1] == EPOCHS).all() and counts[expected > 15].all()
    varying = (expected > 5) & (chances < 1)
    scores = (counts - expected)[varying] / np.sqrt(expected * (1 - chances))[varying]
    assert np.abs(scores).max() < 6 and scores.std() < 1.5
    # The stored order is by x, so every sample must cover the row numbers as the chances do.
    spread = np.cumsum(chances) / chances.sum()
    assert np.median([stats.kstest(spread[sample], "uniform").pvalue for sample in rows[:100]]) > 0.1
    shared = np.mean([len(np.intersect1d(a, b)) for a, b in zip(rows[::2], rows[1::2], strict=True)])
    assert shared == pytest.approx((chances**2).sum(), rel=0.25)


def test_volume_rows_inside_the_box_are_equally_likely(tmp_path):
    arrays = curated_case(surface=0, volume=24_000)
    low, high = BOXES["volume_box"]
    inside = ((arrays["volume_mesh_centers"] > low) & (arrays["volume_mesh_centers"] < high)).all(1)
    assert_law(draws(tmp_path, arrays, "volume", volume_points=2500), inside * 2500 / inside.sum())


@pytest.mark.parametrize(("sampling", "fine_from"), [("area", 1), ("area", 10**6), ("uniform", 1)])
def test_surface_rows_are_drawn_in_proportion_to_area_up_to_certainty(tmp_path, monkeypatch, sampling, fine_from):
    monkeypatch.setattr(surface_table, "FINE_FROM", fine_from)
    arrays = curated_case(surface=12_000, volume=0)
    arrays["surface_areas"][::1000] *= 300
    arrays["surface_areas"][5::1000] = 0
    weights = arrays["surface_areas"].astype(float) if sampling == "area" else 1.0 * (arrays["surface_areas"] > 0)
    rate = brentq(lambda rate: np.minimum(rate * weights, 1).sum() - 1000, 0, 1e9)
    chances = np.minimum(rate * weights, 1)
    rows = draws(tmp_path, arrays, "surface", surface_points=1000, surface_sampling=sampling, surface_neighbors=1)
    assert_law(rows, chances)
    for group in np.array_split(np.argsort(weights, kind="stable"), 6):
        assert np.isin(rows, group).sum() == pytest.approx(EPOCHS * chances[group].sum(), rel=0.02)


def test_vertices_are_equally_likely(tmp_path):
    arrays = curated_case(volume=0)
    count = len(arrays["stl_coordinates"])
    counts = np.bincount(draws(tmp_path, arrays, "geometry", geometry_points=60).ravel(), minlength=count)
    np.testing.assert_allclose(counts / EPOCHS, 60 / count, atol=0.06)
