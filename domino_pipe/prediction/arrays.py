"""A shape that a program gives as arrays: triangles, or for a 2-D run an outline."""

from typing import Any

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.geometry.outlines import flattened, is_outline, with_span
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.checks import checked_mesh, checked_points, checked_segments

ORIGIN = "the shape"


def given_points(trained: TrainedModel, points: Any, name: str) -> np.ndarray:
    """float32 (N, 3). Those of a 2-D run may lack the coordinate along the span, and lie at 0 there."""
    points, span_axis = to_host(points), trained.normalization.span_axis
    if span_axis is None:
        return checked_points(points, name)
    if points.shape[-1:] == (2,):
        points = with_span(points.reshape(-1, 2), span_axis)
    return flattened(checked_points(points, name), span_axis)


def given_triangles(trained: TrainedModel, vertices: Any, faces: Any, patches: Any = None) -> Triangles:
    """`patches` has a name for each face."""
    vertices, faces = to_host(vertices), to_host(faces)
    if trained.normalization.span_axis is not None:
        faces, vertices = checked_segments(faces, len(vertices)), given_points(trained, vertices, "vertices")
    elif is_outline(faces):
        raise DataError("faces: these are the segments of a 2D outline, but this run is 3D. Give triangles (F, 3).")
    else:
        vertices, faces = checked_mesh(vertices, faces)
    if patches is None:
        return Triangles(vertices, faces)
    if np.shape(patches) != (len(faces),):
        raise DataError(f"patches: shape {np.shape(patches)} does not fit. Give a name for each of {len(faces)} faces.")
    names, patch_ids = np.unique(np.asarray(patches).astype(str), return_inverse=True)
    return Triangles(vertices, faces, patch_ids, tuple(names.tolist()))


def like_given(trained: TrainedModel, values: np.ndarray, vertices: Any) -> np.ndarray:
    """Values (V, 3), without the span's column if the user's vertices had none."""
    span_axis = trained.normalization.span_axis
    return values if span_axis is None or to_host(vertices).shape[-1] == 3 else np.delete(values, span_axis, axis=1)
