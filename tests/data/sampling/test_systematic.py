"""Systematic samples: their law against closed forms, and their rows against the source's."""

import numpy as np
import pytest
from scipy.optimize import brentq

import domino_pipe as dp
from domino_pipe.data.sampling import law
from domino_pipe.kernels.cpu.systematic import picked_rows
from tests import truth
from tests.helpers import small_config
from tests.shapes import curated_case, fields_at, write_cases


@pytest.mark.parametrize("by_area", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_any_areas_give_k_distinct_rows_with_their_exact_chances(seed, by_area):
    rng, epochs = np.random.default_rng(seed), 400
    areas = rng.lognormal(0, (0, 0.3, 1, 4)[seed % 4], rng.integers(300, 600)).astype(np.float32)
    k = (1, 7, len(areas) // 10, len(areas) // 2, len(areas) - 1)[seed % 5]
    classes = law.area_classes(areas, areas.mean(), is_fine=seed % 3 == 0)
    areas, sizes = areas[np.argsort(classes, kind="stable")], np.unique(classes, return_counts=True)[1]
    weights = areas.astype(float) if by_area else np.ones(len(areas))
    chances = np.minimum(weights * brentq(lambda rate: np.minimum(rate * weights, 1).sum() - k, 0, 1e12), 1)
    own = law.law_by_area(areas, sizes, k, 16) if by_area else law.equal_chances(len(areas), k)
    counts = np.zeros(len(areas))

    def rows_of(key, window):
        runs = own.runs(key, window)
        rows = own.in_order(key, window, picked_rows(areas, 1, 0, runs, runs["start"].copy()))
        assert all(((runs["start"] <= row) & (row < runs["stop"])).any() for row in rows[:20])
        return rows

    for key in range(epochs):
        rows, (first, last) = rows_of(key, (0, k)), sorted(rng.integers(0, k + 1, 2).tolist())
        assert rows_of(key, (first, last)).tolist() == rows[first:last].tolist()
        assert len(set(rows.tolist())) == len(rows) == k
        counts[rows] += 1
    assert (counts[chances == 1] == epochs).all()
    assert (np.abs(counts - epochs * chances) <= 5 * np.sqrt(epochs * chances * (1 - chances)) + 2).all()


@pytest.mark.parametrize("sampling", ["area", "uniform"])
def test_a_large_sample_holds_true_rows_in_a_fair_order(tmp_path, sampling):
    arrays, k = curated_case(surface=90_000, volume=90_000), 32_773
    config = small_config(surface_points=k, volume_points=k, surface_sampling=sampling, surface_neighbors=2)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), config)
    sample, unscale = {key: value.numpy() for key, value in data.sample(0, 1).items()}, data.normalization.unscale
    for part, width in (("surface", 4), ("volume", 5)):
        points = unscale(f"{part}_mesh_centers", sample[f"{part}_mesh_centers"])
        assert len(np.unique(points, axis=0)) == k and sample[f"{part}_mask"].all()
        fields = unscale(f"{part}_fields", sample[f"{part}_fields"])
        np.testing.assert_allclose(fields, fields_at(points, width), atol=1e-5)
    assert np.abs(sample["volume_mesh_centers"]).max() < 1
    points, (vertices, faces) = sample["volume_mesh_centers"][::200], data.case(0).triangles()
    feet = points - sample["pos_volume_closest"][::200]
    stretched = data.normalization.scale("grid", vertices)
    truth.assert_signed_distances(stretched, faces, points, sample["sdf_nodes"][::200, 0], feet)
    sizes = np.log(sample["surface_areas"])
    by_chance = 4 * sizes.std() / np.sqrt(k / 100)  # a sample by area is mixed more evenly than that
    gap = max(abs(rows.mean() - sizes.mean()) for rows in np.array_split(sizes, 100))
    assert gap < (0.1 if sampling == "area" else by_chance)
    lean = dp.DoMINODataset(tmp_path / "cases", config, keys=["surface_areas", "volume_fields"]).sample(0, 1)
    assert all((value.numpy() == sample[key]).all() for key, value in lean.items())
