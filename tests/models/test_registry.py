"""A built-in network is one folder and one line of the registry, and no other code knows its name."""

import re
from pathlib import Path

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe import models
from domino_pipe.models import registry
from tests.helpers import command
from tests.shapes import egg, egg_case

NEW_SPEC = """
from dataclasses import dataclass

import torch

from domino_pipe.config.coercion import Section
from domino_pipe.config.schema import Count
from domino_pipe.models.spec import ModelSpec


@dataclass(frozen=True)
class Options(Section):
    width: Count = 8


class Newtonian(torch.nn.Sequential):
    batch_keys = ("surface_normals",)

    def __init__(self, run_config, surface_channels):
        width = Options.of(run_config.model.options).width
        super().__init__(torch.nn.Linear(3, width), torch.nn.Tanh(), torch.nn.Linear(width, surface_channels))

    def forward(self, batch):
        return None, super().forward(batch["surface_normals"])


def defaults(cases, is_gpu):
    return {"data": {"surface_points": 8 * len(cases)}, "train": {"learning_rate": 0.05}}


NEWTONIAN = ModelSpec("newtonian", Newtonian, Options, defaults)
"""


@pytest.fixture
def newtonian(tmp_path, monkeypatch):
    (tmp_path / "models/newtonian").mkdir(parents=True)
    (tmp_path / "models/newtonian/spec.py").write_text(NEW_SPEC)
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path / "models")])
    monkeypatch.setattr(registry, "SPECS", [*registry.SPECS, "domino_pipe.models.newtonian.spec:NEWTONIAN"])


def test_a_new_folder_and_one_line_give_a_network_that_trains_scores_and_predicts(newtonian, eggs, tmp_path):
    settings = "split.train=run_{0..3}", "split.val=[run_4]", "data.curated={}", "data.device=cpu", "train.steps=60"
    train = "train", eggs, "--out", tmp_path / "run", "model.name=newtonian", *settings
    assert "Did you mean 'width'" in command(*train, "model.widht=24", status=1)
    assert "data.surface_points=32" in command(*train, "model.width=24", "train.validations=1")
    state = dp.load_checkpoint(tmp_path / "run")
    assert state["model"]["0.weight"].shape == (24, 3) and state["config"]["train"]["learning_rate"] == 0.05

    scores = dp.evaluate(tmp_path / "run", eggs)
    assert scores["surface_pressure"] < 0.5 * scores["trivial"]["surface_pressure"]
    surface = dp.Predictor(tmp_path / "run", "cpu")(*egg(4))["surface"]
    assert np.corrcoef(surface["p"], egg_case(4)["surface_fields"][:, 0])[0, 1] > 0.9


def test_no_code_outside_models_names_a_network_or_imports_from_its_folder():
    package, names = Path(dp.__file__).parent, "|".join(registry.built_in_specs())
    mention = re.compile(
        rf"""(name|network)\b.{{0,16}}["'=]({names})(?![\w/-])|domino_pipe\.models\.({names}|physicsnemo)\b"""
    )
    outside = [path for path in package.rglob("*.py") if package / "models" not in path.parents]
    found = [path.relative_to(package).as_posix() for path in outside if mention.search(path.read_text())]
    assert found == ["config/upgrade.py"]  # a stored config with no name meant `stencil`


def test_a_misspelt_name_gets_a_suggestion(mixed, tmp_path):
    assert "Did you mean 'stencil'" in command("train", mixed, "--out", tmp_path, "model.name=stensil", status=1)
