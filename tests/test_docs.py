"""The manual's code blocks run and do what it says, and it names every config key and public name."""

import dataclasses
import importlib.util
import math
import re
import shlex
import shutil
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv
import torch
import yaml

import domino_pipe as dp
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import Config
from domino_pipe.ingest.formats import registry
from domino_pipe.training import settings
from tests.helpers import DEMO_DATA, ROOT, assert_same, command, copy_runs, metrics_of, table_of
from tests.manual import BLOCK, python_blocks
from tests.raw_files import CD, Run, coefficients
from tests.shapes import egg, egg_case
from tests.truth import forces_on

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNS = ("run_1", "run_2", "run_41", "run_42")
VALIDATION_RUNS = RUNS[2:]
WITHOUT_A_SURFACE = "run_10"
REFERENCE_AREA = 0.112032
TRAINING = {"extending.md": {"steps": 70, "learning_rate": 0.03}}  # enough to beat a constant field


def pages_with(*languages):
    pages = [page for page in PAGES if any(block[0] in languages for block in BLOCK.findall(page.read_text()))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """A few of the demo's runs, with a temperature."""
    folder = copy_runs(tmp_path_factory.mktemp("manual") / "raw", *RUNS)
    for path in folder.glob("*/volume_*.vtu"):
        mesh = pv.read(path)
        mesh["T"] = 300 + mesh.points[:, 0]
        mesh.save(path)
    return folder


@pytest.fixture(scope="module")
def prepared(raw):
    dp.prepare(raw, raw.with_name("cases"), "demo")
    return raw.with_name("cases")


@pytest.fixture
def desk(page, raw, tmp_path, monkeypatch):
    """The folder that a reader is in. Training there is cut to a few steps of a small model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(raw, "raw")
    shutil.copy(DEMO_DATA / "run_1/ahmed_1.stl", "new.stl")
    Path("shapes").mkdir()
    shutil.copy(DEMO_DATA / "run_2/ahmed_2.stl", "shapes")
    copy_runs(tmp_path / "new_raw", "run_3")
    config_of = settings.Request.config

    def cut_short(self, earlier=None, resumes=False, defaults=None):
        config = config_of(self, earlier, resumes, defaults)
        grids = earlier["config"]["data"] if earlier else {"body_grid": (13, 7, 7), "flow_resolution": 8}
        data = dataclasses.replace(config.data, **{key: grids[key] for key in ("body_grid", "flow_resolution")})
        train = dataclasses.replace(config.train, validations=1, **TRAINING.get(page.name, {"steps": 3}))
        return dataclasses.replace(config, data=data, train=train)

    monkeypatch.setattr(settings.Request, "config", cut_short)
    return tmp_path


def run_line(line):
    """Our commands run in this process, also those under a launcher. Of others, what they name must exist."""
    words = shlex.split(line.rstrip("&"), comments=True)
    ours = [place for place, word in enumerate(words) if word in ("domino-pipe", "domino_pipe")]
    if ours:
        names_physicsnemo = re.search(r"model\.name=(?!stencil|potential)", line)
        lacks_physicsnemo = names_physicsnemo and not importlib.util.find_spec("physicsnemo")
        words = [word for word in words[ours[0] + 1 :] if "/scratch" not in word]
        words = ["demo" if word == "drivaerml" else word for word in words]
        output = command(*words, *["--steps=1"] * (words[0] == "optimize"), status=int(bool(lacks_physicsnemo)))
        assert not lacks_physicsnemo or "pip install" in output
    elif words[:1] == ["make"]:
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif "-m" in words:
        assert importlib.util.find_spec(words[words.index("-m") + 1])


def assert_only_padding_is_hidden(predict, batch, key, mask):
    """The first row's output follows the other real rows, and not the padding. It is finite even with no real row."""

    def first_output(moved_rows):
        positions = batch[key].clone()
        positions[:, moved_rows] = -100.0
        is_real = torch.arange(positions.shape[1]) < 20
        return predict(batch | {key: positions, mask: is_real.expand_as(batch[mask])})[:, 0]

    unmoved = first_output(slice(0))
    torch.testing.assert_close(first_output(slice(20, None)), unmoved)
    assert not torch.allclose(first_output(slice(1, 20)), unmoved, atol=1e-4)
    assert predict(batch | {mask: torch.zeros_like(batch[mask])}).isfinite().all()


def assert_field_is_learnt(metrics, folder, score, part, field, truth_of):
    """The score is the exported predictions' error against `truth_of` the raw mesh, and can beat any constant."""
    errors, errors_of_best_constant = [], []
    for name in VALIDATION_RUNS:
        (raw_file,) = Path("raw", name).glob("*.vtp" if part == "surface" else "*.vtu")
        exported = pv.read(Path(folder, "fields", f"{name}_{part}{raw_file.suffix}"))
        true = truth_of(pv.read(raw_file))[exported["source_row"]].astype(float)
        np.testing.assert_allclose(exported[f"{field}_true"], true, rtol=1e-4, atol=1e-3)
        errors.append(np.linalg.norm(exported[f"{field}_predicted"] - true) / np.linalg.norm(true))
        errors_of_best_constant.append(np.linalg.norm(true.mean() - true) / np.linalg.norm(true))
    assert metrics[score] == pytest.approx(np.mean(errors), rel=1e-3)
    # Two training shapes say too little about the second of these, so one must do.
    assert np.divide(errors, errors_of_best_constant).min() < 0.7


def assert_pressure_is_learnt(metrics, folder):
    assert_field_is_learnt(metrics, folder, "surface_pressure", "surface", "pMean", lambda mesh: mesh["pMean"])


def checked_cd():
    """The Cd in `prediction/forces.csv`, once it has proved to be the integral of the surface fields beside it."""
    (row,) = table_of(Path("prediction/forces.csv"))
    surface = pv.read(f"prediction/{row['case']}_surface.vtp")
    force, _ = forces_on(surface, "pMean", "wallShearStressMean")
    assert float(row["cd"]) == pytest.approx(force[0] / (0.5 * 40**2 * REFERENCE_AREA), abs=0.005)
    assert abs(float(row["cd"])) > 0.02  # or the tolerance would pass zeros
    return float(row["cd"])


def check_readme(names):
    (change,) = table_of(Path("comparison/changes.csv"))
    assert float(change["base_cd"]) == pytest.approx(checked_cd(), rel=1e-5)


def check_transformer(names):
    assert_only_padding_is_hidden(names["model"], names["batch"], "surface_mesh_centers", "surface_mask")
    (script,) = python_blocks("docs/transformer.md")
    torch.manual_seed(0)
    exec(script.replace("surface_points=1024", "surface_points=64"), names)  # for quicker epochs
    for _ in range(15):
        exec(script[script.index("for batch in loader") :], names)
    batch = dp.collate([names["data"].sample(0, epoch=99)])
    true = batch["surface_fields"]
    error_of_best_constant = (true - true.mean(1)).square().mean()
    assert (names["model"](batch) - true).square().mean() < 0.8 * error_of_best_constant


def check_tutorial(names):
    metrics = names["metrics"]
    assert names["losses"][-1]["step"] == 3 and metrics == metrics_of(Path("scores"))
    tables = {name: table_of(next(Path("raw", name).glob("force_mom_*.csv"))) for name in VALIDATION_RUNS}
    errors = [abs(metrics["cases"][name]["cd"] - float(table[-1]["cd"])) for name, table in tables.items()]
    assert metrics["cd_mean_absolute_error"] == pytest.approx(np.mean(errors), abs=1e-4)
    assert names["result"]["cd"] == pytest.approx(checked_cd(), rel=1e-5)
    assert load_config("mine.yaml").raw.pressure == "pMean"


def check_batches(names):
    source = pv.read("raw/run_1/boundary_1.vtp")["pMean"] / 37.1827**2
    assert np.abs(names["pressure"].numpy()[:99, None] - source).min(axis=1).max() < 1e-5
    assert torch.equal(names["train"][0]["surface_areas"], names["sample"]["surface_areas"])
    assert names["first"].keys() == {*names["keys"], "surface_mask", "case_index", "case_mask"}
    assert sorted(names["names"]) == ["run_1", "run_2"]
    samples = dp.collate([names["val_set"].sample(index, epoch=0) for index in range(2)])
    errors = names["net"](samples["surface_mesh_centers"]) - samples["surface_fields"]
    torch.testing.assert_close(names["val_loss"], errors.square().mean())
    loop = python_blocks("docs/batches.md")[-1]
    Path("loop.pt").unlink()
    weights = []
    for parts in (["3"], ["1", "3"]):  # unbroken, and started again after one epoch
        torch.manual_seed(0)
        for epochs in parts:
            exec(loop.replace("range(start, 3)", f"range(start, {epochs})"), {})
        weights.append(torch.load("loop.pt")["net"])
        Path("loop.pt").unlink()
    assert_same(*weights)


def check_mesh(names):
    np.testing.assert_allclose(names["pressure"], pv.read("raw/run_41/boundary_41.vtp")["pMean"], atol=1e-2)
    assert names["cd"] == pytest.approx(float(table_of(Path("raw/run_41/force_mom_41.csv"))[-1]["cd"]), abs=1e-4)
    feet = names["on_the_wall"][names["sample"]["volume_mask"]]
    assert dp.kernels.signed_distance(*names["data"].case(0).triangles(), feet)[0].abs().max() < 1e-5


def check_features(names):
    weights, distances = names["weights"], names["distances"]
    whole = torch.cat([own["sdf_nodes"][own["volume_mask"]] for own in names["near"].chunks(0, "volume")]).mean()
    assert distances.mean() < 0.6 * whole and abs(weights @ distances / weights.sum() / whole - 1) < 0.2
    assert len(list(names["loader"])) == 3 and names["moved"].sample(0)["volume_fields"].shape == (1000, 5)


def check_graphs(names):
    graphs = names["graphs"]
    assert graphs.num_graphs == 2 and graphs.validate() and graphs.batch[graphs.edge_index].diff(dim=0).eq(0).all()
    assert torch.equal(names["around"][:, 0], names["coarse"])
    assert len(python_blocks("docs/graphs.md")[1].strip().replace("\n\n", "\n").splitlines()) <= 10


def check_scores(names):
    assert_pressure_is_learnt(metrics_of(Path("scores")), "scores")


def check_results(names):
    assert names["result"]["cd"] == pytest.approx(checked_cd(), rel=1e-5)


def check_design(names):
    predictor, mesh, step = names["predictor"], names["mesh"], names["widening"]
    wider, narrower = (
        predictor.forces(mesh.points + move, mesh.regular_faces, names["conditions"])["cd"] for move in (step, -step)
    )
    assert wider > narrower  # on a fixed reference area, a wider body has more drag
    assert names["change"] == pytest.approx((wider - narrower) / 2, rel=0.1)
    assert names["better"]["change"] < 0 and len(table_of(Path("better/steps.csv"))) > 1
    (change,) = table_of(Path("comparison/changes.csv"))
    assert change["case"] == "ahmed_2"
    assert float(change["delta_cd"]) == pytest.approx(0.2800 - 0.4712, rel=0.5)  # the solver's, for two training cases


def check_training(names):
    assert "run_3" in dp.load_checkpoint("tuned")["split"]["train"]


def check_extending(names):
    exported = dp.evaluate("own", "cases", model=names["Net"], out="exported", export=True, report=False)
    assert names["metrics"] == exported and exported["velocity"] is None
    assert_pressure_is_learnt(exported, "exported")
    assert dp.load_checkpoint("own")["model"]["1.tokens.weight"].shape == (32, 3)
    assert {key.partition(".")[0] for key in dp.load_checkpoint("own")["model"]} == {"0", "1"}
    assert dp.load_checkpoint("own_too")["model"]["tokens.weight"].shape == (64, 3)
    assert_pressure_is_learnt(metrics_of(Path("own_scores")), "own_scores")
    net, few = names["Net"](4), dp.DataConfig(surface_points=30, geometry_points=30)
    batch = dp.collate([dp.DoMINODataset("cases", few, keys=net.batch_keys).sample(0)])
    assert_only_padding_is_hidden(
        lambda own: net.decode(net.encode(own), own)[1], batch, "geometry_coordinates", "geometry_mask"
    )
    heat = metrics_of(Path("heat_scores"))
    assert_field_is_learnt(heat, "heat_scores", "T", "volume", "T", lambda mesh: 300 + mesh.points[:, 0])
    run = Run(Path("npz"))
    surface = run.surface.triangulate()
    np.savez(run.folder / "wall.npz", points=surface.points, faces=surface.regular_faces, **surface.cell_data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.READERS, ".npz", "npz_surface:read")
        assert coefficients(run.prepare("raw.surface=wall.npz"))["cd"] == pytest.approx(CD, rel=1e-4)


@pages_with("python", "sh")
def test_the_blocks_of_a_page_run_in_order(page, desk, prepared, trained, monkeypatch):
    text, names = page.read_text(), {}
    if page.name == "shards.md":
        pytest.skip("it needs several ranks, on which test_neighbours.py and test_shards.py run it")
    if page.name in ("wings.md", "airfoils.md"):
        pytest.skip(f"test_{page.stem}.py runs it, on cases of that kind")
    if page.name in ("transformer.md", "batches.md"):
        copy_runs(Path("raw"), WITHOUT_A_SURFACE)
    runnable = "".join(code for language, _, code in BLOCK.findall(text) if language in ("sh", "python"))
    if "domino-pipe prepare raw/ cases/" not in runnable and "dp.prepare(" not in runnable:
        shutil.copytree(prepared, "cases")
    if page.name == "transformer.md":
        dp.prepare("raw", "cases", "demo")  # adds the case without a surface
    if "--out run/" not in runnable:
        shutil.copytree(trained, "run")
    if "--write-config" not in runnable:
        Path("mine.yaml").write_text("base: ahmed_rans\n")
    for language, title, code in BLOCK.findall(text):
        if title:
            Path(title).write_text(code)
            monkeypatch.delitem(sys.modules, Path(title).stem, raising=False)
            importlib.invalidate_caches()
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_line(line)
    check = globals().get(f"check_{page.stem.lower()}")
    assert check or not names, "a page with Python needs a check of its results"
    if check:
        check(names)


def test_the_manuals_ensemble_gets_intervals(eggs, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for _, title, code in BLOCK.findall((ROOT / "docs/extending.md").read_text()):
        if title.startswith("my_"):
            (tmp_path / title).write_text(code)
            monkeypatch.delitem(sys.modules, Path(title).stem, raising=False)
    model = importlib.import_module("my_ensemble").Ensemble
    config = {"split": {"train": "run_{0..20}", "val": ["run_21"]}, "data": {"curated": {}}, "forces": {"area": 0.4}}
    small = {"data.surface_points": 32, "data.geometry_points": 32, "data.device": "cpu", "train.validations": 1}
    run = dp.train(
        eggs, tmp_path / "run", config, model=model, overrides=small | {"model.members": 3, "train.steps": 2}
    )
    state = dp.load_checkpoint(run)
    assert {key[:6] for key in state["model"]} == {"nets.0", "nets.1", "nets.2"}
    forces, errors = dp.Predictor(run, "cpu", model=model).forces(*egg(21)), state["residuals"]["cd"]
    half_width = sorted(errors)[math.ceil(0.9 * (21 + 1)) - 1]  # the formula of uncertainty.md
    assert forces["cd_interval"] == pytest.approx((forces["cd"] - half_width, forces["cd"] + half_width))

    def cd_by_member(member):
        weights = {key: state["model"][f"nets.{member}{key[6:]}"] for key in state["model"]}
        torch.save(state | {"model": weights}, tmp_path / "member.pt")
        return dp.Predictor(tmp_path / "member.pt", "cpu", model=model).forces(*egg(0))["cd"]

    case = egg_case(0)  # its normals point into the body
    fields = case["surface_fields"]
    true = 2 * (fields[:, 0] * case["surface_normals"][:, 0] - fields[:, 1]) @ case["surface_areas"] / 0.4
    misses = np.array([abs(cd_by_member(member) - true) for member in range(3)])
    assert np.isclose(misses[:, None], errors, rtol=1e-4).sum() == 1  # the miss of the member that left the shape out


def settings_in(values, key=""):
    if not isinstance(values, dict) or not values:
        return {key: values}
    return {path: found for name, item in values.items() for path, found in settings_in(item, f"{key}.{name}").items()}


@pages_with("yaml")
def test_every_setting_of_an_example_config_takes_effect(page, tmp_path):
    for language, _, text in BLOCK.findall(page.read_text()):
        if language == "yaml":
            (tmp_path / "example.yaml").write_text(text)
            written = settings_in({name: item for name, item in yaml.safe_load(text).items() if name != "base"})
            loaded = settings_in(plain(load_config(tmp_path / "example.yaml")))
            assert written and {key: loaded[key] for key in written} == written


def test_the_readmes_links_lead_somewhere():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())  # MkDocs checks the manual's
    assert len(targets) > 3 and [target for target in targets if not (ROOT / target).exists()] == []


def test_every_config_key_has_a_row_under_its_own_section():
    sections = re.split(r"(?m)^## ", (ROOT / "docs/config.md").read_text())
    for name, kind in typing.get_type_hints(Config).items():
        (text,) = [text for text in sections if f"`{name}`" in text.partition("\n")[0]]
        rows = re.findall(r"(?m)^\| (`[^|]*)\|", text)
        documented = {key for row in rows for key in re.findall(r"`(\w+)`", row)}
        assert documented == {field.name for field in dataclasses.fields(kind)}


def test_the_reference_has_every_public_name():
    public = [getattr(dp, name) for name in dp.__all__ if name not in ("kernels", "transforms")]
    public += [getattr(module, name) for module in (dp.kernels, dp.transforms) for name in module.__all__]
    listed = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text())
    assert {f"{item.__module__}.{item.__name__}" for item in public} <= set(listed)
    assert all(item.__doc__ for item in public)
