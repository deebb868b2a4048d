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
from domino_pipe.inference.export.vtu_writer import streamed_vtu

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
    count, points, like = 4 * side**3, len(xs) * len(plane), car.fields_at(plane, 5)
    layout = {("CellData", name): (count, like[:, columns]) for name, columns in _FIELDS.items()}
    layout |= {("Points", "Points"): (points, plane), ("Cells", "types"): (count, np.empty(0, np.uint8))}
    layout |= {("Cells", name): (n * count, np.empty(0, np.int32)) for name, n in (("connectivity", 8), ("offsets", 1))}
    with streamed_vtu(path, points, count, layout) as file:
        for layer, x in enumerate(xs):
            plane[:, 0] = x
            file.append("Points", "Points", plane)
            if layer < 4 * side:
                file.append("Cells", "connectivity", corners + layer * len(plane))
                file.append("Cells", "offsets", 8 * (layer * side**2 + np.arange(1, side**2 + 1)))
                file.append("Cells", "types", np.full(side**2, pv.CellType.HEXAHEDRON))
                fields = car.fields_at(plane[first[:, 0]], 5)
                for name, columns in _FIELDS.items():
                    file.append("CellData", name, fields[:, columns])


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
