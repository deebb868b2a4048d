import google_crc32c
import numpy as np
import pytest

from domino_pipe.kernels.cpu.checksums import chunk_checksums


@pytest.mark.parametrize("length", [1, 4, 8, 12, 4100])
@pytest.mark.parametrize("chunks", [1, 2, 3, 6, 7, 17])
def test_checksums_are_the_librarys(length, chunks):
    rows = np.random.default_rng(0).integers(0, 256, (chunks, length + 4), np.uint8)
    expected = [google_crc32c.value(row[:length].tobytes()) for row in rows]
    assert chunk_checksums(rows[:, :length]).tolist() == expected
    assert chunk_checksums(rows[:, :length].copy()).tolist() == expected
