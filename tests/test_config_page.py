"""The defaults that docs/config.md states are those that the code uses."""

import dataclasses
import re

import pytest
import yaml

from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import Config, CuratedConfig, DataConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.models.registry import built_in_specs
from tests.helpers import ROOT

PAGE = (ROOT / "docs/config.md").read_text()
CHOSEN = "## Defaults that train chooses"


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def text_under(heading):
    """Up to the next heading of the same level or a higher one."""
    level = heading.index(" ")
    return re.split(rf"(?m)^#{{1,{level}}} ", PAGE.split(f"\n{heading}\n")[1])[0]


def rows_under(heading):
    """By each key in a row's first cell, the row's other cells."""
    rows = [line.strip("| ").split(" | ") for line in text_under(heading).splitlines() if line.startswith("| `")]
    return {key: cells for first, *cells in rows for key in code_in(first)}


def stated_defaults(rows):
    return {key: yaml.safe_load(code_in(cells[0])[0]) for key, cells in rows.items()}


def own_rows(section):
    return {key: cells for key, cells in rows_under(f"## `{section}`").items() if not key.startswith("options.")}


def dotted(values, prefix):
    return {f"{prefix}.{key}": value for key, value in values.items()}


def chosen_for(cases, is_gpu):
    sections = plain(built_in_specs()["potential"].defaults(cases, is_gpu))
    return {key: value for name, section in sections.items() for key, value in dotted(section, name).items()}


def with_area_times(case, factor):
    geometry = case.info.geometry | {"area": factor * case.info.geometry["area"]}
    return dataclasses.replace(case, info=dataclasses.replace(case.info, geometry=geometry))


@pytest.fixture(scope="module")
def cases(store):
    return list(CaseCollection(store, DataConfig()))


@pytest.mark.parametrize("section", plain(Config()))
def test_the_fixed_defaults_are_the_schemas(section):
    curated = dotted(plain(CuratedConfig()), "curated") if section == "data" else {}
    assert stated_defaults(own_rows(section)) == plain(Config())[section] | curated


def test_every_option_of_the_built_in_networks_is_listed():
    potential, stencil = (
        dotted(plain(built_in_specs()[name].options()), "options") for name in ("potential", "stencil")
    )
    assert rows_under("### The options of `potential`").keys() == potential.keys()
    assert stated_defaults(rows_under("### The options of `stencil`")) == stencil


def test_the_keys_that_train_chooses_are_marked_and_explained(cases):
    rows = {key: cells for section in plain(Config()) for key, cells in dotted(own_rows(section), section).items()}
    marked = {key for key, cells in rows.items() if "chosen" in cells[0]}
    assert marked == chosen_for(cases, is_gpu=False).keys() == chosen_for(cases, is_gpu=True).keys()
    assert [key for key in marked if f"`{key}" not in text_under(CHOSEN)] == []


@pytest.mark.parametrize("is_gpu", [False, True], ids=["cpu", "gpu"])
def test_the_values_that_train_chooses_are_the_stated_ones(cases, is_gpu):
    """A range runs from the value for a very coarse surface mesh to that for a very fine one."""
    ends = []
    for factor in (1e4, 1e-4):
        chosen = chosen_for([with_area_times(case, factor) for case in cases], is_gpu)
        ends.append(chosen | dotted(chosen["model.options"], "model.options"))
    rows = rows_under(CHOSEN)
    assert {key for key, value in ends[0].items() if isinstance(value, int | float)} == {*rows, "data.circulation"}
    for key, cells in rows.items():
        assert set(map(yaml.safe_load, code_in(cells[is_gpu]))) == {end[key] for end in ends}, key
