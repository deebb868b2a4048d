"""A store on an S3 server whose every request takes 20 ms longer: samples, a run's wait, and opening many cases."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import domino_pipe as dp
from benchmarks import car
from benchmarks.loopback import Proxy, s3_server, variables
from benchmarks.measuring import in_new_process, median_seconds, read_every_byte, seconds
from benchmarks.opening import write_many_cases
from benchmarks.tables import duration, lead
from domino_pipe.runs.journal import read_journal
from domino_pipe.store.chunks import ChunkedArray
from domino_pipe.store.groups import open_stored_case
from domino_pipe.store.remote.buckets import bucket_at

DELAY, REPEATS = 0.02, 24
_KEYS = ["volume_mesh_centers", "volume_fields"]


def samples(store: str, cache: str, points: int) -> dict:
    """Nothing fetched is kept, so every sample comes over the wire. zarr-python then reads the very same rows."""
    import obstore
    import zarr

    config = dp.DataConfig(volume_points=points, device="cpu", cache_dir=cache, fetched_gb=0, **car.BOXES)
    data, spans = dp.DoMINODataset(store, config, keys=_KEYS), []
    data.sample(0, REPEATS)
    read = ChunkedArray.read

    def recording(array: ChunkedArray, own: list, *more: object) -> list:
        if array.file.path.endswith("volume_fields/c/0/0"):
            spans.append(own)
        return read(array, own, *more)

    ChunkedArray.read = recording
    alone = median_seconds(lambda epoch: read_every_byte(data.sample(0, epoch)), REPEATS)
    ChunkedArray.read = read
    loader = dp.Loader(data, prefetch=8)
    loader.load_state_dict({"position": 2 * REPEATS})
    ahead = seconds(lambda: [read_every_byte(loader.next_batch()[1]) for _ in range(4 * REPEATS)]) / (4 * REPEATS)
    bucket = obstore.store.from_url(f"{store}/car.zarr", client_options={"allow_http": True})
    arrays = [zarr.open_array(zarr.storage.ObjectStore(bucket, read_only=True), path=key) for key in _KEYS]

    def by_runs(epoch: int) -> list:
        return [array[start:stop] for array in arrays for start, stop in spans[epoch]]

    def by_numbers(epoch: int) -> list:
        rows = np.concatenate([np.arange(*span) for span in spans[epoch]])
        return [array.oindex[rows] for array in arrays]

    ours = [data.case(0).arrays[key].read(spans[0]) for key in _KEYS]
    assert all(np.array_equal(np.concatenate(a), b) for a, b in zip(ours, by_numbers(0), strict=True))
    peer = min(median_seconds(way, REPEATS // 2) for way in (by_runs, by_numbers))
    return {"alone": alone, "ahead": ahead, "zarr": peer}


def data_wait(store: str, folder: str, steps: int = 100) -> dict:
    """From an empty cache; every step counts."""
    overrides = {
        "train.steps": steps,
        "train.validations": 1,
        "data.device": "cpu",
        "data.cache_dir": f"{folder}/cache",
    }
    dp.train(store, f"{folder}/run", "cars_rans", overrides=overrides)
    return {"share": float(np.mean([record["data_wait"] for record in read_journal(Path(folder, "run"))]))}


def _upload(store: Path, address: str, pattern: str) -> None:
    """Shards are tagged as `prepare` tags them."""
    cases = filter(None, map(open_stored_case, store.iterdir())) if "**" in pattern else ()
    tags = {array.file.path: array.checksum for case in cases for array in case.arrays.values()}

    def put(path: Path) -> None:
        bucket_at(address).put(path.relative_to(store).as_posix(), path, tags.get(str(path)))

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(put, filter(Path.is_file, store.glob(pattern))))


def _rows(args: argparse.Namespace, work: Path, proxy: Proxy) -> Iterator[list[str]]:
    def measured(task: str, **arguments: object) -> dict:
        return in_new_process("buckets", task, **arguments)

    if "samples" in args.only:
        _upload(car.write_car(work / "car", 20_000, triangles=2000), "s3://bucket/car", "**/*")
    for points in (8192, 200_000) if "samples" in args.only else ():
        found = measured("samples", store="s3://bucket/car", cache=work / "cache", points=points)
        for way, label in (("alone", "one at a time"), ("ahead", "from a loader")):
            figures = duration(found[way]), duration(found["zarr"]), lead(found[way], found["zarr"])
            yield ([f"{points:,} volume points, {label}, against zarr-python", *figures])
    if "wait" in args.only and args.cars:
        dp.prepare(args.cars, "s3://bucket/cars", "cars_rans")
        share = measured("data_wait", store="s3://bucket/cars", folder=work)["share"]
        yield (["Share of a step of preset `cars_rans` spent waiting for data", f"{share:.1%}", "", ""])
    if "opening" in args.only:
        write_many_cases(work / "many", args.cases)
        _upload(work / "many", "s3://bucket/many", "*/zarr.json")  # opening reads nothing else
        for label, store in (("on a disk", work / "many"), ("in the bucket", "s3://bucket/many")):
            proxy.requests.clear()
            elapsed = in_new_process("opening", "first", store=store, cache=work / "cache")["seconds"]
            yield (
                [f"Opening {args.cases:,} cases {label}", duration(elapsed), "", f"{len(proxy.requests):,} requests"]
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weed", default="weed", help="SeaweedFS's program, which serves S3")
    parser.add_argument("--cars", type=Path, help="raw runs in the cars_rans layout, for the data wait")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", default=("samples", "wait", "opening"))
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server(Path(scratch, "served"), args.weed) as port,
        Proxy(port, DELAY) as proxy,
    ):
        os.environ.update(variables(proxy.port))
        for row in _rows(args, Path(scratch), proxy):
            print(f"| {' | '.join(row)} |", flush=True)
