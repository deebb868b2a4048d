"""Finds a wing's planform and its camber surface from integrals over its skin, so that both are smooth in the shape.

In the body's axes, x points aft, y sideways and z up. A piece of skin with the area vector v covers |v_z| of the
planform, which the skin covers twice. With that weight, the span follows from the moments of y, the chord c(y) from the
density in y, and the mid-chord line m(y) from the mean of x. The camber is the mean of two fits of z, to the skin that
faces up and to the skin that faces down. Places on the wing run from -1 to 1:

    across = (y - middle of the span) / half span,    along = 2 (x - m(y)) / c(y).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.potential_flow.grid import smooth_step

_PLANFORM_NODES, _CAMBER_NODES, _CAMBER_DEGREE = 17, 9, 4  # odd counts put a node on a swept wing's kink
_TIP_REACH = 0.03  # of the span: the skin this near a tip says where the tip is
_SHORTEST_CHORD = 0.02  # of the mean chord
_RIDGE = 1e-6
# Between the two values of each measure, a body fades from a wing to none.
_BLUNTNESS = (0.015, 0.03)  # the area that faces aft within 45 degrees, over the planform's
_ASPECT_RATIO = (1.25, 0.75)
_SCATTER = (0.15, 0.3)  # by which the skin's variance along the chords differs from that of one surface


class Wing(NamedTuple):
    certainty: Tensor  # (): 1 for one wing with a sharp trailing edge, and falling smoothly to 0 for other bodies
    middle: Tensor  # (): the y of the middle of its span
    half_span: Tensor  # ()
    chords: Tensor  # (planform nodes,)
    mid_chords: Tensor  # (planform nodes,)
    cambers: Tensor  # (camber nodes, degree + 1): the coefficients of z in Legendre's polynomials of `along`

    def chord(self, y: Tensor) -> Tensor:
        return _hats(self._across(y), _PLANFORM_NODES) @ self.chords

    def station(self, y: Tensor, along: Tensor | float) -> Tensor:
        """The x at that place."""
        return _hats(self._across(y), _PLANFORM_NODES) @ self.mid_chords + along * self.chord(y) / 2

    def along(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (x - self.station(y, 0.0)) / self.chord(y)

    def height(self, x: Tensor, y: Tensor) -> Tensor:
        """The z of the camber surface, which stays level beyond the wing's edges."""
        return ((_hats(self._across(y), _CAMBER_NODES) @ self.cambers) * _legendre(self.along(x, y))).sum(-1)

    def _across(self, y: Tensor) -> Tensor:
        return (y - self.middle) / self.half_span


def wing_of(centers: Tensor, vectors: Tensor, axes: np.ndarray) -> Wing | None:
    """Of quadrature points (N, 3), their outward area vectors, and the body's axes (3, 3). None if it is no wing."""
    turn = centers.new_tensor(axes.T, dtype=torch.float64)
    (x, y, z), (aft, _, up) = (centers.double() @ turn).T, (vectors.double() @ turn).T
    covered = up.abs() / 2
    area = covered.sum()
    if not area > 0:
        return None
    faces_aft = smooth_step(2.5 * aft.square() / (aft.square() + up.square() + 1e-30) - 0.75)
    certainty = _fading((aft.relu() * faces_aft).sum() / area, _BLUNTNESS)
    if certainty == 0:
        return None
    right, left = _tip(y, covered), -_tip(-y, covered)
    middle, half_span = (right + left) / 2, (right - left) / 2
    certainty = certainty * _fading(4 * half_span.square() / area, _ASPECT_RATIO)
    if not certainty > 0:
        return None
    across = (y - middle) / half_span
    hats = _hats(across, _PLANFORM_NODES)
    chords = torch.linalg.solve(_overlaps(hats) * half_span, covered @ hats)
    chords = chords.maximum(_SHORTEST_CHORD * area / (2 * half_span))
    mid_chords = _fitted(hats, x, covered)
    along = 2 * (x - hats @ mid_chords) / (hats @ chords)
    certainty = certainty * _fading((3 * covered @ along.square() / area - 1).abs(), _SCATTER)
    if certainty == 0:
        return None
    basis = (_hats(across, _CAMBER_NODES)[:, :, None] * _legendre(along)[:, None]).flatten(1)
    cambers = (_fitted(basis, z, up.relu()) + _fitted(basis, z, (-up).relu())) / 2
    return Wing(certainty, middle, half_span, chords, mid_chords, cambers.view(_CAMBER_NODES, -1))


def _fading(value: Tensor, ends: tuple[float, float]) -> Tensor:
    return smooth_step((value - ends[1]) / (ends[0] - ends[1]))


def _tip(y: Tensor, covered: Tensor) -> Tensor:
    """The highest y. The largest of the points' would jump as points come and go.

    Weighted by exp(y / T), the distance from the tip has a gamma distribution wherever the chord grows as a power of
    that distance. Its mean is then its variance over T.
    """
    reach = _TIP_REACH * (12 * _mean_and_variance(y, covered)[1]).sqrt()
    mean, variance = _mean_and_variance(y, covered * ((y - y.max().detach()) / reach).exp())
    return mean + variance / reach


def _mean_and_variance(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    mean = weights @ values / weights.sum()
    return mean, weights @ (values - mean).square() / weights.sum()


def _hats(places: Tensor, count: int) -> Tensor:
    """(..., count): the weights of linear interpolation between nodes that are spread evenly from -1 to 1."""
    numbers = (places.clamp(-1, 1) + 1) * ((count - 1) / 2)
    return (1 - (numbers[..., None] - torch.arange(count, device=places.device)).abs()).relu()


def _overlaps(hats: Tensor) -> Tensor:
    """(count, count): the integral of each product of two hats, from -1 to 1."""
    count = hats.shape[-1]
    beside = hats.new_ones(count - 1).diag(1) + hats.new_ones(count - 1).diag(-1)
    return (beside + 2 * beside.sum(1).diag()) / (3 * (count - 1))


def _legendre(places: Tensor) -> Tensor:
    """(..., degree + 1), by Bonnet's recursion. torch's own has no derivative."""
    terms = [torch.ones_like(places), places.clamp(-1, 1)]
    for n in range(1, _CAMBER_DEGREE):
        terms.append(((2 * n + 1) * terms[1] * terms[n] - n * terms[n - 1]) / (n + 1))
    return torch.stack(terms, -1)


def _fitted(basis: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """(K,): the weighted least squares of values (N,) in a basis (N, K). Where no point lies, it stays finite."""
    weighted = basis.T * weights
    products = weighted @ basis
    ridge = (_RIDGE * products.diagonal().mean() + 1e-30) * basis.new_ones(len(products)).diag()
    return torch.linalg.solve(products + ridge, weighted @ values)
