"""The conversion of a solver's arrays to nondimensional fields."""

import numpy as np
import pytest

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.fields import standard_fields
from domino_pipe.cases.units import source_units, to_nondimensional
from domino_pipe.config.schema import RawConfig

INFO = CaseInfo(
    conditions={"inlet_velocity": [2.0]},
    source_units=source_units(RawConfig(reference_pressure=101325.3)),
    geometry={"bounds": [[0, 0, 0], [1, 1, 1]]},
)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", "<i4"])
def test_the_reference_pressure_is_taken_off_in_float64(dtype):
    arrays = np.array([[101326]], dtype), np.array([[4, -8, 12]], dtype)
    values = to_nondimensional(standard_fields("surface"), INFO, *arrays)
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, [[0.7 / 4, 1, -2, 3]], rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_value_beyond_float32_becomes_infinite_for_the_row_check_to_refuse():
    values = to_nondimensional(standard_fields("surface"), INFO, np.array([[1e300, np.nan, 0, 0]]))
    np.testing.assert_array_equal(values, [[np.inf, np.nan, 0, 0]])
