"""What a run on the cars says of small changes, real changes and strange shapes. docs/trust.md has the figures.

Usage: python -m benchmarks.model_checks RUN CARS EDITS [FIRST LAST]
"""

import argparse
import contextlib
import csv
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

import domino_pipe as dp

EDITS = ("tail lip", "diffuser", "roof sign", "air dam")  # by the run's number, modulo 4


def _first_row(path: Path) -> dict[str, str]:
    return next(csv.DictReader(path.read_text().splitlines()))


class Car:
    def __init__(self, predictor: dp.Predictor, folder: Path, number: int) -> None:
        run = folder / f"run_{number}"
        self.number, self.mesh, self._predictor = number, pv.read(run / f"car_{number}.stl"), predictor
        self.speed = float(_first_row(run / f"setup_{number}.csv")["inlet_velocity"])
        self.solved = {name: float(value) for name, value in _first_row(run / f"force_mom_{number}.csv").items()}

    @functools.cached_property
    def predicted(self) -> dict[str, Any]:
        return self.predict(self.mesh)

    def attempt(self, mesh: Any) -> dict[str, Any] | None:
        """None if the shape is refused."""
        with contextlib.suppress(dp.DataError):
            return self.predict(mesh)
        return None

    def predict(self, mesh: Any) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            return self._predictor(mesh.points, mesh.regular_faces, {"inlet_velocity": self.speed}, parts="surface")


def with_a_rod(mesh: Any) -> Any:
    """4 mm thick, and standing 7 cm above the highest point near the car's mid-plane."""
    middle = mesh.points[np.abs(mesh.points[:, 1]) < 0.05]
    top = middle[middle[:, 2].argmax()]
    rod = pv.Cylinder(
        center=top + np.array([0, 0, 0.03]), direction=(0, 0, 1), radius=0.002, height=0.08, resolution=12
    )
    return pv.merge([mesh, rod.triangulate()], merge_points=False)


def reordered(mesh: Any) -> Any:
    faces = np.random.default_rng(0).permutation(mesh.regular_faces)
    return pv.PolyData.from_regular_faces(mesh.points, np.roll(faces, 1, axis=1))


def on_its_side(mesh: Any) -> Any:
    turned = mesh.rotate_x(90, point=(0, 0, mesh.center[2]))
    return turned.translate((0, 0, mesh.bounds[4] - turned.bounds[4]))


SMALL_CHANGES = {
    "a rod": with_a_rod,
    "split triangles": lambda mesh: mesh.subdivide(1, "linear"),
    "reordered": reordered,
    **{f"slid by {mm} mm": lambda mesh, mm=mm: mesh.translate((-mm / 1000, 0, 0)) for mm in (4, 8, 12)},
}
STRANGE_SHAPES = {
    "backwards": lambda mesh: mesh.rotate_z(180, point=(mesh.center[0], 0, 0)),
    "on its side": on_its_side,
    "floating 5 cm": lambda mesh: mesh.translate((0, 0, 0.05)),
    "a sphere": lambda mesh: pv.Sphere(radius=mesh.bounds[5] / 2, center=(mesh.center[0], 0, mesh.bounds[5] / 2)),
}


def _describe(name: str, attempts: list[dict[str, Any] | None]) -> None:
    results = [result for result in attempts if result]
    print(f"{name}: {len(attempts) - len(results)} of {len(attempts)} refused")
    if not results:
        return
    warned = sum(bool(result["warnings"]) for result in results)
    width = np.mean([np.ptp(result["cd_interval"]) for result in results])
    novel = np.mean([(result["novelty"] > 1).mean() for result in results])
    print(f"{name}: {warned} of {len(results)} warned of; {novel:.1%} of faces novel; Cd's interval {width:.3f} wide")


def _report_edits(pairs: list[tuple[Car, Car]]) -> None:
    changes = []
    for base, edited in pairs:
        predicted, solved = edited.predicted["cd"] - base.predicted["cd"], edited.solved["cd"] - base.solved["cd"]
        print(f"run {base.number}, {EDITS[base.number % 4]}: predicted {predicted:+.3f}, solved {solved:+.3f}")
        changes.append((predicted, solved))
    predicted, solved = np.array(changes).T
    errors = predicted - solved
    print(f"Error of the change: {np.sqrt(np.mean(errors**2)):.3f} rms, {np.abs(errors).mean():.3f} mean absolute")
    print(f"The right sign: {(predicted * solved > 0).sum()} of {len(solved)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "cars", "edits"):
        parser.add_argument(name, type=Path)
    parser.add_argument("first", type=int, nargs="?", default=81)
    parser.add_argument("last", type=int, nargs="?", default=96)
    args = parser.parse_args()
    predictor = dp.Predictor(args.run)
    cars = [Car(predictor, args.cars, number) for number in range(args.first, args.last + 1)]
    _describe("As they are", [car.predicted for car in cars])
    for name, change in STRANGE_SHAPES.items():
        _describe(name.capitalize(), [car.attempt(change(car.mesh)) for car in cars])
    for name, change in SMALL_CHANGES.items():
        moves = [abs(car.predict(change(car.mesh))["cd"] - car.predicted["cd"]) for car in cars]
        print(f"{name.capitalize()}: Cd moves by {np.mean(moves):.1e}, and at most {max(moves):.1e}")
    edited = [car for car in cars if (args.edits / f"run_{car.number}").exists()]
    if edited:
        _report_edits([(car, Car(predictor, args.edits, car.number)) for car in edited])


if __name__ == "__main__":
    main()
