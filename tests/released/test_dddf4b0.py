"""What release dddf4b0 stored still opens, and still gives its results."""

import shutil

import numpy as np
import pytest

import domino_pipe as dp
from tests.helpers import FIXTURES, command, copy_runs, files_in
from tests.released import program

TOLERANCES = {"scores": 2e-4, "predictions": 2e-4}


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(FIXTURES / "dddf4b0", tmp_path / "kept")


@pytest.mark.parametrize("step", TOLERANCES)
def test_its_runs_give_what_they_gave(kept, tmp_path, step):
    found = program.numbers(getattr(program, step)(kept, tmp_path))
    expected = dict(np.load(kept / f"{step}.npz"))
    assert expected and expected.keys() <= found.keys()
    for key, values in expected.items():
        assert (found[key].shape, found[key].dtype) == (values.shape, values.dtype), key
        size = max(np.nanmax(np.abs(values), initial=0), 0.1)
        np.testing.assert_allclose(found[key], values, rtol=0, atol=TOLERANCES[step] * size, err_msg=key)


def test_its_half_finished_runs_move_on_as_they_would_have(kept, tmp_path):
    """Not exactly so, since a seed draws other rows now."""
    found, expected = program.numbers(program.resumed(kept, tmp_path)), dict(np.load(kept / "resumed.npz"))
    for run in ("half_run", "own_run"):
        stored = program.numbers({run: {"model": dp.load_checkpoint(kept / run, device="cpu")["model"]}})
        moves = [np.concatenate([np.ravel(end[key] - stored[key]) for key in stored]) for end in (found, expected)]
        assert found[f"/{run}/step"] == expected[f"/{run}/step"]
        assert np.linalg.norm(moves[0] - moves[1]) < 0.3 * np.linalg.norm(moves[1])


def test_its_finished_cases_are_not_prepared_again(kept, tmp_path):
    raw, before = copy_runs(tmp_path / "raw", "run_1", "run_10", "run_41"), files_in(kept / "cases")
    assert "3 were already done" in command("prepare", raw, kept / "cases", "--config", kept / "run/config.yaml")
    assert files_in(kept / "cases") == before


def test_its_run_can_be_fine_tuned(kept, tmp_path):
    settings = {"train.init_from": kept / "run", "train.steps": 1, "train.learning_rate": 1e-7}
    tuned = dp.train(kept / "cases", tmp_path / "tuned", overrides=settings)
    scores, before = (dp.evaluate(run, kept / "cases", volume_points=50) for run in (tuned, kept / "run"))
    assert scores["surface_pressure"] == pytest.approx(before["surface_pressure"], rel=1e-3)
