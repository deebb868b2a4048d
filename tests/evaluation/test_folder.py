"""The results in a folder agree with each other, and replace none of the user's files."""

import errno
import itertools
import random
import shutil
from pathlib import Path

import pytest

import domino_pipe as dp
from domino_pipe.runtime.lock import locked
from tests.helpers import TINY_OVERRIDES, command, examples
from tests.shapes import curated_case, write_cases

EXAMPLES = examples(6)
NOTICE = "EVALUATE_WAS_INTERRUPTED.txt"


class Killed(BaseException):
    pass


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.*"))


def contents_of(folder):
    """Of the files that a user sees."""
    names = [name for name in names_in(folder) if not name.startswith(".")]
    return {name: (folder / name).read_bytes() for name in names}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A store, two models, and what each exports into a folder of its own."""
    root = tmp_path_factory.mktemp("two")
    write_cases(root / "cases", **{f"run_{seed}": curated_case(seed, 40, 40) for seed in range(3)})
    for name, steps in (("a", 1), ("b", 2)):
        settings = {"train.steps": steps, "split.val": ["run_1", "run_2"], "data.curated": {}, "forces.area": 0.4}
        dp.train(root / "cases", root / name, overrides=TINY_OVERRIDES | settings)
        dp.evaluate(root / name, root / "cases", out=root / f"of_{name}", export=True, report=False)
    return root


@pytest.fixture
def evaluate(two, tmp_path):
    """Into a folder that holds the exports of the model `a`."""
    shutil.copytree(two / "of_a", tmp_path / "out")

    def go(model, *words, status=0):
        return command("evaluate", two / model, two / "cases", "--out", tmp_path / "out", *words, status=status)

    return go


def test_fields_stay_until_they_are_replaced_and_never_beside_another_models(two, evaluate, tmp_path):
    out, fields = tmp_path / "out", contents_of(two / "of_a/fields")
    evaluate("a", "--no-report", "--split", "train")
    evaluate("a", "--no-report", "--volume-points", 9)
    assert len(fields) == 4 and contents_of(out / "fields") == fields
    before = contents_of(out)
    for words in ([], ["--export", "--split", "train"]):
        assert "fields of another model" in evaluate("b", *words, status=1)
        assert contents_of(out) == before
    (out / "fields/notes.vtp").write_text("mine")
    evaluate("b", "--export", "--no-report")
    assert contents_of(out) == contents_of(two / "of_b") | {"fields/notes.vtp": b"mine"}
    assert not list(out.glob(".*"))


def test_a_report_stays_on_a_full_disk_and_for_as_long_as_it_is_true(two, evaluate, tmp_path, monkeypatch):
    def full(path, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    report = tmp_path / "out/report.html"
    report.write_text("<!doctype html><title>Surrogate report: a</title>")
    evaluate("a", "--no-report")
    before = contents_of(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", full)
        assert "disk is full" in evaluate("b", "--export", status=1)
    assert report.name in before and contents_of(tmp_path / "out") == before
    evaluate("b", "--export", "--no-report")
    assert not report.exists()


def test_a_second_job_is_refused(two, evaluate, tmp_path):
    with locked(tmp_path / "out"):
        assert "another job" in evaluate("b", "--export", status=1)
    assert contents_of(tmp_path / "out") == contents_of(two / "of_a")


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_kill_leaves_one_models_results_or_says_that_it_did_not(two, evaluate, tmp_path, monkeypatch, seed):
    rng, renames, replace = random.Random(seed), itertools.count(), Path.replace
    last = rng.randrange(17)  # 8 files are written, then the notice, and then the 8 are moved

    def mortal(path, target):
        if tmp_path in target.parents and next(renames) == last:
            raise Killed
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", mortal)
        evaluate("b", "--export", "--no-report")
    left = contents_of(tmp_path / "out")
    assert left == contents_of(two / "of_a") or (NOTICE in left and left.keys() > contents_of(two / "of_a").keys())
    model = rng.choice("ab")
    evaluate(model, "--export", "--no-report")
    assert contents_of(tmp_path / "out") == contents_of(two / f"of_{model}")
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize(
    "name", ["metrics.json", "cases.csv", "report.html", "cases/run_41.json", "fields/run_41_surface.vtp"]
)
def test_a_file_of_the_users_is_never_replaced(trained, store, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "did not write it" in command("evaluate", trained, store, "--out", tmp_path, "--export", status=1)
    assert names_in(tmp_path) == [name] and (tmp_path / name).read_text() == "mine"
