"""The results in a folder agree with each other, and replace none of the user's files."""

import pytest

from tests.helpers import command


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.*"))


def test_nothing_older_stays_beside_newer_results(train, mixed, tmp_path):
    evaluate = ["evaluate", tmp_path / "run", mixed, "--out", tmp_path / "out"]
    train("run", "train.steps=1", "split.val=[run_2]")
    command(*evaluate, "--split", "all", "--export", "--no-report")
    (tmp_path / "out/fields/notes.vtp").write_text("mine")
    command(*evaluate)  # the same weights, so this case's fields still hold
    kept = ["cases.csv", "cases/run_2.json", "fields/notes.vtp"]
    assert names_in(tmp_path / "out") == [*kept, "fields/run_2_surface.vtp", "metrics.json", "report.html"]
    train("run", "train.steps=2", "split.val=[run_2]")
    command(*evaluate, "--no-report")
    assert names_in(tmp_path / "out") == [*kept, "metrics.json"]


@pytest.mark.parametrize(
    "name", ["metrics.json", "cases.csv", "report.html", "cases/run_41.json", "fields/run_41_surface.vtp"]
)
def test_a_file_of_the_users_is_never_replaced(trained, store, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "did not write it" in command("evaluate", trained, store, "--out", tmp_path, "--export", status=1)
    assert names_in(tmp_path) == [name] and (tmp_path / name).read_text() == "mine"
