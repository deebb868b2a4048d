"""`cache --size`, `--prune` and `--max-gb`."""

import os
import re
import shutil
import threading

import pytest

import domino_pipe as dp
from tests.helpers import assert_same, command, files_in, small_config

CONFIG = small_config(surface_box=None, volume_box=None)


@pytest.fixture(params=["prepared", "curated"])
def filled(request, store, mixed, tmp_path):
    if request.param == "prepared":
        for name in ("run_1.zarr", "run_2.zarr"):
            shutil.copytree(store / name, tmp_path / "cases" / name)
    folder = tmp_path / "cases" if request.param == "prepared" else mixed
    data = dp.DoMINODataset(folder, CONFIG)
    data.fill_cache()
    return folder, folder.with_name(f"{folder.name}.cache"), data


def total(cache):
    return sum(size for _, size in files_in(cache).values())


def test_pruning_removes_a_lost_cases_files_and_nothing_else(filled):
    folder, cache, data = filled
    (cache / "notes.txt").write_text("mine")
    before = files_in(cache)
    command("cache", folder, "--prune")
    assert files_in(cache) == before
    gone = next(folder.glob("run_2.*"))
    shelf = cache / data.case(data.names.index("run_2")).fingerprint[:24]
    shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    orphaned = total(shelf)
    stated = re.search(r"by --prune: ([\d.]+) (k|M)B", command("cache", folder, "--size"))
    assert float(stated[1]) * {"k": 1e3, "M": 1e6}[stated[2]] == pytest.approx(orphaned, rel=0.1)
    command("cache", folder, "--prune")
    assert not shelf.exists()
    assert {path.parent.name for path in before.keys() - files_in(cache).keys()} <= {shelf.name, "states"}


def test_the_least_recently_used_goes_first(filled):
    folder, cache, data = filled
    for path in files_in(cache):
        os.utime(path, (1e9, 1e9))
    dp.DoMINODataset(folder, CONFIG, ["run_2"], data.normalization).fill_cache()
    used = {path for path in files_in(cache) if path.stat().st_atime > 1.1e9}
    shelf = data.case(data.names.index("run_2")).fingerprint[:24]
    assert shelf in {path.parent.name for path in used} <= {shelf, "states"}
    command("cache", folder, "--max-gb", (sum(path.stat().st_size for path in used) + 1) / 1e9)
    assert set(files_in(cache)) == used


def test_a_running_job_gets_the_same_samples(filled):
    folder, cache, data = filled
    expected, done = [data.sample(epoch % 2, epoch) for epoch in range(12)], threading.Event()

    def empty():
        for _ in range(6):
            done.wait(0.03)
            for path in cache.glob("*/[!.]*"):
                path.unlink(missing_ok=True)

    command("cache", folder, "--max-gb", 0, "--prune")
    assert not total(cache)
    emptying = threading.Thread(target=empty)
    emptying.start()
    try:
        for epoch, sample in enumerate(expected):
            assert_same(data.sample(epoch % 2, epoch), sample)
    finally:
        done.set()
        emptying.join()
