"""`keys=`, `transform=` and `case_index`."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.cache import walls
from domino_pipe.data.keys import PART_KEYS, POINT_KEYS
from tests.helpers import KEYS_WITHOUT_A_GRAPH, assert_same, files_in, small_config
from tests.shapes import curated_case, write_cases


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("keys") / "cases", a=curated_case(surface=6000, volume=9000))


@pytest.mark.parametrize("key", KEYS_WITHOUT_A_GRAPH)
def test_a_key_alone_equals_that_key_among_all(cases, key):
    everything = dp.DoMINODataset(cases, small_config(), keys=KEYS_WITHOUT_A_GRAPH).sample(0, 3)
    masks = {f"{kind}_mask" for kind, keys in (POINT_KEYS | PART_KEYS).items() if key in keys}
    expected = {name: everything[name] for name in {key, "case_index"} | masks}
    assert_same(dp.DoMINODataset(cases, small_config(), keys=[key]).sample(0, 3), expected)


def test_keys_that_need_no_distance_cost_none_in_time_or_on_disk(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(walls, "build_mesh_tree", None)
    keys = ["surface_mesh_centers", "surface_normals", "surface_fields", "volume_mesh_centers", "volume_fields"]
    data = dp.DoMINODataset(cases, small_config(grid=(600, 600, 600), cache_dir=tmp_path), keys=keys)
    data.fill_cache()
    assert data[0]["volume_fields"].shape == (120, 5)
    kinds = {path.name.partition("-")[0] for path in files_in(tmp_path)}
    assert kinds == {"state", "rows", "surface", "measures", "inside"}


def test_a_cache_filled_for_all_keys_serves_any_of_them(cases, tmp_path):
    config = small_config(cache_dir=tmp_path)
    keys = set(KEYS_WITHOUT_A_GRAPH) - {"surface_source_rows", "surface_part_ids"}  # which take a copy of the rows
    dp.DoMINODataset(cases, config, keys=keys).fill_cache()
    filled = files_in(tmp_path)
    for key in keys:
        assert dp.DoMINODataset(cases, config, keys=[key])[0][key] is not None
    assert files_in(tmp_path) == filled


def test_an_unknown_key_is_refused(cases):
    with pytest.raises(dp.ConfigError, match="Did you mean 'surface_normals'"):
        dp.DoMINODataset(cases, small_config(), keys=["surface_normal"])


def test_case_index_names_each_case_of_a_shuffled_batch(mixed):
    data = dp.DoMINODataset(mixed, small_config(), keys=["global_params_values"])
    (batch,) = dp.Loader(data, 5)
    speeds = dict(zip(data.names, (20, 25, 35, 40, 45), strict=True))
    assert batch["case_index"].dtype == torch.int64 and batch["case_index"].tolist() != [0, 1, 2, 3, 4]
    assert [speeds[data.names[index]] for index in batch["case_index"]] == batch["global_params_values"][
        :, 0, 0
    ].tolist()
    assert data[-1]["case_index"] == 4


def test_a_transforms_numbers_follow_from_seed_epoch_and_name(mixed):
    def with_noise(sample, generator):
        assert isinstance(generator, np.random.Generator)
        return sample | {"noise": torch.from_numpy(generator.normal(size=2))}

    def noise(name, epoch, others=(), seed=0):
        data = dp.DoMINODataset(mixed, small_config(seed=seed), [name, *others], keys=[], transform=with_noise)
        return tuple(data.sample(data.names.index(name), epoch)["noise"].tolist())

    assert noise("run_11", 1) == noise("run_11", 1, others=["run_0"])
    assert len({noise("run_11", 1), noise("run_11", 2), noise("run_0", 1), noise("run_11", 1, seed=1)}) == 4
    (batch,) = dp.Loader(dp.DoMINODataset(mixed, small_config(), keys=[], transform=with_noise), 5, shuffle=False)
    assert tuple(batch["noise"][4].tolist()) == noise("run_11", 0)
    with pytest.raises(dp.ConfigError, match="return the sample"):
        dp.DoMINODataset(mixed, small_config(), transform=lambda sample, generator: None)[0]
