"""What a loop of one's own pays for graphs, derived keys, importance and shards, each beside a plain sample."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

import domino_pipe as dp
from benchmarks import car, samples
from benchmarks.measuring import PeakMemory, disk_bytes, private_bytes, read_every_byte, reads_so_far, seconds

REGION_POINTS, NEIGHBORS = 50_000, 6
_GRAPH = {"neighbors": NEIGHBORS, "halo": 3}
_ROUNDS, _EPOCHS = 5, 12


def feature(rows: dict, shape: object) -> np.ndarray:
    """It falls a hundredfold from the ground upward."""
    return 0.01 + np.exp(-3 * (rows["centers"][:, 2] + 0.32))


def _like(
    plain: dp.DoMINODataset, keys: list[str], settings: dict | None = None, **options: object
) -> dp.DoMINODataset:
    """The same case, with the same cache."""
    config = dataclasses.replace(plain.config, **settings or {})
    data = dp.DoMINODataset(Path(plain.case(0).origin).parent, config, keys=keys, **options)
    data.fill_cache()
    return data


def _in_turns(draws: dict) -> dict:
    """The median seconds and the mean reads and bytes of each. They take turns, since the machine's speed drifts."""
    times, counts = {name: [] for name in draws}, {}
    for _ in range(_ROUNDS + 1):
        for name, draw in draws.items():
            before = reads_so_far()
            times[name] += [
                seconds(lambda draw=draw, epoch=epoch: read_every_byte(draw(epoch))) for epoch in range(_EPOCHS)
            ]
            counts[name] = ((reads_so_far() - before) / _EPOCHS).tolist()
    return {
        name: {"seconds": float(np.median(own[_EPOCHS:])), "reads": counts[name][0], "bytes": counts[name][1]}
        for name, own in times.items()
    }


def sampling(work: str, kind: str, scale: float = 1.0) -> dict:
    plain, part = samples.dataset(work, kind, scale), samples.KINDS[kind][0]
    keys, derived = samples.KEYS[part], {"feature": dp.Derived(feature, part, version=1)}
    with_key = _like(plain, [*keys, "feature"], derived=derived)
    by_importance = _like(plain, [*keys, f"{part}_weights"], derived=derived, importance={part: "feature"})
    return _in_turns(
        {
            "plain": lambda epoch: plain.sample(0, epoch),
            "derived": lambda epoch: with_key.sample(0, epoch),
            "importance": lambda epoch: by_importance.sample(0, epoch),
            "shard": lambda epoch: plain.sample(0, epoch, shard=(epoch % 4, 4)),
        }
    )


def regions(work: str, part: str, keep: str, scale: float = 1.0) -> dict:
    """SciPy gets as many scattered points from us, and finds only their edges, with no halo."""
    plain, size = samples.dataset(work, part, scale), {f"{part}_points": int(REGION_POINTS * scale)}
    scattered = _like(plain, samples.KEYS[part], size)
    graph = _like(plain, [*samples.KEYS[part], f"{part}_edges"], size | {"graph": _GRAPH})

    def by_scipy(epoch: int) -> dict:
        sample = scattered.sample(0, epoch)
        points = sample[f"{part}_mesh_centers"].numpy()
        senders = cKDTree(points).query(points, NEIGHBORS + 1)[1][:, 1:].ravel()
        return sample | {"edges": torch.from_numpy(np.stack([senders, np.arange(len(points)).repeat(NEIGHBORS)]))}

    np.savez(keep, **{key: scattered.sample(0)[key].numpy() for key in samples.KEYS[part]})
    index = graph.with_view(0, lambda _, view: view.regions(part, view.points(part))).index
    shares = {
        "core": index["core"].mean() / size[f"{part}_points"],
        "copies": index["rows"].sum() / index["core"].sum(),
    }
    return _in_turns({"region": lambda epoch: graph.sample(0, epoch), "scipy": by_scipy}) | shares


def building(work: str, factor: int, scale: float = 1.0) -> dict:
    """A surface's graph from an empty cache, for the usual case or for one with `factor` times its cells."""
    cells = (int(count * scale) * factor for count in (car.SURFACE_CELLS, car.VOLUME_CELLS))
    store = car.write_car(Path(work, "car" if factor == 1 else "large"), *cells, int(car.TRIANGLES * scale))
    cache, keys = Path(work, "cache-graph"), [*samples.KEYS["surface"], "surface_edges"]
    config = dp.DataConfig(
        "surface", surface_points=int(REGION_POINTS * scale), graph=_GRAPH, device="cpu", cache_dir=cache
    )
    dp.DoMINODataset(car.write_car(Path(work, "small"), 20_000, 20_000, 2000), config, keys=keys).sample(0)  # compiles
    shutil.rmtree(cache)
    data, idle = dp.DoMINODataset(store, config, keys=keys), private_bytes()
    with PeakMemory() as peak:
        took = seconds(lambda: data.sample(0))
    found = {
        "rows": data.case(0).rows("surface"),
        "seconds": took,
        "memory": peak.bytes - idle,
        "disk": disk_bytes(cache),
    }
    shutil.rmtree(cache)
    return found
