"""Samples a second when several ranks read one store, from the page cache and from a cold disk."""

import multiprocessing
import time
from pathlib import Path
from typing import Any

import numpy as np

import domino_pipe as dp
from benchmarks import car, flow_bytes, samples
from benchmarks.measuring import disk_reads_so_far, drop_from_page_cache, read_every_byte, reads_so_far

RANKS, CASES = (1, 2, 4, 8), 8
_WARM_EPOCHS, _COLD_EPOCHS = 20, 5


def _datasets(store: Path, scale: float) -> dict[str, dp.DoMINODataset]:
    large = dp.DataConfig(mode="volume", volume_points=int(samples.POINTS * scale), device="cpu", **car.BOXES)
    preset, keys = flow_bytes.new_run(store)
    return {
        "Preset `drivaerml`": dp.DoMINODataset(store, preset, keys=keys),
        f"{large.volume_points:,} volume points": dp.DoMINODataset(store, large, keys=samples.KEYS["volume"]),
    }


def _rank(data: dp.DoMINODataset, rank: int, ranks: int, barrier: Any, results: Any) -> None:
    """Takes its share of some warm epochs, and then of single cold ones. Nothing is built ahead of the clock."""
    loader = dp.Loader(data, ranks, prefetch=0, rank=rank, world_size=ranks)

    def take(epochs: range) -> None:
        barrier.wait()
        before, start = [*reads_so_far(), disk_reads_so_far()], time.monotonic()
        for epoch in epochs:
            loader.set_epoch(epoch)
            for batch in loader:
                read_every_byte(batch)
        results.put((start, time.monotonic(), np.subtract([*reads_so_far(), disk_reads_so_far()], before)))

    for _ in range(2):  # the first time brings them into the page cache
        take(range(_WARM_EPOCHS))
    for epoch in range(_COLD_EPOCHS):
        take(range(100 * ranks + epoch, 100 * ranks + epoch + 1))


def _job(data: dp.DoMINODataset, ranks: int, folders: list[Path]) -> dict:
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(ranks + 1, timeout=300), context.Queue()
    processes = [context.Process(target=_rank, args=(data, rank, ranks, barrier, results)) for rank in range(ranks)]
    for process in processes:
        process.start()

    def turn(epochs: int) -> np.ndarray:
        """Samples a second; and for each sample, its reads, their bytes, and the bytes that came from the disk."""
        barrier.wait()
        starts, ends, counts = zip(*(results.get(timeout=300) for _ in processes), strict=True)
        return np.array([epochs * CASES / (max(ends) - min(starts)), *np.sum(counts, axis=0) / (epochs * CASES)])

    turn(_WARM_EPOCHS)
    warm, reads, read_bytes, _ = turn(_WARM_EPOCHS).tolist()
    cold_turns = []
    for _ in range(_COLD_EPOCHS):
        drop_from_page_cache(*folders)
        cold_turns.append(turn(1))
    for process in processes:
        process.join()
    cold, *_, from_disk = np.median(cold_turns, axis=0).tolist()
    return {"warm": warm, "cold": cold, "reads": reads, "read_bytes": read_bytes, "disk_bytes": from_disk}


def timed(work: str, scale: float = 1.0) -> dict:
    store, runs = car.write_cars(Path(work, "cars"), CASES, scale / 10), []
    for name, data in _datasets(store, scale).items():
        data.fill_cache()
        data.sample(0)  # loads the kernels, for all ranks
        for ranks in RANKS:
            runs.append({"sample": name, "ranks": ranks} | _job(data, ranks, [store, Path(f"{store}.cache")]))
    return {"runs": runs}
