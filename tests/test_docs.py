"""The manual's code blocks run and do what it says, and it names every config key and public name."""

import dataclasses
import importlib.util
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
from tests.shapes import egg

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNS = ("run_1", "run_2", "run_41", "run_42")
WITHOUT_A_SURFACE = "run_10"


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


@pytest.fixture
def desk(raw, tmp_path, monkeypatch):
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
        return dataclasses.replace(config, data=data, train=dataclasses.replace(config.train, steps=3, validations=1))

    monkeypatch.setattr(settings.Request, "config", cut_short)
    return tmp_path


def run_line(line):
    """Our commands run in this process, also those under a launcher. Of others, what they name must exist."""
    words = shlex.split(line.rstrip("&"), comments=True)
    ours = [place for place, word in enumerate(words) if word in ("domino-pipe", "domino_pipe")]
    if ours:
        needs_the_peer = re.search(r"model\.name=(?!stencil|potential)", line) and not importlib.util.find_spec(
            "physicsnemo"
        )
        words = [word for word in words[ours[0] + 1 :] if "/scratch" not in word]
        words = ["ahmed_rans" if word == "drivaerml" else word for word in words]
        output = command(*words, status=int(bool(needs_the_peer)))
        assert not needs_the_peer or "pip install" in output
    elif words[:1] == ["make"]:
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif "-m" in words:
        assert importlib.util.find_spec(words[words.index("-m") + 1])


def assert_padding_is_hidden(predict, batch, key, mask):
    """Wherever the rows behind the first 20 lie, and even if no row is real."""
    masked = batch | {mask: (torch.arange(batch[mask].shape[1]) < 20).expand_as(batch[mask])}
    moved = masked | {key: torch.where(masked[mask][..., None], batch[key], -100.0)}
    torch.testing.assert_close(predict(moved)[:, :20], predict(masked)[:, :20])
    assert predict(batch | {mask: torch.zeros_like(batch[mask])}).isfinite().all()


def check_readme(names):
    assert_padding_is_hidden(names["model"], names["batch"], "surface_mesh_centers", "surface_mask")
    assert names["loss"].isfinite() and all(parameter.grad is not None for parameter in names["model"].parameters())
    assert float(table_of(Path("prediction/forces.csv"))[0]["inlet_velocity"]) == 40


def check_tutorial(names):
    assert names["losses"][-1]["step"] == 3 and names["metrics"] == metrics_of(Path("scores"))
    assert names["result"]["cd"] == pytest.approx(float(table_of(Path("prediction/forces.csv"))[0]["cd"]), rel=1e-5)
    assert load_config("mine.yaml").raw.pressure == "pMean"


def check_batches(names):
    source = pv.read("raw/run_1/boundary_1.vtp")["pMean"] / 37.1827**2
    assert np.abs(names["pressure"].numpy()[:99, None] - source).min(axis=1).max() < 1e-5
    assert torch.equal(names["train"][0]["surface_areas"], names["sample"]["surface_areas"])
    assert names["first"].keys() == {*names["keys"], "surface_mask", "case_index", "case_mask"}
    assert sorted(names["names"]) == ["run_1", "run_2"] and names["val_loss"].isfinite()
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


def check_results(names):
    assert names["result"]["cd"] == pytest.approx(float(table_of(Path("prediction/forces.csv"))[0]["cd"]), rel=1e-5)


def check_design(names):
    predictor, mesh, step = names["predictor"], names["mesh"], names["widening"]
    ends = [predictor.forces(mesh.points + own, mesh.regular_faces, names["conditions"])["cd"] for own in (step, -step)]
    assert names["change"] == pytest.approx((ends[0] - ends[1]) / 2, rel=0.1)
    assert [row["case"] for row in table_of(Path("comparison/changes.csv"))] == ["ahmed_2"]


def check_model(names):
    assert "run_3" in dp.load_checkpoint("tuned")["split"]["train"]


def check_extending(names):
    assert names["metrics"]["velocity"] is None and 0 < names["metrics"]["surface_pressure"] < 2
    assert dp.load_checkpoint("own")["model"]["1.tokens.weight"].shape == (32, 3)
    assert {key.partition(".")[0] for key in dp.load_checkpoint("own")["model"]} == {"0", "1"}
    assert dp.load_checkpoint("own_too")["model"]["tokens.weight"].shape == (64, 3)
    assert 0 < metrics_of(Path("own_scores"))["surface_pressure"] < 2
    net, few = names["Net"](4), dp.DataConfig(surface_points=30, geometry_points=30)
    batch = dp.collate([dp.DoMINODataset("cases", few, keys=net.batch_keys).sample(0)])
    assert_padding_is_hidden(
        lambda own: net.decode(net.encode(own), own)[1], batch, "geometry_coordinates", "geometry_mask"
    )
    assert metrics_of(Path("heat_scores"))["T"] < 0.01
    exported = pv.read(next(Path("heat_scores").rglob("*_volume.vtu")))
    np.testing.assert_allclose(exported["T_true"], 300 + exported.points[:, 0], atol=1e-3)
    run = Run(Path("npz"))
    surface = run.surface.triangulate()
    np.savez(run.folder / "wall.npz", points=surface.points, faces=surface.regular_faces, **surface.cell_data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.READERS, ".npz", "npz_surface:read")
        assert coefficients(run.prepare("raw.surface=wall.npz"))["cd"] == pytest.approx(CD, rel=1e-4)


@pages_with("python", "sh")
def test_the_blocks_of_a_page_run_in_order(page, desk, trained, monkeypatch):
    text, names = page.read_text(), {}
    if page.name in ("README.md", "batches.md"):
        copy_runs(Path("raw"), WITHOUT_A_SURFACE)
    runnable = "".join(code for language, _, code in BLOCK.findall(text) if language in ("sh", "python"))
    if "domino-pipe prepare raw/ cases/" not in runnable and "dp.prepare(" not in runnable:
        dp.prepare("raw", "cases", "demo")
    if "--out run/" not in text:
        shutil.copytree(trained, "run")
    if "--write-config" not in text:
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
    assert {key[:6] for key in dp.load_checkpoint(run)["model"]} == {"nets.0", "nets.1", "nets.2"}
    forces = dp.Predictor(run, "cpu", model=model).forces(*egg(21))
    assert forces["cd_interval"][0] < forces["cd"] < forces["cd_interval"][1]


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
    public = [getattr(dp, name) for name in dp.__all__ if name != "kernels"]
    public += [getattr(dp.kernels, name) for name in dp.kernels.__all__]
    listed = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text())
    assert {f"{item.__module__}.{item.__name__}" for item in public} <= set(listed)
    assert all(item.__doc__ for item in public)
