"""The compiled call fills a batch with the bits of the plain path, and leaves every fault to that path."""

import dataclasses
import os
import random
import shutil
import threading
from pathlib import Path

import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.sampling import tasks
from domino_pipe.kernels.cpu import batches
from domino_pipe.kernels.cpu.chunk_files import CAN_READ
from domino_pipe.runtime import buffers
from tests.helpers import assert_same, draws, seeds, small_config
from tests.shapes import curated_case, write_cases

pytestmark = pytest.mark.skipif(not CAN_READ, reason="this system has only the plain path")


def plain_batch(folder, config, indices, epoch, **more):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "CAN_READ", False)
        patch.setattr(batches, "fill_batch", None)  # on such a system, compiling it ends the process
        data = dp.DoMINODataset(folder, config, **more)
        return dp.collate([data.sample(index, epoch) for index in indices])


@pytest.fixture
def calls(monkeypatch):
    """For each compiled call, how many of its tasks failed."""
    failures, fill_batch = [], batches.fill_batch

    def counting(*arguments):
        failed = fill_batch(*arguments)
        failures.append(len(failed))
        return failed

    monkeypatch.setattr(batches, "fill_batch", counting)
    return failures


@pytest.mark.parametrize("seed", seeds(6))
def test_one_call_gives_the_plain_paths_batch(tmp_path, calls, seed):
    chance = random.Random(seed)
    rows = [chance.randint(7000, 16_000) + 40_000 * (seed == 3), chance.randint(30, 3000)]
    cases = {name: curated_case(seed, surface=count, volume=count) for name, count in zip("ab", rows, strict=True)}
    cases["a"]["surface_areas"][:: chance.randint(50, 900)] *= 300
    cases["a"]["surface_areas"][5::700] = 0
    folder, points = write_cases(tmp_path / "cases", **cases), [1, 130, 6500, 45_000][seed % 4]
    config = small_config(surface_points=points, volume_points=points, geometry_points=chance.choice([1, 99, 900]))
    config = dataclasses.replace(config, surface_sampling=("area", "uniform")[seed % 3 == 2])
    if seed % 3 == 1:  # no cell lies outside
        config = dataclasses.replace(config, volume_box=((-99, -99, -99), (99, 99, 99)))
    keys = None if seed % 2 else chance.sample(["surface_areas", "surface_fields", "sdf_nodes", "volume_fields"], 3)
    data = dp.DoMINODataset(folder, config, keys=keys)
    data.fill_cache()
    found = [data.batch(draws([0, 1, 0], epoch)) for epoch in range(8)]
    assert calls == [0] * 8
    for epoch, batch in enumerate(found):
        assert_same(batch, plain_batch(folder, config, [0, 1, 0], epoch, keys=keys))


def test_a_prepared_store_needs_no_plain_path(store, tmp_path, calls):
    config = small_config(surface_box=None, volume_box=None, cache_dir=tmp_path)
    data = dp.DoMINODataset(store, config, ["run_1", "run_2"])
    data.fill_cache()
    batch = data.batch(draws([0, 1], 3))
    assert calls == [0]
    assert_same(batch, plain_batch(store, config, [0, 1], 3, cases=data.names))


@pytest.mark.parametrize("damage", ["a flipped bit", "cut short", "removed"])
def test_any_damaged_file_of_the_cache_changes_no_batch(mixed, damage):
    config = small_config(surface_points=None, volume_points=None, geometry_points=None)
    data = dp.DoMINODataset(mixed, config, ["run_0"])
    expected = data.batch(draws([0], 0))
    for path in [path for path in Path(f"{mixed}.cache").glob("*/*") if path.parent.name != "states"]:
        content = bytearray(path.read_bytes())
        content[:: max(len(content) // 9, 1)] = [byte ^ 16 for byte in content[:: max(len(content) // 9, 1)]]
        if damage == "removed":
            path.unlink()
        else:
            path.write_bytes(content if damage == "a flipped bit" else path.read_bytes()[:40])
        assert_same(data.batch(draws([0], 0)), expected)


def test_a_shard_that_is_swapped_for_a_sound_one_is_refused(store, tmp_path):
    own = shutil.copytree(store / "run_1.zarr", tmp_path / "cases/a.zarr")
    config = small_config(surface_box=None, volume_box=None, volume_points=None)
    data = dp.DoMINODataset(own.parent, config, keys=["volume_fields"])
    data.batch(draws([0], 0))
    fields = data.case(0).arrays["volume_fields"]
    status = Path(fields.file.path).stat()
    fields.write(0, 2 * fields[:])  # with right checksums
    os.utime(fields.file.path, ns=(status.st_atime_ns, status.st_mtime_ns + 1))
    with pytest.raises(dp.DataError, match="changed since `prepare` wrote it"):
        data.batch(draws([0], 0))


def test_no_file_stays_open(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    data.batch(draws([0, 4], 0))
    before = len(list(Path("/proc/self/fd").iterdir()))
    for epoch in range(5):
        data.batch(draws([0, 4], epoch))
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_a_batch_or_any_view_that_is_held_never_changes_while_buffers_are_recycled(tmp_path):
    folder = write_cases(tmp_path / "cases", a=curated_case(surface=20_000, volume=0))
    data = dp.DoMINODataset(folder, small_config(surface_points=9000), keys=["surface_fields", "surface_normals"])
    first = data.batch(draws([0, 0], 0))
    held = [first["surface_fields"][1, 5:], first["surface_normals"].numpy()[0].T]
    expected = [torch.as_tensor(view).clone() for view in held]
    del first
    addresses = []

    def draw():
        addresses.extend(data.batch(draws([0, 0], epoch))["surface_fields"].data_ptr() for epoch in range(1, 20))

    threads = [threading.Thread(target=draw) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(addresses) == 38 and len(set(addresses)) < 19
    assert all(torch.equal(torch.as_tensor(view), copy) for view, copy in zip(held, expected, strict=True))


def in_place(sample, generator):
    sample["surface_normals"] *= generator.random()
    return sample


def swapping(sample, _):
    return sample | {
        "surface_normals": sample["surface_mesh_centers"],
        "surface_mesh_centers": sample["surface_normals"],
    }


def reshaping(sample, _):
    sample["surface_areas"].unsqueeze_(1)
    sample["sdf_grid"].transpose_(1, 2)
    sample["volume_fields"].data = sample["volume_fields"] + 1
    return sample


def choosing(sample, generator):
    rows = generator.integers(5, 20)
    return {key: sample[key][:rows] for key in ("surface_fields", "surface_mask")} | {"name": "a"}


@pytest.mark.parametrize("transform", [in_place, swapping, reshaping, choosing])
def test_a_transform_gives_what_it_gives_sample_by_sample(mixed, transform):
    data = dp.DoMINODataset(mixed, small_config(), transform=transform)
    found, expected = data.batch(draws([0, 3, 4], 1)), dp.collate([data.sample(index, 1) for index in (0, 3, 4)])
    assert found.pop("name", None) == expected.pop("name", None)
    assert_same(found, expected)


def test_the_pool_keeps_a_bounded_part_of_what_is_dropped(monkeypatch):
    monkeypatch.setattr(buffers, "_MOST_IDLE", 1 << 20)
    held = [buffers.empty((1 << 16,)) for _ in range(20)]
    del held
    assert 1 << 19 < sum(map(len, buffers._idle)) <= 1 << 20
