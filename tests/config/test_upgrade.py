"""The settings that earlier releases stored."""

import pytest
import torch
import yaml

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from tests.helpers import FIXTURES

STENCIL_RUN, OWN_RUN = FIXTURES / "dddf4b0/run", FIXTURES / "dddf4b0/own_run"


def test_a_run_that_names_no_network_has_stencil_with_its_sizes_as_options():
    sizes = {"width": 12, "depth": 2, "stencil_radii": [0.05, 0.2], "shape_lattice": [3, 2, 2], "shape_features": 4}
    expected = {"name": "stencil", "members": 2, "factory": None}
    expected["options"] = sizes | {"shape_noise": 0.1, "stretch": 0.02}
    assert dp.load_checkpoint(STENCIL_RUN)["config"]["model"] == expected
    assert vars(load_config({"base": STENCIL_RUN / "config.yaml"}).model) == expected


def test_other_networks_never_get_the_sizes_that_they_ignored(tmp_path):
    stored = torch.load(FIXTURES / "format_4/run/latest.pt", weights_only=True)["config"]
    assert stored["model"]["width"] == 64 and load_config(stored).model.options["width"] == 8
    stored["model"]["width"] = 128
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    with pytest.warns(UserWarning, match=r"model\.width and model\.depth have no effect"):
        assert load_config(tmp_path / "config.yaml").model.options["width"] == 8


def test_a_dotted_factory_is_refused_unless_a_run_stored_it(tmp_path):
    with pytest.raises(dp.ConfigError, match=r"model\.factory: .*module:name"):
        load_config(None, ["model.factory=tests.released.program.Autoencoder"])
    state = torch.load(OWN_RUN / "latest.pt", weights_only=True)
    state["config"]["model"]["factory"] = "tests.released.program.Autoencoder"
    torch.save(state, tmp_path / "latest.pt")
    assert dp.Predictor(tmp_path, "cpu", model="tests.released.program:Autoencoder").parts == ("surface", "volume")
