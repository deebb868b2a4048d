"""Solves unseen wings at several angles with OpenFOAM, and sets a run's polars beside the solved ones.

Usage: python -m benchmarks.polars MAKE_WINGS_RANS.PY WORK [RUN]

Solutions are kept in WORK. Without a run, it only solves. It writes WORK/polars.png.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyvista as pv
from matplotlib.figure import Figure

import domino_pipe as dp

WINGS, ANGLES = (201, 202, 203), (-2, 2, 6, 10)
SOLVERS_NAMES = {"cl": "cl", "cd": "cd", "c_pitch": "cm"}


def solved(generator: Path, work: Path, wing: int, alpha: float) -> Path:
    folder = work / f"alpha_{alpha}" / f"run_{wing}"
    if not (folder / f"force_mom_{wing}.csv").exists():
        words = generator, folder.parent, wing, wing, f"--alpha={alpha}"
        subprocess.run([sys.executable, *map(str, words)], check=True)
    return folder


def numbers_in(path: Path) -> dict[str, float]:
    (row,) = csv.DictReader(path.read_text().splitlines())
    return {name: float(cell) for name, cell in row.items()}


def compared(predictor: dp.Predictor, folder: Path) -> np.ndarray:
    """(coefficients, 4): the solver's value, ours, and the ends of our interval, which are NaN if there is none."""
    setup, true = (numbers_in(next(folder.glob(pattern))) for pattern in ("setup_*.csv", "force_mom_*.csv"))
    mesh, conditions = pv.read(next(folder.glob("*.stl"))), {"inlet_velocity": setup["speed"], "alpha": setup["alpha"]}
    ours = predictor.forces(mesh.points, mesh.regular_faces, conditions, length=setup["mac"])
    intervals = {name: ours[f"{name}_interval"] or (np.nan, np.nan) for name in SOLVERS_NAMES}
    return np.array([[true[theirs], ours[name], *intervals[name]] for name, theirs in SOLVERS_NAMES.items()])


def chart(values: np.ndarray) -> Figure:
    """Of values (wings, angles, coefficients, 4)."""
    figure = Figure((10, 3.6), layout="constrained")
    plots = figure.subplots(1, 3)
    for place, (plot, title) in enumerate(zip(plots, ("Cl", "Cd", "Cm"), strict=True)):
        for number, wing in enumerate(WINGS):
            true, ours, low, high = values[number, :, place].T
            plot.plot(ANGLES, ours, color=f"C{number}", label=f"Wing {wing}, predicted")
            plot.fill_between(ANGLES, low, high, color=f"C{number}", alpha=0.2, lw=0)
            plot.plot(ANGLES, true, "o", color=f"C{number}", ms=4, mec="black", mew=0.5, label="solved")
        plot.set(xlabel="Angle of attack, in degrees", ylabel=title, xticks=ANGLES)
        plot.grid(alpha=0.25)
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("run", nargs="?")
    args = parser.parse_args()
    folders = [[solved(args.generator, args.work, wing, alpha) for alpha in ANGLES] for wing in WINGS]
    if args.run is None:
        return
    predictor = dp.Predictor(args.run)
    values = np.array([[compared(predictor, folder) for folder in own] for own in folders])
    for place, name in enumerate(SOLVERS_NAMES):
        true, ours, low, high = values[:, :, place].reshape(-1, 4).T
        held = ((low <= true) & (true <= high)).sum()
        error, width = np.abs(ours - true).mean(), np.nanmean(high - low)
        print(f"{name}: mean error {error:.4f}; {held} of {len(true)} intervals hold, and are {width:.4f} wide")
    chart(values).savefig(args.work / "polars.png", dpi=100)


if __name__ == "__main__":
    main()
