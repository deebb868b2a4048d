"""`inspect`."""

import re

import numpy as np

from domino_pipe.config.loading import load_config
from tests.helpers import DEMO_DATA, command
from tests.raw_files import SPEED, Run
from tests.shapes import curated_case, egg_case, write_cases


def test_inspect_reads_raw_files_a_store_and_a_run(store, trained, tmp_path):
    for path in (DEMO_DATA, store):
        output = command("inspect", path, "--config", "demo")
        assert re.search(r"run_1 +4,320 +7,108 +3,000 +37.18 +0.4712 +0.4712", output) and "Warning" not in output
    assert "step 100" in command("inspect", trained)
    raw = Run(tmp_path).save()
    (tmp_path / "starter.yaml").write_text(command("inspect", raw.root))
    assert raw.prepare(config=load_config(tmp_path / "starter.yaml")).info.conditions == {"inlet_velocity": [SPEED]}


def test_inspect_finds_outliers_and_unusable_cases(tmp_path):
    cases = {f"run_{seed}": curated_case(seed) for seed in range(6)}
    cases["run_2"]["surface_fields"][0, 0] = -500
    cases["run_4"]["volume_fields"][0, 0] = np.nan
    output = command("inspect", write_cases(tmp_path / "cases", **cases), status=1)
    assert "run_2: an outlier, with largest surface |p| 500" in output and "Unusable: run_4" in output
    assert [path.name for path in tmp_path.iterdir()] == ["cases"]


def test_curated_files_have_no_drag_until_their_scaling_is_declared_or_accepted(tmp_path):
    np.savez(tmp_path / "a.npz", **egg_case(0))
    drag = r"(?m)^a +360 +360 +200 +30 +-?\d"
    output = command("inspect", tmp_path)
    assert "Declare data.curated" in output and "usable" not in output and not re.search(drag, output)
    output = command("inspect", tmp_path, "data.accept=[undeclared_scaling]")
    assert "Declare data.curated" not in output and re.search(drag, output)
