"""The angle of attack alpha and the yaw beta, which turn the inflow away from the body's own downstream axis.

    U = speed (cos(alpha) cos(beta) aft + sin(beta) side + sin(alpha) cos(beta) up),    side = up x aft

Angles are in degrees. With +x aft and +z up, a positive alpha blows upward, and a positive yaw toward +y.
"""

from collections.abc import Sequence

import numpy as np

ANGLES = ("alpha", "yaw")
LARGEST_ANGLE = 90.0  # from there on, two pairs of angles give one direction
Direction = Sequence[float] | np.ndarray


def body_axes(downstream: Direction, lift: Direction) -> np.ndarray:
    """(3, 3): the signed coordinate axes that point aft, sideways and up, nearest to those directions."""
    up = np.array(nearest_axis(lift), float)
    aft = np.array(nearest_axis(np.where(up == 0, np.add(downstream, 1e-30), 0)), float)
    return np.array([aft, np.cross(up, aft), up]) + 0


def velocity_at(speed: float, alpha: float, yaw: float, axes: np.ndarray) -> list[float]:
    pitch, turn = np.radians([alpha, yaw])
    in_body_axes = np.array([np.cos(pitch) * np.cos(turn), np.sin(turn), np.sin(pitch) * np.cos(turn)])
    return (speed * in_body_axes @ axes + 0).tolist()


def speed_and_angles(velocity: Direction, axes: np.ndarray) -> dict[str, float]:
    """The inverse of `velocity_at`."""
    aft, side, up = axes @ np.asarray(velocity, float)
    angles = np.degrees([np.arctan2(up, aft), np.arctan2(side, np.hypot(aft, up))]).round(9) + 0
    return {"speed": float(np.linalg.norm(velocity))} | dict(zip(ANGLES, angles.tolist(), strict=True))


def nearest_axis(vector: Direction) -> list[int]:
    """The signed coordinate axis nearest to a vector, such as [-1, 0, 0]."""
    return [int(np.sign(value)) * int(place == np.abs(vector).argmax()) for place, value in enumerate(vector)]
