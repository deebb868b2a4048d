"""New runs of `potential` train on the packed flow and predict from the exact one. Older runs stay as they began."""

import shutil

import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.cache.entries import read_entry
from domino_pipe.data.keys import FLOW_KEYS
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.runs.checkpoint import load_checkpoint, save_checkpoint
from domino_pipe.training.settings import Request
from domino_pipe.training.setup import set_up
from tests.helpers import SMALL_POTENTIAL, assert_same, command


def flows_in(cache):
    return [list(read_entry(path).arrays) for path in cache.glob("*/flow-*")]


def test_no_command_caches_the_float_grid_of_a_new_run(eggs, tmp_path):
    cache = tmp_path / "cache"
    config = {
        "split": {"train": "run_{0..20}", "val": "run_{21..22}"},
        "data": {"curated": {}},
        "forces": {"area": 0.4},
    }
    settings = SMALL_POTENTIAL | {"train.steps": 1, "train.mirror": "y", "data.cache_dir": str(cache)}
    run = dp.train(eggs, tmp_path / "run", config, overrides=settings)
    assert load_checkpoint(run)["residuals"]
    dp.evaluate(run, eggs)
    assert flows_in(cache) == [["packed_flow", "flow_levels"]] * 23
    command("cache", eggs, "--config", run / "config.yaml")
    assert flows_in(cache) == [["packed_flow", "flow_levels"]] * 33


def test_a_trained_network_hardly_notices_the_packing(eggs, egg_run):
    trained = TrainedModel(egg_run, "cpu")
    assert set(trained.keys) & set(FLOW_KEYS) == {"ideal_flow"}
    keys = [*trained.keys, *FLOW_KEYS]
    batch = dp.collate([dp.DoMINODataset(eggs, trained.data_config, ["run_0"], trained.normalization, keys=keys)[0]])
    exact = trained.network(batch)
    del batch["ideal_flow"]
    assert not torch.equal(trained.network(batch)["surface"], exact["surface"])
    assert_same(trained.network(batch), exact, atol=0.05)


@pytest.mark.parametrize("names_a_config", [False, True])
def test_an_older_run_resumes_on_floats_and_its_budget_and_can_be_fine_tuned_packed(
    eggs, egg_run, tmp_path, names_a_config
):
    old, state = shutil.copytree(egg_run, tmp_path / "old"), load_checkpoint(egg_run)
    del state["config"]["model"]["options"]["packed_flow"]
    state["config"]["data"]["device_budget_gb"] = 4.0
    save_checkpoint(state, old / "latest.pt")
    del state["config"]["data"]["device_budget_gb"]
    source = state["config"] if names_a_config else None
    resumed = set_up(eggs, old, Request(source)).training
    assert resumed.sample(0).keys() & FLOW_KEYS == {"ideal_flow"}
    assert resumed.config.device_budget_gb == 4
    changes = {"train.init_from": old, "model.options.packed_flow": True}
    tuned = set_up(eggs, tmp_path / "tuned", Request(source, changes)).training
    assert tuned.sample(0).keys() & FLOW_KEYS == {"packed_flow", "flow_levels"}
