"""What a fine-tuned, resumed or scored run takes over from an earlier one, and what it does not."""

import pytest
import torch

import domino_pipe as dp
from tests.shapes import egg_case, write_cases
from tests.training.test_splitting import PRESET, QUICK, Line, Project, numbered

UNDECLARED = {key: value for key, value in QUICK.items() if key != "data.curated"}
VOUCHED = {"data.accept": ["undeclared_scaling"]}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Wide(Line):
    def __init__(self, width=4):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Linear(width, 4))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def as_version_3(run, **sections):
    """Rewrites its checkpoint as release caa6c0a laid it out, with these settings."""
    state = torch.load(run / "latest.pt", weights_only=True)
    del state["checksum"], state["lineage"]["held_out"], state["lineage"]["named_splits"]
    for section, settings in sections.items():
        state["config"][section] |= settings
    torch.save(state | {"format_version": 3}, run / "latest.pt")


@pytest.mark.parametrize("is_old", [False, True])
def test_held_out_cases_that_arrive_later_are_not_trained_on(project, is_old):
    project.store("cases", numbered([0, 1, 5]))
    project.train("cases", "run", PRESET)
    if is_old:
        as_version_3(project.root / "run")
    project.train("cases", "child", train__init_from=project.root / "run")
    project.store("cases", numbered([0, 1, 2, 5, 6, 7]))
    split = project.train("cases", "grandchild", train__init_from=project.root / "child")
    assert split == {"train": ["run_0", "run_1", "run_2"], "val": ["run_5", "run_6"], "test": ["run_7"]}
    project.store("unrelated", numbered([0, 7], first_shape=20))
    assert project.train("unrelated", "other", train__init_from=project.root / "run")["test"] == []


def test_an_old_fine_tuned_run_passes_on_what_its_parent_held_out(project):
    project.store("first", numbered([0, 1]))
    project.store("second", numbered([2]))
    project.train("first", "run", split__test=["run_1"])
    project.train("second", "child", train__init_from=project.root / "run")
    as_version_3(project.root / "run")
    as_version_3(project.root / "child", train={"init_from": "run"})
    split = project.train("first", "grandchild", train__init_from=project.root / "child")
    assert (split["train"], split["test"]) == (["run_0"], ["run_1"])
    (project.root / "run").rename(project.root / "moved")
    with pytest.warns(UserWarning, match="its parent is no longer at run"):
        project.train("second", "another", train__init_from=project.root / "child")


def test_a_run_vouches_only_for_its_own_store(project, tmp_path, recwarn):
    own, other = project.store("own", numbered([0, 1])), project.store("other", numbered([0, 1], first_shape=20))
    run = dp.train(own, tmp_path / "run", overrides=UNDECLARED | VOUCHED, model=Line)
    tuning = {"train.init_from": run}
    assert dp.evaluate(run, own, model=Line)["cases"]
    dp.train(own, tmp_path / "same", overrides=tuning, model=Line)
    for stores in (other, [own, other]):
        with pytest.raises(dp.DataError, match="undeclared_scaling"):
            dp.evaluate(run, stores, split="all", model=Line)
        with pytest.raises(dp.DataError, match="undeclared_scaling"):
            dp.train(stores, tmp_path / "refused", overrides=tuning, model=Line)
    for name, settings in (("vouched", VOUCHED), ("declared", {"data.curated": {}})):
        assert dp.load_checkpoint(dp.train(other, tmp_path / name, overrides=tuning | settings, model=Line))["split"][
            "val"
        ]
    assert not [warning for warning in recwarn if "cannot be compared" in str(warning.message)]


def test_a_kept_result_is_not_reused_once_a_thinned_surface_is_vouched_for(tmp_path):
    run = dp.train(write_cases(tmp_path / "cases", a=egg_case(0)), tmp_path / "run", overrides=QUICK, model=Line)
    thinned = {key: rows[::2] if key.startswith("surface") else rows for key, rows in egg_case(1).items()}
    store = write_cases(tmp_path / "thinned", b=thinned)
    for accepted in (["partial_surface"], []):
        scores = dp.evaluate(
            run, store, out=tmp_path / "out", model=Line, report=False, overrides={"data.accept": accepted}
        )
        assert (scores["cases"]["b"].get("cd_true") is not None) == bool(accepted)


def test_an_old_run_resumes_without_the_sizes_that_its_model_ignored_and_with_its_presets_grid(project, tmp_path):
    store = project.store("cases", numbered([0]))
    run = dp.train(store, tmp_path / "run", overrides=QUICK, model=Wide)
    sizes = {"width": 32, "depth": 3, "stencil_radii": [0.05], "shape_lattice": [9, 3, 3], "shape_features": 16}
    as_version_3(run, model=sizes, train={"shape_noise": 0.2, "stretch": 0.05}, data={"body_grid": [73, 37, 37]})
    with pytest.raises(dp.ConfigError, match=r"model\.options\.width was null, now 32"):
        dp.train(store, run, overrides=QUICK | {"model.width": 32}, model=Wide)
    for steps, source in ((2, {}), (3, None)):
        state = dp.load_checkpoint(dp.train(store, run, source, overrides=QUICK | {"train.steps": steps}, model=Wide))
        assert (state["step"], state["config"]["model"]["options"]) == (steps, {})
        assert state["config"]["data"]["body_grid"] == [73, 37, 37]


def test_a_run_that_began_with_a_refused_mirror_resumes_with_a_warning(project, tmp_path):
    store = project.store("cases", numbered([0]))
    settings = QUICK | {"forces.drag_direction": [0.96, 0.28, 0]}
    with pytest.raises(dp.ConfigError, match=r"train\.mirror"):
        dp.train(store, tmp_path / "run", overrides=settings | {"train.mirror": "y"}, model=Line)
    run = dp.train(store, tmp_path / "run", overrides=settings, model=Line)
    as_version_3(run, train={"mirror": "y"})
    with pytest.warns(UserWarning, match="goes on with mirror images"):
        dp.train(store, run, overrides=settings | {"train.mirror": "y", "train.steps": 2}, model=Line)
    assert dp.load_checkpoint(run)["step"] == 2
