"""Regions with halos, against whole graphs that are found by brute force."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from domino_pipe.geometry import graphs
from tests.helpers import DEMO_DATA, assert_same, small_config
from tests.shapes import BOXES, curated_case, write_cases


def passed(values, senders, receivers, rounds=3):
    """Each round changes every node by all that send to it."""
    for _ in range(rounds):
        values = np.sin(values + np.bincount(receivers, np.cos(3 * values[senders]), len(values)))
    return values


def assert_cores_match_the_whole(data, part, count, edges, points):
    start = np.random.default_rng(0).random(count)
    whole, cores = passed(start, *edges), []
    regions = list(data.chunks(0, part))
    for place, region in enumerate([*regions, *(data.sample(0, epoch) for epoch in range(5))]):
        rows, core, mask = (region[f"{part}_{name}"].numpy() for name in ("source_rows", "core_mask", "mask"))
        own = region[f"{part}_edges"][:, region[f"{part}_edge_mask"]].numpy()
        assert len(rows) == points and mask[own].all() and len(set(rows[mask])) == mask.sum()
        for given in (own, region[f"{part}_edges"].numpy()):  # padding edges do no harm
            np.testing.assert_allclose(passed(start[rows], *given)[core], whole[rows[core]], atol=1e-9)
        cores += rows[core].tolist() * (place < len(regions))
    assert len(regions) > 2 and sorted(cores) == np.unique(edges).tolist()
    assert np.mean([region[f"{part}_mask"].float().mean() for region in regions]) > 0.6


@pytest.mark.parametrize("part", ["surface", "volume"])
def test_three_rounds_on_a_region_give_the_whole_graphs_on_its_core(tmp_path, part):
    arrays = curated_case(surface=2500, volume=2500)
    centers, (low, high) = arrays[f"{part}_mesh_centers"].astype(float), BOXES["volume_box"]
    rows = np.flatnonzero(((centers > low) & (centers < high)).all(1))
    nearest = np.linalg.norm(centers[rows, None] - centers[rows], axis=2).argsort(1)[:, 1:7]
    config = small_config(surface_points=700, volume_points=700, graph={"neighbors": 6, "halo": 3})
    keys = [f"{part}_edges", f"{part}_source_rows", f"{part}_mesh_centers"]
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), config, keys=keys)
    assert_cores_match_the_whole(data, part, len(centers), (rows[nearest].ravel(), rows.repeat(6)), 700)
    sample = data.sample(0)
    found = data.normalization.unscale(keys[2], sample[keys[2]])[sample[f"{part}_mask"]]
    np.testing.assert_allclose(found, centers[sample[keys[1]][sample[f"{part}_mask"]]], atol=1e-6)
    assert sample[keys[0]].shape == (2, 4200) and sample[keys[0]].dtype == torch.int64


def test_a_surfaces_own_mesh_joins_the_cells_that_share_a_side(store, tmp_path):
    mesh, owners = pv.read(DEMO_DATA / "run_1/boundary_1.vtp"), defaultdict(list)
    for cell, corners in enumerate(mesh.irregular_faces):
        for side in zip(corners, np.roll(corners, 1), strict=True):
            owners[frozenset(side)].append(cell)
    edges = np.array(sorted({pair for cells in owners.values() for pair in itertools.permutations(cells, 2)})).T
    config = dp.DataConfig(
        "surface", surface_points=1500, graph={"neighbors": "mesh"}, device="cpu", cache_dir=tmp_path
    )
    data = dp.DoMINODataset(store, config, keys=["surface_edges", "surface_source_rows"])
    assert_cores_match_the_whole(data, "surface", mesh.n_cells, edges, 1500)
    for batch in dp.Loader(data, 3, shuffle=False, case_weights={f"run_{n}": 0 for n in range(3, 10)}):
        padding = batch["surface_edges"].mT[~batch["surface_edge_mask"]]
        assert (padding == 1499).all() and not batch["surface_mask"][:, 1499].any()


def test_short_partial_and_whole_cases_share_a_batch(mixed):
    data = dp.DoMINODataset(mixed, small_config(surface_points=None, volume_points=300, graph={"halo": 1}))
    samples = [data.sample(index) for index in range(5)]
    batch = next(iter(dp.Loader(data, 5, shuffle=False)))
    assert batch["surface_edge_mask"].sum(1).tolist() == [3600, 3600, 0, 240, 3600]
    assert torch.equal(batch["surface_core_mask"], batch["surface_mask"])
    assert torch.equal(batch["surface_edges"][3, :, :240], samples[3]["surface_edges"])
    assert_same(data.sample(0, 4), dp.DoMINODataset(mixed, data.config).sample(0, 4))
    only = dp.DoMINODataset(mixed, small_config(mode="surface", graph={"halo": 1}), keys=["surface_edges"])
    assert [bool(own["surface_edge_mask"].any()) for own in dp.Loader(only, shuffle=False)] == [1, 1, 0, 1, 1]


def test_regions_are_drawn_by_their_cores_importance(mixed):
    derived = {"aft": dp.Derived(lambda rows, _: np.exp(4 * rows["centers"][:, 0]), "surface")}
    keys, config = ["aft", "surface_weights"], small_config(graph={"halo": 1})
    data = dp.DoMINODataset(mixed, config, keys=keys, derived=derived, importance={"surface": "aft"})
    total = sum((own["aft"] * own["surface_weights"]).sum() for own in data.chunks(0, "surface"))
    for epoch in range(9):  # so every sample estimates the importance's sum exactly
        sample = data.sample(0, epoch)
        assert (sample["aft"] * sample["surface_weights"]).sum().item() == pytest.approx(total.item(), rel=1e-5)


def test_equal_points_are_never_their_own_neighbours():
    graph = graphs.nearest_graph(np.zeros((20, 3), np.float32), 6)
    assert (graph.senders.reshape(20, 6) != np.arange(20)[:, None]).all()
    assert graphs.nearest_graph(np.zeros((1, 3), np.float32), 6).senders.size == 0


def test_what_cannot_be_a_graph_is_refused(mixed):
    with pytest.raises(dp.ConfigError, match=r"data\.graph="):
        dp.DoMINODataset(mixed, small_config(), keys=["surface_edges"])
    with pytest.raises(dp.ConfigError, match="for surfaces"):
        dp.DoMINODataset(mixed, small_config(graph={"neighbors": "mesh"}))
    with pytest.raises(dp.DataError, match="no polygons"):
        dp.DoMINODataset(mixed, small_config(mode="surface", graph={"neighbors": "mesh"})).sample(0)
    for points in (1, 10):
        with pytest.raises(dp.ConfigError, match=r"surface_points.*halo"):
            dp.DoMINODataset(mixed, small_config(surface_points=points, graph={})).sample(0)
    with pytest.raises(dp.ConfigError, match="see each other"):
        dp.DoMINODataset(mixed, small_config(graph={})).sample(0, shard=(0, 2))
