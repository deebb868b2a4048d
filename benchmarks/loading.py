"""Our side of the batch benchmarks. Batches are built in the clock's own thread: prefetching would hide their cost."""

import resource
import shutil
import time
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import domino_pipe as dp
from benchmarks.measuring import (
    PeakMemory,
    disk_bytes,
    drop_from_page_cache,
    files_under,
    median_seconds,
    private_bytes,
    read_every_byte,
    reads_so_far,
    seconds,
)


def dataset(store: str, cache: str, settings: dict, fresh: bool = False) -> dp.DoMINODataset:
    if fresh:
        shutil.rmtree(cache, ignore_errors=True)
    return dp.DoMINODataset(store, dp.DataConfig(**{"device": "cpu", "cache_dir": cache} | settings))


def batch(data: dp.DoMINODataset, epoch: int, index: int = 0) -> int:
    return read_every_byte(dp.collate([data.sample(index, epoch)]))


def copy_seconds(sample: dict) -> tuple[float, int]:
    """The time of a plain copy of a sample, and its bytes."""
    arrays = [value.numpy() for value in sample.values() if value is not None]
    copies = [array.copy() for array in arrays]
    floor = median_seconds(lambda _: [np.copyto(copy, array) for copy, array in zip(copies, arrays, strict=True)], 50)
    return floor, sum(array.nbytes for array in arrays)


def warm_up(small_store: str, cache: str) -> dict:
    """Compiles the kernels, or loads them from disk, on a small case."""

    def use_everything() -> None:
        data = dataset(small_store, f"{cache}-small", {"grid": (8, 8, 8), "geometry_points": 99}, fresh=True)
        batch(data, 0)
        data.fill_cache()

    return {"seconds": seconds(use_everything)}


def unfilled(store: str, small_store: str, cache: str, settings: dict) -> dict:
    warm_up(small_store, cache)
    shutil.rmtree(cache, ignore_errors=True)
    idle = private_bytes()
    with PeakMemory() as peak:
        start = time.perf_counter()
        data = dataset(store, cache, settings)
        batch(data, 0)
        first = time.perf_counter() - start
        later = median_seconds(lambda repeat: batch(data, repeat + 1), 15)
    return {
        "first": first,
        "later": later,
        "peak_memory": peak.bytes,
        "idle_memory": idle,
        "normalization": data.normalization.to_dict(),
    }


def fill(store: str, small_store: str, cache: str, settings: dict, cap: int | None = None) -> dict:
    if cap is not None:
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    warm_up(small_store, cache)
    shutil.rmtree(cache, ignore_errors=True)
    with PeakMemory() as peak:
        elapsed = seconds(lambda: dataset(store, cache, settings).fill_cache())
    folders = Path(store), Path(cache)
    return {
        "seconds": elapsed,
        "peak_memory": peak.bytes,
        "store_bytes": disk_bytes(folders[0]),
        "cache_bytes": disk_bytes(folders[1]),
        "files": len(files_under(*folders)),
    }


def filled(store: str, cache: str, settings: dict) -> dict:
    data = dataset(store, cache, settings)
    batch(data, 0)
    with PeakMemory() as peak:
        for epoch in range(100):  # brings what will be timed into the page cache
            batch(data, epoch)
    before = reads_so_far()
    warm = median_seconds(lambda repeat: batch(data, repeat), 100)
    reads, read_bytes = ((reads_so_far() - before) / 100).tolist()
    floor, size = copy_seconds(data[0])
    cold = median_seconds(
        lambda repeat: batch(data, 1000 + repeat), 15, lambda: drop_from_page_cache(Path(store), Path(cache))
    )
    return {
        "warm": warm,
        "cold": cold,
        "copy": floor,
        "batch_bytes": size,
        "reads": reads,
        "read_bytes": read_bytes,
        "peak_memory": peak.bytes,
    }


def many_cases(store: str, cache: str, settings: dict, count: int) -> dict:
    """Memory after a pass over a few cases, and over `count`, all links to one case."""
    (case,), links = Path(store).iterdir(), Path(f"{cache}-links")
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for number in range(count):
        (links / f"case_{number}{case.suffix}").symlink_to(case.resolve())
    data, found = dataset(str(links), cache, settings), {}
    for index in range(count):
        batch(data, 0, index)
        found["after_10" if index < 10 else "after_all"] = private_bytes()
    return found | {"open_files": len(list(Path("/proc/self/fd").iterdir()))}


def agreement(store: str, cache: str, settings: dict, peers_batch: str) -> dict:
    """By key, the share of the peer's values that ours match within 2e-5, with our rows found by their coordinates."""
    data, theirs = dataset(store, cache, settings), np.load(peers_batch)

    def compare(sampler: object, view: object) -> dict:
        ours = {
            key: value.numpy()
            for key, value in sampler.context(view).items()
            if value is not None and "geometry" not in key
        }
        for part in ("surface", "volume"):
            ours |= rows_at(sampler, view, part, theirs[f"{part}_mesh_centers"])
        return ours

    ours, theirs = data.with_view(0, compare), dict(theirs)
    # Ties may go either way: between faces that are equally near, and between neighbours that are.
    for side in (ours, theirs):
        # The peer adds up the centroid in float32, which shifts these keys by a constant on a million triangles.
        for key in ("pos_surface_center_of_mass", "pos_volume_center_of_mass"):
            side[key] = side[key] - side[key][0]
        side["pos_volume_closest"] = np.linalg.norm(side["pos_volume_closest"], axis=-1)
        offsets = (
            data.normalization.unscale("surf_grid", side["surface_mesh_neighbors"])
            - data.normalization.unscale("surf_grid", side["surface_mesh_centers"])[:, None]
        )
        side["surface_mesh_neighbors"] = np.linalg.norm(offsets, axis=-1)
    return shares_that_agree(ours, theirs)


def rows_at(sampler: object, view: object, part: str, wanted: np.ndarray) -> dict[str, np.ndarray]:
    """The per-point keys of our rows that lie at the scaled coordinates `wanted` (N, 3)."""
    gaps, rows = np.full(len(wanted), np.inf), {}
    for _, chunk in sampler.chunks(view, part, 1 << 19):
        tree = cKDTree(chunk[f"{part}_mesh_centers"].numpy(), balanced_tree=False)
        found, places = tree.query(wanted, distance_upper_bound=1e-6)
        nearer = found < gaps
        gaps[nearer] = found[nearer]
        for key, tensor in chunk.items():
            values = tensor.numpy()
            rows.setdefault(key, np.zeros((len(wanted), *values.shape[1:]), values.dtype))
            rows[key][nearer] = values[places[nearer]]
    assert np.isfinite(gaps).all(), f"the peer drew {np.isinf(gaps).sum()} {part} rows that we lack"
    return rows


def shares_that_agree(ours: dict, theirs: dict) -> dict[str, float]:
    return {key: float((np.abs(ours[key] - value) <= 2e-5).mean()) for key, value in theirs.items() if key in ours}
