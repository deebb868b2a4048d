"""The scale, the turn and the shift that take a shape from its file's frame to that of the cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from domino_pipe.config.schema import RawConfig

PLACING_KEYS = ("geometry_axes", "geometry_shift")  # beside `geometry_scale`


class Placing(NamedTuple):
    """A point x, as a row, goes to scale * x @ turn + shift."""

    scale: float = 1.0
    turn: np.ndarray = np.eye(3)
    shift: np.ndarray = np.zeros(3)

    @classmethod
    def of(cls, raw: RawConfig, axes: np.ndarray, is_in_body_axes: bool = False) -> "Placing":
        """The cases' `axes` (3, 3) point aft, sideways and up."""
        names = raw.geometry_axes or ("xyz" if is_in_body_axes else None)
        turn = np.eye(3) if names is None else np.transpose([_vector(name) for name in names]) @ axes
        return cls(raw.geometry_scale, turn, np.array(raw.geometry_shift or np.zeros(3)))

    def applied(self, points: np.ndarray) -> np.ndarray:
        """(N, 3). A step that changes nothing is skipped, since a shape may be large."""
        points = points if self.scale == 1 else points * self.scale
        points = points if np.array_equal(self.turn, np.eye(3)) else points @ self.turn
        return points + self.shift if self.shift.any() else points

    def undone(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.turn.T / self.scale

    def then(self, other: "Placing") -> "Placing":
        return Placing(self.scale * other.scale, self.turn @ other.turn, other.applied(self.shift[None])[0])

    def settings(self, axes: np.ndarray) -> str:
        """As a user would type them."""
        names = ["-" * bool(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in axes @ self.turn.T]
        return (
            f"raw.geometry_scale={self.scale:g} raw.geometry_axes={_listed(names)} "
            f"raw.geometry_shift={_listed([f'{own + 0:.5g}' for own in self.shift])}"
        )


def _vector(name: str) -> np.ndarray:
    return np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1) + 0


def _listed(words: Sequence[str]) -> str:
    return f"[{','.join(words)}]"
