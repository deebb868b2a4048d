"""Lists of cases, and seeded splits."""

import pytest

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import SplitConfig
from domino_pipe.data.splits import resolve_split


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
