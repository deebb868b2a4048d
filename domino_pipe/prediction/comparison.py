"""How a variant differs from a baseline: in its coefficients, in its geometry, and in where its drag arises."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.blurring import Blur
from domino_pipe.geometry.repair import longest_side
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.uncertainty.intervals import COVERAGE, Interval
from domino_pipe.kernels.search import signed_distance

TOO_CLOSE, SAME_SHAPE, BACKWARDS = "too close to call", "same shape", "faces backwards"
_COMPARED = ("cd", "cl")
_BLUR, _STATIONS = 0.015, 160  # of the body's longest side; along it
_NO_MOVE = 1e-5  # of the longest side
_ROUNDING = 1e-3  # by which the way that one shape is cut into triangles may move a coefficient


class Predicted(NamedTuple):
    shape: Shape
    forces: Forces

    def drags(self) -> np.ndarray:
        """(P,): what each of its points adds to Cd."""
        assert self.shape.reference is not None
        return self.shape.reference.terms("cd", *self.forces.points.arrays(), self.forces.stresses)

    def drag_density(self, points: np.ndarray) -> np.ndarray:
        """(N,): Cd for each unit of area, around points on the surface."""
        geometry, own = self.shape.case.info.geometry, self.forces.points
        blur = Blur(np.array(geometry["bounds"]), _BLUR * longest_side(geometry))
        amounts = np.column_stack([self.drags(), own.areas.numpy()])
        drags, areas = blur.at(blur.field(own.centers.numpy(), amounts), points).T
        return drags / np.maximum(areas, 1e-30)


def change_interval(base: Forces, variant: Forces, name: str) -> Interval | None:
    """The errors on two similar shapes partly cancel, and the members' own errors show by how much.

    With the half widths h of the two intervals, and the members' values a and b on the two shapes, the half width is
    sqrt(h_a^2 + h_b^2) * min(sqrt(var(b - a) / (var a + var b)), 1), and at least the effect of a triangulation.
    """
    bounds = [forces.intervals[f"{name}_interval"] for forces in (base, variant)]
    first, second = (np.array([own[name] for own in forces.by_member()]) for forces in (base, variant))
    if bounds[0] is None or bounds[1] is None:
        return None
    apart = first.var() + second.var()  # the variance of the difference, if nothing cancelled
    uncancelled = min(math.sqrt((second - first).var() / apart), 1) if apart > 0 else 1
    margin = math.hypot(bounds[0][1] - bounds[0][0], bounds[1][1] - bounds[1][0]) / 2 * uncancelled
    change, margin = variant.values[name] - base.values[name], math.hypot(margin, _ROUNDING)
    return change - margin, change + margin


def changes(base: Predicted, variant: Predicted) -> dict[str, Any]:
    """A row of `changes.csv`."""
    before, after, row = base.forces.values, variant.forces.values, dict[str, Any]()
    largest_move, chances = max(_farthest(base, variant), _farthest(variant, base)), {}
    is_same = largest_move < _NO_MOVE * longest_side(base.shape.case.info.geometry)
    is_backwards = variant.shape.ood.is_backwards and not base.shape.ood.is_backwards
    for name in _COMPARED:
        low, high = change_interval(base.forces, variant.forces, name) or (None, None)
        row |= {f"delta_{name}": after[name] - before[name], f"delta_{name}_low": low, f"delta_{name}_high": high}
        row[f"{name}_verdict"] = SAME_SHAPE if is_same else BACKWARDS if is_backwards else _verdict(low, high)
        chances[f"{name}_chance_lower"] = None if is_same or is_backwards else _chance_of_less(low, high)
    row |= {f"delta_{name}": after[name] - before[name] for name in ("drag", "lift")}
    row |= {name: after[name] for name in _COMPARED} | {f"base_{name}": before[name] for name in _COMPARED}
    row["largest_move"] = largest_move
    row["warnings"] = " ".join(variant.shape.case.info.warnings)
    row["similar"] = " ".join(name for name, _ in variant.shape.ood.similar)
    row |= {"reference_area": after["reference_area"], "force_units": variant.shape.force_units}
    return row | chances | {"notes": " ".join(variant.shape.conditions.notes() + variant.shape.unit_notes())}


def local_changes(base: Predicted, variant: Predicted, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At points (N, 3) on the variant: how far outside the baseline each lies, and the change of Cd for each area."""
    moves, nearest = signed_distance(*base.shape.case.triangles(), points)
    return moves, variant.drag_density(points) - base.drag_density(nearest)


def running_change(base: Predicted, variant: Predicted, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stations along the flow, and the change of Cd that has arisen up to each. The last is the whole change."""
    places = [own.forces.points.centers.numpy() @ direction for own in (base, variant)]
    edges = np.histogram_bin_edges(np.concatenate(places), _STATIONS)
    before, after = (
        np.histogram(along, edges, weights=own.drags().astype(float))[0]
        for along, own in zip(places, (base, variant), strict=True)
    )
    return edges, np.cumsum([0, *(after - before)])


def _verdict(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "no interval"
    return "lower" if high < 0 else "higher" if low > 0 else TOO_CLOSE


def _chance_of_less(low: float | None, high: float | None) -> float | None:
    """That the change is negative, if its error is normal and the interval has its level."""
    if low is None or high is None:
        return None
    return NormalDist((low + high) / 2, (high - low) / 2 / NormalDist().inv_cdf((1 + COVERAGE) / 2)).cdf(0)


def _farthest(first: Predicted, second: Predicted) -> float:
    """How far the first's surface gets from the second's."""
    points = np.concatenate([first.shape.case.mesh()[0], first.forces.points.centers.numpy()])
    return float(np.abs(signed_distance(*second.shape.case.triangles(), points)[0]).max())
