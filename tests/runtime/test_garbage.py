"""The collector's settings are the user's again afterwards."""

import gc

import pytest

from domino_pipe.runtime.garbage import no_full_collections


def test_blocks_that_overlap_or_fail_restore_the_thresholds():
    usual, first, second = gc.get_threshold(), no_full_collections(), no_full_collections()
    first.__enter__(), second.__enter__()
    assert gc.get_threshold() != usual
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    assert gc.get_threshold() == usual
    with pytest.raises(KeyError), no_full_collections():
        raise KeyError
    assert gc.get_threshold() == usual
