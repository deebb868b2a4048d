"""Runs `examples/lower_drag.py` on cars, and solves each base and result with OpenFOAM, on three shifted meshes.

It resumes. OpenFOAM must be on the PATH.
"""

import argparse
import contextlib
import csv
import io
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyvista as pv

import domino_pipe as dp
from examples.lower_drag import lower_drag, wheel_freedom

SHIFTS = (0.0, 0.007, 0.014)


def solved_cd(generator: Any, number: int, skin: pv.PolyData, out: Path, shift: float) -> float:
    table = out / f"{shift}/run_{number}/force_mom_{number}.csv"
    if not table.exists():
        own = skin, *generator.car(number)[1:]
        with mock.patch.object(generator, "car", lambda *_: own), contextlib.redirect_stdout(io.StringIO()):
            generator.solve(number, out / str(shift), False, shift, False)
    return float(next(csv.DictReader(table.read_text().splitlines()))["cd"])


def row(generator: Any, predictor: dp.Predictor, number: int, out: Path, shifts: list[float]) -> list[str]:
    base, speed, style = generator.car(number)
    better, path = base.copy(), out / f"better_{number}.npy"
    if not path.exists():
        np.save(path, lower_drag(predictor, np.array(base.points, float), base.regular_faces, speed)[0])
    better.points = np.load(path).astype(np.float32)
    moves = np.linalg.norm(better.points - base.points, axis=1)
    assert moves.max() <= 0.03 and abs(better.volume / base.volume - 1) < 1e-4
    assert not moves[wheel_freedom(base.points) == 0].any()
    skins = {"base": base, "better": better}
    promised = [predictor.forces(skin.points, skin.regular_faces, [speed])["cd"] for skin in skins.values()]
    solved = np.array(
        [[solved_cd(generator, number, skins[name], out / name, own) for own in shifts] for name in skins]
    )
    cells = [f"{number}, {style}", f"{1000 * moves.max():.0f} mm"]
    for before, after in (promised, solved.mean(1)) if shifts else [promised]:
        cells += [f"{before:.3f} to {after:.3f}", f"{after / before - 1:+.1%}"]
    return [*cells, ", ".join(f"{change:+.3f}" for change in solved[1] - solved[0])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of preset cars_rans")
    parser.add_argument("generator", type=Path, help="make_cars_rans.py")
    parser.add_argument("out", type=Path)
    parser.add_argument("--cars", type=int, nargs="+", default=range(81, 89))
    parser.add_argument("--shifts", type=float, nargs="*", default=SHIFTS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(args.generator.parent))
    sys.dont_write_bytecode = True
    args.out.mkdir(parents=True, exist_ok=True)
    module, model = import_module(args.generator.stem), dp.Predictor(args.run, "cpu")
    for car in args.cars:
        print(f"| {' | '.join(row(module, model, car, args.out, args.shifts))} |", flush=True)
