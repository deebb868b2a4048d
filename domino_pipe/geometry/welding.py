"""Finds equal points, so that neighbouring polygons share them."""

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel


def weld(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of float32 points (P, 3) in order of appearance, and each point's row (P,) among them."""
    numbers, firsts = number_rows((points + np.float32(0)).view(np.int32))  # adding zero turns -0.0 into 0.0
    return points[firsts], numbers


@kernel
def number_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For int32 rows (N, 3): each one's number among the distinct rows, and where those first stand."""
    width = 2
    while (1 << width) < 1.5 * len(rows):
        width += 1
    table = np.full(1 << width, -1, np.int32)
    numbers, firsts, count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    for i in range(len(rows)):
        a, b, c = rows[i, 0], rows[i, 1], rows[i, 2]
        mixed = (a * 0x2545F4914F6CDD1D + b) * 0x5851F42D4C957F2D + c
        slot = (((mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D) >> (64 - width)) & (len(table) - 1)
        while table[slot] >= 0 and not (
            rows[table[slot], 0] == a and rows[table[slot], 1] == b and rows[table[slot], 2] == c
        ):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], numbers[i], firsts[count] = i, count, i
            count += 1
        else:
            numbers[i] = numbers[table[slot]]
    return numbers, firsts[:count]
