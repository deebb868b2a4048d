"""The network `potential`."""

import dataclasses

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.data.batch import POINT_KEYS
from domino_pipe.models.building import build_network
from domino_pipe.models.potential.network import Potential
from domino_pipe.training.augmentation import Mirror
from domino_pipe.training.stepper import Stepper
from tests.helpers import SMALL_POTENTIAL, assert_same, small_config
from tests.shapes import curated_case, write_cases

CONFIG = load_config(None, SMALL_POTENTIAL | {"model.name": "potential"})


@pytest.fixture
def data(mixed):
    return dp.DoMINODataset(mixed, small_config(flow_resolution=CONFIG.data.flow_resolution), keys=Potential.batch_keys)


@pytest.fixture
def network(data):
    torch.manual_seed(0)
    return build_network(CONFIG, data.normalization, None).eval()


def test_an_answer_depends_on_no_other_point_or_case(data, network):
    sample = data.sample(0)
    whole = network(dp.collate([sample]))
    rows = torch.randperm(100, generator=torch.Generator().manual_seed(0))[:7]
    few = sample | dict.fromkeys(POINT_KEYS["volume"].keys() & sample.keys())
    few |= {key: sample[key][rows] for key in POINT_KEYS["surface"].keys() & sample.keys()}
    torch.testing.assert_close(network(dp.collate([few]))["surface"], whole["surface"][:, rows])
    together = network(dp.collate([data.sample(2), sample]))
    assert_same({part: values[1:] for part, values in together.items()}, whole, atol=1e-5)


def test_the_members_alone_average_to_the_ensemble(data, network):
    batch = dp.collate([data.sample(0)])
    alone = torch.stack([network.member(index)(batch)["volume"] for index in range(CONFIG.model.members)])
    assert (alone[0] - alone[1]).abs().mean() > 0.01
    torch.testing.assert_close(alone.mean(0), network(batch)["volume"])


def test_many_drawn_probes_stand_for_the_whole_surface(data, network):
    batch = dp.collate([data.sample(0)])
    drawn = network(batch | {"probe_draws": (torch.arange(20_000)[None] + 0.5) / 20_000})
    assert_same(drawn, network(batch), atol=1e-4)
    assert (network(batch | {"probe_draws": torch.zeros(1, 1)})["surface"] - drawn["surface"]).abs().max() > 1e-3


def test_a_mirrored_sample_has_the_ideal_flow_of_the_mirrored_case(tmp_path):
    case = curated_case(surface=0)
    case["stl_coordinates"] += np.float32([0, 0.15, 0.1])
    image = case | {"stl_coordinates": case["stl_coordinates"] * np.float32([1, -1, 1])}
    data = dp.DoMINODataset(
        write_cases(tmp_path / "two", a=case, b=image), small_config(flow_resolution=8), keys=["ideal_flow"]
    )
    mirrored = Mirror("y", data.normalization)(data.sample(0))["ideal_flow"]
    torch.testing.assert_close(mirrored, data.sample(1)["ideal_flow"], atol=0.01, rtol=0)
    assert (mirrored - data.sample(0)["ideal_flow"]).abs().max() > 0.5


@pytest.mark.parametrize("depth", [1, 4])
def test_the_cpu_kernel_gives_what_torch_gives(data, depth):
    options = {"width": 24, "depth": depth, "tokens": 8, "token_width": 16, "heads": 2}
    config = load_config(None, SMALL_POTENTIAL | {"model.name": "potential", "model.options": options})
    network, batch = build_network(config, data.normalization, None).eval(), dp.collate([data.sample(0)])
    by_torch = network(batch | {"ideal_flow": batch["ideal_flow"].clone().requires_grad_()})
    with torch.no_grad():
        assert network.encode(batch).stack is not None
        assert_same(network(batch), by_torch, atol=2e-5)


def test_it_compiles_and_keeps_its_answers_under_bf16(data, network):
    batch = dp.collate([network.augment(data.sample(0), np.random.default_rng(0))])
    exact = network(batch)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(network(batch), exact, atol=0.03)
    assert_same(torch.compile(network, backend="eager", fullgraph=True)(batch), exact, atol=1e-5)


@pytest.mark.parametrize("preset", ["drivaerml", "drivaernet", "ahmedml", "windsorml"])
def test_a_dataset_presets_network_has_the_published_size_and_takes_a_step(mixed, data, preset):
    config = load_config(
        preset, ["train.precision=fp32", "data.flow_resolution=8", "model.options.probes=8"], "potential"
    )
    model = build_network(config, data.normalization, None)
    assert 5e6 < sum(parameter.numel() for parameter in model.parameters()) < 2e7
    if preset == "drivaerml":
        settings = dataclasses.replace(data.config, surface_points=8, volume_points=8)
        data = dp.DoMINODataset(mixed, settings, keys=model.sampling(settings, data.normalization)[1])
        batch, before = (
            dp.collate([model.augment(data.sample(0), np.random.default_rng(0))]),
            model.module.head.weight.clone(),
        )
        loss = Stepper(model, config.train, data.normalization, torch.device("cpu")).step(
            batch, {"surface": 1, "volume": 1}, 1e-3
        )
        assert loss.isfinite().all() and not torch.equal(before, model.module.head.weight)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("widht=8", "options.widht: no such key. Did you mean 'width'"),
        ("heads=3", "do not divide"),
        ("width=1e6", "memory"),
    ],
)
def test_wrong_sizes_are_refused(data, option, message):
    with pytest.raises(dp.ConfigError, match=message):
        build_network(load_config(None, ["model.name=potential", f"model.options.{option}"]), data.normalization, None)
