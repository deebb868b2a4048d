"""Arithmetic on (x, y, z) tuples, whose members are numbers or SIMD vectors."""

from typing import Any

from domino_pipe.kernels.cpu.jit import helper
from domino_pipe.kernels.cpu.simd import LANES, load, load_doubles

Triple = tuple[Any, Any, Any]


@helper
def row(array: Any, index: int) -> Triple:
    return array[index, 0], array[index, 1], array[index, 2]


@helper
def load_triple(array: Any, offset: int) -> Triple:
    return load(array, offset), load(array, offset + LANES), load(array, offset + 2 * LANES)


@helper
def load_double_triple(array: Any, offset: int) -> Triple:
    return load_doubles(array, offset), load_doubles(array, offset + LANES), load_doubles(array, offset + 2 * LANES)


@helper
def plus(a: Triple, b: Triple) -> Triple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def times(a: Triple, factor: Any) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@helper
def dot(a: Triple, b: Triple) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
