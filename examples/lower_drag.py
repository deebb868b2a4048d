"""Lowers a car's drag by a smooth deformation that keeps its volume, its wheels and its symmetry.

    python examples/lower_drag.py RUN car.stl better.stl --speed 40

The flow runs along x, the car is its own mirror image in y, and the ground is at z = 0. Lengths are in metres, and
those below suit a car that is about 1 m long and has some thousands of vertices. Scale them for another car.
"""

import argparse

import numpy as np
import pyvista as pv

import domino_pipe as dp

MAX_MOVE = 0.03  # of any vertex, from where it began
STEP = 0.006  # of the vertex that moves most
BUMP_WIDTH = 0.12  # of the Gaussian bumps that make up the deformation
WHEEL_HEIGHT, AXLE_HEIGHT, WHEEL_HALF_WIDTH = 0.17, 0.065, 0.04
WHEEL_CLEARANCE = 0.01  # around a wheel, where nothing moves either
FADE = 0.06  # the distance from a wheel over which the deformation fades in
GROUND_CONTACT = 0.005  # a vertex below this height belongs to a wheel
MAX_STEPS = 12
MAX_STRANGENESS = 1.0  # above this, the shape is out of the training distribution


def wheel_freedom(points: np.ndarray) -> np.ndarray:
    """(V,): 0 on the wheels, rising smoothly to 1 away from them. They are found by where they touch the ground."""
    contacts, freedom = np.abs(points[points[:, 2] < GROUND_CONTACT] * [1, 1, 0]), np.ones(len(points))
    is_front = contacts[:, 0] > np.abs(points[:, 0]).mean()
    for axle in filter(len, (contacts[is_front], contacts[~is_front])):
        x, y, _ = (axle.min(0) + axle.max(0)) / 2
        gaps = np.hypot(np.abs(points[:, 0]) - x, points[:, 2] - AXLE_HEIGHT) - WHEEL_HEIGHT / 2 - WHEEL_CLEARANCE
        share = np.clip(np.maximum(gaps, np.abs(np.abs(points[:, 1]) - y) - WHEEL_HALF_WIDTH) / FADE, 0, 1)
        freedom *= share**2 * (3 - 2 * share)
    return freedom


def volume_gradient(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3): the derivative of the volume by each vertex. Its dot product with the points is three volumes."""
    gradient, corners = np.zeros_like(points), points[faces]
    np.add.at(gradient, faces, np.cross(corners[:, [1, 2, 0]], corners[:, [2, 0, 1]]) / 6)
    return gradient


def lower_drag(predictor: dp.Predictor, base: np.ndarray, faces: np.ndarray, speed: float) -> tuple[np.ndarray, list]:
    """The new vertices, and the predicted Cd after each step."""
    axes = [
        np.arange(low, high + BUMP_WIDTH / 2, BUMP_WIDTH / 2)
        for low, high in zip(base.min(0), base.max(0), strict=True)
    ]
    centres = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    bumps = [np.exp(-((base[:, None] - centres * [1, side, 1]) ** 2).sum(-1) / BUMP_WIDTH**2) for side in (1, -1)]
    even, odd = (wheel_freedom(base)[:, None] * pair for pair in (bumps[0] + bumps[1], bumps[0] - bumps[1]))

    def smoothed(gradient: np.ndarray) -> np.ndarray:
        """B @ B.T @ gradient for each axis, with bumps B (V, K) that are odd in y for moves along y, and else even."""
        bases = even, odd, even
        return np.stack([basis @ (basis.T @ column) for basis, column in zip(bases, gradient.T, strict=True)], 1)

    def with_volume_kept(points: np.ndarray) -> np.ndarray:
        """Newton steps on the volume, along its smoothed gradient."""
        for _ in range(3):
            gradient = volume_gradient(points, faces)
            swelling = smoothed(gradient)
            points = points + swelling * (volume - (gradient * points).sum() / 3) / (gradient * swelling).sum()
        return points

    volume, conditions = (volume_gradient(base, faces) * base).sum() / 3, {"inlet_velocity": speed}
    first = predictor.forces(base, faces, conditions)
    points, history, limit = base, [first["cd"]], max(MAX_STRANGENESS, first["strangeness"] or 0)
    for _ in range(MAX_STEPS):
        downhill = -smoothed(predictor.gradient(points, faces, conditions, of="cd"))
        trial = with_volume_kept(points + downhill * STEP / np.linalg.norm(downhill, axis=1).max())
        for _ in range(4):  # pulls the shape back within MAX_MOVE
            trial = with_volume_kept(
                base + (trial - base) * min(1, 0.98 * MAX_MOVE / np.linalg.norm(trial - base, axis=1).max())
            )
        result = predictor.forces(trial, faces, conditions)
        is_out_of_range = (result["strangeness"] or 0) > limit or len(result["warnings"]) > len(first["warnings"])
        if is_out_of_range or result["cd"] >= history[-1]:
            break
        points = trial
        history.append(result["cd"])
    return points, history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "shape", "out"):
        parser.add_argument(name)
    parser.add_argument("--speed", type=float, default=40.0)
    args = parser.parse_args()
    car = pv.read(args.shape)
    car.points, drags = lower_drag(dp.Predictor(args.run), np.array(car.points, float), car.regular_faces, args.speed)
    car.save(args.out)
    print("Predicted Cd:", " ".join(f"{cd:.4f}" for cd in drags))
