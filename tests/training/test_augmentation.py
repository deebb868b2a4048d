"""`train.mirror` on conditions and fields whose image is not plain."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.schema import Config
from domino_pipe.data.keys import POINT_KEYS
from domino_pipe.models.building import build_network
from domino_pipe.models.contract import Network
from domino_pipe.training.augmentation import AugmentedDataset, Mirror
from tests.helpers import assert_same, draws, small_config


@pytest.fixture
def plain(mixed):
    return dp.DoMINODataset(mixed, small_config(scaling="none")).normalization


def with_yaw(normalization, low, high):
    references, ranges = normalization.references | {"yaw": [1.0]}, normalization.ranges | {"yaw": [low, high]}
    return dataclasses.replace(normalization, references=references, ranges=ranges)


@pytest.mark.parametrize(("low", "high"), [(0, 5), (-5, 5), (3, 3)])
def test_a_yaw_is_refused_unless_it_is_zero_or_vouched_for(plain, low, high):
    with pytest.raises(dp.DataError, match=r"'yaw'.*train\.mirror=null.*data\.accept=\[mirrored_fields\]"):
        Mirror("y", with_yaw(plain, low, high))
    for mirror in (Mirror("y", with_yaw(plain, 0, 0)), Mirror("y", with_yaw(plain, low, high), ["mirrored_fields"])):
        assert mirror({"global_params_values": torch.ones(3, 1)})["global_params_values"].eq(1).all()


def test_vorticity_keeps_only_its_component_normal_to_the_plane(plain):
    columns = plain.columns | {"volume_fields": [*plain.columns["volume_fields"], "a", "b", "c"]}
    statistics = {name: values + values[:3] for name, values in plain.statistics["volume_fields"].items()}
    changes = {"columns": columns, "statistics": plain.statistics | {"volume_fields": statistics}}
    mirror = Mirror("y", dataclasses.replace(plain, extra_targets={"volume": {"vorticity": 3}}, **changes))
    assert mirror({"volume_fields": torch.ones(1, 8)})["volume_fields"].tolist() == [[1, -1, 1, 1, 1, -1, 1, -1]]
    with pytest.raises(dp.DataError, match="'swirl'"):
        Mirror("y", dataclasses.replace(plain, extra_targets={"volume": {"swirl": 3}}, **changes))


def test_a_stream_that_crosses_the_plane_is_refused(train):
    output = train("run", "train.steps=1", "train.mirror=y", "forces.drag_direction=[1,0.1,0]", status=1)
    assert "inlet_velocity as a vector" in output


@pytest.mark.parametrize("indices", [[0, 3, 4], [0, 1, 2]], ids=["equal parts", "absent parts"])
def test_a_training_batch_is_that_of_its_samples_one_by_one(mixed, indices):
    config = Config(data=small_config(), model={"name": "stencil"})
    plain = dp.DoMINODataset(mixed, config.data)
    network, mirror = build_network(config, plain.normalization, None), Mirror("y", plain.normalization)
    weights = np.random.default_rng(0).random((len(plain), 3), np.float32)

    def one_by_one(sample, generator):
        further = network.random_inputs(generator) | {"member_weights": weights[sample["case_index"]]}
        return mirror.half_the_time(sample, generator) | {key: torch.tensor(own) for key, own in further.items()}

    data = AugmentedDataset(mixed, config.data, network=network, mirror=mirror, weights=weights)
    reference = dp.DoMINODataset(mixed, config.data, transform=one_by_one)
    for epoch in range(4):
        found, expected = (
            data.batch(draws(indices, epoch)),
            dp.collate([reference.sample(index, epoch) for index in indices]),
        )
        for batch, part in itertools.product((found, expected), ("surface", "volume")):
            for key in POINT_KEYS[part]:
                batch[key][~batch[f"{part}_mask"]] = 0  # an absent part is padded before it is mirrored
        assert_same(found, expected)
    assert not torch.equal(
        data.batch(draws(range(5), 0))["surface_normals"], plain.batch(draws(range(5), 0))["surface_normals"]
    )


def test_augment_and_random_inputs_draw_other_numbers(mixed):
    class Noisy(torch.nn.Module):
        batch_keys = ("surface_normals",)

        def augment(self, sample, generator):
            return sample | {"first": torch.tensor(generator.random(3))}

        def random_inputs(self, generator):
            return {"second": generator.random(3)}

    data = AugmentedDataset(mixed, small_config(), network=Network(Noisy()), mirror=None, weights=None)
    batch = data.batch(draws([0, 4], 0))
    assert len(torch.cat([batch["first"], batch["second"]]).unique()) == 12
