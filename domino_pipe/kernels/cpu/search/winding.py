"""Whether a point is inside a mesh, by its generalised winding number. `distance.cu` mirrors this file.

The winding number is the sum of the triangles' solid angles, over 4 pi. With corners a, b and c relative to the point,
tan(angle / 2) = a . (b x c) / (|a| |b| |c| + (a . b) |c| + (b . c) |a| + (c . a) |b|).
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper
from domino_pipe.kernels.cpu.search.mesh_tree import DIPOLE_ROWS, LEAF_ROWS
from domino_pipe.kernels.cpu.simd import (
    LANES,
    at_most,
    below,
    bits,
    choose,
    greater,
    lane,
    lesser,
    load,
    lowest_bit,
    magnitude,
    root,
    splat,
)
from domino_pipe.kernels.cpu.triples import Triple, cross, dot, load_triple, minus

# A patch counts as a dipole beyond sqrt(opening) radii. An answer within `margin` of one half is worked out again
# with 6 times the opening. The error falls in step with the opening, and `margin` is twice the largest one measured.
_FIRST_OPENING, _FIRST_MARGIN, _ROUNDS = 4.0, 0.15, 3


@helper
def _arctangent(y: Any, x: Any) -> Any:
    """atan2 within 1e-5, in arithmetic that gives the same bits on a GPU."""
    ay, ax = magnitude(y), magnitude(x)
    ratio = lesser(ax, ay) / greater(greater(ax, ay), 1e-37)
    square = ratio * ratio
    angle = ratio * (0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351))))
    angle = choose(below(ax, ay), 1.5707964 - angle, angle)
    angle = choose(below(x, 0.0), 3.1415927 - angle, angle)
    return choose(below(y, 0.0), 0.0 - angle, angle)


@helper
def _solid_angles(leaves: Any, leaf: int, point: Triple) -> Any:
    at = leaf * LEAF_ROWS * LANES
    first, second, third = load_triple(leaves, at), load_triple(leaves, at + 24), load_triple(leaves, at + 48)
    a, b, c = minus(first, point), minus(second, point), minus(third, point)
    la, lb, lc = root(dot(a, a)), root(dot(b, b)), root(dot(c, c))
    volume = dot(a, cross(minus(second, first), minus(third, first)))
    angle = _arctangent(volume, la * lb * lc + dot(a, b) * lc + dot(b, c) * la + dot(c, a) * lb)
    return choose(below(0.0, magnitude(volume)), angle + angle, 0.0)


@helper
def winding_number(children: Any, dipoles: Any, leaves: Any, point: Triple, opening: float, stack: Any) -> float:
    total = splat(0.0)
    stack[0], waiting = 0, 1
    while waiting:
        waiting -= 1
        node = stack[waiting]
        if node >= len(children):
            total = total + _solid_angles(leaves, node - len(children), point)
            continue
        at = node * DIPOLE_ROWS * LANES
        offset = minus(load_triple(dipoles, at), point)
        squared = dot(offset, offset)
        limit = load(dipoles, at + 48) * opening
        far = at_most(limit, squared)
        total = total + choose(
            far, dot(offset, load_triple(dipoles, at + 24)) / greater(squared * root(squared), 1e-37), 0.0
        )
        near = bits(far) ^ 0xFF
        while near:
            stack[waiting] = children[node] + lowest_bit(near)
            waiting += 1
            near &= near - 1
    angle = 0.0
    for slot in range(LANES):
        angle += np.float64(lane(total, slot))
    return angle / (4 * np.pi)


@helper
def is_inside(children: Any, dipoles: Any, leaves: Any, point: Triple, stack: Any) -> bool:
    opening, margin, winding = _FIRST_OPENING, _FIRST_MARGIN, 0.0
    for _ in range(_ROUNDS):
        winding = winding_number(children, dipoles, leaves, point, opening, stack)
        if abs(winding - 0.5) > margin:
            break
        opening, margin = opening * 6, margin / 6
    return winding > 0.5
