"""Every lazy reader gives each row its own values, however many threads slice it, and in whatever order."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import pyvista as pv
import zarr

import domino_pipe as dp
from domino_pipe.ingest.formats.physicsnemo.curated import open_curated
from domino_pipe.ingest.formats.registry import read_source
from domino_pipe.ingest.source import Request
from domino_pipe.store.external_shuffle import BLOCK_ROWS
from tests.helpers import examples
from tests.shapes import curated_case

EXAMPLES = examples(3)


def case_whose_fields_repeat_its_centres(rows):
    centers = np.random.default_rng(0).uniform(2, 3, (rows, 3)).astype("f4")
    return curated_case() | {"volume_mesh_centers": centers, "volume_fields": np.hstack([centers, centers[:, :2]])}


def lazy_fields(form, arrays, folder, files):
    if form == "vtu":
        cloud = pv.PolyData(arrays["volume_mesh_centers"]).cast_to_unstructured_grid()
        cloud.point_data["fields"] = arrays["volume_fields"]
        cloud.save(folder / "a.vtu")
        return read_source(folder / "a.vtu", Request({"volume": ["fields"]})).blocks[0].arrays["fields"]
    path = folder / ("a.zarr" if form == "zarr" else "a.npz")
    if form == "zarr":
        group = zarr.open_group(path, mode="w")
        for name, values in arrays.items():
            group.create_array(name, data=values, chunks=(8192, *values.shape[1:]))
    else:
        getattr(np, form)(path, **arrays)
    return open_curated(path, files).blocks_of("volume")[0].arrays["volume_fields"]


@pytest.fixture
def eager_threads():
    former = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(former)


@pytest.mark.parametrize("form", ["savez", "savez_compressed", "zarr", "vtu"])
def test_threads_may_slice_in_any_order(form, tmp_path, eager_threads):
    arrays = case_whose_fields_repeat_its_centres(30_000)
    with contextlib.ExitStack() as files:
        fields = lazy_fields(form, arrays, tmp_path, files)
        assert not isinstance(fields, np.ndarray)
        for seed in range(EXAMPLES):
            spans = [slice(*sorted(ends)) for ends in np.random.default_rng(seed).integers(0, 30_001, (12, 2)).tolist()]
            for span, found in zip(spans, eager_threads.map(fields.__getitem__, spans), strict=True):
                np.testing.assert_array_equal(found, arrays["volume_fields"][span])


def test_a_flipped_bit_is_found_although_the_rows_are_read_out_of_order(tmp_path):
    arrays = case_whose_fields_repeat_its_centres(30_000)
    np.savez(tmp_path / "a.npz", **arrays)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[data.index(arrays["volume_fields"][100].tobytes())] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with contextlib.ExitStack() as files, pytest.raises(dp.DataError, match="corrupt"):
        open_curated(tmp_path / "a.npz", files).blocks_of("volume")[0].arrays["volume_fields"][20_000:]


def test_an_npz_of_several_chunks_keeps_each_rows_fields(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "3")
    (tmp_path / "raw").mkdir()
    np.savez(tmp_path / "raw/a.npz", **case_whose_fields_repeat_its_centres(2 * BLOCK_ROWS + 1))
    config = dp.DataConfig(
        mode="volume", scaling="none", volume_box=[[-4] * 3, [4] * 3], cache_dir=str(tmp_path / "cache")
    )
    sample = dp.DoMINODataset(tmp_path / "raw", config, keys=["volume_mesh_centers", "volume_fields"]).sample(0)
    np.testing.assert_allclose(4 * sample["volume_mesh_centers"], sample["volume_fields"][:, :3], atol=1e-5)
