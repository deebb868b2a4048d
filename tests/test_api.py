"""`dp.train` and `dp.evaluate`."""

import pytest

import domino_pipe as dp
from domino_pipe.runs.journal import read_journal
from tests.helpers import TINY_OVERRIDES, assert_same, command, files_in, metrics_of, weights_of


def test_python_trains_as_the_command_does_and_callbacks_get_every_record(train, mixed, tmp_path):
    records = []
    settings = TINY_OVERRIDES | {"train.steps": 7}
    run = dp.train(str(mixed), str(tmp_path / "python"), overrides=settings, callbacks=[records.append])
    train("shell", "train.steps=7")
    assert_same(weights_of(run), weights_of(tmp_path / "shell"))
    assert records == read_journal(run) and records[-1]["step"] == 7


def test_a_callbacks_error_ends_the_run_and_leaves_it_fit_to_resume(train, mixed, tmp_path):
    def stop_early(record):
        if record["step"] == 3:
            raise StopIteration

    settings = TINY_OVERRIDES | {"train.steps": 5}
    with pytest.raises(StopIteration):
        dp.train(mixed, tmp_path / "broken", overrides=settings, callbacks=[stop_early])
    assert dp.load_checkpoint(tmp_path / "broken")["step"] == 3
    train("unbroken", "train.steps=5")
    assert_same(weights_of(dp.train(mixed, tmp_path / "broken")), weights_of(tmp_path / "unbroken"))


def test_evaluate_returns_what_the_command_writes_and_needs_no_folder(trained, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = files_in(trained)
    metrics = dp.evaluate(trained, store)
    assert files_in(trained) == before and not files_in(tmp_path)
    command("evaluate", trained, store, "--out", tmp_path, "--no-report")
    assert metrics == metrics_of(tmp_path) and list(metrics["cases"]) == ["run_41", "run_42", "run_43", "run_44"]
    with pytest.raises(dp.ConfigError, match="Did you mean 'val'"):
        dp.evaluate(trained, store, split="valid")
