"""PhysicsNeMo's curated files: every writer, every layout, and every fault."""

import contextlib
import io
import os
import pickle
import zipfile

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.cases.forces import Reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.ingest.formats.physicsnemo.curated_files import open_container
from tests.helpers import assert_same, command, small_config
from tests.shapes import curated_case, write_cases

SCALARS = {"stream_velocity": 30.0, "air_density": 1.0}


def without_conditions(arrays):
    return {name: value for name, value in arrays.items() if not name.startswith("global")}


def write_zarr(path, arrays, attributes=None, version=3, **layout):
    group = zarr.open_group(path, mode="w", zarr_format=version, attributes=attributes)
    for name, value in arrays.items():
        shapes = {key: (rows, *value.shape[1:]) for key, rows in layout.items() if key in ("chunks", "shards")}
        group.create_array(name, data=value, **(layout | shapes))


BLOSC_2 = numcodecs.Blosc("zstd", 5, numcodecs.Blosc.SHUFFLE)
WRITERS = {
    "pickled npy": lambda to, a: np.save(
        to / "a.npy", without_conditions(a) | SCALARS | {"filename": "a", "air_density": np.float32(1)}
    ),
    "npz with scalars": lambda to, a: np.savez(to / "a.npz", **without_conditions(a), **SCALARS, filename="a"),
    "compressed npz": lambda to, a: np.savez_compressed(to / "a.npz", **a),
    "zarr 2": lambda to, a: write_zarr(
        to / "a.zarr", without_conditions(a), SCALARS | {"x_bound": None}, 2, chunks=256, compressors=BLOSC_2
    ),
    "zarr 3": lambda to, a: write_zarr(
        to / "a.zarr",
        a,
        {"physics_constants": None, "zarr_format": "3.1"},
        chunks=128,
        shards=512,
        compressors=zarr.codecs.BloscCodec(),
    ),
    "zarr 3 with constants": lambda to, a: write_zarr(
        to / "a.zarr", without_conditions(a), {"physics_constants": SCALARS}
    ),
    "shuffled zarr 3": lambda to, a: write_zarr(to / "a.zarr", without_conditions(a), SCALARS, chunks=100, shards=2000),
    "float64": lambda to, a: np.savez(to / "a.npz", **{k: v.astype("f8") for k, v in a.items()}),
    "big-endian": lambda to, a: np.savez(to / "a.npz", **{k: v.astype(">f4") for k, v in a.items()}),
    "fortran": lambda to, a: np.savez(to / "a.npz", **{k: np.asfortranarray(v) for k, v in a.items()}),
    "fortran big-endian pickle": lambda to, a: np.save(
        to / "a.npy", {k: np.asfortranarray(v, ">f8") for k, v in a.items()}
    ),
    "integer faces": lambda to, a: np.savez(
        to / "a.npz", **a | {"stl_faces": a["stl_faces"].astype("i8").reshape(-1, 3)}
    ),
    "vtk faces": lambda to, a: np.savez(
        to / "a.npz", **a | {"stl_faces": np.insert(a["stl_faces"].reshape(-1, 3), 0, 3, 1).ravel()}
    ),
    "outward normals": lambda to, a: np.savez(to / "a.npz", **a | {"surface_normals": -a["surface_normals"]}),
    "inside-out stl": lambda to, a: np.savez(
        to / "a.npz", **a | {"stl_faces": a["stl_faces"].reshape(-1, 3)[:, [0, 2, 1]]}
    ),
}


def first_sample(folder, **settings):
    return dp.DoMINODataset(folder, small_config(**settings))[0] | {"global_params_reference": None}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_gives_the_same_sample(tmp_path, writer):
    (tmp_path / "theirs").mkdir()
    WRITERS[writer](tmp_path / "theirs", curated_case())
    assert_same(first_sample(tmp_path / "theirs"), first_sample(write_cases(tmp_path / "plain", a=curated_case())))


def test_normals_that_face_both_ways_are_each_turned_outward(tmp_path):
    arrays = curated_case()
    expected = first_sample(write_cases(tmp_path / "clean", a=arrays))
    arrays["surface_normals"][::3] *= -1
    with pytest.warns(UserWarning, match="both ways"):
        assert_same(first_sample(write_cases(tmp_path / "mixed", a=arrays)), expected)


@pytest.mark.parametrize("absent", [None, np.float32("nan")])
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_absent_parts_are_none(tmp_path, absent, suffix):
    arrays = curated_case() | dict.fromkeys(("volume_mesh_centers", "volume_fields"), absent)
    np.save(tmp_path / "a.npy", arrays) if suffix == "npy" else np.savez(tmp_path / "a.npz", **arrays)
    sample = first_sample(tmp_path)
    assert sample["volume_fields"] is None and sample["surface_mask"].all()


def test_declared_scaling_gives_the_solvers_drag(store, tmp_path):
    case = dp.DoMINODataset(store, small_config(surface_box=None, volume_box=None), ["run_1"]).case(0)
    (speed,) = case.info.conditions["inlet_velocity"]
    arrays = {name: case.arrays[name][:] for name in without_conditions(curated_case())}
    arrays["surface_fields"] = arrays["surface_fields"] * speed**2 / (1.205 * 30**2)  # the curator's defaults
    arrays["volume_fields"] = arrays["volume_fields"] * [
        speed / 30,
        speed / 30,
        speed / 30,
        speed**2 / (1.205 * 30**2),
        speed / 30,
    ]
    folder = write_cases(tmp_path / "cases", a=arrays | {"stream_velocity": 30.0, "air_density": 1.205})
    declared = dp.DoMINODataset(folder, small_config(curated={"inlet_velocity": speed})).case(0)
    found = Reference.of(declared, ForcesConfig(area=0.112032)).coefficients(declared.info.loads)
    assert found["cd"] == pytest.approx(case.info.solver_coefficients["cd"], rel=1e-4)
    np.testing.assert_allclose(
        declared.info.moments["volume_fields"]["max"], case.info.moments["volume_fields"]["max"], rtol=1e-5
    )
    assert "scaling is not declared" in command("inspect", folder)


def poisoned(name, value):
    def change(arrays):
        arrays[name][7] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (poisoned("volume_fields", np.nan), "volume_fields.*NaN.*row 7.*drop_invalid_rows"),
        (poisoned("surface_mesh_centers", np.inf), "surface_mesh_centers.*NaN"),
        (poisoned("surface_areas", np.nan), "surface_areas.*NaN"),
        (poisoned("stl_coordinates", np.nan), "stl_coordinates.*NaN"),
        (poisoned("stl_faces", 1e6), "stl_faces.*out of range"),
        (lambda a: a.update(stl_faces=np.zeros(0)), "no triangles"),
        (lambda a: a.update(volume_fields=a["volume_fields"][1:]), "row counts differ.*899"),
        (lambda a: a.pop("surface_normals"), "surface_normals"),
        (lambda a: a.update(stl_coordinates=a["stl_coordinates"] * 1000), "millimetres"),
        (lambda a: a.update(stl_coordinates=a["stl_coordinates"] + np.array([0, 1.5, 0])), "other places"),
        (
            lambda a: a.update(volume_mesh_centers=a["volume_mesh_centers"] * [1, 0, 1] + [0, 1.25, 0]),
            "inside the volume box",
        ),
        (lambda a: a.update(global_params_values=np.array([np.nan, 1])), "inlet_velocity"),
    ],
)
def test_bad_cases_are_refused_by_name(tmp_path, change, message):
    arrays = curated_case()
    change(arrays)
    with pytest.raises(dp.DataError, match=rf"bad\.npz.*{message}"):
        first_sample(write_cases(tmp_path / "cases", bad=arrays))


def test_cases_that_disagree_are_refused(tmp_path):
    extra = curated_case() | {"global_params_values": np.ones(3), "global_params_reference": np.ones(3)}
    with pytest.raises(dp.DataError, match=r"b\.npz.*conditions"):
        first_sample(write_cases(tmp_path / "conditions", a=extra, b=curated_case()))
    with pytest.raises(dp.DataError, match=r"b\.npz.*columns"):
        first_sample(
            write_cases(tmp_path / "columns", a=curated_case(), b=curated_case() | {"volume_fields": np.ones((900, 4))})
        )


def test_invalid_rows_can_be_dropped_and_counted(tmp_path):
    arrays = curated_case()
    arrays["surface_fields"][[3, 9], 1], arrays["surface_areas"][[9, 11]] = np.nan, np.inf
    with pytest.warns(UserWarning, match="dropped 3 surface"):
        sample = first_sample(write_cases(tmp_path / "cases", a=arrays), drop_invalid_rows=True, surface_points=None)
    assert sorted(sample["surface_areas"].tolist()) == sorted(np.delete(arrays["surface_areas"], [3, 9, 11]).tolist())


@pytest.mark.parametrize("writer", ["zarr 2", "zarr 3", "shuffled zarr 3"])
@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_damaged_foreign_chunks_are_refused(tmp_path, writer, fault):
    WRITERS[writer](tmp_path, curated_case())
    chunk = max(
        (path for path in (tmp_path / "a.zarr/volume_mesh_centers").rglob("[0-9]*") if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    chunk.unlink() if fault == "missing" else chunk.write_bytes(chunk.read_bytes()[:-40])
    with pytest.raises(dp.DataError, match=f"volume_mesh_centers.*{fault}"):
        first_sample(tmp_path)


@pytest.mark.parametrize(("index", "kept_bytes"), [("end", 0), ("start", 0), ("start", 8 * 16 + 4 + 64 * 20)])
def test_cuts_in_a_shard_that_zarr_reads_as_zeros_are_refused(tmp_path, index, kept_bytes):
    arrays = curated_case()
    fields = arrays.pop("volume_fields")
    write_zarr(tmp_path / "a.zarr", arrays)
    shards = {"shape": (512, 5), "index_location": index}
    zarr.create_array(tmp_path / "a.zarr/volume_fields", data=fields, chunks=(64, 5), shards=shards, compressors=None)
    assert first_sample(tmp_path)["volume_mask"].all()
    os.truncate(tmp_path / "a.zarr/volume_fields/c/0/0", kept_bytes)
    with pytest.raises(dp.DataError, match=r"volume_fields.*truncated"):
        first_sample(tmp_path)


@pytest.mark.parametrize(("writer", "metadata"), [("zarr 2", ".zarray"), ("zarr 3", "zarr.json")])
def test_an_array_that_lost_its_metadata_is_not_taken_for_absent(tmp_path, writer, metadata):
    WRITERS[writer](tmp_path, curated_case())
    (tmp_path / "a.zarr/surface_fields" / metadata).unlink()
    with pytest.raises(dp.DataError, match=r"surface_fields.*metadata.*missing"):
        first_sample(tmp_path)


def test_a_missing_chunk_that_may_be_all_zeros_is_refused_until_it_is_accepted(tmp_path):
    arrays = curated_case()
    arrays["volume_fields"][:256] = 0
    WRITERS["zarr 2"](tmp_path, arrays)
    for _ in range(2):  # also from the cache
        with pytest.raises(dp.DataError, match=r"volume_fields.*missing.*data\.accept=\[missing_chunks\]"):
            first_sample(tmp_path)
        assert first_sample(tmp_path, accept=["missing_chunks"])["volume_mask"].all()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_a_pickle_is_never_run(tmp_path, suffix):
    arrays = curated_case() | {"filename": Touch(tmp_path / "ran")}
    np.save(tmp_path / "a.npy", arrays) if suffix == "npy" else np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(dp.DataError, match="was not run"):
        first_sample(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_header_that_claims_terabytes_is_refused_at_once(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**13, 3)})
    with zipfile.ZipFile(write_cases(tmp_path / "cases", a=curated_case(volume=0)) / "a.npz", "a") as archive:
        archive.writestr("volume_mesh_centers.npy", header.getvalue())
    with pytest.raises(dp.DataError, match="limit"):
        first_sample(tmp_path / "cases")


def test_empty_folders_and_absent_cases_are_refused(mixed, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(dp.DataError, match=r"empty.*no cases"):
        first_sample(tmp_path / "empty")
    with pytest.raises(dp.DataError, match=r"run_12.*Did you mean"):
        dp.DoMINODataset(mixed, small_config(), ["run_12"])


PICKLED = {"a": np.arange(4.0), "b": None, "c": np.float32(2)}


def pickled_file(protocol):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "|O", "fortran_order": False, "shape": ()})
    pickle.dump(np.array(PICKLED), stream, protocol)
    return bytearray(stream.getvalue())


def opened(folder, content):
    (folder / "a.npy").write_bytes(content)
    with contextlib.ExitStack() as files:
        return open_container(folder / "a.npy", files, [])


def is_plain(value):
    if isinstance(value, list | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, str | bytes | int | float | None)


@given(st.sampled_from([3, 4, 5]), st.binary(min_size=32, max_size=32))
def test_pickles_give_the_values_that_they_hold(tmp_path, protocol, values):
    found = opened(tmp_path, pickled_file(protocol).replace(PICKLED["a"].tobytes(), values))
    assert list(found) == ["a", "b", "c"] and found["b"] is None and found["c"] == 2
    assert (found["a"].dtype, found["a"].shape, found["a"].tobytes()) == (np.float64, (4,), values)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_fuzzed_pickles_are_read_or_refused(tmp_path, protocol):
    """One changed byte spoils at most one value or name. Anything worse must be refused."""
    rng, whole, refused = np.random.default_rng(protocol), pickled_file(protocol), 0
    for place in range(len(whole)):
        content = whole.copy()
        content[place] ^= int(rng.integers(1, 256))
        try:
            found = opened(tmp_path, content)
        except dp.DataError as error:
            assert str(error).startswith(str(tmp_path / "a.npy"))
            refused += 1
            continue
        intact = [name for name, value in PICKLED.items() if name in found and np.array_equal(found[name], value)]
        assert is_plain(found) and len(intact) >= 2, place
    assert len(whole) / 2 < refused <= len(whole) - PICKLED["a"].nbytes
