"""What the config dataclasses take, and how they say no."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config


def test_python_values_become_plain_ones():
    config = dp.DataConfig(
        "surface",
        np.array([4, 5, 6]),
        np.int64(7),
        3e5,
        None,
        surface_box=[np.zeros(3), (1, np.float32(2), "3")],
        scaling=None,
        device=torch.device("cpu"),
        cache_dir=Path("a/b"),
        drop_invalid_rows=np.True_,
    )
    expected = dp.DataConfig("surface", (4, 5, 6), 7, 300_000, None, 7, "area", ((0.0,) * 3, (1.0, 2.0, 3.0)))
    expected = dataclasses.replace(expected, scaling="none", device="cpu", cache_dir="a/b", drop_invalid_rows=True)
    assert repr(config) == repr(expected)
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.seed = 1


def test_numbers_in_quotes_are_numbers_and_options_stay_as_given():
    given = {"forces.area": "2.5", "raw.conditions": {"a": "30", "b": "U", "c": np.ones(3)}, "model.options.x": [1]}
    config = load_config(None, given)
    assert (config.forces.area, config.model.options) == (2.5, {"x": [1]})
    assert config.raw.conditions == {"a": 30.0, "b": "U", "c": (1.0, 1.0, 1.0)}
    assert load_config(plain(config)) == config


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("data.seed", True, "data.seed: True does not fit. Give a whole number"),
        ("train.minutes", True, "train.minutes: True does not fit. Give a number"),
        ("train.minutes", float("nan"), "train.minutes: nan does not fit. Give a finite number"),
        ("data.grid", [4, 5], "data.grid: .* Give a list of 3"),
        ("data.grid", [4, 5, 6, 7], "data.grid: .* Give a list of 3"),
        ("data.grid", {4, 5, 6}, "data.grid: .* Give a list"),
        ("data.grid", [4, 5, 1], "data.grid: 1 is too small. Give at least 2"),
        ("forces.area", -1, "forces.area: -1 is too small. Give more than 0"),
        ("data.cache_dir", "None", "data.cache_dir: 'None' .* write null"),
        ("raw.volume", "none", "raw.volume: 'none' .* write null"),
        ("data.volume_points", "None", "data.volume_points: 'None' .* write null"),
        ("model.options.radii[0]", 1, r"radii\[0\]: a key cannot hold brackets"),
        ("raw.conditions[yaw]", 1, "a key cannot hold brackets. Join its parts with dots"),
        ("raw.overwrite", 1, "raw.overwrite: 1 does not fit. Give true or false"),
        ("raw.surface", 1, "raw.surface: 1 does not fit. Give text or a list"),
        ("raw.conditions.yaw.colum", "a", "raw.conditions.yaw.colum: no such key. Did you mean 'column'"),
        ("raw.conditions.yaw", True, "raw.conditions.yaw: True does not fit. Give .*a number"),
        ("data.curated.shear_on", "wal", "data.curated.shear_on: 'wal' .* Did you mean 'wall'"),
    ],
)
def test_a_wrong_value_is_named_with_its_cause(key, value, message):
    with pytest.raises(dp.ConfigError, match=message):
        load_config(None, {key: value})
