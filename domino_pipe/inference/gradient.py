"""A coefficient's whole derivative by the shape: by each vertex, and as a smooth field on the surface.

The coefficient is the force integral over the quadrature points, C = sum_i c(x_i, v_i, f_i) / A_ref. The positions x,
the area vectors v, the model's inputs and so its fields f are all functions of the vertices V, and torch differentiates
through them. An area that is measured on the shape adds -(C / A_ref) dA_ref/dV, which lies on the body's outline.
A moment is also over the length L. If that is the body's longest side, it adds -(C / L) dL/dV at the body's two ends.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.forces import COEFFICIENT_NAMES, Stresses
from domino_pipe.errors import ConfigError, DataError, suggest
from domino_pipe.geometry.blurring import Blur
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.silhouette import on_vertices, outline_of
from domino_pipe.geometry.skin.seams import seams_of
from domino_pipe.geometry.skin.wetted import Skin
from domino_pipe.geometry.welding import weld
from domino_pipe.inference.forces import above_ground, surface_fields
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.surface_points import SurfacePoints
from domino_pipe.inference.trained import TRAIN_THE_DEFAULT, TrainedModel
from domino_pipe.kernels.search import nearest

USUAL_SMOOTHING = 0.04  # of the body's longest side
_SEED_AREA = 1e-4  # of a point's area, so that one which has yet to grow has a normal
_REGULARIZATION = 0.1  # for directions in which no nearby surface faces


class Gradient(NamedTuple):
    by_vertex: np.ndarray  # (V, 3), for the vertices of the shape's body
    centers: np.ndarray  # (P, 3), the quadrature points
    vectors: np.ndarray  # (P, 3), their areas times their normals
    by_center: np.ndarray  # (P, 3)
    by_vector: np.ndarray  # (P, 3)

    def plus(self, by_vertex: np.ndarray, places: np.ndarray, by_place: np.ndarray) -> "Gradient":
        """With a further term, given by the vertices (V, 3), and also by places (N, 3) that have no area."""
        added = places, np.zeros_like(places), by_place, np.zeros_like(places)
        return Gradient(self.by_vertex + by_vertex, *map(np.concatenate, zip(self[1:], added, strict=True)))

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
        regularized = nearby + (_REGULARIZATION * nearby.trace(axis1=1, axis2=2) + 1e-30)[:, None, None] * np.eye(3)
        pushes = np.linalg.solve(regularized, blur.at(pull, points)[..., None])[..., 0]
        return ((1 + _REGULARIZATION) * np.einsum("ij,ij->i", pushes, normals)).astype(np.float32)


def check_differentiable(trained: TrainedModel, name: str) -> None:
    if name not in COEFFICIENT_NAMES:
        raise ConfigError(f"gradient: {name!r} is not known. {suggest(name, COEFFICIENT_NAMES)}")
    if reason := trained.why_not_differentiable:
        raise _refusal(trained, reason)


def gradient_of(trained: TrainedModel, shape: Shape, name: str, chunk_rows: int) -> Gradient:
    """For a bare shape, and a model that has passed `check_differentiable`."""
    return gradients_of(trained, shape, [name], chunk_rows)[0]


def gradients_of(trained: TrainedModel, shape: Shape, names: Sequence[str], chunk_rows: int) -> list[Gradient]:
    """The same for several coefficients, from one run of the network."""
    case, reference, (own, faces) = shape.case, shape.reference, shape.body.whole.mesh()
    assert reference is not None
    for name in names:
        check_length_is_known(trained, shape, name)
    gradients = []
    with torch.inference_mode(False), torch.enable_grad():
        vertices = torch.tensor(own, requires_grad=True, device="cpu")
        quadrature = _quadrature(vertices, faces, shape.body.skin, trained.shapes.spacing(case.info.geometry["area"]))
        shape = shape._replace(inputs=trained.shapes.inputs(case, quadrature))
        points, sources = SurfacePoints.of_quadrature(quadrature), [vertices, quadrature.centers, quadrature.vectors]
        try:
            fields = surface_fields(trained, shape, points, chunk_rows).mean(0)
            if not fields.requires_grad:
                raise _refusal(trained, "torch finds no path from the shape to its outputs")
            stresses = Stresses.of(trained.normalization.fields("surface"), above_ground(trained, points, fields))
            for left, name in zip(reversed(range(len(names))), names, strict=True):
                coefficient = reference.terms(name, points.centers, points.normals, points.areas, stresses).sum()
                gradient = _derivative(coefficient, sources, is_last=not left)
                gradients.append(_with_references(gradient, shape, name, coefficient.item()))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise _refusal(trained, f"torch fails to ({str(error).splitlines()[0]})") from None
    return gradients


def ideal_cl_of(trained: TrainedModel, shape: Shape) -> float | None:
    """The Cl of its circulation alone, if the model gives it any."""
    assert shape.reference is not None
    lift = shape.points and trained.shapes.ideal_lift(shape.case, shape.points)
    return None if lift is None else lift.item() / shape.reference.area


def ideal_cl_gradient(trained: TrainedModel, shape: Shape) -> Gradient:
    """Of `ideal_cl_of`, on a fixed reference area."""
    case, (own, faces) = shape.case, shape.body.whole.mesh()
    with torch.inference_mode(False), torch.enable_grad():
        vertices = torch.tensor(own, requires_grad=True, device="cpu")
        points = _quadrature(vertices, faces, shape.body.skin, trained.shapes.spacing(case.info.geometry["area"]))
        lift, sources = trained.shapes.ideal_lift(case, points), [vertices, points.centers, points.vectors]
        assert lift is not None and shape.reference is not None
        return _derivative(lift / shape.reference.area, sources)


def _derivative(value: Tensor, sources: Sequence[Tensor], is_last: bool = True) -> Gradient:
    """The sources are the vertices, and the quadrature points' centres and area vectors."""
    found = torch.autograd.grad(value, sources, retain_graph=not is_last, materialize_grads=True)
    return Gradient(*(tensor.detach().numpy() for tensor in (found[0], *sources[1:], *found[1:])))


def check_length_is_known(trained: TrainedModel, shape: Shape, name: str) -> None:
    if name in COEFFICIENT_NAMES[3:] and shape.reference and shape.reference.length is None:
        raise ConfigError(
            f"forces.length: {name} needs it, and each training case of {trained.run} took its own from a table. Give "
            "this shape's, as in forces.length=0.84 (length=0.84 for a Predictor)."
        )


def by_given_vertex(gradient: Gradient, shape: Shape, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3): the derivative by the float32 vertices from which the shape was made."""
    welded, mirror = shape.body.whole.mesh()[0], shape.body.mirror
    if shape.case.span_axis is not None:  # its welding also joins points that differ by rounding
        vertices = welded[nearest(welded, vertices, 1)[0][:, 0]]
    if shape.body.sewn is not None:
        vertices = shape.body.sewn.vertices
    if mirror is None:
        return _shared_out(gradient.by_vertex, welded, vertices, faces)
    of_whole = _shared_out(gradient.by_vertex, welded, mirror.vertices(vertices), mirror.faces)
    return mirror.pulled_back(vertices, of_whole).astype(np.float32)


def _shared_out(by_place: np.ndarray, places: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3): a derivative by welded vertices, as one by the vertices that were welded."""
    used = np.unique(faces)
    numbers = weld(np.concatenate([places, vertices[used]]))[1][len(places) :]
    gradient = np.zeros(vertices.shape, np.float32)
    gradient[used] = np.pad(by_place, ((0, len(used)), (0, 0)))[numbers] / np.bincount(numbers)[numbers, None]
    return gradient


def _with_references(gradient: Gradient, shape: Shape, name: str, value: float) -> Gradient:
    """With the terms of an area and a length that are measured on the shape."""
    case, reference, (vertices, faces) = shape.case, shape.reference, shape.body.whole.mesh()
    assert reference is not None
    if not np.isfinite(gradient.by_vertex).all():
        raise DataError(f"{case.origin}: the derivative of {name} is not finite. Check the shape with `inspect`.")
    sides = np.ptp(vertices, axis=0)
    if reference.view is not None and case.span_axis is not None:
        across = (np.abs(reference.view[:2]).sum(0) * sides).argmax()
        gradient = _with_side(gradient, vertices, across, -value / reference.area)
    elif reference.view is not None:
        outline, gains = outline_of(vertices, faces, reference.view)
        gains *= -value / reference.area
        gradient = gradient.plus(on_vertices(vertices, faces, outline, gains), outline, gains)
    if name in COEFFICIENT_NAMES[3:] and reference.is_longest_side and reference.length:
        gradient = _with_side(gradient, vertices, sides.argmax(), -value / reference.length)
    return gradient


def _with_side(gradient: Gradient, vertices: np.ndarray, axis: np.intp, rate: float) -> Gradient:
    """With a term that changes at that rate with the body's side along an axis. The vertices at each end share it."""
    gains = np.zeros_like(vertices)
    is_first, is_last = (vertices[:, axis] == end(vertices[:, axis]) for end in (np.min, np.max))
    gains[:, axis] = rate * (is_last / is_last.sum() - is_first / is_first.sum())
    return gradient.plus(gains, vertices[is_first | is_last], gains[is_first | is_last])


def _quadrature(vertices: Tensor, faces: np.ndarray, skin: Skin | None, spacing: float) -> QuadraturePoints:
    """Where two solids meet there are further points of next to no area, which grow as the line between them moves."""
    if skin is None:
        return QuadraturePoints.of(vertices, faces, spacing)
    corners = (torch.from_numpy(skin.weights)[..., None] * vertices[torch.from_numpy(skin.corners).long()]).sum(1)
    points = QuadraturePoints.of(corners, skin.faces, spacing)
    seams = seams_of(vertices.detach().numpy(), faces, skin, spacing)
    start, end = corners[torch.from_numpy(seams.ends).long()].unbind(1)
    centers = torch.lerp(start, end, corners.new_tensor(seams.shares)[:, None])
    a, b, c = vertices[torch.from_numpy(faces[seams.walls]).long()].unbind(1)
    heights = (torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), eps=1e-30) * (centers - a)).sum(1)
    areas = _SEED_AREA * spacing**2 + corners.new_tensor(seams.rates) * (heights - heights.detach())
    vectors = areas[:, None] * corners.new_tensor(seams.normals)
    owners = np.concatenate([points.faces, seams.faces])
    return QuadraturePoints(owners, torch.cat([points.centers, centers]), torch.cat([points.vectors, vectors]))


def _refusal(trained: TrainedModel, reason: str) -> ConfigError:
    return ConfigError(
        f"{trained.run}: its model cannot be differentiated by the shape, since {reason}. {TRAIN_THE_DEFAULT}."
    )
