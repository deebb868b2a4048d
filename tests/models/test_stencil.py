"""The network `stencil`."""

import dataclasses

import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import Config
from domino_pipe.data.keys import POINT_KEYS
from domino_pipe.models.building import build_network
from domino_pipe.training.loss import Loss
from domino_pipe.training.stepper import Stepper
from tests.helpers import assert_same, small_config
from tests.shapes import curated_case, write_cases

STENCIL = Config(model={"name": "stencil"})


@pytest.mark.parametrize("cells", [40, 1])
def test_padding_changes_neither_loss_nor_gradients(tmp_path, cells):
    folder, outcomes = write_cases(tmp_path / "cases", a=curated_case(surface=cells, volume=60)), []
    for points in (None, 200):
        data = dp.DoMINODataset(folder, small_config(surface_points=points, volume_points=points))
        torch.manual_seed(0)
        model, batch = (
            build_network(Config(model={"name": "stencil", "members": 2}), data.normalization, None),
            dp.collate([data[0]]),
        )
        batch["volume_fields"][~batch["volume_mask"]] = 1e6
        loss = sum(Loss(data.normalization, torch.device("cpu"))(model(batch), batch).values()).sum()
        loss.backward()
        outcomes.append({"loss": loss} | {name: parameter.grad for name, parameter in model.named_parameters()})
    assert outcomes[0]["loss"].isfinite()
    assert_same(*outcomes, rtol=1e-4, atol=1e-6)


def test_the_model_compiles_as_one_graph(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    model, batch = build_network(STENCIL, data.normalization, None), dp.collate([data[0]])
    assert_same(torch.compile(model, backend="aot_eager", fullgraph=True)(batch), model(batch), atol=1e-5)


def test_the_drivaerml_model_takes_a_step(mixed):
    config = load_config("drivaerml", ["train.precision=fp32"], "stencil")
    data = dp.DoMINODataset(mixed, dataclasses.replace(small_config(), surface_neighbors=1))
    model = build_network(config, data.normalization, None)
    before = model.module.head.weight.clone()
    loss = Stepper(model, config.train, data.normalization, torch.device("cpu")).step(
        dp.collate([data[0]]), {"surface": 1, "volume": 1}, 1e-3
    )
    assert loss.isfinite().all() and not torch.equal(before, model.module.head.weight)
    assert sum(parameter.numel() for parameter in model.parameters()) == 5_034_889


def test_the_built_in_model_ignores_the_mesh(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    model, batch = build_network(STENCIL, data.normalization, None), dp.collate([data[0]])
    meshless = batch | dict.fromkeys(
        [*POINT_KEYS["geometry"], *(key for key in batch if "area" in key or "neighbors" in key)]
    )
    assert_same(model(meshless), model(batch))


def test_under_bf16_near_points_still_get_answers_of_their_own(mixed):
    data = dp.DoMINODataset(mixed, small_config(surface_points=100))
    model, batch = build_network(STENCIL, data.normalization, None).eval(), dp.collate([data[0]])
    embedded = []
    model.module.embedding.register_forward_hook(lambda _, inputs, output: embedded.append(output))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(batch)
    exact = model(batch)
    assert torch.equal(*embedded)
    assert_same(rounded, exact, atol=0.02)
