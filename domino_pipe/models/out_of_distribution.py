"""The records of the out-of-distribution score: a shape's own, and what a checkpoint keeps of the training shapes."""

from typing import NamedTuple, TypedDict

from torch import Tensor


class OodScore(NamedTuple):
    strangeness: float  # above 1, the shape is farther from the training shapes than they are from each other
    similar: list[tuple[str, float]]  # the nearest training cases and their distances; empty if there is no score
    is_backwards: bool = False


NO_SCORE = OodScore(0.0, [])


class TrainingShapes(TypedDict):
    """A checkpoint's `familiarity`. It has N cases, G distinct geometries, and E examples of D features each."""

    names: list[str]  # (N,)
    outlines: Tensor  # (N, O) float16: each case's volume fraction on a coarse grid
    distinct: Tensor  # (G,) the rows of the cases that stand for the geometries
    geometries: list[str]  # (G,) their digests
    middle: Tensor  # (D,) the mean of the local features
    scale: Tensor  # (D,) the inverse of their standard deviation
    examples: Tensor  # (E, D) the standardised features of points on the training shapes
    owners: Tensor  # (E,) the geometry that each example lies on
    far: float  # the distance from the nearest example at which a point's novelty is 1
    surface_limit: float  # the root mean square of the novelty at which a shape's strangeness is 1
    outline_limit: float  # the same for the residual of its outline
