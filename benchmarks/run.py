"""Runs the CPU benchmarks (Linux only), each in its own process, and writes a table, JSON and a chart."""

import argparse
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import car
from benchmarks.feeding import DATASET_PRESETS, SOLVED_PRESETS
from benchmarks.measuring import in_new_process
from benchmarks.own_loop import NEIGHBORS
from benchmarks.samples import KINDS, POINTS
from benchmarks.tables import chart, table
from domino_pipe.demo import RAW

GROUPS = ("batches", "box", "samples", "feeding", "opening", "ranks", "flow", "forces", "kernels", "commands", "large")
GROUPS += ("own_loop",)
SIZES = {"grid": [128, 64, 64], "surface_points": 8192, "volume_points": 8192, "geometry_points": 300_000}


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work, self.cache = args, work, work / "cache"
        self.triangles = int(car.TRIANGLES * args.scale)
        self.cells = int(car.SURFACE_CELLS * args.scale), int(car.VOLUME_CELLS * args.scale)
        self.small = car.write_car(work / "small", 20_000, 20_000, 2000)
        self.sizes = SIZES | {"geometry_points": int(SIZES["geometry_points"] * args.scale)}

    def peer(self, task: str, **arguments: object) -> dict:
        return in_new_process("peer", task, self.args.peer, **arguments)

    def batches(self) -> dict:
        if self.args.case:
            from domino_pipe import DataConfig, DoMINODataset

            store = self.work / "own"
            shutil.rmtree(store, ignore_errors=True)
            store.mkdir()
            copy = shutil.copytree if self.args.case.is_dir() else shutil.copy2
            copy(self.args.case, store / self.args.case.name)
            case = DoMINODataset(store, DataConfig(device="cpu", cache_dir=self.cache)).case(0)
            # The peer refuses to draw more rows than there are, and needs 100 times the sample to read from disk.
            counts = {
                "geometry": len(case.arrays["stl_coordinates"]),
                "surface": case.rows("surface") // 2,
                "volume": case.rows("volume") // 4,
            }
            settings = (
                SIZES
                | {f"{part}_points": min(SIZES[f"{part}_points"], count) for part, count in counts.items()}
                | {"normals": "as_stored"}
            )
            from_disk = self.args.case.is_dir() and case.rows("volume") > 100 * settings["volume_points"]
        else:
            store, settings = car.write_car(self.work / "car", *self.cells, self.triangles), self.sizes | car.BOXES
            from_disk = self.cells[1] > 100 * settings["volume_points"]
        with tempfile.TemporaryDirectory() as empty:
            found = {
                "compilation": in_new_process(
                    "loading",
                    "warm_up",
                    environment={"NUMBA_CACHE_DIR": empty},
                    small_store=self.small,
                    cache=self.cache,
                )
            }
        found |= self._batch_times(store, settings, from_disk)
        many = in_new_process("loading", "many_cases", store=store, cache=self.cache, settings=settings, count=1000)
        return found | {"many_cases": many}

    def box(self) -> dict:
        """A plain box with the car's counts, on which the peer is much quicker."""
        store = car.write_car(self.work / "box", *self.cells, self.triangles, car.box_wall)
        return self._batch_times(store, self.sizes | car.BOXES, self.cells[1] > 100 * self.sizes["volume_points"])

    def _batch_times(self, store: Path, settings: dict, from_disk: bool) -> dict:
        found, common = {}, {"store": store, "cache": self.cache, "settings": settings}
        in_new_process("loading", "warm_up", small_store=self.small, cache=self.cache)
        found["unfilled"] = in_new_process("loading", "unfilled", small_store=self.small, **common)
        found["fill"] = in_new_process("loading", "fill", small_store=self.small, **common)
        found["filled"] = in_new_process("loading", "filled", **common)
        normalization = found["unfilled"].pop("normalization")
        if self.args.peer:
            kept = self.work / "peers_batch.npz"
            found["peer"] = self.peer(
                "batches",
                store=store,
                small_store=self.small,
                normalization=normalization,
                sizes=settings,
                from_disk=from_disk,
                keep=kept,
                repeats=self.args.peer_batches,
            )
            found["agreement"] = in_new_process("loading", "agreement", peers_batch=kept, **common)
        return found

    def samples(self) -> dict:
        common = {"work": self.work, "scale": self.args.scale}
        found = {"points": int(POINTS * self.args.scale), "agreement": {}}
        for part in ("surface", "volume"):
            for kind in [kind for kind, (own, _) in KINDS.items() if own == part]:
                sizes = in_new_process("samples", "filled", kind=kind, **common)
                found[kind] = sizes | in_new_process("samples", "timed", on_one_core=True, kind=kind, **common)
            if not self.args.peer:
                continue
            with tempfile.TemporaryDirectory(dir=self.work) as folder:
                arrays, kept = Path(folder, "arrays.npz"), Path(folder, "sample.npz")
                in_new_process("samples", "arrays_for_peer", part=part, keep=arrays, **common)
                given = {"part": part, "arrays": arrays, "folder": folder, "points": found["points"], "keep": kept}
                found[f"peer_{part}"] = in_new_process(
                    "peer_meshes", "timed", self.args.peer, on_one_core=True, **given
                )
                found["agreement"] |= in_new_process("samples", "agreement", part=part, peers_sample=kept, **common)
        return found

    def feeding(self) -> dict:
        common = {"work": self.work, "scale": self.args.scale}
        training = {"raw": self.args.runs, "folder": self.work / "training", "scale": self.args.scale}
        pairs = [("ahmed_rans", "stencil"), *((name, "potential") for name in SOLVED_PRESETS + DATASET_PRESETS)]
        return {
            "surface": in_new_process("feeding", "little_operations", part="surface", **common),
            "volume": in_new_process("feeding", "little_operations", part="volume", **common),
            "presets": {
                f"`{name}` with `{network}`": in_new_process(
                    "feeding", "preset", name=name, network=network, **training
                )
                for name, network in pairs
            },
            "start_up": in_new_process("feeding", "start_up", part="volume", **common),
        }

    def own_loop(self) -> dict:
        common = {"work": self.work, "scale": self.args.scale}
        found = {kind: in_new_process("own_loop", "sampling", on_one_core=True, kind=kind, **common) for kind in KINDS}
        for part in ("surface", "volume"):
            with tempfile.TemporaryDirectory(dir=self.work) as folder:
                kept = Path(folder, "sample.npz")
                own = in_new_process("own_loop", "regions", on_one_core=True, part=part, keep=kept, **common)
                if self.args.peer:
                    given = {"part": part, "sample": kept, "folder": folder, "neighbors": NEIGHBORS}
                    own["peer"] = in_new_process(
                        "peer_meshes", "graph_timed", self.args.peer, on_one_core=True, **given
                    )
            found[f"graph_{part}"] = own
        found["building"] = [in_new_process("own_loop", "building", factor=factor, **common) for factor in (1, 10)]
        return found

    def opening(self) -> dict:
        return in_new_process("opening", "timed", work=self.work, count=max(int(10_000 * self.args.scale), 100))

    def ranks(self) -> dict:
        return in_new_process("ranks", "timed", work=self.work, scale=self.args.scale)

    def flow(self) -> dict:
        return in_new_process("flow_bytes", "counted", work=self.work, scale=self.args.scale)

    def forces(self) -> dict:
        """It is left out unless the cars are given."""
        if not self.args.cars:
            return {}
        given = dict(zip(("run", "cars", "generator"), self.args.cars, strict=True))
        return in_new_process("predicting", "further_shape", work=self.work, **given)

    def kernels(self) -> dict:
        found = {"draw": in_new_process("kernels", "weighted_draw", rows=int(10_000_000 * self.args.scale))}
        mesh, ours, theirs = (self.work / name for name in ("mesh.npz", "ours.npy", "theirs.npy"))
        for kind in ("clean", "hard"):
            found[kind] = in_new_process(
                "kernels", "distance_grid", kind=kind, triangles=self.triangles, mesh=mesh, keep=ours
            )
            if self.args.peer:
                found[kind]["warp"] = self.peer("signed_distance", mesh=mesh, keep=theirs)["seconds"]
                a, b = np.load(ours), np.load(theirs)
                found[kind] |= {
                    "largest_gap": float(np.abs(np.abs(a) - np.abs(b)).max()),
                    "same_sign": float(((a < 0) == (b < 0)).mean()),
                }
        return found

    def commands(self) -> dict:
        return {
            "data_wait": in_new_process("commands", "data_wait", raw=self.args.runs, folder=self.work / "training"),
            "help": in_new_process("commands", "help_time"),
        }

    def large(self) -> dict:
        """Ten times the surface and volume cells, written in pieces, beside the usual case in the same minutes."""
        settings, found = self.sizes | car.BOXES, {}
        for name, factor in (("car", 1), ("large", 10)):
            store = car.write_car(self.work / name, *(factor * count for count in self.cells), self.triangles)
            common = {"store": store, "cache": self.cache, "settings": settings}
            found[name] = {"unfilled": in_new_process("loading", "unfilled", small_store=self.small, **common)["later"]}
            print(f"{name}: a later batch takes {found[name]['unfilled']:.4f} s", file=sys.stderr)
            found[name]["fill"] = in_new_process("loading", "fill", small_store=self.small, cap=6 * 10**9, **common)
            found[name]["filled"] = in_new_process("loading", "filled", **common)
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", help="the Python of a venv with nvidia-physicsnemo; without it, the copy floor is the yardstick"
    )
    parser.add_argument("--case", type=Path, help="a prepared or curated case of your own, for the batch figures")
    parser.add_argument("--runs", type=Path, default=RAW, help="raw runs in the ahmed_rans layout, for the data wait")
    parser.add_argument(
        "--cars",
        nargs=3,
        type=Path,
        metavar=("RUN", "RAW", "GENERATOR"),
        help="a run of preset cars_rans, its raw cars and their OpenFOAM generator, for a further shape's forces",
    )
    parser.add_argument("--peer-batches", type=int, default=3, help="how many of the peer's batches to time")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the car, for a quick look")
    parser.add_argument(
        "--work", type=Path, help="keeps the generated data here (about 25 GB), instead of in a temporary folder"
    )
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    results: dict = {
        "machine": f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "scale": args.scale,
    }
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        bench = Bench(args, (args.work or Path(scratch)).resolve())
        for group in args.only:
            results[group] = getattr(bench, group)()
            (args.out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    text = table(results)
    (args.out / "results.md").write_text(text)
    chart(results, args.out / "speed.png")
    print(f"{text}\nWritten to {args.out}")
    for group in args.only:
        shares = results[group].get("agreement", {})
        wrong = {key: share for key, share in shares.items() if share < 0.999 and "_neighbors_" not in key}
        if wrong:
            raise SystemExit(f"{group}: our values differ from PhysicsNeMo's: {wrong}")


if __name__ == "__main__":
    main()
