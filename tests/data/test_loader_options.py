"""Shards of a sample, repeated cases, dropped batches, and batches of the user's own kind."""

from collections import Counter
from pathlib import Path

import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.keys import PART_KEYS
from tests.helpers import assert_same, small_config
from tests.shapes import curated_case, write_cases

PER_POINT = PART_KEYS["surface"] | PART_KEYS["volume"]
KEYS = [
    "surface_fields",
    "surface_weights",
    "sdf_nodes",
    "volume_source_rows",
    "volume_weights",
    "geometry_coordinates",
]


def joined(shards, axis=0):
    return {
        key: torch.cat([own[key] for own in shards], axis) if key in PER_POINT and first is not None else first
        for key, first in shards[0].items()
    }


@pytest.mark.parametrize("total", [2, 7, 64])
@pytest.mark.parametrize("points", [100, None])
def test_the_shards_make_the_whole_sample(mixed, total, points):
    data = dp.DoMINODataset(mixed, small_config(surface_points=points, volume_points=points), keys=KEYS)
    for index in range(len(data)):
        shards = [data.sample(index, 3, shard=(number, total)) for number in range(total)]
        assert_same(joined(shards), data.sample(index, 3))
        assert torch.equal(shards[-1]["geometry_coordinates"], shards[0]["geometry_coordinates"])


@pytest.mark.parametrize(
    "settings", [{"surface_sampling": "area"}, {"surface_sampling": "uniform"}, {"mode": "volume"}]
)
def test_a_shard_reads_only_its_share(tmp_path, settings):
    config = small_config(**{"mode": "surface", "surface_points": 60_000, "volume_points": 60_000} | settings)
    folder = write_cases(tmp_path / "cases", a=curated_case(surface=150_000, volume=150_000))
    data = dp.DoMINODataset(folder, config, keys=KEYS[:3])
    data.fill_cache()

    def read(shard):
        data.sample(0, 1, shard=shard)
        before = int(Path("/proc/thread-self/io").read_text().split()[1])
        sample = data.sample(0, 1, shard=shard)
        return sample, int(Path("/proc/thread-self/io").read_text().split()[1]) - before

    whole, shards = read(None), [read((number, 4)) for number in range(4)]
    assert_same(joined([sample for sample, _ in shards]), whole[0])
    assert max(size for _, size in shards) < 0.35 * whole[1]


def test_neighbouring_ranks_share_their_cases_and_split_the_points(mixed):
    data = dp.DoMINODataset(mixed, small_config(), keys=KEYS)
    for group in range(2):
        whole = dp.Loader(data, 2, rank=group, world_size=2)
        halves = [dp.Loader(data, 2, rank=2 * group + own, world_size=4, point_shards=2) for own in range(2)]
        for expected, *found in zip(whole, *halves, strict=True):
            assert_same(joined(found, 1), expected)
    assert not expected["case_mask"].any() and not any(expected[key].any() for key in KEYS if "weights" in key)


def sequence(data, batch_size, ranks=1, state=None, **options):
    """Two epochs' samples by step, and the state after each step."""
    loaders = [dp.Loader(data, batch_size, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    steps, states = [], []
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    while loaders[0].state_dict()["epoch"] < 2:
        for batches in zip(*loaders, strict=True):
            rows = [
                zip(own["case_index"], own["geometry_coordinates"], own["case_mask"], strict=True) for own in batches
            ]
            steps.append(sorted((int(i), tuple(v[0].tolist()), float(v.sum())) for own in rows for i, v, m in own if m))
            states.append(loaders[0].state_dict())
    return steps, states


@pytest.mark.parametrize("drop_last", [False, True])
def test_repeated_cases_have_fresh_points_and_resume_on_any_number_of_ranks(mixed, drop_last):
    data = dp.DoMINODataset(mixed, small_config(), ["run_0", "run_0", "run_2", "run_3"], keys=["geometry_coordinates"])
    options = {"case_weights": [3, 2, 0, 2], "drop_last": drop_last}
    steps, states = sequence(data, 3, **options)
    samples = [sample for step in steps for sample in step]
    assert len(set(samples)) == len(samples) == (12 if drop_last else 14)
    assert len(dp.Loader(data, 3, **options)) == len(steps) / 2 == 3 - drop_last
    assert drop_last or Counter(index for index, *_ in samples) == {0: 6, 1: 4, 3: 4}
    for done in range(len(steps) - 1):
        assert sequence(data, 3, 1 + done % 3, states[done], **options)[0] == steps[done + 1 :]
    with pytest.raises(dp.ConfigError, match="case_weights"):
        dp.Loader(data, 3).load_state_dict(states[0])
    assert sequence(data, 2, case_weights=torch.ones(4)) == sequence(data, 2)


def test_a_collate_function_gets_the_samples_with_their_case_masks(mixed):
    data = dp.DoMINODataset(mixed, small_config(), keys=KEYS)
    own = dp.Loader(data, 2, collate_fn=tuple, rank=1, world_size=2)
    for samples, batch in zip(own, dp.Loader(data, 2, rank=1, world_size=2), strict=True):
        assert isinstance(samples, tuple)
        assert_same(dp.collate(samples), batch)


def test_a_transforms_own_per_point_key_is_padded(mixed):
    def with_radius(sample, _):
        points = sample["volume_mesh_centers"]
        return sample if points is None else sample | {"radius": points.norm(dim=1)}

    config = small_config(volume_points=None)
    batch = next(iter(dp.Loader(dp.DoMINODataset(mixed, config, transform=with_radius), 5)))
    assert torch.equal(batch["radius"], batch["volume_mesh_centers"].norm(dim=2) * batch["volume_mask"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"case_weights": [1, 2]}, "each of 5"),
        ({"case_weights": [0.5] * 5}, "whole number"),
        ({"case_weights": [0] * 5}, "add up to 0"),
        ({"case_weights": [10**12] * 5}, "add up to"),
        ({"case_weights": {"run_1": 2}}, "no case"),
        ({"drop_last": True, "batch_size": 6}, "Lower batch_size"),
        ({"point_shards": 0}, "too small"),
        ({"point_shards": 2}, "does not divide"),
    ],
)
def test_wrong_options_are_named(mixed, options, message):
    with pytest.raises(dp.ConfigError, match=message):
        next(iter(dp.Loader(dp.DoMINODataset(mixed, small_config()), **options)))


def test_a_subclass_that_would_ignore_repeats_is_refused(mixed):
    class Own(dp.DoMINODataset):
        def sample(self, index, epoch=0):
            return super().sample(index, epoch)

    with pytest.raises(dp.ConfigError, match="repeat="):
        dp.Loader(Own(mixed, small_config()), case_weights=[2] * 5)
