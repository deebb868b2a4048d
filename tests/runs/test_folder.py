"""`train` replaces no file that it did not write."""

import pytest

from domino_pipe.config.loading import load_config


def test_the_users_config_in_the_run_folder_stays(train, tmp_path):
    mine = tmp_path / "project/config.yaml"
    mine.parent.mkdir()
    mine.write_text("# my notes\ntrain: {steps: 1}\n")
    for steps in (1, 2):
        train("project", "--config", mine, f"train.steps={steps}")
        assert mine.read_text() == "# my notes\ntrain: {steps: 1}\n"
        assert load_config(tmp_path / "project/config.used.yaml").train.steps == steps


def test_a_runs_own_config_is_renewed_until_the_user_edits_it(train, tmp_path):
    path = tmp_path / "run/config.yaml"
    for steps in (1, 2):
        train("run", f"train.steps={steps}")
        assert load_config(path).train.steps == steps
    edited = path.read_text().replace("steps: 2", "steps: 3")
    path.write_text(edited)
    assert "trained for 3 steps" in train("run", "--config", path)
    assert path.read_text() == edited


@pytest.mark.parametrize("name", ["split.json", "metrics.jsonl", "best.pt", "latest.pt"])
def test_other_files_of_the_users_are_refused(train, tmp_path, name):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / name).write_text("mine")
    assert name in train("project", "train.steps=1", status=1)
    assert {path.name: path.read_text() for path in (tmp_path / "project").iterdir()} == {name: "mine"}
