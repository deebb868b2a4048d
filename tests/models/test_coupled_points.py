"""The contract for models whose points see each other, and the choice of a model by its name."""

import sys

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.data.normalization import Normalization
from domino_pipe.inference import coupled_chunks
from domino_pipe.models.physicsnemo.adapters import Embedding
from tests.helpers import TINY_OVERRIDES
from tests.models.order_free import (
    SPEED,
    ahmed_body,
    assert_predictions_are_order_free,
    assert_scores_are_order_free,
)
from tests.own_model import SliceAttention

SETTINGS = {"data.surface_points": 512, "data.volume_points": 512, "data.geometry_points": 64, "data.device": "cpu"}
SETTINGS |= {"train.steps": 3, "train.validations": 1, "data.accept": ["undeclared_scaling"]}

pytestmark = pytest.mark.filterwarnings("ignore:.*(scaling was not declared|flatters it|outside the training range)")


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    settings = SETTINGS | {"split.train": ["run_1", "run_2"], "split.val": [], "model.members": 2}
    return dp.train(store, tmp_path_factory.mktemp("coupled") / "run", "demo", overrides=settings, model=SliceAttention)


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(SliceAttention, "seen", [])
    return SliceAttention.seen


@pytest.mark.parametrize("micro_batch_size", [1, 4])
def test_padding_never_reaches_the_model(mixed, tmp_path, seen, micro_batch_size):
    settings = SETTINGS | {"data.geometry_points": 5000, "train.micro_batch_size": micro_batch_size}
    dp.train(mixed, tmp_path / "run", overrides=settings | {"split.val": ["run_11"]}, model=SliceAttention)
    dp.evaluate(tmp_path / "run", mixed, split="all", model=SliceAttention)
    distinct = set()
    for batch in seen:
        part = "surface" if batch["volume_mask"] is None else "volume"
        points = batch[f"{part}_mesh_centers"]
        assert points.shape[1] == 512 and points.any(-1).all() and batch[f"{part}_mask"].all()
        assert batch["geometry_coordinates"].min() > -10
        for case in points:
            counts = case.unique(dim=0, return_counts=True)[1]
            distinct.add(len(counts))
            assert len(counts) > 100 or counts.max() - counts.min() <= 1
    assert {40, 512} <= distinct


def test_results_depend_on_no_order_and_no_chunk_size(run, store, tmp_path):
    assert_predictions_are_order_free(run, SliceAttention)
    assert_scores_are_order_free(run, store, tmp_path, SliceAttention)


def test_curated_cases_are_scored_from_their_geometry(mixed, tmp_path):
    run = dp.train(mixed, tmp_path / "run", overrides=SETTINGS | {"split.val": ["run_11"]}, model=SliceAttention)
    on_the_mesh = dp.evaluate(run, mixed, model=SliceAttention)
    bare = dp.evaluate(run, mixed, model=SliceAttention, from_geometry=True)
    assert bare["surface_pressure"] == pytest.approx(on_the_mesh["surface_pressure"], rel=0.2)


def test_three_points_come_among_cells_like_a_solvers(run, store, seen):
    dp.evaluate(run, store, split=["run_41"], model=SliceAttention)
    solvers = torch.cat([batch["sdf_nodes"] for batch in seen if batch["sdf_nodes"] is not None])
    points = [[0.5, 0, 0.2], [0.6, 0, 0.2], [0.7, 0, 0.2]]
    dp.Predictor(run, "cpu", model=SliceAttention)(*ahmed_body(), SPEED, points=points, parts="volume")
    ours, shares = seen[-1]["sdf_nodes"], torch.tensor([0.25, 0.5, 0.75])
    assert len(ours.unique()) > 400
    np.testing.assert_allclose(ours.quantile(shares), solvers.quantile(shares), rtol=0.4)


@pytest.mark.parametrize("by_area", [False, True])
def test_each_row_gets_its_own_answer_from_a_chunk_as_mixed_as_a_sample(monkeypatch, by_area):
    monkeypatch.setattr(coupled_chunks, "ROUND_ROWS", 3000)
    areas = np.repeat(np.float32([1, 4]), [6000, 2000])  # in the order of their classes, as the table has them
    rows = {"places": np.random.default_rng(0).random((8000, 3), np.float32), "surface_areas": areas}
    shares, fields = [], np.empty((8000, 3), np.float32)

    def model(chunk):
        shares.append((chunk["surface_areas"] == 4).mean())
        return 2 * chunk["places"]

    def pieces():
        return ((at, {key: values[at : at + 900] for key, values in rows.items()}) for at in range(0, 8000, 900))

    coupled_chunks.CoupledChunks(model, 500, by_area).fill(fields, pieces, "places")
    np.testing.assert_array_equal(fields, 2 * rows["places"])
    assert np.median(shares) == pytest.approx(8 / 14 if by_area else 1 / 4, abs=0.02) and np.std(shares) < 0.08


def test_an_embedding_undoes_the_stretch_of_the_boxes():
    boxes = ((0, -1, 0), (4, 1, 1)), ((-2, -2, 0), (10, 2, 3))
    normalization = Normalization(*boxes, "none", {}, {}, {}, {})
    point, foot = (normalization.scale("grid", torch.tensor([[at]])) for at in ([5, 0.0, 4.5], [2, 0.0, 0.5]))
    batch = {"volume_mesh_centers": point, "pos_volume_closest": point - foot, "sdf_nodes": -torch.ones(1, 1, 1)}
    found = Embedding("volume", normalization)(batch)[0, 0]
    np.testing.assert_allclose(found, [3 / 4, 0, 1, -5 / 4, 0.6, 0, 0.8], atol=1e-6)


def test_a_named_model_replaces_an_inherited_one():
    own = {"model": {"factory": "a:b", "options": {"x": 1}, "members": 3}}
    named = load_config(own, ["model.name=domino"]).model
    assert (named.factory, named.options, named.members) == (None, {}, 1)
    assert load_config({"model": {"name": "domino"}}, ["model.factory=a:b"]).model.name is None
    members = [load_config("ahmed_rans", [f"model.name={name}"]).model.members for name in ("stencil", "transolver")]
    assert members == [load_config("ahmed_rans").model.members, 1]
    with pytest.raises(dp.ConfigError, match="two models"):
        load_config(None, ["model.name=domino", "model.factory=a:b"])


def test_names_that_cannot_be_had_are_refused_and_the_default_has_one(mixed, tmp_path, train, monkeypatch):
    monkeypatch.setitem(sys.modules, "physicsnemo.models.transolver", None)
    assert "domino-pipe[physicsnemo]" in train("run", "model.name=transolver", status=1)
    with pytest.raises(dp.ConfigError, match="two models"):
        dp.train(mixed, tmp_path / "run", overrides=TINY_OVERRIDES | {"model.name": "potential"}, model=SliceAttention)
    train("run", "train.steps=1")
    train("run", "train.steps=2", "model.name=potential")
    assert dp.load_checkpoint(tmp_path / "run")["step"] == 2
