"""Users' models: plain ones, ones that offer the whole contract, and ensembles of either."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from tests.helpers import command, files_in, weights_of
from tests.own_model import Fourier, Pointwise, SurfaceAttention
from tests.shapes import sphere

SETTINGS = {"data.surface_points": 64, "data.volume_points": 64, "data.geometry_points": 32, "data.device": "cpu"}
SETTINGS |= {"train.steps": 3, "split.val": ["run_11"], "data.accept": ["undeclared_scaling"]}
WITH_GRIDS = SETTINGS | {"data.grid": [4, 4, 4]}
SHAPE = sphere(10, (0.8, 0.4, 0.3))

pytestmark = pytest.mark.filterwarnings("ignore:.*scaling was not declared")


def test_a_model_gets_all_that_it_offers_and_pays_for_no_key_that_it_does_not_read(mixed, tmp_path):
    torch.manual_seed(0)
    model = SurfaceAttention(4)
    before = {name: weights.clone() for name, weights in model.state_dict().items()}
    run = dp.train(mixed, tmp_path / "run", overrides=SETTINGS, model=model)
    assert model.cases_seen == 3 and torch.equal(model.head.bias, before["head.bias"])  # one of four has no surface
    assert torch.equal(weights_of(run)["mix.weight"], model.mix.weight)
    assert not torch.equal(model.mix.weight, before["mix.weight"])
    assert "momentum" in dp.load_checkpoint(run)["optimizers"][1]["state"][0]
    SurfaceAttention.encoded = 0
    metrics = dp.evaluate(run, mixed, model=SurfaceAttention, chunk_size=100)
    assert SurfaceAttention.encoded == 1 and metrics["velocity"] is None
    assert metrics["surface_pressure"] == pytest.approx(dp.evaluate(run, mixed, model=model)["surface_pressure"])
    assert dp.Predictor(run, "cpu", model=SurfaceAttention).parts == ("surface",)
    command("cache", mixed, "model.factory=tests.own_model:SurfaceAttention", "split.val=[run_11]")
    kinds = {path.name.partition("-")[0] for path in files_in(tmp_path / "mixed.cache")}
    assert kinds == {"state", "rows", "surface", "evidence", "measures"}


@pytest.mark.parametrize("model", [Pointwise, SurfaceAttention])
def test_an_ensemble_of_any_model_predicts_its_members_mean(mixed, tmp_path, model):
    run = dp.train(mixed, tmp_path / "run", overrides=WITH_GRIDS | {"model.members": 2}, model=model)
    state, pressures = dp.load_checkpoint(run), []
    for member in ("0.", "1."):
        weights = {name[2:]: value for name, value in state["model"].items() if name.startswith(member)}
        config = state["config"] | {"model": state["config"]["model"] | {"members": 1}}
        torch.save(state | {"model": weights, "config": config}, tmp_path / "member.pt")
        alone = dp.Predictor(tmp_path / "member.pt", "cpu", model=model)
        pressures.append(alone(*SHAPE, [30, 1], parts="surface")["surface"]["p"])
    together = dp.Predictor(run, "cpu", model=model)(*SHAPE, [30, 1], parts="surface")["surface"]["p"]
    assert np.abs(pressures[0] - pressures[1]).mean() > 10
    np.testing.assert_allclose(together, np.mean(pressures, axis=0), atol=0.01)


def test_a_presets_members_do_not_multiply_a_users_model(store, tmp_path):
    settings = WITH_GRIDS | {"split.train": ["run_1"], "split.val": []}
    run = dp.train(store, tmp_path / "run", "ahmed_rans", overrides=settings, model=Pointwise(4, 5))
    assert weights_of(run).keys() == Pointwise(4, 5).state_dict().keys()
    with pytest.raises(dp.ConfigError, match="one finished module"):
        dp.train(store, tmp_path / "two", overrides=settings | {"model.members": 2}, model=Pointwise(4, 5))


def test_complex_weights_train(mixed, tmp_path):
    records = []
    settings = WITH_GRIDS | {"train.steps": 30, "train.learning_rate": 0.05}
    dp.train(mixed, tmp_path / "run", overrides=settings, model=Fourier, callbacks=[records.append])
    assert records[-1]["loss"] < 0.8 * records[0]["loss"]
    metrics = dp.evaluate(tmp_path / "run", mixed, model=Fourier)
    assert metrics["volume_pressure"] < metrics["trivial"]["volume_pressure"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Pointwise(3, 5), r"surface output is .*, not \(4, 64, 4\)"),
        (type("Typo", (Fourier,), {"batch_keys": ["sdf_node"]}), "Did you mean 'sdf_nodes'"),
        (type("Blind", (Fourier,), {"batch_keys": ["sdf_grid"]}), "no per-point key"),
        (lambda: 3, "torch.nn.Module"),
    ],
)
def test_a_model_that_breaks_the_contract_is_told_how(mixed, tmp_path, model, message):
    with pytest.raises(dp.ConfigError, match=message):
        dp.train(mixed, tmp_path / "run", overrides=WITH_GRIDS, model=model)


@pytest.mark.parametrize("setting", ["model.width=3000000", "model.shape_lattice=[9000,9000,9000]"])
def test_a_network_that_cannot_fit_is_refused_at_once(train, setting):
    assert "over the limit" in train("run", "model.name=stencil", setting, status=1)
