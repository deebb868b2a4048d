"""Optimizes cars or wings at a fixed Cl, and solves each base and each result with OpenFOAM.

Usage: python -m benchmarks.optimized_shapes GENERATOR.PY WORK NUMBER... [--run RUN]

A car is solved on three shifted meshes. Solutions are kept in WORK, so it resumes. Without a run, it only solves the
bases. OpenFOAM must be on the PATH.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyvista as pv

import domino_pipe as dp
from benchmarks.polars import numbers_in

CAR_SHIFTS, CAR_MOVE = (0.0, 0.007, 0.014), 0.03


class Subject(NamedTuple):
    generator: Any
    number: int
    mesh: pv.PolyData
    conditions: dict[str, float]
    label: str

    @classmethod
    def of(cls, generator: Any, number: int) -> "Subject":
        if hasattr(generator, "car"):
            mesh, speed, style = generator.car(number)
            return cls(generator, number, mesh, {"inlet_velocity": speed}, f"Car {number}, {style}")
        sizes = generator.parameters(number)
        conditions = {"inlet_velocity": generator.SPEED, "alpha": sizes["alpha"]}
        label = f"Wing {number}, at {sizes['alpha']:.1f} degrees"
        return cls(generator, number, generator.wing(sizes, root=-0.05), conditions, label)

    @property
    def is_car(self) -> bool:
        return hasattr(self.generator, "car")

    def solved(self, mesh: pv.PolyData, out: Path) -> np.ndarray:
        """(meshes, 2): Cd and Cl, on the base's reference area."""
        found = []
        for shift in CAR_SHIFTS if self.is_car else (0.0,):
            table = out / f"{shift}/run_{self.number}/force_mom_{self.number}.csv"
            if not table.exists():
                started = time.perf_counter()
                with contextlib.redirect_stdout(io.StringIO()):
                    self._solve(mesh, out / str(shift), shift)
                print(f"{self.label}: a solve took {time.perf_counter() - started:.0f} s", file=sys.stderr)
            found.append([numbers_in(table)[name] for name in ("cd", "cl")])
        return np.array(found)

    def _solve(self, mesh: pv.PolyData, out: Path, shift: float) -> None:
        if self.is_car:
            with mock.patch.object(self.generator, "car", lambda *_: (mesh, self.conditions["inlet_velocity"], "")):
                return self.generator.solve(self.number, out, False, shift, False)
        with mock.patch.object(self.generator, "wing", lambda *_, **__: mesh), tempfile.TemporaryDirectory() as folder:
            self.generator.solve(Path(folder, "case"), self.generator.parameters(self.number))
            self.generator.export(Path(folder, "case"), self.number, out)


def optimized(subject: Subject, run: str, path: Path) -> dict[str, Any]:
    if not path.exists():
        started, mesh = time.perf_counter(), subject.mesh
        options: dict[str, Any] = {"max_move": CAR_MOVE}
        if not subject.is_car:
            options = {"area": subject.generator.sizes(subject.generator.parameters(subject.number))[0]}
        result = dp.optimize(run, mesh.points, mesh.regular_faces, subject.conditions, hold=["cl"], **options)
        result |= {"vertices": result["vertices"].tolist(), "seconds": time.perf_counter() - started}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def row(subject: Subject, run: str, work: Path) -> list[str]:
    out = work / Path(run).name
    result = optimized(subject, run, out / f"{subject.number}.json")
    better = pv.PolyData.from_regular_faces(np.float32(result["vertices"]), subject.mesh.regular_faces)
    move = np.linalg.norm(better.points - subject.mesh.points, axis=1).max()
    assert move <= result["max_move"] and abs(better.volume / subject.mesh.volume - 1) < 2e-4
    before, after = subject.solved(subject.mesh, work / "base").mean(0), subject.solved(better, out).mean(0)
    first, last, (low, high) = result["steps"][0], result["steps"][-1], result["change_interval"]
    change, digits = after - before, 3 if subject.is_car else 4
    verdict = "in" if low <= change[0] <= high else "outside"
    return [
        subject.label,
        f"{1000 * move:.0f} mm",
        f"{first['cd']:.{digits}f} to {last['cd']:.{digits}f} ({last['cd'] / first['cd'] - 1:+.1%})",
        f"{before[0]:.{digits}f} to {after[0]:.{digits}f} ({after[0] / before[0] - 1:+.1%})",
        f"{change[0]:+.{digits}f}, {verdict} {low:+.{digits}f} to {high:+.{digits}f}",
        f"{last['cl'] - first['cl']:+.3f}",
        f"{change[1]:+.3f}",
        f"{result['seconds']:.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", type=Path, help="make_cars_rans.py or make_wings_rans.py")
    parser.add_argument("work", type=Path)
    parser.add_argument("numbers", type=int, nargs="+")
    parser.add_argument("--run")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(args.generator.parent))
    sys.dont_write_bytecode = True
    for number in args.numbers:
        subject = Subject.of(import_module(args.generator.stem), number)
        if args.run is None:
            subject.solved(subject.mesh, args.work / "base")
        else:
            print(f"| {' | '.join(row(subject, args.run, args.work))} |", flush=True)


if __name__ == "__main__":
    main()
