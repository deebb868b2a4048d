"""Lowers a car's drag by a smooth deformation that keeps its volume, its wheels and its symmetry.

    python examples/lower_drag.py RUN car.stl better.stl --speed 40

The flow runs along x, the car is its own mirror image in y, and the ground is at z = 0. Lengths are in metres, and
those below suit a model about 1 m long, of some thousands of vertices: scale them for another.
"""

import argparse

import numpy as np
import pyvista as pv

import domino_pipe as dp

MOST_MOVE, STEP = 0.03, 0.006
SMOOTHNESS = 0.12  # the width of the deformation's bumps
WHEEL_HEIGHT, FADE = 0.17, 0.06
MOST_STRANGENESS = 1.0  # above it, the model warns that it does not know the shape


def wheel_freedom(points: np.ndarray) -> np.ndarray:
    """(V,): 0 on the wheels, rising smoothly to 1 away from them. They are found by where they touch the ground."""
    contacts, freedom = np.abs(points[points[:, 2] < 0.005] * [1, 1, 0]), np.ones(len(points))
    is_front = contacts[:, 0] > np.abs(points[:, 0]).mean()
    for own in filter(len, (contacts[is_front], contacts[~is_front])):
        x, y, _ = (own.min(0) + own.max(0)) / 2
        gaps = np.hypot(np.abs(points[:, 0]) - x, points[:, 2] - 0.065) - WHEEL_HEIGHT / 2 - 0.01
        share = np.clip(np.maximum(gaps, np.abs(np.abs(points[:, 1]) - y) - 0.04) / FADE, 0, 1)
        freedom *= share**2 * (3 - 2 * share)
    return freedom


def volume_gradient(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3). Its dot product with the points is three times the volume."""
    gradient, corners = np.zeros_like(points), points[faces]
    np.add.at(gradient, faces, np.cross(corners[:, [1, 2, 0]], corners[:, [2, 0, 1]]) / 6)
    return gradient


def lower_drag(predictor: dp.Predictor, base: np.ndarray, faces: np.ndarray, speed: float) -> tuple[np.ndarray, list]:
    """The new vertices, and the predicted Cd after each step."""
    axes = [
        np.arange(low, high + SMOOTHNESS / 2, SMOOTHNESS / 2)
        for low, high in zip(base.min(0), base.max(0), strict=True)
    ]
    centres = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    bumps = [np.exp(-((base[:, None] - centres * [1, side, 1]) ** 2).sum(-1) / SMOOTHNESS**2) for side in (1, -1)]
    even, odd = (wheel_freedom(base)[:, None] * own for own in (bumps[0] + bumps[1], bumps[0] - bumps[1]))

    def smoothed(gradient: np.ndarray) -> np.ndarray:
        return np.stack([own @ (own.T @ column) for own, column in zip((even, odd, even), gradient.T, strict=True)], 1)

    def with_volume_kept(points: np.ndarray) -> np.ndarray:
        for _ in range(3):
            gradient = volume_gradient(points, faces)
            swelling = smoothed(gradient)
            points = points + swelling * (volume - (gradient * points).sum() / 3) / (gradient * swelling).sum()
        return points

    volume, conditions = (volume_gradient(base, faces) * base).sum() / 3, {"inlet_velocity": speed}
    first = predictor.forces(base, faces, conditions)
    points, history, limit = base, [first["cd"]], max(MOST_STRANGENESS, first["strangeness"] or 0)
    for _ in range(12):
        downhill = -smoothed(predictor.gradient(points, faces, conditions, of="cd"))
        trial = with_volume_kept(points + downhill * STEP / np.linalg.norm(downhill, axis=1).max())
        for _ in range(4):  # pulls it back within reach
            trial = with_volume_kept(
                base + (trial - base) * min(1, 0.98 * MOST_MOVE / np.linalg.norm(trial - base, axis=1).max())
            )
        result = predictor.forces(trial, faces, conditions)
        is_unknown = (result["strangeness"] or 0) > limit or len(result["warnings"]) > len(first["warnings"])
        if is_unknown or result["cd"] >= history[-1]:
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
