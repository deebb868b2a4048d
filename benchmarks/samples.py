"""Our side of a transformer's samples: 200,000 points of one part, and no grids.

`python -m benchmarks.samples WORK [KIND ...]` times it alone, and keeps the car and its cache in the folder WORK.
"""

import json
import sys
from pathlib import Path

import numpy as np

import domino_pipe as dp
from benchmarks import car
from benchmarks.loading import batch, copy_seconds, rows_at, shares_that_agree
from benchmarks.measuring import disk_bytes, drop_from_page_cache, median_seconds, reads_so_far
from domino_pipe.kernels.cpu.gather import rows_inside

POINTS = 200_000
KEYS = {
    "surface": ["surface_mesh_centers", "surface_normals", "surface_fields"],
    "volume": ["volume_mesh_centers", "sdf_nodes", "pos_volume_closest", "volume_fields"],
}
KINDS = {"surface": ("surface", "uniform"), "surface_by_area": ("surface", "area"), "volume": ("volume", "area")}


def dataset(work: str | Path, kind: str, scale: float = 1.0, device: str = "cpu") -> dp.DoMINODataset:
    """The car, written and filled if need be. Its surface cells are triangles here, as the peer's must be."""
    part, sampling = KINDS[kind]
    surface, volume, triangles = (int(count * scale) for count in (car.SURFACE_CELLS, car.VOLUME_CELLS, car.TRIANGLES))
    if part == "surface":
        store = car.write_car(Path(work, "car_of_triangles"), surface, 2000, triangles, has_quads=False)
    else:
        store = car.write_car(Path(work, "car"), surface, volume, triangles)
    settings = {f"{part}_points": int(POINTS * scale), "surface_sampling": sampling, **car.BOXES}
    config = dp.DataConfig(mode=part, device=device, cache_dir=_cache(work, kind), **settings)
    data = dp.DoMINODataset(store, config, keys=KEYS[part])
    data.fill_cache()
    return data


def _cache(work: str | Path, kind: str) -> Path:
    return Path(work, f"cache-{kind}")


def filled(work: str, kind: str, scale: float = 1.0) -> dict:
    """The room on the disk."""
    case = dataset(work, kind, scale).case(0)
    return {"store_bytes": disk_bytes(Path(case.origin)), "cache_bytes": disk_bytes(_cache(work, kind))}


def timed(work: str, kind: str, scale: float = 1.0) -> dict:
    data = dataset(work, kind, scale)
    for epoch in range(50):  # brings what will be timed into the page cache
        batch(data, epoch)
    before = reads_so_far()
    warm = median_seconds(lambda repeat: batch(data, repeat), 50)
    reads, read_bytes = ((reads_so_far() - before) / 50).tolist()
    copy, size = copy_seconds(data.sample(0))
    folders = Path(data.case(0).origin), _cache(work, kind)
    cold = _cold(data, folders, Path(work, "consecutive"), size)
    return {"warm": warm, "copy": copy, "bytes": size, "reads": reads, "read_bytes": read_bytes} | cold


def _cold(data: dp.DoMINODataset, folders: tuple[Path, ...], scratch: Path, size: int) -> dict:
    """A sample, and one read of as many bytes, in turns, so that both meet the disk in the same state."""
    scratch.mkdir(exist_ok=True)
    (scratch / "bytes").write_bytes(np.random.default_rng(0).bytes(8 * size))
    buffer, ours, plain = np.ones(size, np.uint8), [], []

    def read(turn: int) -> None:
        with (scratch / "bytes").open("rb", buffering=0) as file:
            file.seek(turn % 8 * size)
            file.readinto(buffer)

    def drop() -> None:
        drop_from_page_cache(scratch, *folders)

    for turn in range(15):
        ours.append(median_seconds(lambda _, turn=turn: batch(data, 1000 + turn), 1, drop))
        plain.append(median_seconds(lambda _, turn=turn: read(turn), 1, drop))
    return {"cold": float(np.median(ours)), "consecutive": float(np.median(plain))}


def arrays_for_peer(work: str, part: str, keep: str, scale: float = 1.0) -> dict:
    """The same shuffled rows. The volume is cropped and stretched ahead, since our distances are in that space."""
    data = dataset(work, part, scale)
    case, normalization = data.case(0), data.normalization
    key, fields = f"{part}_mesh_centers", case.arrays[f"{part}_fields"][:]
    if part == "surface":
        cells = case.arrays["surface_polygon_corners"][:].reshape(-1, 3)[case.arrays["surface_source_rows"][:]]
        arrays = {"vertices": case.arrays["surface_polygon_points"][:], "cells": cells, "fields": fields}
    else:
        centers, (vertices, faces) = case.arrays[key][:], case.triangles()
        inside = rows_inside(centers, np.float32(normalization.volume_box))
        arrays = {"vertices": normalization.scale(key, vertices), "cells": faces, "fields": fields[inside]}
        arrays["points"] = normalization.scale(key, centers[inside])
    np.savez(keep, **arrays, box_terms=normalization.terms(key), field_terms=normalization.terms(f"{part}_fields"))
    return {}


def agreement(work: str, part: str, peers_sample: str, scale: float = 1.0) -> dict:
    """By key, the share of the peer's values that ours match, with our rows found by their coordinates."""
    theirs = dict(np.load(peers_sample))
    wanted = theirs[f"{part}_mesh_centers"]
    ours = dataset(work, part, scale).with_view(0, lambda sampler, view: rows_at(sampler, view, part, wanted))
    for side in (ours, theirs) if part == "volume" else ():  # a tie between faces may go either way
        side["pos_volume_closest"] = np.linalg.norm(side["pos_volume_closest"], axis=-1)
    return shares_that_agree(ours, theirs)


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        print(name, json.dumps(timed(sys.argv[1], name)), flush=True)
