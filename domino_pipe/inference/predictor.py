"""Predictions for a new shape, in memory."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.welding import weld
from domino_pipe.inference.gradient import check_differentiable
from domino_pipe.inference.queries import grid_centers
from domino_pipe.inference.shape_model import Shape, ShapeModel
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.checks import checked_mesh, checked_points
from domino_pipe.models.building import GivenModel
from domino_pipe.runtime.devices import Device

_ORIGIN = "the shape"


class Predictor:
    """A trained run as a function of a shape. The same input always gives the same output.

    Args:
        run: A run's folder, or one of its checkpoints.
        device: Where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        checkpoint: "latest", or "best" for the one with the lowest validation loss.
        model: For a run that trained a model of your own: its factory, the factory's name (which allows its import),
            or a `torch.nn.Module` to load the weights into.
        chunk_size: How many points the network sees at once, which bounds its memory.

    Attributes:
        parts: What the model predicts: "surface", "volume" or both.

    Raises:
        DataError: The run has no checkpoint that can be read.
        ConfigError: A setting is wrong, or the run has its own model and `model` does not give it.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        device: Device = "auto",
        *,
        checkpoint: str = "latest",
        model: GivenModel = None,
        chunk_size: int = CHUNK_ROWS,
    ) -> None:
        trained = TrainedModel(run, device, checkpoint, model)
        self.parts, self._box = trained.parts, trained.normalization.volume_box
        self._trained, self._model = trained, ShapeModel(trained, chunk_size)
        trained.say_if_no_intervals()

    def __call__(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        points: Any = None,
        parts: str | Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Fields and forces for the triangles, in the training data's units and names.

        Args:
            vertices: (V, 3) of the whole body, in the lengths of the store that was trained on.
            faces: (F, 3) numbers of vertices, wound either way.
            conditions: Values by name, or bare values in the config's order. One that is left out takes its
                reference value if training covered that, or else the middle of its range.
            points: (N, 3) where to predict the flow. By default, a grid that fills the volume box.
            parts: "surface", "volume" or both. By default, all that the model has.

        Returns:
            A dict. `surface` holds fields by name, with a row for each face. `volume` holds `points` and the fields
            there, NaN outside the box and inside the body. A part that was not predicted is None. `warnings` lists
            reasons to doubt the result. With the surface come `drag`, `side_force`, `lift`, `roll_moment`,
            `pitch_moment`, `yaw_moment`, their coefficients `cd`, `cs`, `cl`, `c_roll`, `c_pitch` and `c_yaw`,
            `reference_area` and `reference_length`. So do `cd_interval` and `cl_interval`, each `(low, high)` and
            meant to hold the solver's value 9 times in 10, and `novelty` (F,), which is above 1 where the surface is
            unlike any that was trained on. `similar` lists the nearest training cases, as `(name, distance)`, and
            `strangeness` draws a warning above 1. Where the run cannot give these, they are None, and `similar` is
            empty.

        Raises:
            DataError: The arrays are no valid triangles or points, or no point lies inside the volume box.
            ConfigError: The model has no such part or condition, or a condition has the wrong length.
        """
        wanted = self._model.checked_parts(parts, also=["volume"] * (points is not None))
        vertices, faces = checked_mesh(to_host(vertices), to_host(faces))
        triangles = Triangles(vertices, faces, np.arange(len(faces)))  # a patch a face, to find each after repair
        shape = self._model.shape_of(triangles, conditions, _ORIGIN)
        case, result = shape.case, {"surface": None, "volume": None} | _doubts(shape)
        if "surface" in wanted:
            surface = self._model.surface(shape)
            by_face = functools.partial(_mean_by, case.arrays["stl_part_ids"][surface.faces], surface.areas, len(faces))
            result |= surface.forces.values | surface.forces.intervals
            result["surface"] = {name: by_face(rows) for name, rows in surface.fields.items()}
            result["novelty"] = None if surface.novelty is None else by_face(surface.novelty)
        if "volume" in wanted:
            points = grid_centers(self._box) if points is None else checked_points(to_host(points), "points")
            result["volume"] = {"points": points} | self._model.volume(case, points)
        return result

    def forces(self, vertices: Any, faces: Any, conditions: Any = None) -> dict[str, Any]:
        """The same forces without the fields, which is several times quicker with the network `potential`.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.

        Returns:
            What a call gives, but for `surface`, `volume` and `novelty`.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model predicts no surface, or a condition is wrong.
        """
        self._model.checked_parts("surface")
        shape = self._model.shape_of(Triangles(*checked_mesh(to_host(vertices), to_host(faces))), conditions, _ORIGIN)
        forces = self._model.forces(shape)
        return forces.values | forces.intervals | _doubts(shape)

    def gradient(self, vertices: Any, faces: Any, conditions: Any = None, *, of: str = "cd") -> np.ndarray:
        """The derivative of a coefficient by each vertex, through all that the model reads of the shape.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.
            of: "cd", "cl" or "cs".

        Returns:
            (V, 3) float32. Its dot product with a smooth displacement is the change. Vertices at one place share
            their derivative equally, and one that no triangle uses has none.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model cannot be differentiated, or `of` or a condition is wrong.
        """
        check_differentiable(self._trained, of)
        vertices, faces = checked_mesh(to_host(vertices), to_host(faces))
        shape = self._model.shape_of(Triangles(vertices, faces), conditions, _ORIGIN)
        welded, used = shape.case.triangles()[0], np.unique(faces)
        numbers = weld(np.concatenate([welded, vertices[used]]))[1][len(welded) :]
        by_place = np.pad(self._model.gradient(shape, of).by_vertex, ((0, len(used)), (0, 0)))
        gradient = np.zeros(vertices.shape, np.float32)
        gradient[used] = by_place[numbers] / np.bincount(numbers)[numbers, None]
        return gradient


def _doubts(shape: Shape) -> dict[str, Any]:
    likeness = shape.likeness
    strangeness = likeness.strangeness if likeness.similar else None
    return {"warnings": shape.case.info.warnings, "similar": list(likeness.similar), "strangeness": strangeness}


def _mean_by(owners: np.ndarray, weights: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The weighted mean of the rows of each owner; NaN for a face that repair dropped."""
    weights = weights.astype(np.float64) + 1e-300
    columns = values.reshape(len(values), -1).T
    sums = np.stack([np.bincount(owners, column * weights, count) for column in columns], axis=1)
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(owners, weights, count)[:, None]
    return means.astype(np.float32).reshape(count, *values.shape[1:])
