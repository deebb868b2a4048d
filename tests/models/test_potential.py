"""The network `potential`."""

import copy
import dataclasses
import re

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.data.keys import POINT_KEYS
from domino_pipe.models.building import build_network
from domino_pipe.models.potential.network import Potential
from domino_pipe.training.augmentation import Mirror
from domino_pipe.training.loss import Loss
from domino_pipe.training.stepper import Stepper
from tests.helpers import SMALL_POTENTIAL, assert_same, small_config, with_random_inputs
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


def test_a_mirrored_sample_has_the_potential_flow_of_the_mirrored_case(tmp_path):
    case = curated_case(surface=0)
    case["stl_coordinates"] += np.float32([0, 0.15, 0.1])
    image = case | {"stl_coordinates": case["stl_coordinates"] * np.float32([1, -1, 1])}
    data = dp.DoMINODataset(
        write_cases(tmp_path / "two", a=case, b=image), small_config(flow_resolution=8), keys=["ideal_flow"]
    )
    mirrored = Mirror("y", data.normalization)(data.sample(0))["ideal_flow"]
    torch.testing.assert_close(mirrored, data.sample(1)["ideal_flow"], atol=0.01, rtol=0)
    assert (mirrored - data.sample(0)["ideal_flow"]).abs().max() > 0.5


@pytest.mark.parametrize(("depth", "width", "tokens"), [(1, 24, 8), (3, 7, 19), (4, 32, 6)])
def test_the_cpu_kernel_gives_what_torch_gives(data, depth, width, tokens):
    options = {"width": width, "depth": depth, "tokens": tokens, "token_width": 10, "heads": 2}
    config = load_config(None, SMALL_POTENTIAL | {"model.name": "potential", "model.options": options})
    network, batch = build_network(config, data.normalization, None).eval(), dp.collate([data.sample(0)])
    by_torch = network(batch | {"ideal_flow": batch["ideal_flow"].clone().requires_grad_()})
    with torch.no_grad():
        assert network.encode(batch).stack is not None
        assert_same(network(batch), by_torch, atol=2e-5)


def test_it_compiles_and_keeps_its_answers_under_bf16(data, network):
    batch = dp.collate([with_random_inputs(network, data.sample(0))])
    exact = network(batch)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(network(batch), exact, atol=0.03)
    assert_same(torch.compile(network, backend="eager", fullgraph=True)(batch), exact, atol=1e-5)


def test_under_bf16_the_residual_stream_keeps_its_precision(data, network):
    layers, passed = [*network.module.blocks, *network.module.attentions], []
    for name, weight in network.named_parameters():
        if ".outer." in name or ".answer." in name:
            weight.data.zero_()
    for layer in layers:
        layer.register_forward_hook(lambda _, inputs, output: passed.append((inputs[0], output)))
    with torch.autocast("cpu", torch.bfloat16):
        network(dp.collate([data.sample(0)]))
    assert len(passed) == len(layers) + 1  # the probes pass the first block too
    for before, after in passed:  # each layer adds zero
        assert before.dtype == torch.float32 and torch.equal(before, after)


def test_a_step_has_no_operation_that_deterministic_mode_refuses_on_cuda(mixed, data, network, monkeypatch):
    """The names are those in the documentation of `torch.use_deterministic_algorithms`."""
    refused = (
        "cumsum|pool|upsample|reflection_pad|_loss|embedding_bag.*backward|^put|histc|bincount|median|grid_sampler"
    )
    met = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if "cumsum" not in operation.__name__ or args[0].is_floating_point():
                met.add(operation.__name__)
            return operation(*args, **kwargs or {})

    data = dp.DoMINODataset(mixed, data.config, keys=network.sampling(data.config, data.normalization)[1])
    sample = with_random_inputs(network, data.sample(0))
    stepper = Stepper(network.train(), CONFIG.train, data.normalization, torch.device("cpu"))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)  # so that no CPU kernel stands in for torch
    with Recorder():
        stepper.step(dp.collate([Mirror("y", data.normalization)(sample)]), {"surface": 1, "volume": 1}, 0.01)
    assert {"searchsorted.Tensor", "silu_backward.default"} <= met and any("embedding_bag" in name for name in met)
    assert not [name for name in met if re.search(f"{refused}|scatter_reduce", name)]


def first_steps_direction(gradient, is_matrix):
    """AdamW's first step follows the gradient's signs. Muon's applies its polynomial to the singular values."""
    if not is_matrix:
        return gradient / (gradient.abs() + 1e-8)
    left, values, right = torch.linalg.svd(gradient.double(), full_matrices=False)
    values = values / values.norm(dim=-1, keepdim=True)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (0.2 * max(gradient.shape[1:]) ** 0.5 * left * values[:, None] @ right).float()


def test_a_step_moves_each_weight_as_its_optimiser_should(mixed, data, network):
    data = dp.DoMINODataset(mixed, data.config, keys=network.sampling(data.config, data.normalization)[1])
    batch, cpu = dp.collate([data.sample(0), data.sample(4)]), torch.device("cpu")
    before = copy.deepcopy(network.train())
    loss = sum(own.mean() for own in Loss(data.normalization, cpu)(before(batch), batch).values())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(before.parameters(), 1.0)

    shares = Stepper(network, CONFIG.train, data.normalization, cpu).step(batch, {"surface": 2, "volume": 2}, 0.01)
    torch.testing.assert_close(shares.sum(), loss.detach())
    for (name, old), new in zip(before.named_parameters(), network.parameters(), strict=True):
        direction = first_steps_direction(old.grad, name.endswith(".weight") and ".head." not in name)
        is_clear = (old.grad.abs() > 1e-6) | name.endswith(".weight")  # the sign of a rounding error is chance
        expected = -0.01 * (direction + CONFIG.train.weight_decay * old)
        torch.testing.assert_close((new - old)[is_clear], expected[is_clear], atol=2e-5, rtol=0, msg=name)


@pytest.mark.parametrize("preset", ["drivaerml", "drivaernet", "ahmedml", "windsorml"])
def test_a_dataset_presets_network_has_the_published_size_and_takes_a_step(mixed, data, preset):
    settings = ["train.precision=fp32", "data.flow_resolution=8", "model.options.probes=8"]
    config = load_config(preset, settings, "potential")
    model = build_network(config, data.normalization, None)
    assert 5e6 < sum(parameter.numel() for parameter in model.parameters()) < 2e7
    if preset == "drivaerml":
        few_points = dataclasses.replace(data.config, surface_points=8, volume_points=8)
        data = dp.DoMINODataset(mixed, few_points, keys=model.sampling(few_points, data.normalization)[1])
        batch = dp.collate([with_random_inputs(model, data.sample(0))])
        stepper, head = Stepper(model, config.train, data.normalization, torch.device("cpu")), model.module.head.weight
        decayed = head.detach() * (1 - 1e-3 * config.train.weight_decay)
        assert stepper.step(batch, {"surface": 1, "volume": 1}, 1e-3).isfinite().all() and head.grad.all()
        torch.testing.assert_close(head, decayed - 1e-3 * first_steps_direction(head.grad, False), atol=1e-7, rtol=0)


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


def test_it_compiles_with_the_packed_flow(mixed, data, network):
    keys = {*Potential.batch_keys, "packed_flow", "flow_levels"} - {"ideal_flow"}
    batch = dp.collate([with_random_inputs(network, dp.DoMINODataset(mixed, data.config, keys=keys).sample(0))])
    assert_same(torch.compile(network, backend="eager", fullgraph=True)(batch), network(batch), atol=1e-5)
