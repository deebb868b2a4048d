"""YAML and overrides as people and Windows write them."""

from collections import UserDict, UserList

import pytest

import domino_pipe as dp
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.syntax import as_written, parse_overrides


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
    preset = load_config("ahmed_rans", network="potential")
    assert preset.model.members == load_config(preset, ["model.factory=null"]).model.members > 1
    assert load_config(preset, ["model.factory=mine:make"]).model.members == 1
    assert load_config("ahmed_rans", ["model.factory=mine:make"], "mine:make").model.members == 1
    assert load_config({"base": "ahmed_rans", "model": {"factory": "mine:make", "members": 3}}).model.members == 3


def test_options_that_are_named_like_sections_are_merged_like_any_other():
    first = {"model": {"factory": "mine:make", "options": {"model": {"name": "a"}, "train": {"steps": 5}}}}
    config = load_config(first, ["model.options.model.name=b", "model.options.train.minutes=1"])
    assert config.model.options == {"model": {"name": "b"}, "train": {"steps": 5, "minutes": 1}}


def test_a_misspelt_key_is_refused_even_with_no_value():
    with pytest.raises(dp.ConfigError, match="steps: no such key"):
        load_config("ahmed_rans", ["steps=null"])
    with pytest.raises(dp.ConfigError, match="Did you mean 'train'"):
        load_config({"base": "ahmed_rans", "trian": None})


@pytest.mark.parametrize("value", [None, True, 1e-5, "area", [[-1.5, 0], [2, None]], ["a b", "010"]])
def test_a_value_is_shown_as_an_override_would_give_it(value):
    assert parse_overrides([f"x={as_written(value)}"]) == {"x": value}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("040", 40),
        ("-08", -8),
        ("1_000", 1000),
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("[010, 0]", [10, 0]),
        ("1:30", "1:30"),
    ],
)
def test_numbers_are_decimal(tmp_path, text, value):
    (tmp_path / "c.yaml").write_text(f"model:\n  options:\n    x: {text}\n")
    assert load_config(tmp_path / "c.yaml").model.options == parse_overrides([f"x={text}"]) == {"x": value}


def test_names_stay_as_written(tmp_path):
    names = ["010", "1.10", "1_0", "no", "on", "y", "1e3", "12:30", "2024-01-05", "0x1", "null", "7"]
    listed = f"[{', '.join(names)}]"
    (tmp_path / "c.yaml").write_text(f"split: {{val: {listed}, test: 010}}\nraw: {{name_prefix: 08, overwrite: yes}}")
    config = load_config(tmp_path / "c.yaml")
    assert config == load_config(
        None, [f"split.val={listed}", "split.test=010", "raw={name_prefix: 08, overwrite: on}"]
    )
    assert list(map(str, config.split.val)) == names
    assert (config.split.test, config.raw.name_prefix, config.raw.overwrite) == ("010", "08", True)


def test_patterns_need_no_quotes_in_overrides():
    words = ["raw.surface=*.vtp", "raw.volume={case}.vtu", "raw.geometry=[*.stl, car_{n}.obj]", "split.val={1..3}"]
    config = load_config(None, words)
    assert (config.raw.surface, config.raw.volume, config.split.val) == ("*.vtp", "{case}.vtu", "{1..3}")
    assert config.raw.geometry == ("*.stl", "car_{n}.obj")


def test_anchors_work_and_a_loop_of_them_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("data: &a {seed: 3}\nraw: {<<: *a, workers: 2}")
    assert load_config(tmp_path / "c.yaml").raw.seed == 3
    (tmp_path / "c.yaml").write_text("data: &a {curated: *a}")
    with pytest.raises(dp.ConfigError, match="aliases"):
        load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("first", "level", "cause"),
    [
        ("[1,1,1]", "{{? [{}] : 1}}", "as a key"),
        ("x" * 100_000, "[{}]", "with its aliases"),
        (f"{{? {'x' * 100_000} : 1}}", "[{}]", "with its aliases"),
    ],
    ids=["as keys", "of a long value", "of a long key"],
)
def test_aliases_cannot_stand_for_more_than_the_limit(tmp_path, first, level, cause):
    lines = [f"a{n}: &a{n} " + level.format(",".join([f"*a{n - 1}"] * 9)) for n in range(1, 5)]
    (tmp_path / "c.yaml").write_text("\n".join([f"a0: &a0 {first}", *lines]))
    with pytest.raises(dp.ConfigError, match=cause):
        load_config(tmp_path / "c.yaml")


def test_any_sequence_is_a_list_and_any_mapping_is_a_section_as_hydras_are():
    def foreign(value):
        if isinstance(value, dict):
            return UserDict({name: foreign(item) for name, item in value.items()})
        return UserList(map(foreign, value)) if isinstance(value, list) else value

    config = load_config("drivaerml", ["model.options.radii=[1,2]", "raw.conditions.inlet_velocity=[1,0,0]"])
    values = foreign(plain(config))
    assert load_config(values) == load_config(None, values) == config
    assert dp.DataConfig(**values["data"]) == config.data
    assert type(load_config(values).model.options["radii"]) is list
