"""Turns and moves a shape from its file's axes to those of the cases."""

import numpy as np

from domino_pipe.config.schema import RawConfig
from domino_pipe.geometry.repair import Triangles

PLACING_KEYS = ("geometry_axes", "geometry_shift")


def placed(triangles: Triangles, raw: RawConfig, axes: np.ndarray, is_in_body_axes: bool = False) -> Triangles:
    """By `raw.geometry_axes` and `raw.geometry_shift`. The cases' `axes` (3, 3) point aft, sideways and up."""
    vertices = triangles.vertices
    if raw.geometry_axes:
        vertices = vertices @ (axes_matrix(raw.geometry_axes).T @ axes)
    elif is_in_body_axes:
        vertices = vertices @ axes
    if raw.geometry_shift:
        vertices = vertices + np.array(raw.geometry_shift)
    return triangles._replace(vertices=vertices)


def axes_matrix(names: tuple[str, ...]) -> np.ndarray:
    """(3, 3), with a row for each name, such as "-z"."""
    return np.array([(-1 if name[0] == "-" else 1) * np.eye(3)["xyz".index(name[-1])] for name in names]) + 0


def axes_names(matrix: np.ndarray) -> list[str]:
    """The inverse of `axes_matrix`."""
    return ["-" * bool(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in matrix]
