"""Above the size at which work is split: `prepare`, curated files, samples and kernels give what one piece gives."""

import dataclasses
import random
import shutil

import numpy as np
import pytest
import zarr

import domino_pipe as dp
from domino_pipe.store.groups import point_arrays, verify
from tests.helpers import assert_same, seeds, small_config
from tests.ingest.formats.test_vtk_xml import CODECS, FORMS, air, case_folder, save, stored
from tests.raw_files import in_source_order
from tests.shapes import curated_case, write_cases
from tests.thresholds.lowering import in_one_piece, in_pieces

SETTINGS = [{}, {"volume_share": 0.6}, {"extra_volume_fields": ["unread"]}, {"drop_invalid_rows": True}]


def assert_same_case(found, expected):
    """Rows that pass through a scratch file are shuffled in another way, so they are compared in the source's order."""
    assert found.arrays.keys() == expected.arrays.keys()
    shuffled = point_arrays(expected, "surface") | point_arrays(expected, "volume")
    for name in expected.arrays:
        own, other = (
            in_source_order(case, name) if name in shuffled else case.arrays[name][:] for case in (found, expected)
        )
        np.testing.assert_array_equal(own, other, err_msg=name)
    for name, moments in expected.info.moments.items():
        for kind, values in moments.items():
            np.testing.assert_allclose(found.info.moments[name][kind], values, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.info.loads, expected.info.loads, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.filterwarnings("ignore:.*held NaN")
def test_prepare(tmp_path, seed):
    chance, settings, folder = random.Random(seed), SETTINGS[seed % len(SETTINGS)], case_folder(tmp_path)
    polyhedra, on_points, has_ghosts = (chance.random() < 0.5 for _ in range(3))
    volume = air((chance.randint(6, 12), 8, 6), polyhedra, chance.choice(["f4", "f8"]), on_points, seed)
    volume.points *= 5  # so that no cell's centre lies in the body
    if has_ghosts:
        volume.cell_data["vtkGhostType"] = (np.arange(volume.n_cells) % 7 == 0).astype(np.uint8)
    if "drop_invalid_rows" in settings:
        volume.cell_data["p"][::5] = np.nan
    save(volume, folder / "volume.vtu", chance.choice(FORMS), chance.choice(CODECS), chance.choice([104, 32768]))
    with in_one_piece():
        case = stored(folder, **settings)
        expected = dataclasses.replace(case, arrays={name: array[:] for name, array in case.arrays.items()})
    with in_pieces(chance, expected.rows("volume")):
        found = stored(folder, **settings)
        verify(found)
    assert_same_case(found, expected)
    if not has_ghosts:
        rows = found.arrays["volume_source_rows"][:]
        np.testing.assert_allclose(found.arrays["volume_fields"][:][:, 3], volume["p"][rows], rtol=1e-6)
    shutil.rmtree(tmp_path)


def write_zarr(path, arrays):
    group = zarr.open_group(path.with_suffix(".zarr"), mode="w")
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(min(len(array), 700), *array.shape[1:]))


WRITERS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "npy": lambda path, arrays: np.save(path, arrays),
    "zarr": write_zarr,
}


@pytest.mark.parametrize("seed", seeds(8))
def test_curated_files(tmp_path, seed):
    chance, write = random.Random(seed), list(WRITERS.values())[seed % len(WRITERS)]
    rows = chance.randint(500, 2000)
    arrays = curated_case(seed, surface=rows + chance.randint(0, 9), volume=rows)
    (tmp_path / "cases").mkdir()
    write(tmp_path / "cases/a", arrays)
    with in_one_piece():
        expected = dp.DoMINODataset(write_cases(tmp_path / "whole", a=arrays), small_config()).case(0)
    with in_pieces(chance, rows):
        found = dp.DoMINODataset(tmp_path / "cases", small_config()).case(0)
    assert_same_case(found, expected)
    for name in ("surface_mesh_centers", "surface_fields", "volume_mesh_centers", "volume_fields"):
        source_rows = found.arrays[f"{name.partition('_')[0]}_source_rows"][:]
        np.testing.assert_array_equal(found.arrays[name][:], arrays[name][source_rows])
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("seed", seeds(4))
def test_samples(tmp_path, seed):
    chance = random.Random(seed)
    rows = chance.randint(600, 6000)
    cases = write_cases(tmp_path / "cases", a=curated_case(seed, surface=rows, volume=rows))
    points = [rows // 9, rows // 3, rows // 2, None][seed % 4]
    settings = {"surface_points": points, "volume_points": points, "seed": seed}
    settings |= {"surface_sampling": chance.choice(["area", "uniform"]), "surface_neighbors": chance.choice([1, 4])}
    with in_one_piece():
        whole = dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / "whole", **settings))
        expected = [whole.sample(0, epoch) for epoch in range(2)]
        data = dp.DoMINODataset(cases, small_config(cache_dir=tmp_path / "split", **settings))  # in the same order
    with in_pieces(chance, rows // 9):
        if chance.random() < 0.5:
            data.fill_cache()
        found = [data.sample(0, epoch) for epoch in range(2)]
    for own, other in zip(found, expected, strict=True):
        assert_same(own, other)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("seed", seeds(2))
def test_weighted_draws(seed):
    chance = random.Random(seed)
    count = chance.randint(200, 5000)
    weights = np.random.default_rng(seed).lognormal(0, 3, count).astype(np.float32)
    draws = [(count // 9, weights), (count - 1, weights), (count // 2, None)]
    with in_one_piece():
        expected = [dp.kernels.sample_indices(count, k, seed, own).tolist() for k, own in draws]
    with in_pieces(chance, count):
        assert [dp.kernels.sample_indices(count, k, seed, own).tolist() for k, own in draws] == expected
