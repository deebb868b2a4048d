"""Predictions for a new shape, in memory."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.queries import grid_centers
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.checks import checked_faces, checked_points
from domino_pipe.models.building import Factory
from domino_pipe.runtime.devices import Device


class Predictor:
    """A trained run as a function of a shape. The same input always gives the same output.

    `model` names the factory of a run that has its own model, and so allows its import. `chunk_size` bounds the
    network's memory and changes nothing else.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        device: Device = "auto",
        *,
        checkpoint: str = "latest",
        model: str | Factory | None = None,
        chunk_size: int = CHUNK_ROWS,
    ) -> None:
        trained = TrainedModel(run, device, checkpoint, model)
        self.parts, self._box = trained.parts, trained.normalization.volume_box
        self._model = ShapeModel(trained, chunk_size)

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

        `conditions` maps names to values, or lists the values in the config's order. `parts` is "surface", "volume"
        or both; by default, all that the model has. The result holds the forces and coefficients by name (`drag`,
        `cd`...), `warnings`, `surface` (fields on each face) and `volume` (fields at `points` (N, 3), or on a grid;
        NaN outside the box and inside the body). What was not predicted is None.
        """
        wanted = self._model.checked_parts(parts, also=["volume"] * (points is not None))
        vertices = checked_points(to_host(vertices), "vertices")
        faces = checked_faces(to_host(faces), len(vertices), "faces")
        case = self._model.case_of(Triangles(vertices, faces, np.arange(len(faces))), conditions, "the shape")
        result: dict[str, Any] = {"surface": None, "volume": None, "warnings": case.info.warnings}
        if "surface" in wanted:
            surface = self._model.surface(case)
            owners = case.arrays["stl_part_ids"][surface.faces]
            result |= surface.forces | {
                "surface": {
                    name: _mean_by(owners, values, surface.areas, len(faces)) for name, values in surface.fields.items()
                }
            }
        if "volume" in wanted:
            points = grid_centers(self._box) if points is None else checked_points(to_host(points), "points")
            result["volume"] = {"points": points} | self._model.volume(case, points)
        return result


def _mean_by(owners: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The weighted mean of the rows of each owner; NaN for a face that repair dropped."""
    weights = weights.astype(np.float64) + 1e-300
    sums = np.stack(
        [np.bincount(owners, column * weights, count) for column in values.reshape(len(values), -1).T], axis=1
    )
    with np.errstate(invalid="ignore"):
        return (
            (sums / np.bincount(owners, weights, count)[:, None]).astype(np.float32).reshape(count, *values.shape[1:])
        )
