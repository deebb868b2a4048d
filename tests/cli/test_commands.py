"""The commands as programs."""

import sys

import pytest

from domino_pipe.cli import make_parser
from tests.helpers import DEMO_DATA, MODULE, TINY, command, run, table_of


def test_the_demo_ends_with_an_optimized_shape(tmp_path):
    output = command("demo", "--out", tmp_path, "train.steps=2", *TINY)
    assert output.strip().endswith(str(tmp_path / "optimization/report.html"))
    assert (tmp_path / "optimization/optimized.stl").stat().st_size > 1e5
    assert str(tmp_path / "evaluation/report.html") in output
    assert {row["case"] for row in table_of(tmp_path / "comparison/changes.csv")} == {
        "ahmed_42",
        "ahmed_43",
        "ahmed_44",
    }
    assert sum(path.stat().st_size for path in DEMO_DATA.rglob("*.*")) < 8e6


def test_help_imports_nothing_heavy():
    output = run(sys.executable, "-X", "importtime", *MODULE[1:], "--help")
    assert "predict" in output and "numpy" not in output and "torch" not in output


@pytest.mark.parametrize("text", ["-1", "nan", "inf", "5GB"])
@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("cache cases --max-gb", "a number of gigabytes"),
        ("predict run a.stl --out out --smoothing", "a length above 0"),
        ("predict run a.stl --out out --chunk-size", "a whole number above 0"),
    ],
)
def test_a_wrong_number_is_refused_with_what_is_wanted(capsys, words, wanted, text):
    with pytest.raises(SystemExit):
        make_parser().parse_args([*words.split(), text])
    assert f"'{text}' is not {wanted}" in capsys.readouterr().err
