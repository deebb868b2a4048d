"""Batches built on a GPU equal the CPU's."""

import dataclasses

import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.sampling import gpu_placement
from tests.helpers import assert_same, small_config
from tests.shapes import curated_case, write_cases


@pytest.mark.parametrize("budget", [0, 1e-4, 1], ids=["streamed", "some kept", "all kept"])
@pytest.mark.parametrize("geometry_points", [50, 500])
def test_the_loader_gives_the_cpus_batches(gpu, mixed, tmp_path, monkeypatch, budget, geometry_points):
    monkeypatch.setattr(gpu_placement, "GPU_SEARCH_FROM", 1)
    write_cases(mixed, run_12=curated_case(5, surface=6000, volume=9000))
    config = small_config(geometry_points=geometry_points)
    on_gpu = dataclasses.replace(config, device=gpu.name, device_budget_gb=budget, cache_dir=tmp_path / "gpu cache")
    loaders = [dp.Loader(dp.DoMINODataset(mixed, settings), 2) for settings in (config, on_gpu)]
    for _ in range(2):
        for expected, found in zip(*loaders, strict=True):
            assert_same(found, expected)
            for value in filter(torch.is_tensor, found.values()):
                assert value.device.type == ("cuda" if gpu.is_real else "cpu")
                value.zero_()
    if not gpu.is_real:
        assert {"signed_distance", "nearest", "gather_columns"} <= set(gpu.cupy.launches)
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
    gpu.cupy.waits.clear()
    gpu.cupy.uploads.clear()
    size = sum(value.nbytes for value in data.sample(0, 1).values())
    assert not gpu.cupy.waits
    assert sum(gpu.cupy.uploads) == 8 * (100 + 120) if budget else sum(gpu.cupy.uploads) < size
