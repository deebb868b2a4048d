"""The step that both nearest-first tree searches share."""

from typing import Any

from domino_pipe.kernels.cpu.jit import helper
from domino_pipe.kernels.cpu.simd import at_most, bits, lane, least, lowest_bit

# Boxes are tested in float32 against a float64 best, so the bound is widened by more than their rounding.
BOUND_SLACK = 1.00001
NO_BOUND = 1e35


@helper
def push_nearest_last(gaps: Any, bound: Any, first_child: int, stack: Any, stack_gaps: Any, waiting: int) -> int:
    """Stacks the children whose squared gap is within `bound`, with the nearest on top. Returns the new height."""
    hits = bits(at_most(gaps, bound))
    if hits == 0:
        return waiting
    smallest = least(gaps)
    nearest = lowest_bit(bits(at_most(gaps, smallest)))
    hits ^= 1 << nearest
    while hits:
        slot = lowest_bit(hits)
        stack[waiting], stack_gaps[waiting] = first_child + slot, lane(gaps, slot)
        waiting += 1
        hits &= hits - 1
    stack[waiting], stack_gaps[waiting] = first_child + nearest, smallest
    return waiting + 1
