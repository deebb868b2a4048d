"""YAML and overrides as people and Windows write them."""

import pytest

import domino_pipe as dp
from domino_pipe.config.loading import load_config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    text = (
        "# größe\r\nbase: ahmed_rans\r\ndata:\r\n\tgeometry_points: 3e5\r\n\tscaling: "
        "none\r\nmodel:\r\ntrain:\r\n  learning_rate: 1e-3\r\n"
    )
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    config = load_config(tmp_path / "c.yaml", ["data.grid=[4,5,6]", "data.volume_points=null"])
    assert (config.data.geometry_points, config.data.scaling, config.train.learning_rate) == (300_000, "none", 0.001)
    assert (config.data.grid, config.data.volume_points, config.raw.pressure) == ((4, 5, 6), None, "pMean")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {surface_samplng: area}", "data.surface_samplng.*Did you mean 'surface_sampling'"),
        ("data: {surface_sampling: areas}", "data.surface_sampling.*Did you mean 'area'"),
        ("trian: {steps: 1}", "Did you mean 'train'"),
        ("train: {steps: 1.5}", "whole number"),
        ("train:\n  minutes: 1,5", "decimal point"),
        ("train: {batch_size: 0}", "at least 1"),
        ("data: {grid: [100000, 100000, 100000]}", "limit"),
        ("data: {volume_points: 1000000000000}", "limit"),
        ("data: {volume_box: [[0, 0, 0], [1, 0, 1]]}", "empty"),
        ("data: {device: 0}", "no device"),
        ("data: 0", "mapping"),
        ("", "empty"),
        ("train: {steps: 1}\ntrain: {steps: 2}", "duplicate"),
        ("raw:\n  surface: *.vtp", "quotes"),
        ("base: c.yaml", "loop"),
        ("train: !!python/object/apply:os.getcwd []", "YAML"),
    ],
)
def test_bad_configs_are_refused_by_key(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(dp.ConfigError, match=rf"c\.yaml.*{message}"):
        load_config(tmp_path / "c.yaml")


def test_a_misspelt_preset_or_argument_gets_a_suggestion():
    with pytest.raises(dp.ConfigError, match="Did you mean 'ahmed_rans'"):
        load_config("ahmed_rnas")
    with pytest.raises(dp.ConfigError, match="Did you mean 'surface'"):
        dp.DataConfig(mode="surfce")


def test_the_budget_that_is_given_last_counts():
    assert load_config("ahmed_rans").train.steps
    assert load_config("ahmed_rans", ["train.minutes=30"]).train.steps is None
    assert load_config("demo").train.steps is None
    assert load_config("demo", ["train.steps=5"]).train.steps == 5


def test_overrides_may_be_a_mapping_of_python_values():
    words = ["train.steps=100", "data.grid=[4,5,6]", "raw.conditions.yaw=5", "data.volume_points=null"]
    values = {"train.steps": 100, "data.grid": (4, 5, 6), "raw.conditions.yaw": 5, "data": {"volume_points": None}}
    assert load_config("ahmed_rans", values) == load_config("ahmed_rans", words) != load_config("ahmed_rans")
    with pytest.raises(dp.ConfigError, match=r"overrides: train\.step: .*Did you mean 'steps'"):
        load_config(None, {"train.step": 1})


def test_a_factory_does_not_inherit_the_presets_ensemble():
    assert load_config("ahmed_rans").model.members > 1
    assert load_config("ahmed_rans", ["model.factory=null"]).model.members > 1
    assert load_config("ahmed_rans", ["model.factory=mine:make"]).model.members == 1
    assert load_config({"base": "ahmed_rans", "model": {"factory": "mine:make", "members": 3}}).model.members == 3
