"""A user's own loop on two real ranks. One launch serves all these tests."""

import shutil

import pytest
import torch

from tests import own_script
from tests.helpers import ROOT, run, torchrun

CASES = ("run_1", "run_2", "run_10", "run_41", "run_42")  # an odd count gives a stand-in, and run_10 has no surface


@pytest.fixture(scope="module")
def desk(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_loop")
    for name in CASES:
        shutil.copytree(store / f"{name}.zarr", folder / f"cases/{name}.zarr")
    return folder


@pytest.fixture(scope="module")
def ranks(desk):
    run(*torchrun(), ROOT / "tests/own_script.py", desk)
    return [torch.load(desk / f"rank_{rank}.pt") for rank in range(2)]


def test_a_users_group_is_adopted_and_each_case_counts_once(ranks):
    assert [rank["seen"] for rank in ranks] == [[0, 2, 4], [1, 3]]


def test_the_manuals_loops_learn_on_two_ranks_what_they_learn_on_one(ranks, desk, monkeypatch):
    monkeypatch.chdir(desk)
    (desk / "loop.pt").unlink()
    alone, first, second = own_script.manuals_loops(), *(rank["loops"] for rank in ranks)
    for name in ("transformer", "batches"):
        assert torch.equal(first[name], second[name])
        torch.testing.assert_close(first[name], alone[name], atol=2e-4, rtol=0)
    torch.testing.assert_close(first["val_loss"], alone["val_loss"])
    torch.testing.assert_close((first["losses"] + second["losses"]) / 2, alone["losses"], atol=0, rtol=1e-4)
    assert second["losses"].tolist() == [0, 0]


@pytest.mark.parametrize(("batches", "has_collectives", "sets_epoch"), own_script.DRIFTS)
def test_ranks_stay_in_step_or_get_an_error(ranks, batches, has_collectives, sets_epoch):
    outcomes = [rank["drifts"][batches, has_collectives, sets_epoch] for rank in ranks]
    errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if batches == 1 or sets_epoch:
        assert not errors and sorted(outcomes[0] + outcomes[1]) == list(range(5))
    elif has_collectives or batches == 2:
        assert errors and all("epoch 0" in text and "epoch 1" in text and "set_epoch" in text for text in errors)
    else:  # with no collective, nothing tells a whole extra pass from a rank that is ahead
        assert not errors
