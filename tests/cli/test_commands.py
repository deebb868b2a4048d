"""The commands as programs."""

import sys

from tests.helpers import DEMO_DATA, MODULE, TINY, command, run


def test_the_demo_ends_by_naming_its_report(tmp_path):
    assert (
        command("demo", "--out", tmp_path, "train.steps=2", *TINY)
        .strip()
        .endswith(str(tmp_path / "evaluation/report.html"))
    )
    assert sum(path.stat().st_size for path in DEMO_DATA.rglob("*.*")) < 8e6


def test_help_imports_nothing_heavy():
    output = run(sys.executable, "-X", "importtime", *MODULE[1:], "--help")
    assert "predict" in output and "numpy" not in output and "torch" not in output
