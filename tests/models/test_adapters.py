"""PhysicsNeMo's own classes. These run only where it is installed."""

import pytest
import torch
import yaml

import domino_pipe as dp
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from tests.helpers import DEMO_DATA, ROOT, assert_same, command, files_in, run, table_of, torchrun, weights_of
from tests.models.order_free import assert_predictions_are_order_free, assert_scores_are_order_free

pytest.importorskip("physicsnemo")
pytestmark = pytest.mark.filterwarnings("ignore:.*scaling was not declared")

SMALL = {"n_layers": 2, "n_hidden": 32, "n_head": 4, "slice_num": 16}
OPTIONS = {
    "transolver": SMALL,
    "geotransolver": SMALL | {"radii": [0.1], "neighbors_in_radius": [4], "n_hidden_local": 8},
    "domino": load_config(ROOT / "benchmarks/peer_domino.yaml").model.options,
}
each_model = pytest.mark.parametrize("name", OPTIONS)


def config_of(name, points=512, **train):
    data = {"surface_points": points, "volume_points": points, "grid": [16, 8, 8], "surface_neighbors": 2}
    data |= {"accept": ["undeclared_scaling"]}
    train = {"batch_size": 1, "learning_rate": 0.004, "validations": 1} | train
    return {"data": data | {"device": "cpu"}, "model": {"name": name, "options": OPTIONS[name]}, "train": train}


@each_model
def test_it_learns_and_its_results_depend_on_no_order(name, store, tmp_path):
    config = config_of(name, steps=500 if name == "transolver" else 150) | {"base": "demo"}
    trained = dp.train(store, tmp_path / "run", config)
    metrics = dp.evaluate(trained, store, split=["run_41"])
    for score in ("surface_pressure", "velocity"):
        print(f"{name}, {score}: {metrics[score]:.1%}, against a constant's {metrics['trivial'][score]:.1%}")
        assert metrics[score] < 0.9 * metrics["trivial"][score]
    assert_predictions_are_order_free(trained)
    # DoMINO reads neighbours, and ties between those follow the rows' order.
    assert_scores_are_order_free(trained, store, tmp_path, tolerance=1e-3 if name == "domino" else 1e-6)


@each_model
def test_it_resumes_bit_for_bit_on_short_and_partial_cases(name, mixed, tmp_path):
    config = config_of(name, 64, steps=4, batch_size=3, validations=4) | {"split": {"val": ["run_11"]}}

    def interrupt(record):
        if record["step"] == 3:
            raise InterruptedError

    dp.train(mixed, tmp_path / "whole", config)
    with pytest.raises(InterruptedError):
        dp.train(mixed, tmp_path / "halves", config, callbacks=[interrupt])
    assert 0 < dp.load_checkpoint(tmp_path / "halves")["step"] < 4
    dp.train(mixed, tmp_path / "halves")
    assert_same(weights_of(tmp_path / "halves"), weights_of(tmp_path / "whole"))


@each_model
@pytest.mark.parametrize("part", ["surface", "volume"])
def test_it_learns_one_part_with_an_extra_target(name, part, tmp_path):
    extra = {"surface": "wallShearStressMean", "volume": "nutMean"}[part]
    raw = {"folders": "run_[12]", f"extra_{part}_fields": [extra]}
    raw |= {"wall_shear": None} if part == "surface" else {"turbulent_viscosity": None}
    dp.prepare(DEMO_DATA, tmp_path / "cases", {"base": "demo", "raw": raw})
    settings = {"data.mode": part, "data.extra_targets": [extra]}
    trained = dp.train(tmp_path / "cases", tmp_path / "run", config_of(name, steps=2), overrides=settings)
    assert all(key.startswith(f"networks.{part}.") for key in weights_of(trained))
    assert dp.evaluate(trained, tmp_path / "cases", split=["run_1"])[extra] > 0


@each_model
def test_two_ranks_train_with_a_filler_case(name, mixed, tmp_path):
    config = config_of(name, 64, steps=2, batch_size=3) | {"split": {"val": ["run_11"]}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(plain(config)))
    run(
        *torchrun(),
        "-m",
        "domino_pipe",
        "train",
        mixed,
        "--out",
        tmp_path / "two",
        "--config",
        tmp_path / "config.yaml",
    )
    weights = weights_of(tmp_path / "two")
    assert all(torch.isfinite(values).all() for values in weights.values())
    if name != "domino":  # whose noise differs by rank
        alone = dp.train(mixed, tmp_path / "one", config)
        scores = [dp.evaluate(folder, mixed)["surface_pressure"] for folder in (alone, tmp_path / "two")]
        assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_the_cache_gets_only_what_the_model_reads(mixed, tmp_path):
    command("cache", mixed, "model.name=transolver", "data.mode=surface")
    assert {path.name.partition("-")[0] for path in files_in(tmp_path / "mixed.cache")} <= {"state", "rows", "surface"}


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("transolver", "model.options.n_layer=2", "n_layer"),
        ("geotransolver", "model.options.out_dim=2", "out_dim"),
        ("domino", "model.options.geometry_rep.geo_cnv=2", "Did you mean 'geo_conv'"),
        ("domino", "data.grid=[9,8,8]", "multiples of 4"),
    ],
)
def test_wrong_settings_are_named(name, setting, message, mixed, tmp_path):
    assert message in command(
        "train", mixed, "--out", tmp_path / "run", f"model.name={name}", setting, "data.curated={}", status=1
    )


def test_meshgraphnet_learns_resumes_scores_and_predicts(store, tmp_path):
    pytest.importorskip("torch_scatter")
    config = {"base": "demo", "model": {"name": "meshgraphnet"}, "data": {"surface_points": 500, "volume_points": 500}}
    config["train"] = {"steps": 300, "validations": 10}

    def interrupt(record):
        if record["step"] > 280:
            raise InterruptedError

    whole = dp.train(store, tmp_path / "whole", config)
    with pytest.raises(InterruptedError):
        dp.train(store, tmp_path / "halves", config, callbacks=[interrupt])
    assert_same(weights_of(dp.train(store, tmp_path / "halves")), weights_of(whole))
    assert any(key.startswith("networks.surface.processor.") for key in weights_of(whole))
    for from_geometry in (False, True):
        metrics = dp.evaluate(whole, store, split=["run_41"], from_geometry=from_geometry)
        for score in ("surface_pressure", "velocity"):
            print(f"meshgraphnet, {score}: {metrics[score]:.1%}, against a constant's {metrics['trivial'][score]:.1%}")
        assert metrics["surface_pressure"] < 0.9 * metrics["trivial"]["surface_pressure"]
    command("predict", whole, DEMO_DATA / "run_41/ahmed_41.stl", "--out", tmp_path / "new", "inlet_velocity=40")
    assert float(table_of(tmp_path / "new/forces.csv")[0]["cd"]) == pytest.approx(
        metrics["cases"]["run_41"]["cd"], rel=0.1
    )
    with pytest.raises(dp.ConfigError, match=r"data\.graph\.halo"):
        dp.train(store, tmp_path / "deep", config, overrides={"model.options.processor_size": 4})
