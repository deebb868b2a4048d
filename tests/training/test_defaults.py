"""Which network a config means, and what is chosen where it is silent."""

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.config.coercion import plain
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.models.building import checked_spec
from domino_pipe.models.potential import defaults
from domino_pipe.models.potential.defaults import chosen_settings
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.training.settings import Request
from tests.helpers import FIXTURES, command


@pytest.mark.parametrize(
    ("source", "overrides", "network", "members"),
    [
        (None, [], "potential", 1),
        ("ahmed_rans", [], "potential", 5),
        ("ahmed_rans", ["model.name=potential", "model.members=3"], "potential", 3),
        ("ahmed_rans", ["model.name=stencil"], "stencil", 6),
        ("ahmed_rans", ["model.width=64"], "potential", 5),
        ("ahmed_rans", ["data.body_grid=[7,7,7]"], "potential", 5),
        ({"base": "ahmed_rans", "model": {"stretch": 0}}, ["model.name=stencil"], "stencil", 6),
        ({"base": "ahmed_rans", "model": {"members": 3, "width": 8}}, ["model.name=stencil"], "stencil", 3),
        ("ahmed_rans", ["model.factory=mine:Net"], "mine:Net", 1),
    ],
)
def test_only_the_name_chooses_the_network(source, overrides, network, members):
    config = Request(source, overrides).config()
    assert (config.model.factory or config.model.name, config.model.members) == (network, members)
    if network != "potential":
        assert (config.data.surface_points, config.train.steps, config.train.learning_rate) == (128, 2600, 6e-3)


@pytest.mark.parametrize(
    ("source", "overrides", "width"),
    [
        ("cars_rans", [], 96),
        ("cars_rans", ["model.width=64"], 64),
        ({"base": "cars_rans", "model": {"width": 24}}, [], 24),
        ({"model": {"width": 24}}, ["model.options.width=8"], 8),
        ({"model": {"options": {"width": 8}}}, ["model.width=24"], 24),
        ({"for_model": {"potential": {"model": {"width": 24}}}}, [], 24),
        ({"model": {"width": 24}}, ["model.name=potential"], 24),
        (plain(Request("cars_rans").config()), [], 96),
        (plain(Request("cars_rans").config()), ["model.width=64"], 64),
        (None, ["model.factory=mine:Net", "model.width=64"], 64),
        ("drivaerml", ["model.name=stencil", "model.width=24"], 24),
    ],
)
def test_a_size_is_an_option_of_the_chosen_network(source, overrides, width):
    config = Request(source, overrides).config()
    assert config.model.options["width"] == width
    checked_spec(config.model)


@pytest.mark.parametrize(
    "settings",
    [
        ["model.shape_features=16"],
        ["model.stretch=0"],
        ["model.name=potential", "model.stencil_radii=[0.1]"],
        ["model.name=transolver", "model.width=64"],
        ["model.name=stencil", "model.options.tokens=3"],
        ["model.factory=tests.own_model:Pointwise", "model.width=8"],
    ],
)
def test_a_key_that_the_chosen_network_lacks_is_refused(mixed, tmp_path, settings):
    words = "train", mixed, "--out", tmp_path / "run", "data.curated={}", "train.steps=1"
    assert "model.name" in command(*words, *settings, status=1)
    assert not (tmp_path / "run").exists()


def test_a_misspelt_key_of_the_model_is_not_taken_for_an_option():
    with pytest.raises(dp.ConfigError, match=r"model\.memebrs: no such key\. Did you mean 'members'"):
        Request(None, ["model.factory=mine:Net", "model.memebrs=3"]).config()


def test_a_named_network_and_a_given_model_are_refused_together():
    with pytest.raises(dp.ConfigError, match="two models"):
        Request({"base": "demo", "model": {"name": "stencil"}}, model="mine:Net").config()


def test_old_weights_keep_their_network_under_a_preset():
    earlier = dp.load_checkpoint(FIXTURES / "dddf4b0/half_run")
    assert Request("drivaerml").config(earlier, resumes=True).model.options["width"] == 512
    assert Request("drivaerml").config(earlier).model.name == "stencil"


@pytest.mark.parametrize(
    ("section", "message"),
    [({"potental": {}}, "Did you mean 'potential'"), ({"stencil": {"train": {"step": 1}}}, "step"), ([1], "not fit")],
)
def test_a_wrong_section_for_a_model_is_refused(section, message):
    with pytest.raises(dp.ConfigError, match=f"for_model.*{message}"):
        Request({"for_model": section}).config()


def test_the_boxes_end_at_the_ground_and_sizes_follow_the_data_and_the_device(store, mixed):
    bodies = list(CaseCollection(store, dp.DataConfig()))
    on_cpu, on_gpu = (chosen_settings(bodies, is_gpu) for is_gpu in (False, True))
    data = on_cpu["data"]
    axes = FlowGrid.around(data["surface_box"], data["volume_box"], data["flow_resolution"]).axes
    assert [(axis.before > 0, axis.after > 0) for axis in axes] == [(True, True), (True, True), (False, True)]
    assert 0 <= axes[2].low < 0.01 and 0.015 < axes[0].step < 0.025
    assert not data["circulation"]
    assert on_gpu["model"]["options"]["width"] > on_cpu["model"]["options"]["width"]
    floating = chosen_settings(list(CaseCollection(mixed, dp.DataConfig())), True)["data"]
    assert floating["volume_points"] == 900  # all that these cases have
    assert (np.diff([floating["volume_box"][0], floating["surface_box"][0]], axis=0) > 0.1).all()


def test_a_volume_that_is_cropped_beyond_a_wings_tips_has_no_walls_there():
    def boxes(reach):
        info = CaseInfo(geometry={"bounds": [[0, -2, -0.1], [1, 2, 0.1]]})
        info.moments["volume_mesh_centers"] = {"min": [-1, -reach, -1], "max": [3, reach, 1]}
        return defaults._boxes([Case("wing", "wing", {"volume_mesh_centers": [0]}, info)])

    assert FlowGrid.around(*boxes(2.8), 8).walls == []
    assert FlowGrid.around(*boxes(2), 8).walls == [(1, -2), (1, 2)]  # it spans a tunnel


def test_a_bare_run_says_what_it_chose_and_keeps_that_when_resumed(mixed, tmp_path, monkeypatch):
    words = "train", mixed, "--out", tmp_path / "run", "--config", tmp_path / "mine.yaml", "data.device=cpu"
    (tmp_path / "mine.yaml").write_text("data: {flow_resolution: 6, curated: {}}\ntrain: {validations: 1}")
    monkeypatch.setitem(defaults._ON_A_CPU["data"], "geometry_points", None)
    output = command(*words, "train.steps=1")
    assert "model.members=5" in output and "data.surface_box=" in output and "It should take" in output
    assert "data.geometry_points=null" in output
    assert "flow_resolution" not in output and "too few cases to calibrate" in output
    monkeypatch.setitem(defaults._ON_A_CPU["model"], "members", 4)
    output = command(*words, "train.steps=2")
    assert "from step 1" in output and "were chosen" not in output
    assert dp.load_checkpoint(tmp_path / "run")["config"]["model"]["members"] == 5
    assert dp.load_checkpoint(tmp_path / "run")["config"]["model"]["name"] == "potential"
