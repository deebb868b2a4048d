"""Batches built on a GPU equal the CPU's."""

import dataclasses
import gc
from collections import Counter

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.sampling import gpu_memory, gpu_placement
from tests.helpers import assert_same, small_config
from tests.shapes import curated_case, write_cases


@pytest.mark.parametrize("budget", [0, 1e-4, 1], ids=["streamed", "some kept", "all kept"])
@pytest.mark.parametrize("geometry_points", [50, 500])
def test_the_loader_gives_the_cpus_batches(gpu, mixed, tmp_path, monkeypatch, budget, geometry_points):
    monkeypatch.setattr(gpu_placement, "GPU_SEARCH_FROM", 1)
    gc.collect()  # earlier tests' datasets give their share of the budget back
    write_cases(mixed, run_12=curated_case(5, surface=6000, volume=9000))
    config = small_config(geometry_points=geometry_points)
    on_gpu = dataclasses.replace(config, device=gpu.name, device_budget_gb=budget, cache_dir=tmp_path / "gpu cache")
    if not gpu.is_real:
        gpu.cupy.launches.clear()
    loaders = [dp.Loader(dp.DoMINODataset(mixed, settings), 2) for settings in (config, on_gpu)]
    for _ in range(2):
        for expected, found in zip(*loaders, strict=True):
            assert_same(found, expected)
            for value in filter(torch.is_tensor, found.values()):
                assert value.device.type == ("cuda" if gpu.is_real else "cpu")
                value.zero_()
    if not gpu.is_real:
        assert {"signed_distance", "nearest"} <= set(gpu.cupy.launches)
        assert ("gather_columns" in gpu.cupy.launches) == bool(budget)
        assert gpu.opened == {2}


@pytest.mark.parametrize("budget", [0, 1], ids=["streamed", "kept"])
def test_a_steady_sample_never_waits_and_uploads_little(gpu, tmp_path, budget):
    folder = write_cases(tmp_path / "cases", a=curated_case(surface=6000, volume=9000))
    data = dp.DoMINODataset(folder, small_config(device=gpu.name, device_budget_gb=budget))
    data.fill_cache()
    data.sample(0)
    if gpu.is_real:
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert dp.collate([data.sample(0, 1), data.sample(0, 2)])["volume_mask"].is_cuda
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return
    for log in (gpu.cupy.waits, gpu.cupy.uploads, gpu.cupy.side_uploads):
        log.clear()
    size = sum(value.nbytes for value in data.sample(0, 1).values())
    assert not gpu.cupy.waits
    assert sum(gpu.cupy.uploads) < 2000 if budget else gpu.cupy.uploads == gpu.cupy.side_uploads
    assert sum(gpu.cupy.uploads) < 1.1 * size


@pytest.mark.parametrize("budget", [0, 1], ids=["streamed", "kept"])
@pytest.mark.parametrize("sampling", ["area", "uniform"])
def test_samples_of_several_classes_have_the_cpus_rows(gpu, tmp_path, budget, sampling):
    arrays = curated_case(surface=6000, volume=9000)
    arrays["surface_areas"][::500] *= 300
    folder, keys = write_cases(tmp_path / "cases", a=arrays), ["surface_normals", "surface_fields", "sdf_nodes"]
    config = small_config(surface_points=1501, volume_points=2501, surface_sampling=sampling)
    on_cpu = dp.DoMINODataset(folder, config, keys=keys)
    on_cpu.fill_cache()
    on_gpu = dp.DoMINODataset(folder, dataclasses.replace(config, device=gpu.name, device_budget_gb=budget), keys=keys)
    samples = [on_gpu.sample(0, epoch) for epoch in range(12)]  # more than there are buffers to stream through
    for epoch, sample in enumerate(samples):
        assert_same(sample, on_cpu.sample(0, epoch))
    if not gpu.is_real:
        for log in (gpu.cupy.waits, gpu.cupy.uploads, gpu.cupy.side_uploads, gpu.cupy.launches):
            log.clear()
        on_gpu.sample(0, 12)
        assert not gpu.cupy.waits and gpu.cupy.launches.count("systematic_picks") == (2 if budget else 0)
        assert sum(gpu.cupy.uploads) - sum(gpu.cupy.side_uploads) < 4 * 1501 + 2000  # the order, and the runs
        assert len(gpu.cupy.side_uploads) == (0 if budget else 1)


@pytest.mark.parametrize("budget", [0, 1], ids=["streamed", "kept"])
@pytest.mark.parametrize("graph", [None, {"halo": 1}])
def test_rows_weights_features_shards_and_regions_are_the_cpus(gpu, mixed, budget, graph):
    keys = ["surface_source_rows", "surface_weights", "volume_source_rows", "volume_weights", "rise"]
    options = {"keys": keys + ["volume_edges"] * bool(graph), "importance": {"volume": "rise"}}
    options["derived"] = {"rise": dp.Derived(lambda rows, _: np.exp(rows["centers"][:, 2:]), "volume", version=1)}
    config = small_config(graph=graph)
    on_gpu = dataclasses.replace(config, device=gpu.name, device_budget_gb=budget)
    expected, found = (dp.DoMINODataset(mixed, own, ["run_0", "run_10"], **options) for own in (config, on_gpu))
    for index in range(2):
        for shard in [None] if graph else [None, (1, 3), (2, 3)]:
            assert_same(found.sample(index, 2, shard=shard), expected.sample(index, 2, shard=shard))
        for pair in zip(found.chunks(index, "volume"), expected.chunks(index, "volume"), strict=True):
            assert_same(*pair)


def test_datasets_share_one_budget_within_what_is_free_and_grids_stay_apart_from_tables(gpu, tmp_path, monkeypatch):
    if gpu.is_real:
        pytest.skip("this counts the uploads of the simulated GPU")
    gc.collect()
    folder = write_cases(tmp_path / "cases", a=curated_case(surface=6000, volume=0))
    table_bytes, keys = 6000 * 11 * 4, ["surface_fields", "sdf_surf_grid"]

    def steady(budget_bytes):
        config = small_config(device=gpu.name, device_budget_gb=budget_bytes / 1e9)
        data = dp.DoMINODataset(folder, config, keys=keys)
        data.sample(0)
        gpu.cupy.side_uploads.clear()
        data.sample(0, 1)
        return data, sum(gpu.cupy.side_uploads)

    only_picks, only_rows = 0, 100 * 4 * 4 + 128  # the fields and their mask, but never the grid
    first, second = steady(2 * table_bytes), steady(2 * table_bytes)
    assert (first[1], second[1]) == (only_picks, only_rows)
    del first, second
    gc.collect()
    assert steady(2 * table_bytes)[1] == only_picks
    monkeypatch.setattr(gpu.cupy, "free_bytes", table_bytes)
    gc.collect()
    assert steady(10**9)[1] == only_rows


def test_scoring_and_prediction_search_on_the_gpu(gpu, mixed):
    config = small_config(device=gpu.name, device_budget_gb=0)
    data = dp.DoMINODataset(mixed, config, ["run_0"], keys=["sdf_nodes"])

    def distances(sampler, view):
        sampler.context(view)
        return torch.cat([chunk["sdf_nodes"].cpu() for _, chunk in sampler.chunks(view, "volume", 100)])

    launches = [] if gpu.is_real else gpu.cupy.launches
    launches.clear()
    found = data.with_view(0, distances)
    assert gpu.is_real or launches.count("signed_distance") == 1
    on_cpu = dataclasses.replace(config, device="cpu", cache_dir=mixed.parent / "other cache")
    assert torch.equal(found, dp.DoMINODataset(mixed, on_cpu, ["run_0"], keys=["sdf_nodes"]).with_view(0, distances))


@pytest.mark.parametrize(
    ("budget", "free", "kept"),
    [(None, 20, [1, 4]), (None, 8, [1, 3]), (None, 2, [0, 0]), (3, 20, [2, 2])],
    ids=["a large card", "a small card", "a full card", "a given budget"],
)
def test_with_no_budget_the_free_memory_counts_once_steps_have_run(gpu, tmp_path, monkeypatch, budget, free, kept):
    """Sizes are in tables. `kept` is their number after each of two passes."""
    if gpu.is_real:
        pytest.skip("this sets the free memory of the simulated GPU")
    gc.collect()
    folder = write_cases(tmp_path / "cases", **{name: curated_case(ord(name), 6000, 0) for name in "abcd"})
    table_bytes = 6000 * 11 * 4
    monkeypatch.setattr(gpu_memory, "_used", Counter())
    monkeypatch.setattr(gpu_memory, "_FIRST_PASS_BYTES", 2 * table_bytes)
    config = small_config(device=gpu.name, device_budget_gb=budget and budget * table_bytes / 1e9)
    data, found = dp.DoMINODataset(folder, config, keys=["surface_fields"]), []
    for epoch in range(2):
        for index in range(4):
            monkeypatch.setattr(gpu.cupy, "free_bytes", free * table_bytes - sum(gpu_memory._used.values()))
            data.sample(index, epoch)
        gpu.cupy.launches.clear()
        found.append(sum(gpu_memory._used.values()) / table_bytes)
    assert found == kept
    for index in range(4):
        data.sample(index, 2)
    assert gpu.cupy.launches.count("gather_columns") == kept[-1]
    del data
    gc.collect()
