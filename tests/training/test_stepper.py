"""One step, on a device that is not there."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import domino_pipe as dp
from domino_pipe.config.schema import Config
from domino_pipe.data.batch import with_false_masks
from domino_pipe.models.building import build_network
from domino_pipe.training.augmentation import Mirror
from domino_pipe.training.stepper import Stepper
from tests.helpers import KEYS_WITHOUT_A_GRAPH, small_config, with_random_inputs


@pytest.mark.parametrize(
    ("name", "unread"), [("stencil", ""), ("potential", "packed_flow"), ("potential", "ideal_flow")]
)
def test_a_training_step_makes_no_tensor_on_the_wrong_device(mixed, name, unread):
    config = Config(data=small_config(flow_resolution=6), model={"name": name}, train={"micro_batch_size": 2})
    data, elsewhere = (
        dp.DoMINODataset(mixed, config.data, keys=set(KEYS_WITHOUT_A_GRAPH) - {unread}),
        torch.device("meta"),
    )
    model = build_network(config, data.normalization, None).to(elsewhere)
    samples = [
        {key: None if value is None else value.to(elsewhere) for key, value in data[index].items()}
        for index in range(3)
    ]
    samples = [with_random_inputs(model, sample) for sample in samples]
    stepper, mirror = Stepper(model, config.train, data.normalization, elsewhere), Mirror("y", data.normalization)
    # Without a shape environment, reading a value on the host would fail too: the step must not wait for the device.
    with FakeTensorMode(allow_non_fake_inputs=True):
        shares = stepper.step(
            dp.collate([mirror(samples[0]), samples[1], with_false_masks(samples[2])]),
            {"surface": 2, "volume": 1},
            1e-3,
        )
    assert shares.device == elsewhere and all(parameter.grad.device == elsewhere for parameter in model.parameters())
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        assert dp.kernels.pad(torch.ones(3, 2, device=elsewhere), 5)[1].device == elsewhere
