"""The layers that `potential` applies to each point, as one kernel: for a CPU, when nothing is differentiated."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.cpu.layers import (
    OUTPUTS_AT_ONCE,
    aligned,
    fill_block,
    layer_norm,
    linear,
    packed,
    silu,
    softmax,
)
from domino_pipe.kernels.cpu.simd import WIDE_LANES
from domino_pipe.runtime.threads import parallel_ranges

_TILE_ROWS = 512  # for which one member's weights stay in the cache


class Stack(NamedTuple):
    """Packed matrices, by member and then by layer. Attention follows every other block, while there is any."""

    embedding: np.ndarray
    inner: np.ndarray
    outer: np.ndarray
    asking: np.ndarray
    keys: np.ndarray  # then by head
    values: np.ndarray
    answer: np.ndarray
    last: np.ndarray
    norms_last: bool
    outputs: int


def fits(*sizes: int) -> bool:
    return all(size % OUTPUTS_AT_ONCE == 0 for size in sizes)


def stack_of(
    embedding: Any, blocks: Sequence[Any], attentions: Sequence[Any], tokens: list[Tensor], last: Any
) -> Stack:
    """`tokens` has each attention's keys and values (M, 1, T, 2A). With no attention, the last layer follows a norm."""
    inner, outer = (_layers([getattr(block, name) for block in blocks]) for name in ("inner", "outer"))
    asking = answer = inner[:, :0].copy()
    keys = values = asking[:, :, None].copy()
    if attentions:
        asking, answer = (_layers([getattr(own, name) for own in attentions]) for name in ("asking", "answer"))
        offered = torch.cat(tokens, 1).unflatten(-1, (2, attentions[0].heads, -1)).numpy()  # (M, L, T, 2, H, D)
        keys = packed(offered[:, :, :, 0].transpose(0, 1, 3, 4, 2) * offered.shape[-1] ** -0.5)
        values = packed(offered[:, :, :, 1].swapaxes(2, 3))
    first, final = _packed(embedding), _packed(last)
    return Stack(first, inner, outer, asking, keys, values, answer, final, not attentions, last.weight.shape[-1])


def applied(stack: Stack, members: int, inputs: Tensor) -> Tensor:
    """(members, 1, N, outputs), of the embedding's inputs (1, N, channels)."""
    rows = inputs[0].contiguous().numpy()
    results = np.empty((members, len(rows), stack.outputs), np.float32)
    parallel_ranges(lambda start, stop: _tile(stack, rows, start, stop, results), len(rows), _TILE_ROWS)
    return torch.from_numpy(results)[:, None]


def _packed(layer: Any) -> np.ndarray:
    return packed(layer.weight.detach().numpy(), None if layer.bias is None else layer.bias.detach().numpy())


def _layers(layers: Sequence[Any]) -> np.ndarray:
    return np.stack([_packed(layer) for layer in layers], 1)


@kernel
def _tile(stack: Any, rows: Any, start: int, stop: int, results: Any) -> None:
    blocks, channels = -(-(stop - start) // WIDE_LANES), rows.shape[1]
    inputs = aligned(blocks * channels).reshape(blocks, channels, WIDE_LANES)
    for block in range(blocks):
        fill_block(rows, start + block * WIDE_LANES, inputs[block])
    width, narrow = stack.inner.shape[2] * OUTPUTS_AT_ONCE, stack.asking.shape[2] * OUTPUTS_AT_ONCE
    tokens = stack.keys.shape[3] * OUTPUTS_AT_ONCE
    hidden, normed, inner = aligned(width), aligned(max(width, narrow)), aligned(max(width, narrow))
    scores, outputs = aligned(tokens), aligned(stack.last.shape[1] * OUTPUTS_AT_ONCE)
    for member in range(len(results)):
        for block in range(blocks):
            linear(stack.embedding[member], inputs[block], hidden, False)
            for place in range(stack.inner.shape[1]):
                layer_norm(hidden, normed)
                linear(stack.inner[member, place], normed, inner, False)
                silu(inner[:width])
                linear(stack.outer[member, place], inner, hidden, True)
                if place % 2 == 0 and place // 2 < stack.asking.shape[1]:
                    layer_norm(hidden, normed)
                    linear(stack.asking[member, place // 2], normed, inner, False)
                    for head in range(stack.keys.shape[2]):
                        first = head * (stack.keys.shape[4] - 1)
                        linear(stack.keys[member, place // 2, head], inner[first:], scores, False)
                        softmax(scores)
                        linear(stack.values[member, place // 2, head], scores, normed[first:], False)
                    linear(stack.answer[member, place // 2], normed, hidden, True)
            if stack.norms_last:
                layer_norm(hidden, hidden)
            linear(stack.last[member], hidden, outputs, False)
            first = start + block * WIDE_LANES
            for lane in range(min(WIDE_LANES, stop - first)):
                for channel in range(stack.outputs):
                    results[member, first + lane, channel] = outputs[channel, lane]
