"""A user's model that sets `leaves_out_folds`."""

import copy

import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.data.normalization import Normalization
from domino_pipe.models.building import build_network
from tests.helpers import weights_of
from tests.shapes import egg

SETTINGS = {
    "split": {"train": "run_{0..20}", "val": ["run_21"]},
    "data": {"curated": {}, "mode": "surface", "surface_points": 32, "device": "cpu"},
    "forces": {"area": 0.4},
    "model": {"members": 3},
    "train": {"steps": 2, "validations": 1},
}


class Planes(torch.nn.Module):
    batch_keys = ("surface_normals",)
    leaves_out_folds = True

    def __init__(self, run_config):
        super().__init__()
        self.weight = torch.nn.Parameter(0.1 * torch.randn(run_config.model.members, 1, 3, 4))

    def forward(self, batch):
        return None, batch["surface_normals"] @ self.weight

    def member(self, index):
        alone = copy.deepcopy(self)
        alone.weight.data = self.weight.data[index : index + 1]
        return alone


@pytest.mark.parametrize("is_finished", [False, True])
def test_it_gets_intervals_and_keeps_its_own_members(eggs, tmp_path, is_finished):
    model = Planes(load_config(SETTINGS)) if is_finished else Planes
    run = dp.train(eggs, tmp_path / "run", SETTINGS, model=model)
    state = dp.load_checkpoint(run)
    assert {name: len(weights) for name, weights in weights_of(run).items()} == {"weight": 3}
    assert sorted(state["folds"].values()) == sorted([0, 1, 2] * 7) and len(state["residuals"]["cd"]) == 21
    forces = dp.Predictor(run, "cpu", model=model).forces(*egg(24))
    assert forces["cd_interval"][0] < forces["cd"] < forces["cd_interval"][1]

    config, normalization = load_config(state["config"]), Normalization.from_dict(state["normalization"])
    copies = {f"{place}.weight": state["model"]["weight"] for place in range(3)}  # as version 3 held them
    assert build_network(config, normalization, Planes, copies).module.state_dict().keys() == copies.keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"member": None}, r"member\(index\)"),
        ({"forward": lambda self, batch: (None, batch["surface_normals"] @ self.weight.mean(0))}, "of 1 member"),
    ],
)
def test_one_that_could_not_leave_shapes_out_is_refused(eggs, tmp_path, change, message):
    with pytest.raises(dp.ConfigError, match=message):
        dp.train(eggs, tmp_path / "run", SETTINGS, model=type("Broken", (Planes,), change))
