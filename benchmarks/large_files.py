"""`prepare` on a car's raw files, against pyvista's read alone; and every command on one huge case, under a cap."""

import argparse
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyvista as pv

import domino_pipe as dp
from benchmarks import car
from benchmarks.measuring import PeakMemory, disk_bytes, files_under, in_new_process, median_seconds
from benchmarks.tables import duration, lead, size
from domino_pipe.cli import main
from domino_pipe.config.loading import load_config
from domino_pipe.demo import RAW
from domino_pipe.inference.export.vtu_writer import write_vtk
from domino_pipe.ingest.lazy_rows import LazyRows

CAP = 8 * 10**9
_FIELDS = {"UMean": slice(0, 3), "pMean": 3, "nutMean": 4}
# The network is tiny, since the pipeline is measured and not the model.
_SMALL_RUN = [
    *(f"data.{name}={np.array(box).tolist()}" for name, box in car.BOXES.items()),
    *("data.device=cpu", "data.flow_resolution=16", "model.members=1", "train.steps=50", "train.validations=1"),
    "model.options={width: 16, depth: 1, tokens: 4, token_width: 8, probes: 16}",
    "split={train: [run_1], val: []}",
]


def prepare(raw: str, store: str, rounds: int) -> dict:
    config = load_config("ahmed_rans", [f"raw.accept={car.MADE_UP}"])

    def anew() -> None:
        shutil.rmtree(store, ignore_errors=True)

    with PeakMemory() as peak:  # off the clock, since counting pages slows it. It compiles, too.
        dp.prepare(raw, store, config)
    elapsed = median_seconds(lambda _: dp.prepare(raw, store, config), rounds, before=anew) if rounds else None
    anew()
    return {"seconds": elapsed, "peak_memory": peak.bytes}


def only_read(raw: str, rounds: int) -> dict:
    meshes = [path for path in files_under(Path(raw)) if path.suffix in (".stl", ".vtp", ".vtu")]
    pv.read(RAW / "run_1/volume_1.vtu")
    return {"seconds": median_seconds(lambda _: [pv.read(path).n_cells for path in meshes], rounds)}


def capped(words: list[str]) -> dict:
    """The seconds are the CPU's, over all cores."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    with PeakMemory() as peak:
        status = main(words)
    assert status == 0
    return {"seconds": time.process_time(), "peak_memory": peak.bytes}


def _against_pyvista(work: Path, rounds: int) -> list[list[str]]:
    rows = []
    for label, compression in (("base64", None), ("zlib", "zlib")):
        raw, store = car.write_raw_car(work / label, compression=compression), work / "prepared"
        peer = in_new_process("large_files", "only_read", raw=raw, rounds=rounds)
        ours = in_new_process("large_files", "prepare", raw=raw, store=store, rounds=rounds)
        small = car.write_raw_car(work / f"{label}_small", car.VOLUME_CELLS // 2, compression)
        fixed = in_new_process("large_files", "prepare", raw=small, store=store, rounds=0)["peak_memory"]
        times = ours["seconds"], peer["seconds"]
        rows.append([f"{label}, {size(disk_bytes(raw))}: `prepare`", *map(duration, times), lead(*times)])
        slope = f"{(ours['peak_memory'] - fixed) / (car.VOLUME_CELLS // 2):.0f} bytes a cell"
        rows.append(
            ["... its peak private memory, against half the cells'", size(ours["peak_memory"]), size(fixed), slope]
        )
    return rows


def _write_huge_volume(path: Path, cells: int) -> None:
    """Hexahedra, a layer at a time. A tenth of them lie behind the box."""
    side = int(np.ceil((cells / 4) ** (1 / 3)))
    low, high = np.array(car.BOXES["volume_box"])
    high[0] += (high[0] - low[0]) / 9
    xs, ys, zs = (np.linspace(low[i], high[i], n * side + 1, dtype=np.float32) for i, n in enumerate((4, 1, 1)))
    plane = np.stack(np.meshgrid(0, ys, zs, indexing="ij"), -1).reshape(-1, 3).astype(np.float32)
    first = np.arange(len(plane)).reshape(side + 1, -1)[:-1, :-1].reshape(-1, 1)
    corners = first + np.add.outer([0, len(plane)], [0, side + 1, side + 2, 1]).ravel()
    count = 4 * side**3

    def points(start: int, stop: int) -> np.ndarray:
        layers, places = np.divmod(np.arange(start, stop), len(plane))
        return np.column_stack([xs[layers], plane[places, 1:]])

    def connectivity(start: int, stop: int) -> np.ndarray:
        layers, places = np.divmod(np.arange(start, stop), corners.size)
        return (corners.ravel()[places] + layers * len(plane)).astype(np.int32)

    def fields(layer: int) -> dict[tuple[str, str], np.ndarray]:
        values = car.fields_at(points(layer * len(plane), (layer + 1) * len(plane))[first[:, 0]], 5)
        return {("CellData", name): values[:, columns] for name, columns in _FIELDS.items()}

    mesh = {
        ("Points", "Points"): LazyRows(len(xs) * len(plane), points),
        ("Cells", "types"): np.broadcast_to(np.uint8(pv.CellType.HEXAHEDRON), count),
        ("Cells", "connectivity"): LazyRows(8 * count, connectivity),
        ("Cells", "offsets"): LazyRows(count, lambda start, stop: 8 * np.arange(start + 1, stop + 1, dtype=np.int32)),
    }
    write_vtk(path, mesh, count, map(fields, range(4 * side)))


def _one_huge_case(work: Path, cells: int) -> Iterator[list[str]]:
    raw, store, run = car.write_raw_car(work / "huge", 1000), work / "huge_cases", work / "huge_run"
    _write_huge_volume(raw / "run_1/volume_1.vtu", cells)
    settings = ["--config", "ahmed_rans", *_SMALL_RUN]
    stages = [
        ["prepare", raw, store, "--config", "ahmed_rans", f"raw.accept={car.MADE_UP}"],
        ["cache", store, *settings],
        ["train", store, "--out", run, *settings],
        ["evaluate", run, store, "--out", work / "scores", "--split", "train", "--export", "--chunk-size", 65536],
        ["predict", run, raw / "run_1/volume_1.vtu", "--out", work / "predicted", "--chunk-size", 65536],
    ]
    for words in stages:
        before = disk_bytes(work)
        found = in_new_process("large_files", "capped", words=list(map(str, words)))
        yield [words[0], duration(found["seconds"]), size(found["peak_memory"]), size(disk_bytes(work) - before)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--huge", type=int, metavar="CELLS", help="run every command on one case of this size instead")
    parser.add_argument("--work", type=Path, help="keeps the generated files here, instead of in a temporary folder")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (args.work or Path(scratch)).resolve()
        for row in _one_huge_case(work, args.huge) if args.huge else _against_pyvista(work, args.rounds):
            print(f"| {' | '.join(row)} |", flush=True)
