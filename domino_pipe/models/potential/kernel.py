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
    soften,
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
    shortcut: np.ndarray  # the last block's `outer` times `last`, which is far smaller, if nothing lies between them
    norms_last: bool
    tokens: int
    outputs: int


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
    shortcut = final[:, :0].copy()
    if attentions and len(blocks) > 1:
        shortcut = packed((blocks[-1].outer.weight @ last.weight).detach().numpy())
    sizes = values.shape[-2] - 1, last.weight.shape[-1]
    return Stack(first, inner, outer, asking, keys, values, answer, final, shortcut, not attentions, *sizes)


def applied(stack: Stack, members: int, features: Tensor, terms: Tensor, conditions: Tensor) -> Tensor:
    """(members, 1, N, outputs), of features (1, N, F), their standardising terms (2, F), and conditions (1, 1, G)."""
    inputs = features[0].contiguous().numpy(), terms.numpy(), conditions[0, 0].contiguous().numpy()
    results = np.empty((members, features.shape[1], stack.outputs), np.float32)
    parallel_ranges(lambda start, stop: _tile(stack, *inputs, start, stop, results), features.shape[1], _TILE_ROWS)
    return torch.from_numpy(results)[:, None]


def _packed(layer: Any) -> np.ndarray:
    return packed(layer.weight.detach().numpy(), None if layer.bias is None else layer.bias.detach().numpy())


def _layers(layers: Sequence[Any]) -> np.ndarray:
    return np.stack([_packed(layer) for layer in layers], 1)


@kernel
def _tile(stack: Any, rows: Any, terms: Any, conditions: Any, start: int, stop: int, results: Any) -> None:
    blocks, channels = -(-(stop - start) // WIDE_LANES), rows.shape[1] + len(conditions)
    inputs = aligned(blocks * channels).reshape(blocks, channels, WIDE_LANES)
    for block in range(blocks):
        fill_block(rows, start + block * WIDE_LANES, inputs[block])
        soften(inputs[block], terms[0], terms[1])
        for place, condition in enumerate(conditions):
            inputs[block, rows.shape[1] + place] = condition
    width, depth = stack.last.shape[2] - 1, stack.inner.shape[1]
    room = max(width, stack.answer.shape[3], stack.tokens, stack.outputs) + OUTPUTS_AT_ONCE
    hidden, normed, inner, scores, outputs = aligned(room), aligned(room), aligned(room), aligned(room), aligned(room)
    has_shortcut = stack.shortcut.size > 0
    for member in range(len(results)):
        for block in range(blocks):
            linear(stack.embedding[member], inputs[block], hidden, False)
            for place in range(depth):
                layer_norm(hidden[:width], normed)
                linear(stack.inner[member, place], normed, inner, False)
                silu(inner[:width])
                if place < depth - 1 or not has_shortcut:
                    linear(stack.outer[member, place], inner, hidden, True)
                if place % 2 == 0 and place // 2 < stack.asking.shape[1]:
                    layer_norm(hidden[:width], normed)
                    linear(stack.asking[member, place // 2], normed, inner, False)
                    for head in range(stack.keys.shape[2]):
                        first = head * (stack.keys.shape[4] - 1)
                        linear(stack.keys[member, place // 2, head], inner[first:], scores, False)
                        softmax(scores[: stack.tokens])
                        linear(stack.values[member, place // 2, head], scores, normed[first:], False)
                    linear(stack.answer[member, place // 2], normed, hidden, True)
            if stack.norms_last:
                layer_norm(hidden[:width], hidden)
            linear(stack.last[member], hidden, outputs, False)
            if has_shortcut:
                linear(stack.shortcut[member], inner, outputs, True)
            first = start + block * WIDE_LANES
            for lane in range(min(WIDE_LANES, stop - first)):
                for channel in range(stack.outputs):
                    results[member, first + lane, channel] = outputs[channel, lane]
