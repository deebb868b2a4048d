"""A held-out case is never trained on, and a trained-on shape is never scored by default."""

import json
import random
import shutil

import pytest
import torch

import domino_pipe as dp
from tests.helpers import FIXTURES, examples
from tests.shapes import curated_case, egg_case, write_cases

EXAMPLES = examples(8)
ROLES = ("train", "val", "test")
QUICK = {"data.mode": "surface", "data.surface_points": 8, "data.device": "cpu", "data.curated": {}, "train.steps": 1}
QUICK |= {"forces.area": 0.4}
PRESET = {"split": {"train": "run_{0..4}", "val": ["run_5", "run_6"], "test": ["run_7"], "optional": True}}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Line(torch.nn.Module):
    batch_keys = ("surface_mesh_centers",)

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def forward(self, batch):
        return None, self.layer(batch["surface_mesh_centers"])


def solved_egg(shape, speed):
    surface = {name: values for name, values in egg_case(shape).items() if "volume" not in name}
    return surface | {"global_params_values": curated_case(shape, 0, 0, speed)["global_params_values"]}


class Project:
    """Each case is a (shape, speed), and all stores share a cache."""

    def __init__(self, root):
        self.root, self.cache = root, {"data.cache_dir": root.parent / "cache_of_splits"}

    def store(self, name, flows):
        shutil.rmtree(self.root / name, ignore_errors=True)
        cases = {case: solved_egg(shape, speed) for case, (shape, speed) in flows.items()}
        return write_cases(self.root / name, **cases)

    def train(self, store, run, config=None, **settings):
        settings = {key.replace("__", "."): value for key, value in settings.items()}
        dp.train(self.root / store, self.root / run, config, overrides=QUICK | self.cache | settings, model=Line)
        return json.loads((self.root / run / "split.json").read_text())

    def scored(self, run, store):
        return list(dp.evaluate(self.root / run, self.root / store, model=Line, overrides=self.cache)["cases"])

    def manifest(self, lists):
        (self.root / "manifest.json").write_text(json.dumps(lists))
        return self.root / "manifest.json"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("domino_pipe.api._compare_with_parent", lambda *_: None)  # it only prints, and takes time
    return Project(tmp_path)


def numbered(numbers, first_shape=0):
    return {f"run_{number}": (first_shape + number, 30) for number in numbers}


def random_store(rng):
    """Mostly the usual cases, with some absent, and some that are copies, other speeds or other shapes."""
    flows = {name: flow for name, flow in numbered(range(10)).items() if rng.random() < 0.85}
    for name in rng.sample([*numbered(range(10)), "extra_a", "extra_b"], rng.choice([0, 1, 3, 8])):
        flows[name] = rng.randrange(14), rng.choice([30, 30, 40])
    return flows


def random_split(rng, project, names):
    """A config, overrides, and the lists that are then in force."""
    config = rng.choice([None, PRESET])
    kind = rng.choice(["inherited", "inherited", "lists", "manifest"])
    if kind == "inherited":
        return config, {}, {"val": ["run_5", "run_6"], "test": ["run_7"]} if config else {}
    shuffled = rng.sample(names, len(names))
    lists = {"val": shuffled[:1], "test": shuffled[1:3]} | rng.choice([{}, {"train": shuffled[3:6]}])
    if kind == "manifest":
        return config, {"split__manifest": project.manifest(lists)}, lists
    return config, {f"split__{role}": own for role, own in lists.items()}, lists


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_chain_of_runs_keeps_its_held_out_cases_and_scores_only_new_shapes(project, seed):
    rng, parent = random.Random(seed), {}
    held_out, learnt, held_out_names = set(), set(), set()
    flows = random_store(rng)
    for run in ("first", "second", "third"):
        flows = rng.choice([flows, random_store(rng)])
        project.store("cases", flows)
        config, settings, lists = random_split(rng, project, list(flows))
        named = {flows[name] for role in ("val", "test") for name in lists.get(role, ()) if name in flows}
        try:
            split = project.train("cases", run, config, **settings, **parent)
        except dp.ConfigError as error:
            candidates = lists.get("train") or [name for name in flows if not config or settings or name < "run_5"]
            barred_shapes = {shape for shape, _ in named | held_out}
            # A case that was solved again under a held-out name stays held out.
            is_barred = any(flows[name][0] in barred_shapes or name in held_out_names for name in candidates)
            assert str(error).startswith("split") and is_barred, error
            continue
        trained = {flows[name] for name in split["train"]}
        unseen_shapes = {shape for shape, _ in held_out} - learnt
        held_out |= named | {flows[name] for name in split["val"] + split["test"]}
        held_out_names |= {*split["val"], *split["test"], *lists.get("val", ()), *lists.get("test", ())}
        assert trained and not trained & held_out and not {shape for shape, _ in trained} & unseen_shapes
        assert split["train"] == lists.get("train", split["train"])
        learnt |= {shape for shape, _ in trained}
        parent = {"train__init_from": project.root / run}

        if rng.random() < 0.4:
            name, other = rng.choice(split["train"]), rng.choice(sorted(held_out or {(99, 30)}))
            project.store("cases", flows | {name: other})
            with pytest.raises(dp.DataError, match=f"{name} changed since"):
                project.train("cases", run, config, **settings, train__steps=2)
            project.store("cases", flows | {"late": other})
            assert project.train("cases", run, config, **settings, train__steps=2) == split

        present = rng.choice([random_store(rng), {name: flows[name] for name in flows if rng.random() < 0.7} or flows])
        project.store("scored", present)
        if all(shape in learnt for shape, _ in present.values()):
            with pytest.raises(dp.ConfigError, match="every case"):
                project.scored(run, "scored")
        else:
            scored = project.scored(run, "scored")
            assert scored and not {present[name][0] for name in scored} & learnt


def test_a_presets_split_holds_on_a_partial_download_and_yields_to_a_manifest(project):
    project.store("cases", numbered([0, 1, 3, 6, 7, 9]))
    expected = {"train": ["run_0", "run_1", "run_3"], "val": ["run_6"], "test": ["run_7"]}
    assert project.train("cases", "preset", PRESET) == expected
    own = {"train": ["run_6", "run_7"], "val": ["run_0"], "test": ["run_1"]}
    assert project.train("cases", "own", PRESET, split__manifest=project.manifest(own)) == own
    project.manifest(expected)
    with pytest.raises(dp.ConfigError, match="holds out run_6, run_7"):
        project.train("cases", "own", train__steps=2)


def test_fine_tuning_goes_by_shapes_and_not_by_names(project):
    project.store("cases", numbered(range(8)))
    first = project.train("cases", "first", PRESET)
    project.store("namesakes", numbered(range(8), first_shape=20))
    second = project.train("namesakes", "second", train__init_from=project.root / "first", split__val_share=0)
    assert second["train"] == list(numbered(range(8)))
    project.store("renamed", {f"old_{number}": (number, 40) for number in range(8)})
    third = project.train("renamed", "third", train__init_from=project.root / "second")
    assert third == {role: [name.replace("run", "old") for name in first[role]] for role in ROLES}
    with pytest.raises(dp.ConfigError, match="it names old_7"):
        project.train("renamed", "fourth", train__init_from=project.root / "third", split__train=["old_0", "old_7"])


def test_one_shape_may_be_validated_at_another_speed(project):
    project.store("cases", {f"at_{speed}": (0, speed) for speed in (20, 30, 40)})
    with pytest.warns(UserWarning, match="nothing about a new shape"):
        split = project.train("cases", "first", split__val=["at_30"])
    assert split["train"] == ["at_20", "at_40"]
    assert project.train("cases", "second", train__init_from=project.root / "first") == split


def test_a_parent_that_knew_its_test_cases_by_name_alone_keeps_them(tmp_path):
    shutil.unpack_archive(FIXTURES / "caa6c0a.tar.xz", tmp_path, filter="data")
    for number in range(2, 21):
        shutil.rmtree(tmp_path / f"cases/run_{number}.zarr")
    settings = {"train.init_from": tmp_path / "run", "train.steps": 1}
    split = dp.load_checkpoint(dp.train(tmp_path / "cases", tmp_path / "tuned", overrides=settings))["split"]
    assert split == {"train": ["run_0", "run_1"], "val": ["run_21", "run_22"], "test": ["run_23"]}
