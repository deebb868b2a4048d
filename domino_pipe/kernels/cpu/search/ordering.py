"""Spatial orders: the median splits behind both trees, and the Morton order that keeps queries coherent."""

import functools
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import LANES
from domino_pipe.runtime.threads import parallel_ranges

STACK_SIZE = 96  # seven waiting siblings on each of at most eleven levels
_SPLIT_GRAIN = 1 << 16
_MORTON_BITS = 7


def tree_order(points: np.ndarray) -> np.ndarray:
    """Row numbers (N,) in which every aligned run of 8, 64, 512... points (N, 3) is compact in space."""
    items = np.empty((len(points), 4), np.float32)
    items[:, :3] = points
    items.view(np.int32)[:, 3] = np.arange(len(points))
    size = 1 << (len(points) - 1).bit_length()
    while size > _SPLIT_GRAIN:
        parallel_ranges(functools.partial(_split, items, size, size), len(items), size)
        size //= 2
    parallel_ranges(functools.partial(_split, items, size, 2 * LANES), len(items), size)
    return np.ascontiguousarray(items.view(np.int32)[:, 3])


def level_sizes(item_count: int) -> list[int]:
    """Nodes on each level of an 8-wide tree, from the root to the leaves, which hold 8 items each."""
    sizes = [-(-item_count // LANES)]
    while len(sizes) == 1 or sizes[0] > 1:
        sizes.insert(0, -(-sizes[0] // LANES))
    return sizes


def first_children(sizes: list[int]) -> np.ndarray:
    """(nodes,) the number of each inner node's first child. Leaves are numbered after the inner nodes."""
    starts = np.cumsum(sizes)
    return np.concatenate([starts[i] + LANES * np.arange(size) for i, size in enumerate(sizes[:-1])]).astype(np.int32)


@kernel
def _split(items: np.ndarray, size: int, smallest: int, start: int, stop: int) -> None:
    """Halves each aligned run along its longest axis, for run lengths from `size` down to `smallest`."""
    words = items.view(np.int64)
    while size >= smallest:
        for low in range(start, stop, size):
            high = min(low + size, stop)
            if high - low > size // 2:
                _select(items, words, low, high, low + size // 2, _longest_axis(items, low, high))
        size //= 2


@helper
def _longest_axis(items: Any, low: int, high: int) -> int:
    x0 = x1 = items[low, 0]
    y0 = y1 = items[low, 1]
    z0 = z1 = items[low, 2]
    for i in range(low, high, max((high - low) >> 6, 1)):
        x, y, z = items[i, 0], items[i, 1], items[i, 2]
        x0, y0, z0 = x if x < x0 else x0, y if y < y0 else y0, z if z < z0 else z0
        x1, y1, z1 = x if x > x1 else x1, y if y > y1 else y1, z if z > z1 else z1
    if x1 - x0 >= y1 - y0 and x1 - x0 >= z1 - z0:
        return 0
    return 1 if y1 - y0 >= z1 - z0 else 2


@helper
def _partition(items: Any, words: Any, low: int, high: int, axis: int, pivot: Any, or_equal: bool) -> Any:
    """Moves items below `pivot`, or equal to it too, to the front, with no branch to mispredict."""
    front, column = np.uint64(low), np.uint64(axis)
    for i in range(np.uint64(low), np.uint64(high)):
        smaller = items[i, column] <= pivot if or_equal else items[i, column] < pivot
        first, second = words[i, 0], words[i, 1]
        words[i, 0], words[i, 1] = words[front, 0], words[front, 1]
        words[front, 0], words[front, 1] = first, second
        front += np.uint64(smaller)
    return np.int64(front)


@helper
def _select(items: Any, words: Any, low: int, high: int, middle: int, axis: int) -> None:
    state = 12345
    while low < middle < high:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        a, b = items[low + ((state * (high - low)) >> 31), axis], items[middle, axis]
        c = items[high - 1 - ((state * (high - low)) >> 32), axis]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(items, words, low, high, axis, pivot, False)
        if cut == low:  # the pivot is the minimum, so gather its equals instead
            low = _partition(items, words, low, high, axis, pivot, True)
        elif cut <= middle:
            low = cut
        else:
            high = cut


@kernel
def morton_order(points: np.ndarray) -> np.ndarray:
    """Row numbers (N,) that visit points (N, 3) along a space-filling curve."""
    count = len(points)
    depth = 1
    while depth < _MORTON_BITS and 8**depth < count:
        depth += 1
    spread = np.zeros(1 << depth, np.int32)
    for cell in range(1 << depth):
        for bit in range(depth):
            spread[cell] |= ((cell >> bit) & 1) << (3 * bit)
    codes = np.zeros(count, np.int32)
    for axis in range(3):
        low = high = points[0, axis]
        for i in range(0, count, max(count >> 10, 1) | 1):  # a kernel with an array's `min` imports SciPy as it loads
            low, high = min(low, points[i, axis]), max(high, points[i, axis])
        scale, top = (1 << depth) / max(high - low, 1e-30), (1 << depth) - 1
        for i in range(count):
            codes[i] |= spread[int(min(max((points[i, axis] - low) * scale, 0.0), top))] << axis
    starts = np.zeros(8**depth + 1, np.int32)
    for i in range(count):
        starts[codes[i] + 1] += 1
    for code in range(8**depth):
        starts[code + 1] += starts[code]
    order = np.empty(count, np.int32)
    for i in range(count):
        order[starts[codes[i]]] = i
        starts[codes[i]] += 1
    return order
