import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import domino_pipe as dp
from domino_pipe.data.cache import walls
from domino_pipe.data.cache.entries import MOST_MAPPINGS, read_entry
from domino_pipe.data.cache.folder import Cache
from domino_pipe.store import external_shuffle as external_shuffle
from domino_pipe.store import shuffling
from tests.helpers import TINY, assert_same, command, files_in, metrics_of, small_config
from tests.shapes import curated_case, fields_at, write_cases


@pytest.fixture
def cases(tmp_path):
    return write_cases(tmp_path / "cases", a=curated_case(surface=6000, volume=9000))


def test_filling_ahead_changes_no_sample_and_leaves_no_work(cases, tmp_path):
    lazy, ahead = (dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / name)) for name in ("lazy", "ahead"))
    ahead.fill_cache()
    filled = files_in(tmp_path / "ahead")
    for epoch in range(4):
        assert_same(lazy.sample(0, epoch), ahead.sample(0, epoch))
    dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / "ahead", seed=5, volume_points=7, scaling="none"))[0]
    assert files_in(tmp_path / "ahead") == filled
    assert [path.name for path in cases.iterdir()] == ["a.npz"]


def test_the_cache_command_fills_what_training_needs(mixed, tmp_path):
    command("cache", mixed, *TINY, "data.grid=[12,8,8]")
    filled = files_in(tmp_path / "mixed.cache")
    command("train", mixed, "--out", tmp_path / "run", *TINY, "train.steps=4")
    assert files_in(tmp_path / "mixed.cache") == filled


def test_a_first_sample_measures_only_its_own_blocks(cases, monkeypatch):
    measured, offsets = [], walls.Wall.offsets
    monkeypatch.setattr(
        walls.Wall, "offsets", lambda self, points: measured.append(len(points)) or offsets(self, points)
    )
    dp.DoMINODataset(cases, small_config())[0]
    assert 120 <= sum(measured) <= 768


def test_changed_sources_and_settings_are_never_served_stale(cases, tmp_path):
    dp.DoMINODataset(cases, small_config()).fill_cache()
    before = (cases / "a.npz").stat()
    write_cases(cases, a=curated_case(seed=1, surface=6000, volume=9000))
    os.utime(cases / "a.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    changes = [
        {},
        {"grid": (5, 5, 5)},
        {"body_grid": (4, 4, 4)},
        {"volume_box": ((-1, -1, -1), (2, 1, 1))},
        {"surface_neighbors": 3},
        {"normals": "as_stored"},
    ]
    for number, change in enumerate(changes):
        fresh = dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / f"fresh{number}", **change))
        assert_same(dp.DoMINODataset(cases, small_config(**change))[0], fresh[0])


def test_the_cache_survives_a_copy_of_the_store(store, tmp_path):
    config = small_config(surface_box=None, volume_box=None, cache_dir=tmp_path / "cache")
    original = dp.DoMINODataset(store, config, ["run_1"])
    original.fill_cache()
    filled = files_in(tmp_path / "cache")
    assert len(filled) + len(files_in(store / "run_1.zarr")) <= 50
    shutil.copytree(store / "run_1.zarr", tmp_path / "copy/run_1.zarr", copy_function=shutil.copyfile)
    assert_same(dp.DoMINODataset(tmp_path / "copy", config)[0], original[0])
    assert {path: state for path, state in files_in(tmp_path / "cache").items() if "state" not in path.name} == filled


@pytest.mark.parametrize("damage", ["truncate", "flip", "empty", "delete while open"])
def test_torn_entries_are_rebuilt(cases, tmp_path, damage):
    config = small_config(surface_points=None, volume_points=None)
    data = dp.DoMINODataset(cases, config)
    expected = data[0]
    for path in files_in(tmp_path / "cases.cache"):
        content = np.fromfile(path, np.uint8)
        if damage == "flip":
            content[10 : max(len(content) - 3000, 20) : 997] ^= 1
        content[: {"truncate": len(content) // 2, "empty": 0}.get(damage)].tofile(path)
    if damage == "delete while open":
        shutil.rmtree(tmp_path / "cases.cache")
    assert_same((data if damage == "delete while open" else dp.DoMINODataset(cases, config))[0], expected)


def test_writers_that_fill_one_entry_do_no_harm(cases, tmp_path):
    def fill(_):
        data = dp.DoMINODataset(cases, small_config())
        data.fill_cache()
        return data[0]

    with ThreadPoolExecutor(4) as pool:
        samples = list(pool.map(fill, range(4)))
    for sample in samples:
        assert_same(sample, dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / "alone"))[0])
    assert not list(tmp_path.rglob("*partial*"))


def test_the_first_entry_to_be_finished_is_never_replaced(tmp_path):
    def slow(writer):
        Cache(tmp_path).entry("case", "kind", None, lambda _: {"value": 1})
        inodes.extend(path.stat().st_ino for path in files_in(tmp_path))
        return {"value": 1}

    inodes = []
    assert Cache(tmp_path).entry("case", "kind", None, slow).facts == {"value": 1}
    assert [path.stat().st_ino for path in files_in(tmp_path)] == inodes


def test_a_full_disk_is_a_clear_error_and_leaves_nothing_torn(cases, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwritev", full)
        with pytest.raises(dp.DataError, match=r"cases\.cache.*disk is full.*cache_dir"):
            dp.DoMINODataset(cases, small_config())[0]
    assert not list(tmp_path.rglob("*partial*"))
    assert dp.DoMINODataset(cases, small_config())[0]["volume_mask"].all()


def test_a_read_only_cache_is_used_and_left_alone(cases, tmp_path, monkeypatch):
    writable = dp.DoMINODataset(cases, small_config())
    writable[0]
    before = files_in(tmp_path / "cases.cache")
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
        data = dp.DoMINODataset(cases, small_config())
        with pytest.warns(UserWarning, match="read-only"):
            samples = [data.sample(0, epoch) for epoch in (0, 1, 2, 1)]
    assert files_in(tmp_path / "cases.cache") == before
    assert_same(samples[3], writable.sample(0, 1))


def test_open_files_and_mappings_stay_bounded_over_1000_cases(cases, tmp_path):
    for number in range(1000):
        (cases / f"copy_{number}.npz").symlink_to(cases / "a.npz")
    data = dp.DoMINODataset(cases, small_config())
    for index in range(len(data)):
        data.sample(index, index)
        data.with_view(index, lambda _, view: view.table("surface").store_rows((0, 1)))
    process = psutil.Process()
    for items in (process.open_files(), process.memory_maps(grouped=False)):
        assert sum(str(tmp_path) in item.path for item in items) <= MOST_MAPPINGS


def test_a_foreign_case_larger_than_a_piece_is_shuffled_whole(tmp_path, monkeypatch):
    for module in (shuffling, external_shuffle):
        monkeypatch.setattr(module, "BLOCK_ROWS", 2048)
    arrays = curated_case(surface=0, volume=9001)
    case = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), small_config()).case(0)
    rows, centers = case.arrays["volume_source_rows"][:], case.arrays["volume_mesh_centers"][:]
    assert sorted(rows) == list(range(9001)) and abs(np.corrcoef(rows, np.arange(9001))[0, 1]) < 0.05
    np.testing.assert_array_equal(centers, arrays["volume_mesh_centers"][rows])
    np.testing.assert_array_equal(case.arrays["volume_fields"][:], fields_at(centers, 5))
    np.testing.assert_allclose(case.info.moments["volume_fields"]["mean"], arrays["volume_fields"].mean(0, dtype=float))


def lose_files(cache, how):
    for path in cache.glob("*/[!.]*"):
        content = path.read_bytes()
        if how == "removed":
            path.unlink()
        else:
            path.write_bytes(content[:9] if how == "cut" else bytes(len(content) // 2) + content[len(content) // 2 :])


@pytest.mark.parametrize("how", ["removed", "cut", "zeroed"])
def test_an_entry_that_is_lost_in_use_is_rebuilt_for_any_reader(tmp_path, how):
    rows, target = np.arange(6000.0).reshape(-1, 3), np.empty((100, 3))
    entry = Cache(tmp_path).entry("case", "kind", None, lambda writer: writer.add("rows", rows, 500) or {})
    readers = [
        lambda: entry.arrays["rows"][:100],
        lambda: entry.arrays["rows"].read_into(target) or target,
        lambda: entry.chunks("rows")[0, :100],
    ]
    if how != "removed":  # a mapping outlives its file's name
        entry.chunks("rows")
    for read in readers:
        lose_files(tmp_path, how)
        np.testing.assert_array_equal(read(), rows[:100])
        assert [read_entry(path).arrays["rows"][:].tolist() for path in files_in(tmp_path)] == [rows.tolist()]


def test_a_cache_that_is_deleted_while_an_entry_is_built_does_no_harm(tmp_path):
    def build(writer):
        writer.add("rows", np.arange(9))
        if not deleted:
            deleted.append(shutil.rmtree(tmp_path / "cache"))
        return {}

    deleted = []
    assert Cache(tmp_path / "cache").entry("case", "kind", None, build).whole("rows").tolist() == list(range(9))


def test_a_job_ends_though_every_entry_is_removed_as_it_appears(mixed, train, tmp_path, monkeypatch):
    train("run", "train.steps=2", "split.train=[run_0]", "split.val=[run_10]")
    options = "--export", "--no-report"
    command("evaluate", tmp_path / "run", mixed, "--out", tmp_path / "alone", *options)
    command("cache", mixed, "--max-gb", 0)
    rename, cache = Path.replace, tmp_path / "mixed.cache"
    monkeypatch.setattr(Path, "replace", lambda old, new: old.unlink() if cache in new.parents else rename(old, new))
    command("evaluate", tmp_path / "run", mixed, "--out", tmp_path / "beside", *options)
    assert metrics_of(tmp_path / "beside") == metrics_of(tmp_path / "alone")


def test_a_pickled_dataset_rebuilds_too(cases, tmp_path):
    data = dp.DoMINODataset(cases, small_config())
    expected, copy = data.sample(0), pickle.loads(pickle.dumps(data))
    lose_files(tmp_path / "cases.cache", "removed")
    assert_same(copy.sample(0), expected)
