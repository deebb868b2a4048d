"""Predictions for a new shape, in memory."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from domino_pipe.config.syntax import parse_overrides
from domino_pipe.geometry.halves import Mirrored, mirrored
from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.welding import weld
from domino_pipe.inference.conditions import completed
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.gradient import check_differentiable
from domino_pipe.inference.settings import ShapeSettings
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.checks import checked_mesh, checked_points
from domino_pipe.models.building import GivenModel
from domino_pipe.prediction.queries import grid_centers
from domino_pipe.runtime.devices import Device

_ORIGIN = "the shape"
_KEYS = ("raw.half_model", "raw.accept", "forces.area", "forces.length")


class Predictor:
    """A trained run as a function of a shape. The same input always gives the same output.

    Args:
        run: A run's folder, or one of its checkpoints.
        device: Where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        checkpoint: "latest", or "best" for the one with the lowest validation loss.
        model: For a run that trained a model of your own: its factory, the factory's name (which allows its import),
            or a `torch.nn.Module` to load the weights into.
        chunk_size: How many points the network sees at once, which bounds its memory.
        overrides: `raw.half_model`, which is as in training by default, and `raw.accept`.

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
        overrides: Mapping[str, Any] | Sequence[str] | None = None,
    ) -> None:
        trained = TrainedModel(run, device, checkpoint, model)
        self.parts, self._box = trained.parts, trained.normalization.volume_box
        self._sections = parse_overrides(overrides)
        self._trained, self._model = trained, ShapeModel(trained, chunk_size, self._settings(trained))
        trained.say_if_no_intervals()

    def __call__(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        points: Any = None,
        parts: str | Sequence[str] | None = None,
        area: float | str | None = None,
        length: float | None = None,
    ) -> dict[str, Any]:
        """Fields and forces for the triangles, in the training data's units and names.

        Args:
            vertices: (V, 3), in the lengths of the store that was trained on. If that held half models, a half is
                mirrored here too.
            faces: (F, 3) numbers of vertices, wound either way. Solids may touch, overlap or hold one another.
            conditions: Values by name, or bare values in the config's order. One that varied in training must be
                given, but for the speed and the density. Any run takes `air_density`.
            points: (N, 3) where to predict the flow. By default, a grid that fills the volume box.
            parts: "surface", "volume" or both. By default, all that the model has.
            area: The reference area: a number, "frontal" or "planform". By default it means what it did in training.
            length: The reference length of the moments' coefficients. By default it is that of training.

        Returns:
            A dict. `surface` holds fields by name, with a row for each face, which is NaN if the air does not reach
            it. `volume` holds `points` and the fields there, NaN outside the box and inside the body. A part that was
            not predicted is None. `warnings` lists reasons to doubt the result, and `notes` says what was assumed.
            With the surface come `drag`, `side_force`, `lift`, `roll_moment`, `pitch_moment`, `yaw_moment`, their
            coefficients `cd`, `cs`, `cl`, `c_roll`, `c_pitch` and `c_yaw`, `reference_area`, `reference_length` and
            `force_units`. So do `cd_interval` and `cl_interval`, each `(low, high)` and meant to hold the solver's
            value 9 times in 10, and `novelty` (F,), which is above 1 where the surface is unlike any that was trained
            on. `similar` lists the nearest training cases, as `(name, distance)`, and `strangeness` draws a warning
            above 1. Where the run cannot give these, they are None, and `similar` is empty.

        Raises:
            DataError: The arrays are no valid triangles or points, the shape is in other units or another place than
                the training shapes, or no point lies inside the volume box.
            ConfigError: The model has no such part or condition, a condition is missing or wrong, or the area
                is needed.
        """
        wanted = self._model.checked_parts(parts, also=["volume"] * (points is not None))
        vertices, faces = checked_mesh(to_host(vertices), to_host(faces))
        triangles = Triangles(vertices, faces, np.arange(len(faces)))  # a patch a face, to find each after repair
        shape = self._shape(triangles, conditions, area, length, with_forces="surface" in wanted)
        case, result = shape.case, {"surface": None, "volume": None} | _doubts(shape)
        if "surface" in wanted:
            surface = self._model.surface(shape)
            weights = surface.areas
            if whole := self._mirrored(vertices, faces):  # a face's image has the other sign of shear
                side = whole.vertices(vertices)[whole.signs > 0, whole.axis][0]
                weights = weights * (side * surface.centers[:, whole.axis] > 0)
            by_face = functools.partial(_mean_by, case.arrays["stl_part_ids"][surface.faces], weights, len(faces))
            result |= _forces(shape, surface.forces)
            result["surface"] = {name: by_face(rows) for name, rows in surface.fields.items()}
            result["novelty"] = None if surface.novelty is None else by_face(surface.novelty)
        if "volume" in wanted:
            points = grid_centers(self._box) if points is None else checked_points(to_host(points), "points")
            result["volume"] = {"points": points} | self._model.volume(case, points)
        return result

    def forces(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        area: float | str | None = None,
        length: float | None = None,
    ) -> dict[str, Any]:
        """The same forces without the fields, which is several times quicker with the network `potential`.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.
            area: As for a call.
            length: As for a call.

        Returns:
            What a call gives, but for `surface`, `volume` and `novelty`.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model predicts no surface, or a condition is wrong.
        """
        self._model.checked_parts("surface")
        shape = self._shape(Triangles(*checked_mesh(to_host(vertices), to_host(faces))), conditions, area, length)
        return _forces(shape, self._model.forces(shape)) | _doubts(shape)

    def gradient(
        self, vertices: Any, faces: Any, conditions: Any = None, *, of: str = "cd", area: float | str | None = None
    ) -> np.ndarray:
        """The derivative of a coefficient by each vertex, through all that the model reads of the shape.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.
            of: "cd", "cl" or "cs".
            area: As for a call. One that is measured moves with the vertices.

        Returns:
            (V, 3) float32. Its dot product with a smooth displacement is the change. Vertices at one place share
            their derivative equally, and one that no triangle uses has none. A half's image moves with it.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model cannot be differentiated, or `of` or a condition is wrong.
        """
        check_differentiable(self._trained, of)
        vertices, faces = checked_mesh(to_host(vertices), to_host(faces))
        shape = self._shape(Triangles(vertices, faces), conditions, area, None)
        by_vertex, whole = self._model.gradient(shape, of).by_vertex, self._mirrored(vertices, faces)
        if whole is None:
            return _shared_out(by_vertex, shape.body.triangles()[0], vertices, faces)
        of_whole = _shared_out(by_vertex, shape.body.triangles()[0], whole.vertices(vertices), whole.faces)
        return whole.pulled_back(vertices, of_whole).astype(np.float32)

    def _settings(self, trained: TrainedModel, **sizes: Any) -> ShapeSettings:
        return ShapeSettings.of(trained, self._sections | {"forces": self._sections.get("forces", {}) | sizes}, _KEYS)

    def _shape(self, triangles: Triangles, conditions: Any, area: Any, length: Any, with_forces: bool = True) -> Shape:
        model = copy.copy(self._model)
        if sizes := {name: size for name, size in (("area", area), ("length", length)) if size is not None}:
            model.settings = self._settings(self._trained, **sizes)
        conditions = completed(conditions, self._trained.normalization)
        return model.shape_of(triangles, conditions, _ORIGIN, with_forces=with_forces)

    def _mirrored(self, vertices: np.ndarray, faces: np.ndarray) -> Mirrored | None:
        axis = self._model.settings.raw.half_model
        return None if axis is None else mirrored(vertices, faces, "xyz".index(axis))


def _forces(shape: Shape, forces: Forces) -> dict[str, Any]:
    return forces.values | forces.intervals | {"force_units": shape.force_units}


def _doubts(shape: Shape) -> dict[str, Any]:
    likeness = shape.likeness
    strangeness = likeness.strangeness if likeness.similar else None
    found = {"warnings": shape.case.info.warnings, "notes": shape.notes()}
    return found | {"similar": list(likeness.similar), "strangeness": strangeness}


def _shared_out(by_place: np.ndarray, places: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3): a derivative by welded vertices, as one by the vertices that were welded."""
    used = np.unique(faces)
    numbers = weld(np.concatenate([places, vertices[used]]))[1][len(places) :]
    gradient = np.zeros(vertices.shape, np.float32)
    gradient[used] = np.pad(by_place, ((0, len(used)), (0, 0)))[numbers] / np.bincount(numbers)[numbers, None]
    return gradient


def _mean_by(owners: np.ndarray, weights: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The weighted mean of the rows of each owner; NaN for a face that is hidden, or that repair dropped."""
    weights = weights.astype(np.float64) + 1e-300
    columns = values.reshape(len(values), -1).T
    sums = np.stack([np.bincount(owners, column * weights, count) for column in columns], axis=1)
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(owners, weights, count)[:, None]
    return means.astype(np.float32).reshape(count, *values.shape[1:])
