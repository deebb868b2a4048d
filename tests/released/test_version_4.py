"""A checkpoint of version 4, of a small `potential` on five eggs, still gives its results and keeps its split."""

import json

import pytest

import domino_pipe as dp
from tests.helpers import FIXTURES
from tests.shapes import egg, egg_case, write_cases

KEPT = FIXTURES / "format_4"


def test_it_predicts_as_before():
    forces = dp.Predictor(KEPT / "run", "cpu").forces(*egg(24))
    for name, value in json.loads((KEPT / "results.json").read_text()).items():
        assert forces[name] == pytest.approx(value, abs=0.003)


def test_it_knows_its_held_out_cases_under_other_names(tmp_path):
    cases = write_cases(tmp_path / "cases", a=egg_case(0), b=egg_case(3), c=egg_case(4))
    run = dp.train(cases, tmp_path / "tuned", overrides={"train.init_from": KEPT / "run", "train.steps": 1})
    assert dp.load_checkpoint(run)["split"] == {"train": ["a"], "val": ["b"], "test": ["c"]}
