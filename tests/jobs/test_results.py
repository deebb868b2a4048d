"""Expect a second job: the commands that write a run, scores, predictions or a comparison."""

import shutil
import types

import pytest
import pyvista as pv

import domino_pipe as dp
from benchmarks.kills import files, training_state
from domino_pipe import demo
from tests.helpers import TINY, command, copy_runs, seeds, table_of
from tests.jobs.racing import finish, race
from tests.shapes import egg

QUICK = ["--config", "demo", *TINY, "split.train=[run_1]", "split.val=[run_2]", "split.test=null"]


def assert_in_turn_or_refused(spared, killed):
    assert spared.is_done or spared.is_refused
    assert killed.is_killed or killed.is_done or killed.is_refused
    assert not (spared.is_refused and killed.is_refused)


def visible(folder):
    """Without a submission's entry, which keeps the identifier that the first job gave it."""
    found = {path: content for path, content in files(folder).items() if path.name != "entry.json"}
    return {path: content for path, content in found.items() if not any(own[0] == "." for own in path.parts)}


@pytest.fixture(scope="module")
def cars(store, tmp_path_factory):
    """Two cases, and two runs with other weights."""
    folder = tmp_path_factory.mktemp("cars")
    for name in ("run_1.zarr", "run_2.zarr"):
        shutil.copytree(store / name, folder / "cases" / name)
    words = ["train", folder / "cases", *QUICK, "train.validations=4"]
    command(*words, "train.steps=3", "--out", folder / "short")
    seconds = finish([*words, "train.steps=12", "--out", folder / "long"])
    runs = [folder / "short", folder / "long"]
    return types.SimpleNamespace(cases=folder / "cases", runs=runs, words=[*words, "train.steps=12"], seconds=seconds)


@pytest.mark.parametrize("seed", seeds())
def test_train(cars, tmp_path, seed):
    words, expected = [*cars.words, "--out", tmp_path], training_state(cars.runs[1])
    spared, killed = race(words, words, cars.seconds, seed, renames=12)
    assert_in_turn_or_refused(spared, killed)
    for path in tmp_path.glob("[!.]*.pt"):
        assert dp.load_checkpoint(path)["step"] <= 12
    if spared.is_done or killed.is_done:
        assert training_state(tmp_path) == expected
    finish(words)
    assert training_state(tmp_path) == expected


@pytest.fixture(scope="module")
def scored_alone(cars, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("scores"), ["--export", "--submission", "fluidsbench", "--no-report"]
    jobs = {run: ["evaluate", run, cars.cases, *options, "--out"] for run in cars.runs}
    command(*jobs[cars.runs[0]], folder / "short")
    seconds = finish([*jobs[cars.runs[1]], folder / "long"])
    return types.SimpleNamespace(jobs=jobs, folders={run: folder / run.name for run in jobs}, seconds=seconds)


@pytest.mark.parametrize("seed", seeds())
def test_evaluate_with_export_and_submission(scored_alone, tmp_path, seed):
    alone, out = scored_alone, tmp_path / "scores"
    expected = {run: visible(folder) for run, folder in alone.folders.items()}
    if is_filled := seed % 2:
        shutil.copytree(next(iter(alone.folders.values())), out)
    spared, killed = race(*([*words, out] for words in alone.jobs.values()), alone.seconds, seed, renames=24)
    assert_in_turn_or_refused(spared, killed)
    if not (out / "EVALUATE_WAS_INTERRUPTED.txt").exists():  # it was killed among its last renames, and says so
        may_be_empty = not (is_filled or spared.is_done or killed.is_done)
        assert visible(out) in [*expected.values(), *[{}] * may_be_empty]
    finish(killed.words)
    assert visible(out) == expected[killed.words[1]]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("shape") / f"egg_{number}.stl" for number in range(3)]
    for number, path in enumerate(paths):
        pv.PolyData.from_regular_faces(*egg(number)).save(path)
    return paths


def predictions_in(folder):
    """By name: its row, and its VTP."""
    rows = table_of(folder / "forces.csv") if (folder / "forces.csv").exists() else []
    return {row["case"]: (row, (folder / f"{row['case']}_surface.vtp").read_bytes()) for row in rows}


@pytest.fixture(scope="module")
def predicted_alone(egg_run, shapes, tmp_path_factory):
    """Two jobs at other speeds, which have one shape in common."""
    folder = tmp_path_factory.mktemp("predictions")
    jobs = [
        ["predict", egg_run, *own, f"inlet_velocity={speed}", "--only", "surface", "--out"]
        for own, speed in ((shapes[:2], 29), (shapes[1:], 31))
    ]
    command(*jobs[0], folder / "0")
    seconds = finish([*jobs[1], folder / "1"])
    return types.SimpleNamespace(jobs=jobs, results=[predictions_in(folder / own) for own in "01"], seconds=seconds)


@pytest.mark.parametrize("seed", seeds())
def test_predict(predicted_alone, tmp_path, seed):
    alone = predicted_alone
    spared, killed = race(*([*words, tmp_path] for words in alone.jobs), alone.seconds, seed, renames=8)
    assert spared.is_done and (killed.is_killed or killed.is_done)
    ours, theirs = (alone.results[alone.jobs.index(ending.words[:-1])] for ending in (spared, killed))
    found = predictions_in(tmp_path)
    assert all(result in (ours.get(name), theirs.get(name)) for name, result in found.items())
    assert found.keys() >= (ours.keys() - theirs.keys() if killed.is_killed else ours.keys() | theirs.keys())
    finish(killed.words)
    assert predictions_in(tmp_path) == ours | theirs


@pytest.fixture(scope="module")
def compared_alone(egg_run, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparisons")
    jobs = {own.stem: ["compare", egg_run, shapes[0], own, "inlet_velocity=30", "--out"] for own in shapes[1:]}
    command(*jobs["egg_1"], folder / "egg_1")
    seconds = finish([*jobs["egg_2"], folder / "egg_2"])
    return types.SimpleNamespace(jobs=jobs, results={name: visible(folder / name) for name in jobs}, seconds=seconds)


@pytest.mark.parametrize("seed", seeds())
def test_compare(compared_alone, tmp_path, seed):
    alone = compared_alone
    spared, killed = race(*([*words, tmp_path] for words in alone.jobs.values()), alone.seconds, seed, renames=4)
    assert_in_turn_or_refused(spared, killed)
    found = visible(tmp_path)
    assert any(found.items() <= own.items() for own in alone.results.values())
    assert len(found) == 2 or not (spared.is_done or killed.is_done)
    finish(killed.words)
    assert visible(tmp_path) == alone.results[killed.words[3].stem]


@pytest.fixture(scope="module")
def shown_alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    words = ["demo", *QUICK[2:], "train.steps=4", "--out"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "RAW", copy_runs(folder / "raw", "run_1", "run_2"))
        command(*words, folder / "first")
        yield types.SimpleNamespace(words=words, folder=folder / "first", seconds=finish([*words, folder / "again"]))


@pytest.mark.parametrize("seed", seeds(0))  # it only chains the commands above, so CI leaves it out
def test_demo(shown_alone, tmp_path, seed):
    alone, words = shown_alone, [*shown_alone.words, tmp_path]
    assert_in_turn_or_refused(*race(words, words, alone.seconds, seed))
    finish(words)
    assert files(tmp_path / "cases") == files(alone.folder / "cases")
    assert training_state(tmp_path / "run") == training_state(alone.folder / "run")
    for table in ("evaluation/cases.csv", "prediction/forces.csv", "comparison/changes.csv"):
        assert table_of(tmp_path / table) == table_of(alone.folder / table)
