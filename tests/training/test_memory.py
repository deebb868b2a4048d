"""Sizes that cannot fit are refused in words."""

import pytest
import torch

import domino_pipe as dp
from tests.helpers import SMALL_POTENTIAL, command
from tests.own_model import Pointwise


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("domino_pipe.runtime.memory.available_memory", lambda: 3 * 10**9)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("train", ["data.flow_resolution=400"]),
        ("train", ["data.surface_points=5000000"]),
        ("train", ["data.volume_points=5000000", "model.name=stencil"]),
        ("train", ["model.members=20000"]),
        ("train", ["model.members=20000", "model.name=stencil"]),
        ("train", ["model.members=20000", "model.factory=tests.own_model:Pointwise", "model.options.hidden=9000"]),
        ("cache", ["data.flow_resolution=400"]),
        ("cache", ["model.members=200000"]),
    ],
)
def test_a_size_beyond_the_memory_is_refused_before_any_work(mixed, tmp_path, little_memory, name, settings):
    out = ["--out", tmp_path / "run"] if name == "train" else []
    output = command(name, mixed, *out, "data.device=cpu", "data.curated={}", *settings, status=1)
    assert "over the limit of 3.0 GB" in output and settings[0].partition("=")[0] in output
    assert not (tmp_path / "run").exists()


def test_an_allocation_that_fails_all_the_same_is_put_into_words(mixed, tmp_path):
    class Greedy(Pointwise):
        batch_keys = ("surface_mesh_centers",)

        def forward(self, batch):
            return torch.empty(1 << 60, dtype=torch.uint8)

    settings = {key: value for key, value in SMALL_POTENTIAL.items() if key.startswith("data.")}
    with pytest.raises(dp.ConfigError, match=r"Training needs more memory.*train\.micro_batch_size"):
        dp.train(mixed, tmp_path / "run", overrides=settings, model=Greedy)
