"""A potential flow in 9 bytes a cell, where float32 takes 40.

Each channel of a cell is the number of one of the case's own levels. These span the channel's range, and are evenly
spaced in asinh(value / knee), so that a spike at a sharp edge does not coarsen the rest.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.cpu.unpacking import look_up_fields
from domino_pipe.runtime.buffers import empty
from domino_pipe.runtime.threads import parallel_ranges

# In the order of `CHANNELS`. The bits are dealt so that the channels' slopes, which are features, err about equally.
# No channel may span three bytes. Runs have learnt from this rounding, and resume on it.
BITS = (6, 6, 9, 8, 10, 8, 6, 6, 6, 7)
KNEES = (10.0, 10.0, 1.0, 0.3, 0.3, 0.3, 10.0, 1.0, 1.0, 1.0)
CELL_BYTES = sum(BITS) // 8
_FIRST_BITS = (0, *itertools.accumulate(BITS[:-1]))
_LINES_AT_ONCE = 1 << 11


class PackedFlow(NamedTuple):
    """The fields are named as the batch keys are."""

    packed_flow: np.ndarray  # uint8 (nx, ny, W): the nz cells of each line, padded to a multiple of 4 bytes
    flow_levels: np.ndarray  # float32 (L,): the levels of each channel in turn


def packed(flow: np.ndarray) -> PackedFlow:
    """Of a flow (nx, ny, nz, CHANNELS)."""
    nx, ny, nz, _ = flow.shape
    lines = np.zeros((nx, ny, -(-nz * CELL_BYTES // 4) * 4), np.uint8)
    cells, levels = cells_of(lines), []
    for values, first, bits, knee in zip(np.moveaxis(flow, -1, 0), _FIRST_BITS, BITS, KNEES, strict=True):
        warped = np.arcsinh(values / knee)
        marks, step = np.linspace(float(warped.min()), float(warped.max()), 1 << bits, retstep=True)
        codes = np.rint((warped - marks[0]) / (step or 1)).astype(np.uint16) << first % 8
        cells[..., first // 8] |= codes.astype(np.uint8)
        cells[..., (first + bits - 1) // 8] |= (codes >> 8).astype(np.uint8)
        levels.append(knee * np.sinh(marks))
    return PackedFlow(lines, np.concatenate(levels).astype(np.float32))


def cells_of(lines: Any) -> Any:
    """A view (..., nx, ny, nz, CELL_BYTES) of `packed_flow`, as a tensor or as an array."""
    nz = lines.shape[-1] // CELL_BYTES
    return lines[..., : nz * CELL_BYTES].reshape(*lines.shape[:-1], nz, CELL_BYTES)


def unpacked(lines: Tensor, levels: Tensor) -> Tensor:
    """The flows (B, nx, ny, nz, CHANNELS) of a batch's `packed_flow` and `flow_levels`, on their device."""
    if not lines.is_cpu or torch.compiler.is_compiling():
        return _unpacked_by_torch(lines, levels)
    flows = empty((*cells_of(lines).shape[:-1], len(BITS)))
    for own_lines, own_levels, flow in zip(lines.numpy(), levels.float().numpy(), flows, strict=True):
        _fill(flow.reshape(-1, *flow.shape[2:]), own_lines.reshape(-1, lines.shape[-1]), own_levels)
    return torch.from_numpy(flows).to(levels.dtype)


def _fill(values: np.ndarray, lines: np.ndarray, levels: np.ndarray) -> None:
    if len(levels) != sum(1 << bits for bits in BITS):  # the kernel checks no bounds
        raise ValueError(f"flow_levels: {levels.shape} is not the shape that a dataset gives it.")

    def work(start: int, stop: int) -> None:
        look_up_fields(frozen(lines[start:stop]), frozen(levels), BITS, values[start:stop])

    parallel_ranges(work, len(lines), _LINES_AT_ONCE)


def _unpacked_by_torch(lines: Tensor, levels: Tensor) -> Tensor:
    cells, channels = cells_of(lines), []
    for own_levels, first, bits in zip(levels.split([1 << own for own in BITS], 1), _FIRST_BITS, BITS, strict=True):
        pairs = cells[..., first // 8].add(cells[..., (first + bits - 1) // 8].long(), alpha=256)
        codes = (pairs >> first % 8) & ((1 << bits) - 1)
        channels.append(own_levels.gather(1, codes.flatten(1)).view(codes.shape))
    return torch.stack(channels, -1)
