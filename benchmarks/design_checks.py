"""A run on the cars: its gradients against central differences, and its intervals of changes against the solver."""

import argparse
import itertools
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import domino_pipe as dp
from benchmarks.model_checks import Car
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.conditions import Conditions
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.models.potential.network import Potential
from domino_pipe.prediction.comparison import change_interval


def displacements(points: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each is at most 1 mm."""
    moves = {"wider": points * [0, 1, 0], "taller": points * [0, 0, 1]}
    for width in (0.1, 0.2, 0.3):
        bump = np.exp(-((points - rng.choice(points)) ** 2).sum(1) / width**2)
        moves[f"a bump of {width} m"] = np.outer(bump, rng.normal(size=3))
    return {name: 1e-3 * move / np.linalg.norm(move, axis=1).max() for name, move in moves.items()}


def _report_gradients(predictor: dp.Predictor, cars: list[Car]) -> None:
    found, rng = {}, np.random.default_rng(0)
    for car in cars:
        points, faces = np.array(car.mesh.points), car.mesh.regular_faces
        gradient = predictor.gradient(points, faces, [car.speed])
        for name, move in displacements(points, rng).items():
            after, before = (predictor.forces(points + own, faces, [car.speed])["cd"] for own in (move, -move))
            found.setdefault(name, []).append(((gradient * move).sum(), (after - before) / 2))
    for name, pairs in found.items():
        ours, differences = np.array(pairs).T
        errors, sizes = np.abs(ours - differences), np.abs(differences)
        print(
            f"{name}: within 10% on {(errors <= 0.1 * sizes).sum()} of {len(sizes)}; "
            f"median {np.median(errors / sizes):.1%}; largest error {errors.max():.1e}; mean change {sizes.mean():.1e}"
        )


def _forces(model: ShapeModel, car: Car) -> Forces:
    conditions = Conditions({"inlet_velocity": [car.speed], "air_density": [1.0]}, ())
    return model.forces(model.shape_of(Triangles(car.mesh.points, car.mesh.regular_faces), conditions, "car"))


def _report_changes(name: str, pairs: list[tuple[Car, Car]], forces: dict[Car, Forces]) -> None:
    for key in ("cd", "cl"):
        low, high = np.array([change_interval(forces[a], forces[b], key) for a, b in pairs]).T
        solved = np.array([b.solved[key] - a.solved[key] for a, b in pairs])
        is_held, is_called = (low <= solved) & (solved <= high), low * high > 0
        print(
            f"{name}, {key}: {is_held.sum()} of {len(pairs)} held; {np.mean(high - low):.3f} wide; "
            f"{is_called.sum()} called, {(is_called & (low * solved < 0)).sum()} of them wrongly"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("run", "cars", "edits"):
        parser.add_argument(argument, type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    predictor, model = dp.Predictor(args.run), ShapeModel(TrainedModel(args.run))
    cars = [Car(predictor, args.cars, number) for number in range(81, 97)]
    edits = [Car(predictor, args.edits, number) for number in range(81, 89)]
    forces = {car: _forces(model, car) for car in cars + edits}
    _report_changes("Edits", list(zip(cars, edits, strict=False)), forces)
    _report_changes("Any two cars", list(itertools.combinations(cars, 2)), forces)
    with mock.patch.object(Potential, "first_member_of", lambda *_: None):
        gaps = [abs(_forces(model, car).values["cd"] - forces[car].values["cd"]) for car in cars]
    print(f"Merged points move Cd by {np.mean(gaps):.4f}, and at most {max(gaps):.4f}")
    _report_gradients(predictor, cars[:8])
