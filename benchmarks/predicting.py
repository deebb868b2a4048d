"""What a prediction costs on one core: against solving the same car, against importing torch, and with a gradient.

Each figure is a median over rounds that take turns, since the machine's speed drifts. OpenFOAM must be on the PATH.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import llvmlite.binding
import numpy as np
import pyvista as pv

import domino_pipe as dp
from benchmarks.measuring import seconds
from benchmarks.tables import duration, times


def without_avx512() -> dict[str, str]:
    """Variables that keep Numba, torch, its libraries and NumPy to AVX2, which most laptops have."""
    features = llvmlite.binding.get_host_cpu_features()
    if not features.get("avx512f"):
        return {}
    features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex"))})
    return {
        "NUMBA_CPU_FEATURES": features.flatten(),
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    }


def _timed(*words: object, threads: int = 1) -> float:
    variables = os.environ | without_avx512()
    variables |= {"OMP_NUM_THREADS": str(threads), "DOMINO_PIPE_THREADS": str(threads)}
    command = [sys.executable, *map(str, words)]
    return seconds(lambda: subprocess.run(command, env=variables, check=True, capture_output=True))


def _predict(run: Path, out: Path, *words: object, threads: int = 1) -> float:
    shutil.rmtree(out, ignore_errors=True)
    return _timed("-m", "domino_pipe", "predict", run, *words, "--out", out, "--device", "cpu", threads=threads)


def _cars(folder: Path) -> list[Path]:
    return [folder / f"run_{number}/car_{number}.stl" for number in range(66, 97)]


def _against_the_solver(run: Path, shapes: list[Path], generator: Path, out: Path, turn: int) -> dict[str, float]:
    """One round. A further shape costs what all the shapes take beyond the first."""
    solve = _timed("-B", generator, out, 81 + turn, 81 + turn)
    one = _predict(run, out, shapes[0], "--forces-only")
    further = (_predict(run, out, *shapes, "--forces-only") - one) / (len(shapes) - 1)
    return {"solve": solve, "one": one, "further": further}


def further_shape(run: str, cars: str, generator: str, work: str, rounds: int = 3) -> dict:
    """Seconds for a `further` shape's forces, and to `solve` a car. Results are written into the folder `work`."""
    shapes, out = _cars(Path(cars)), Path(work, "further_shape")
    _predict(Path(run), out, shapes[0], "--forces-only")  # it compiles
    found = [_against_the_solver(Path(run), shapes, Path(generator), out, turn) for turn in range(rounds)]
    return {name: float(np.median([own[name] for own in found])) for name in ("further", "solve")}


def measure(run: Path, shapes: list[Path], generator: Path, out: Path, rounds: int) -> dict[str, float]:
    predict = functools.partial(_predict, run, out)
    found, cores, predictor = defaultdict(list), len(os.sched_getaffinity(0)), dp.Predictor(run, "cpu")
    mesh = pv.read(shapes[0])
    predict(shapes[0], "--gradient", "cd")  # it compiles
    predictor.gradient(mesh.points, mesh.regular_faces)
    for turn in range(rounds):
        for name, took in _against_the_solver(run, shapes, generator, out, turn).items():
            found[name].append(took)
        one = found["one"][-1]
        found["shared"].append((predict(*shapes, "--forces-only", threads=cores) - one) / (len(shapes) - 1))
        found["torch"].append(_timed("-c", "import torch"))
        found["single"].append(predict(shapes[0]))
        found["single_shared"].append(predict(shapes[0], threads=cores))
        found["call"].append(seconds(lambda: predictor(mesh.points, mesh.regular_faces, parts="surface")))
        found["gradient"].append(seconds(lambda: predictor.gradient(mesh.points, mesh.regular_faces)))
    return {name: float(np.median(values)) for name, values in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of preset cars_rans")
    parser.add_argument("cars", type=Path, help="the raw cars")
    parser.add_argument("generator", type=Path, help="make_cars_rans.py")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        took = measure(args.run, _cars(args.cars), args.generator, Path(scratch, "out"), args.rounds)
    for label, ours, against in (
        ("A further shape's forces, against solving it", "further", "solve"),
        ("... on all cores", "shared", "solve"),
        ("A single `predict`, against importing torch", "single", "torch"),
        ("... on all cores", "single_shared", "torch"),
        ("... with `--forces-only`", "one", "torch"),
        ("A gradient, against a prediction of the surface", "gradient", "call"),
    ):
        ratio = {"solve": f"1/{took[against] / took[ours]:.0f}", "torch": f"{took[ours] - took[against]:+.1f} s"}
        figures = duration(took[ours]), duration(took[against]), ratio.get(against, times(took[ours] / took[against]))
        print(f"| {label} | {' | '.join(figures)} |")
