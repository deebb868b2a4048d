"""Finished rows change no sample, and keep the cache within twice the store."""

import dataclasses
import shutil
from pathlib import Path

import pytest

import domino_pipe as dp
from domino_pipe.data.cache import finished_rows
from domino_pipe.data.sampling import tasks
from domino_pipe.kernels.cpu.chunk_files import CAN_READ
from tests.helpers import assert_same, draws, small_config

KEYS = ["surface_normals", "surface_areas", "surface_fields", "volume_mesh_centers", "sdf_nodes", "volume_fields"]


@pytest.fixture
def case(store, tmp_path, monkeypatch):
    monkeypatch.setattr(finished_rows, "FINISHED_FROM", 1)
    monkeypatch.setattr(finished_rows, "_CHUNK_ROWS", 256)
    return shutil.copytree(store / "run_1.zarr", tmp_path / "cases/a.zarr").parent


def config_of(points, **changes):
    sizes = {"surface_points": points, "volume_points": points, "surface_sampling": "uniform"}
    return small_config(surface_box=None, volume_box=None, **sizes, **changes)


def entries(case):
    return list(Path(f"{case}.cache").glob("*/finished-*"))


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("points", [1, 256, 1000, None, 9000])
def test_they_give_the_same_samples(case, monkeypatch, points):
    data = dp.DoMINODataset(case, config_of(points), keys=KEYS)
    expected = [data.batch(draws([0, 0], epoch)) for epoch in range(12)]
    assert not entries(case)
    data.fill_cache()
    assert len(entries(case)) == 2
    if CAN_READ:
        monkeypatch.setattr(tasks.PointsTask, "fill", None)
    for epoch, batch in enumerate(expected):
        assert_same(data.batch(draws([0, 0], epoch)), batch)


def test_other_statistics_get_rows_of_their_own_until_the_cache_is_twice_the_store(case):
    normalization = dp.DoMINODataset(case, config_of(1000), keys=KEYS).normalization
    for mean in range(9):
        statistics = {key: own | {"mean": [mean] * len(own["mean"])} for key, own in normalization.statistics.items()}
        own = dataclasses.replace(normalization, statistics=statistics)
        data = dp.DoMINODataset(case, config_of(1000), normalization=own, keys=KEYS)
        expected = data.sample(0)
        data.fill_cache()
        assert_same(data.sample(0), expected)
    assert 2 < len(entries(case)) < 18
    assert 1.5 * size_of(case) < size_of(f"{case}.cache") <= 2 * size_of(case)


def test_damaged_ones_change_no_sample_and_are_mended_by_filling(case, monkeypatch):
    data = dp.DoMINODataset(case, config_of(None), keys=KEYS)
    data.fill_cache()
    expected, sound = data.sample(0), {path: path.read_bytes() for path in entries(case)}
    for path, content in sound.items():
        path.write_bytes(content[:99] + b"fault" + content[104:])
    if CAN_READ:
        monkeypatch.setattr(tasks.PointsTask, "fill", None)
    assert_same(data.sample(0), expected)
    data.fill_cache()
    assert {path: path.read_bytes() for path in entries(case)} == sound
