"""What release dddf4b0 wrote still opens, and a program written against it still gives what it gave."""

import shutil

import numpy as np
import pytest

from tests.helpers import FIXTURES
from tests.released import program

# Steps of the optimiser magnify the rounding in which processors differ.
TOLERANCES = {"resumed": 2e-3, "from_raw_files": 2e-3, "scores": 2e-4, "predictions": 2e-4}


@pytest.mark.parametrize("step", program.STEPS, ids=lambda step: step.__name__)
def test_the_program_gives_what_it_gave(step, tmp_path):
    kept = shutil.copytree(FIXTURES / "dddf4b0", tmp_path / "kept")
    found = program.numbers(step(kept, tmp_path))
    expected = dict(np.load(kept / f"{step.__name__}.npz"))
    assert expected and expected.keys() <= found.keys()
    tolerance = TOLERANCES.get(step.__name__, 1e-6)
    for key, values in expected.items():
        assert (found[key].shape, found[key].dtype) == (values.shape, values.dtype), key
        size = max(np.nanmax(np.abs(values), initial=0), 0.1)
        np.testing.assert_allclose(found[key], values, rtol=0, atol=tolerance * size, err_msg=key)
