"""A coefficient's whole derivative by the shape: by each vertex, and as a smooth field on the surface."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.data.cache.potential_flow import flow_around
from domino_pipe.errors import ConfigError, DataError, listing, suggest
from domino_pipe.geometry.blurring import Blur
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.refinement import usual_piece_size
from domino_pipe.geometry.silhouette import on_vertices, outline_of
from domino_pipe.geometry.skin.seams import seams_of
from domino_pipe.geometry.skin.wetted import Skin, wetted_skin
from domino_pipe.inference.forces import DIRECTED, factors_of, shares_above_ground
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.smooth_fields import rough_keys, smooth_fields
from domino_pipe.inference.trained import TrainedModel

USUAL_SMOOTHING = 0.04  # of the body's longest side
_SEED_AREA = 1e-4  # of a piece's, so that one which has yet to grow has a normal
_STEADYING = 0.1  # for directions in which no nearby surface faces


class Gradient(NamedTuple):
    by_vertex: np.ndarray  # (V, 3), for the vertices of the shape's body
    centers: np.ndarray  # (P, 3), of pieces
    vectors: np.ndarray  # (P, 3), their areas times their normals
    by_center: np.ndarray  # (P, 3)
    by_vector: np.ndarray  # (P, 3)

    def sensitivity(self, points: np.ndarray, normals: np.ndarray, width: float) -> np.ndarray:
        """(N,), on the surface: the change for each unit of volume that is added there, by moving it outward.

        It is found by pushing on the body with a Gaussian of that width, around each point and along each axis.
        """
        blur = Blur(np.array([self.centers.min(0), self.centers.max(0)]), width)
        # A push K e turns an area vector v by (grad K . e) v - (v . e) grad K.
        pull = blur.field(self.centers, self.by_center)
        stretching = np.einsum("ij,ij->i", self.by_vector, self.vectors)[:, None]
        for axis in range(3):
            pull += blur.field(
                self.centers, stretching * np.eye(3)[axis] - self.by_vector[:, [axis]] * self.vectors, axis
            )
        areas = np.linalg.norm(self.vectors, axis=1)[:, None] + 1e-30
        facing = blur.field(self.centers, (self.vectors[:, None] * (self.vectors / areas)[..., None]).reshape(-1, 9))
        nearby = blur.at(facing, points).reshape(-1, 3, 3)
        steadied = nearby + (_STEADYING * nearby.trace(axis1=1, axis2=2) + 1e-30)[:, None, None] * np.eye(3)
        pushes = np.linalg.solve(steadied, blur.at(pull, points)[..., None])[..., 0]
        return ((1 + _STEADYING) * np.einsum("ij,ij->i", pushes, normals)).astype(np.float32)


def check_differentiable(trained: TrainedModel, name: str) -> None:
    if name not in DIRECTED:
        raise ConfigError(f"gradient: {name!r} is not known. {suggest(name, DIRECTED)}")
    if "surface" not in trained.parts:
        raise _refusal(trained, "it predicts no surface, and so no forces")
    if trained.network.couples_points:
        raise _refusal(trained, "its answers depend on a random choice of points")
    if rough := rough_keys(trained):
        raise _refusal(trained, f"it reads {listing(rough)}, of which there is no derivative by the vertices")


def gradient_of(trained: TrainedModel, shape: Shape, name: str, chunk_rows: int) -> Gradient:
    """For a bare shape, and a model that has passed `check_differentiable`."""
    case, reference, grid = shape.case, shape.reference, trained.grid
    assert reference is not None
    (own, faces), area = shape.body.triangles(), case.info.geometry["area"]
    skin = (
        wetted_skin(own, faces, case.info.geometry["skin_for_cell"]) if case.info.geometry["has_hidden_faces"] else None
    )
    with torch.inference_mode(False), torch.enable_grad():
        vertices = torch.tensor(own, requires_grad=True, device="cpu")
        size = grid.piece_size(area) if grid else usual_piece_size(area)
        pieces = (
            QuadraturePoints.of(vertices, faces, size) if skin is None else _pieces_of_skin(vertices, faces, skin, size)
        )
        flow = flow_around(pieces, case, grid) if grid else None
        try:
            fields = smooth_fields(trained, case, pieces, flow, chunk_rows).mean(0)
            if not fields.requires_grad:
                raise _refusal(trained, "torch finds no path from the shape to its outputs")
            terms = (factors_of(trained, reference, name, pieces) * fields).sum(1)
            terms = terms * shares_above_ground(trained, pieces)
            derivatives = torch.autograd.grad(
                terms.sum(), [vertices, pieces.centers, pieces.vectors], materialize_grads=True
            )
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise _refusal(trained, f"torch fails to ({str(error).splitlines()[0]})") from None
    arrays = (tensor.detach().numpy() for tensor in (derivatives[0], *pieces[1:], *derivatives[1:]))
    gradient = Gradient(*arrays)
    if not np.isfinite(gradient.by_vertex).all():
        raise DataError(f"{case.origin}: the derivative of {name} is not finite. Check the shape with `inspect`.")
    if reference.view is None:
        return gradient
    points, gains = outline_of(own, faces, reference.view)
    gains *= -float(terms.detach().sum()) / reference.area
    by_vertex, zeros = gradient.by_vertex + on_vertices(own, faces, points, gains), np.zeros_like(points)
    return Gradient(by_vertex, *map(np.concatenate, zip(gradient[1:], (points, zeros, gains, zeros), strict=True)))


def _pieces_of_skin(vertices: Tensor, faces: np.ndarray, skin: Skin, size: float) -> QuadraturePoints:
    """Where two solids meet there are further pieces of next to no area, which grow as the line between them moves."""
    points = (torch.from_numpy(skin.weights)[..., None] * vertices[torch.from_numpy(skin.corners).long()]).sum(1)
    pieces, seams = (
        QuadraturePoints.of(points, skin.faces, size),
        seams_of(vertices.detach().numpy(), faces, skin, size),
    )
    start, end = points[torch.from_numpy(seams.ends).long()].unbind(1)
    centers = torch.lerp(start, end, points.new_tensor(seams.shares)[:, None])
    a, b, c = vertices[torch.from_numpy(faces[seams.walls]).long()].unbind(1)
    heights = (torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), eps=1e-30) * (centers - a)).sum(1)
    areas = _SEED_AREA * size**2 + points.new_tensor(seams.rates) * (heights - heights.detach())
    vectors = areas[:, None] * points.new_tensor(seams.normals)
    return QuadraturePoints(
        np.concatenate([pieces.faces, seams.faces]),
        torch.cat([pieces.centers, centers]),
        torch.cat([pieces.vectors, vectors]),
    )


def _refusal(trained: TrainedModel, reason: str) -> ConfigError:
    return ConfigError(
        f"{trained.run}: its model cannot be differentiated by the shape, since {reason}. Train with "
        "model.name=potential."
    )
