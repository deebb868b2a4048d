"""`train.mirror` on conditions and fields whose image is not plain."""

import dataclasses

import pytest
import torch

import domino_pipe as dp
from domino_pipe.training.augmentation import Mirror
from tests.helpers import small_config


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
