"""Predictions for a new shape, in memory."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.forces import integrate
from domino_pipe.config.syntax import parse_overrides
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.conditions import completed
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.gradient import by_given_vertex, check_differentiable, gradient_of
from domino_pipe.inference.settings import ARRAY_KEYS, ShapeSettings, checked_sizes
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.surface_points import means_by
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.models.building import GivenModel
from domino_pipe.prediction.arrays import ORIGIN, given_points, given_triangles, like_given
from domino_pipe.prediction.queries import grid_centers
from domino_pipe.runtime.devices import Device
from domino_pipe.runtime.forks import one_torch_thread_if_forked


class Predictor:
    """A trained run as a function of a shape. The same input always gives the same output.

    Args:
        run: A run's folder, or one of its checkpoints.
        device: Where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        checkpoint: "latest", or "best" for the one with the lowest validation loss.
        model: For a run that trained a model of your own: its factory, the factory's name (which allows its import),
            or a `torch.nn.Module` to load the weights into.
        chunk_size: How many points the network sees at once, which bounds its memory. By default it suits the device.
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
        chunk_size: int | None = None,
        overrides: Mapping[str, Any] | Sequence[str] | None = None,
    ) -> None:
        trained = TrainedModel(run, device, checkpoint, model)
        self.parts, self._trained = trained.parts, trained
        self._model = ShapeModel(trained, chunk_size, ShapeSettings.of(trained, parse_overrides(overrides), ARRAY_KEYS))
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
        axles: Sequence[float] | None = None,
        patches: Any = None,
    ) -> dict[str, Any]:
        """Fields and forces for the triangles, in the training data's units and names.

        Args:
            vertices: (V, 3), in the lengths of the store that was trained on. If that held half models, a half is
                mirrored here too. For a 2-D run, the points (V, 2) of a closed outline.
            faces: (F, 3) numbers of vertices, wound either way. Solids may touch, overlap or hold one another. For a
                2-D run, the segments (F, 2), in any order.
            conditions: Values by name, or bare values in the config's order. One that varied in training must be
                given, but for the speed and the density. Any run takes `air_density`. One whose inflow varied in
                direction takes `alpha` and `yaw`, in degrees, beside a speed.
            points: (N, 3) where to predict the flow. By default, a grid that fills the volume box.
            parts: "surface", "volume" or both. By default, all that the model has.
            area: The reference area: a number, "frontal" or "planform". By default it means what it did in training.
            length: The reference length of the moments' coefficients. By default it is that of training.
            axles: The x of the front and the rear axle, which add `cl_front` and `cl_rear`. By default, as in training.
            patches: A name for each face. By default, all are "body".

        Returns:
            A dict. `surface` holds fields by name, with a row for each face: the mean over the part of it that the air
            reaches, or NaN if there is none. The forces are the integral of these, and of a half's mirror image.
            `volume` holds `points` and the fields there, NaN outside the box and inside the body. A part that was not
            predicted is None. `warnings` lists the ways in which the input lies outside the training set, and `notes`
            says what was assumed.
            With the surface come `drag`, `side_force`, `lift`, `roll_moment`, `pitch_moment`, `yaw_moment`, their
            coefficients `cd`, `cs`, `cl`, `c_roll`, `c_pitch` and `c_yaw`, `reference_area`, `reference_length`,
            `lift_to_drag` and `force_units`. `cd_by_patch` and `drag_by_patch` give each patch's share by its name.
            The surface also brings `cd_interval`, `cl_interval`, `cs_interval` and `c_pitch_interval`,
            each `(low, high)` and meant to hold the solver's value 9 times in 10, and `novelty` (F,), which is above 1
            where the surface is unlike any that was trained on. `similar` lists the nearest training cases, as
            `(name, distance)`, and `strangeness` draws a warning above 1. Where the run cannot give these, they are
            None, and `similar` is empty.

        Raises:
            DataError: The arrays are no valid triangles or points, the shape is in other units or another place than
                the training shapes, or no point lies inside the volume box.
            ConfigError: The model has no such part or condition, a condition is missing or wrong, or the area
                is needed.
        """
        wanted = self._model.checked_parts(parts, also=["volume"] * (points is not None))
        given = given_triangles(self._trained, vertices, faces, patches)
        vertices, faces = given.vertices, given.faces
        triangles = Triangles(vertices, faces, np.arange(len(faces)))  # a patch a face, to find each after repair
        shape = self._shape(triangles, conditions, "surface" in wanted, area=area, length=length, axles=axles)
        result = {"surface": None, "volume": None} | _remarks(shape)
        if "surface" in wanted:
            forces = self._model.forces(shape)
            weights, novelty = forces.points.areas.numpy(), self._model.novelty(shape, forces.points)
            if mirror := shape.body.mirror:  # a face's image has the other sign of shear
                side = mirror.vertices(vertices)[mirror.signs > 0, mirror.axis][0]
                weights = weights * (side * forces.points.centers.numpy()[:, mirror.axis] > 0)
            owners = shape.case.arrays["stl_part_ids"][forces.points.faces]
            by_face = functools.partial(means_by, owners, weights, len(faces))
            if given.patch_ids is not None:
                names = list(given.patch_names)
                loads = integrate(*forces.points.arrays(), forces.stresses, given.patch_ids[owners], len(names))
                forces = forces._replace(patches=names, loads=loads)
            result |= _forces(shape, forces)
            result["surface"] = self._model.physical(shape, "surface", by_face(forces.fields))
            result["novelty"] = None if novelty is None else by_face(novelty)
        if "volume" in wanted:
            points = (
                grid_centers(self._trained.normalization)
                if points is None
                else given_points(self._trained, points, "points")
            )
            result["volume"] = {"points": points} | self._model.volume(shape, points)
        return result

    def forces(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        area: float | str | None = None,
        length: float | None = None,
        axles: Sequence[float] | None = None,
        patches: Any = None,
    ) -> dict[str, Any]:
        """The same forces, without the fields and the novelty of each face.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.
            area: As for a call.
            length: As for a call.
            axles: As for a call.
            patches: As for a call.

        Returns:
            What a call gives, but for `surface`, `volume` and `novelty`.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model predicts no surface, or a condition is wrong.
        """
        self._model.checked_parts("surface")
        triangles = given_triangles(self._trained, vertices, faces, patches)
        shape = self._shape(triangles, conditions, area=area, length=length, axles=axles)
        return _forces(shape, self._model.forces(shape)) | _remarks(shape)

    def gradient(
        self,
        vertices: Any,
        faces: Any,
        conditions: Any = None,
        *,
        of: str = "cd",
        area: float | str | None = None,
        length: float | None = None,
    ) -> np.ndarray:
        """The derivative of a coefficient by each vertex, through all that the model reads of the shape.

        Args:
            vertices: (V, 3), as for a call.
            faces: (F, 3).
            conditions: As for a call.
            of: "cd", "cl", "cs", "c_roll", "c_pitch" or "c_yaw".
            area: As for a call. One that is measured moves with the vertices.
            length: As for a call, and likewise.

        Returns:
            (V, 3) float32, or (V, 2) for such points. Its dot product with a smooth displacement is the change.
            Vertices at one place share their derivative equally, and one that no triangle uses has none. A half's
            image moves with it.

        Raises:
            DataError: The arrays are no valid triangles.
            ConfigError: The model cannot be differentiated, or `of` or a condition is wrong.
        """
        check_differentiable(self._trained, of)
        given = given_triangles(self._trained, vertices, faces)
        shape = self._shape(given, conditions, area=area, length=length)
        gradient = gradient_of(self._trained, shape, of, self._model.chunk_size)
        return like_given(self._trained, by_given_vertex(gradient, shape, given.vertices, given.faces), vertices)

    def _shape(self, triangles: Triangles, conditions: Any, with_forces: bool = True, **sizes: Any) -> Shape:
        one_torch_thread_if_forked()  # the Predictor may have been made before the fork
        sizes = checked_sizes(sizes)
        conditions = completed(conditions, self._trained.normalization, self._trained.inflow)
        return self._model.shape_of(triangles, conditions, ORIGIN, with_forces=with_forces, sizes=sizes)


def _forces(shape: Shape, forces: Forces) -> dict[str, Any]:
    by_patch = {f"{name}_by_patch": forces.by_patch(shape, name) for name in ("cd", "drag")}
    return forces.values | forces.intervals | by_patch | {"force_units": shape.force_units}


def _remarks(shape: Shape) -> dict[str, Any]:
    found = {"warnings": shape.case.info.warnings, "notes": shape.notes(), "similar": list(shape.ood.similar)}
    return found | {"strangeness": shape.ood.strangeness if shape.ood.similar else None}
