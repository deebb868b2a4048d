"""YAML and CSV as people, Windows and spreadsheets save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import SplitConfig
from domino_pipe.data.splits import resolve_split
from domino_pipe.io.raw.tables import Table


def speed_in(tmp_path, content, shared=False):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table(tmp_path / "t.csv")
    return None if table.place("inlet_velocity") is None else table.number("inlet_velocity", "run_7", None, shared)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefflength,inlet_velocity\r\n1.5,37.25\r\n",
        "length;inlet_velocity\n1,5;37,25\n",
        " Length , Inlet Velocity \n 1.5 , 37.25 \n\n,\n",
        "length\tINLET_VELOCITY\r1.5\t3.725E+01".encode("utf-16"),
        "sep=;\nlänge;inlet_velocity;;\n1,5;37,25;;".encode("cp1252"),
        'Parameters of run 7\n\n"length","inlet_velocity"\n"1,5","37,25"\n',
        "inlet_velocity\n37,25\n",
        "# length,inlet_velocity\n1.5,+37.25\n# the end\n",
        "run,inlet_velocity\n6,1\n007,37.25\n17,2\n",
        "inlet_velocity,Run ID\n1,6\n37.25,7\n",
        "length,inlet_velocity\nm,m/s\n1.5,37.25\n",
        "case,inlet_velocity\nRUN_7,37.25\nrun_17,2\n",
        "ratio,inlet_velocity\n#DIV/0!,37.25\n",
    ],
)
def test_every_table_gives_the_same_value(tmp_path, content):
    assert speed_in(tmp_path, content) == 37.25


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("length,inlet_velocity\n1,5,37,25\n", "line 2 has 4 values"),
        ("length,width,inlet_velocity\n1,2,\n", "no number"),
        ("length,inlet_velocity\n1,nan\n", "no number"),
        ("length,inlet_velocity\n1,40 km/h\n", "no number"),
        ("length;inlet_velocity\n1,5;1.234\n", "thousands"),
        ("inlet_velocity,Inlet Velocity\n1,2\n", "2 columns"),
        ("run,inlet_velocity\n7,1\n7,2\n", "2 rows"),
        ("run,inlet_velocity\n5,1\n6,2\n", "0 rows"),
        ("inlet_velocity\n", "no header"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    with pytest.raises(dp.DataError, match=rf"t\.csv.*{message}"):
        speed_in(tmp_path, content)


@given(st.text(alphabet='0123.,;\t"\n\r e-#\0', max_size=30), st.booleans())
def test_fuzzed_tables_are_read_or_refused(tmp_path_factory, text, shared):
    try:
        assert isinstance(
            speed_in(tmp_path_factory.mktemp("fuzz"), "run,inlet_velocity\n" + text, shared), float | None
        )
    except dp.DataError as error:
        assert "t.csv" in str(error)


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


def test_splits():
    names, preset = [f"run_{number}" for number in range(1, 49)], load_config("ahmed_rans").split
    assert resolve_split(names, preset, 0, str) == {"train": names[:40], "val": names[40:], "test": []}
    seeded = resolve_split(names[:30], preset, 0, lambda name: name[-1])
    assert sorted(seeded["train"] + seeded["val"]) == sorted(names[:30]) and len(seeded["val"]) == 6
    assert not {name[-1] for name in seeded["train"]} & {name[-1] for name in seeded["val"]}
    assert resolve_split(names[:1], preset, 0, str)["train"] == ["run_1"]
    assert resolve_split(names[:3], load_config("ahmed_rans", ["split.val=[run_2]"]).split, 0, str)["train"] == [
        "run_1",
        "run_3",
    ]
    with pytest.raises(dp.ConfigError, match="run_99"):
        resolve_split(names, load_config("ahmed_rans", ["split.val=[run_99]"]).split, 0, str)
    with pytest.raises(dp.ConfigError, match="two lists"):
        resolve_split(names, SplitConfig("run_{1..5}", "run_5"), 0, str)
