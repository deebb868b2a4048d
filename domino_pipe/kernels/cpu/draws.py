"""Counter-based random draws: row i of a draw depends on the key and i alone. `sampling.cu` mirrors this file."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import below, bits, choose, floor, load_line, lowest_bit, prefetch, running_sums
from domino_pipe.runtime.threads import parallel_ranges

WEIGHT_BLOCK = 16  # one cache line of float32 weights shares one cumulative sum
_GOLDEN, _MIX_1, _MIX_2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LAG, _RING = 16, 128  # steps between a draw's stages, and room for the draws under way
_SCANNED = 6  # blocks; the guide seldom leaves more
_U = np.uint64


def permutation(n: int, start: int, stop: int, key: int) -> np.ndarray:
    """Entries `start` to `stop` of a keyed permutation of `range(n)`, in O(stop - start)."""
    rows = np.empty(stop - start, np.int64)
    parallel_ranges(lambda a, b: _permute(n, start + a, _U(key), rows[a:b]), len(rows), 1 << 16)
    return rows


def weight_range(weights: np.ndarray) -> float:
    """The largest weight, or NaN if any is negative or not a number."""
    tops = []

    def scan(start: int, stop: int) -> None:
        piece = weights[start:stop]
        tops.append(piece.max() if piece.min() >= 0 else np.nan)

    parallel_ranges(scan, len(weights), 1 << 18)
    return float(np.max(tops))


class Cumulative(NamedTuple):
    sums: np.ndarray  # (blocks,) int64: the running sum of the integer weights at the end of each block
    guide: np.ndarray  # int32: the block that holds each multiple of 2**shift, which spares most of a search
    shift: int


def cumulative_weights(weights: np.ndarray, scale: float) -> Cumulative:
    sums = np.empty(-(-len(weights) // WEIGHT_BLOCK), np.int64)
    parallel_ranges(lambda a, b: _block_sums(weights[a * WEIGHT_BLOCK :], scale, sums[a:b]), len(sums), 1 << 15)
    total = int(np.cumsum(sums, out=sums)[-1:].sum())
    shift = (4 * total // max(len(sums), 1)).bit_length() - 1 if total else 0
    return Cumulative(sums, _guide(sums, shift, (total >> shift) + 2), shift)


def distinct_draws(
    weights: np.ndarray, cumulative: Cumulative, scale: float, k: int, tries: int, key: int
) -> np.ndarray:
    """The first `k` distinct rows among `tries` weighted draws with replacement, or fewer if they run out."""
    return _distinct_draws(weights, *cumulative, scale, k, tries, _U(key))


def race(weights: np.ndarray, taken: np.ndarray, k: int, key: int) -> np.ndarray:
    """`taken`, then the other rows in the order of an exponential race, `k` in all."""
    times = np.empty(len(weights))
    parallel_ranges(lambda a, b: _race_times(weights, _U(key), times, a, b), len(times), 1 << 16)
    times[taken] = np.inf
    wanted = k - len(taken)
    finishers = np.flatnonzero(times <= np.partition(times, wanted - 1)[wanted - 1])
    return np.concatenate([taken, finishers[np.argsort(times[finishers], kind="stable")[:wanted]]])


@helper
def random_bits(key: Any, counter: int) -> Any:
    """SplitMix64."""
    x = key + (_U(counter) + _U(1)) * _GOLDEN
    x = (x ^ (x >> _U(30))) * _MIX_1
    x = (x ^ (x >> _U(27))) * _MIX_2
    return x ^ (x >> _U(31))


@helper
def _scramble(half: Any, key: Any, width: Any) -> Any:
    x = (half ^ key) * _MIX_1
    return ((x ^ (x >> _U(32))) * _MIX_2) >> (_U(64) - width)


@kernel
def _permute(n: int, first: int, key: Any, rows: np.ndarray) -> None:
    """A Feistel network on the next power of two, walked until it lands below n."""
    width = 6
    while width < 63 and (1 << width) < n:
        width += 1
    low_width, high_width = _U(width // 2), _U(width - width // 2)
    rounds = 8 if width <= 12 else 3  # narrow halves mix slowly
    keys = np.empty(2 * rounds, np.uint64)
    for i in range(2 * rounds):
        keys[i] = random_bits(key, i)
    # Walking all unfinished rows in turn keeps the multipliers busy and leaves no branch to mispredict.
    pending, count = np.arange(len(rows)), len(rows)
    for i in range(count):
        rows[i] = first + i
    while count:
        kept = 0
        for slot in range(count):
            i = pending[slot]
            high, low = _U(rows[i]) >> low_width, _U(rows[i]) & ((_U(1) << low_width) - _U(1))
            for turn in range(rounds):
                high ^= _scramble(low, keys[2 * turn], high_width)
                low ^= _scramble(high, keys[2 * turn + 1], low_width)
            rows[i], pending[kept] = np.int64((high << low_width) | low), i
            kept += rows[i] >= n
        count = kept


@helper
def _integer_weight(weight: Any, scale: float) -> int:
    return np.int64(np.float64(weight) * scale) + (weight > 0)


@kernel
def _block_sums(weights: np.ndarray, scale: float, sums: np.ndarray) -> None:
    for block in range(len(sums)):
        total = 0
        for i in range(_U(block * WEIGHT_BLOCK), _U(min((block + 1) * WEIGHT_BLOCK, len(weights)))):
            total += _integer_weight(weights[i], scale)
        sums[block] = total


@helper
def random_below(random: Any, limit: Any) -> Any:
    """The high word of random * limit: uniform below limit."""
    mask, half = _U(0xFFFFFFFF), _U(32)
    a, b, c, d = random >> half, random & mask, limit >> half, limit & mask
    middle = a * d + ((b * d) >> half)
    return np.int64(a * c + (middle >> half) + (((middle & mask) + b * c) >> half))


@kernel
def _guide(sums: np.ndarray, shift: int, size: int) -> np.ndarray:
    guide = np.zeros(size, np.int32)
    for block in range(len(sums) - 1):  # counts the blocks that end at or before each multiple
        guide[((sums[block] - 1) >> shift) + 1] += 1
    for place in range(1, size):
        guide[place] += guide[place - 1]
    return guide


@helper
def _block_at(sums: Any, block: int, length: int, target: int) -> int:
    """Which of the `length` blocks from `block` on holds `target`."""
    while length > _SCANNED:
        block += length // 2 * (sums[_U(block + length // 2 - 1)] <= target)
        length -= length // 2
    passed = 0
    for step in range(_SCANNED - 1):  # a fixed count leaves no branch to mispredict
        passed += sums[_U(min(block + step, len(sums) - 1))] <= target
    return block + passed


@helper
def _row_at(weights: Any, first: int, scale: float, target: int) -> int:
    """The row at which the running sum of the integer weights, from row `first` on, passes `target`."""
    if target < 2**52 and first + WEIGHT_BLOCK <= len(weights):  # float64 holds every sum up to the target exactly
        line = load_line(weights, first)
        sums = running_sums(choose(below(0.0, line), floor(line * scale) + 1.0, 0.0))
        return first + lowest_bit(bits(below(np.float64(target), sums)) | 1 << WEIGHT_BLOCK - 1)
    row = first
    while (target := target - _integer_weight(weights[row], scale)) >= 0 and row + 1 < len(weights):
        row += 1
    return row


@kernel
def _distinct_draws(
    weights: Any, sums: Any, guide: Any, shift: int, scale: float, k: int, tries: int, key: Any
) -> np.ndarray:
    slots = 4
    while slots < 4 * k:
        slots *= 2
    seen = np.zeros(slots, np.uint32)  # places in `rows`, from 1
    rows, count = np.empty(k, np.int64), 0
    targets, places = np.empty(_RING, np.int64), np.empty(_RING, np.int64)
    # Each draw passes five stages, _LAG steps apart. Each asks for the next one's memory, so that none waits for it.
    for step in range(tries + 4 * _LAG):
        if count == k:
            break
        i = _U(step) % _U(_RING)
        targets[i] = random_below(random_bits(key, step), _U(sums[-1]))
        prefetch(guide, targets[i] >> shift)
        if step >= _LAG:
            i = _U(step - _LAG) % _U(_RING)
            places[i] = guide[_U(targets[i] >> shift)]
            prefetch(sums, places[i] - 1)
            prefetch(sums, places[i] + _SCANNED - 2)
        if step >= 2 * _LAG:
            i = _U(step - 2 * _LAG) % _U(_RING)
            block = _block_at(sums, places[i], guide[_U((targets[i] >> shift) + 1)] - places[i] + 1, targets[i])
            targets[i] -= sums[_U(block - 1)] if block else 0
            places[i] = block * WEIGHT_BLOCK
            prefetch(weights, places[i])
            prefetch(weights, places[i] + WEIGHT_BLOCK - 1)
        if step >= 3 * _LAG:
            i = _U(step - 3 * _LAG) % _U(_RING)
            places[i] = _row_at(weights, places[i], scale, targets[i])
        if step >= 4 * _LAG:
            row = places[_U(step - 4 * _LAG) % _U(_RING)]
            slot = (_U(row) * _GOLDEN) >> _U(32) & _U(slots - 1)
            while seen[slot] and rows[seen[slot] - 1] != row:
                slot = (slot + _U(1)) & _U(slots - 1)
            if not seen[slot]:
                rows[count], seen[slot] = row, count + 1
                count += 1
    return rows[:count]


@helper
def _logarithm(value: float) -> float:
    """log within 1e-11 by plain arithmetic, since libm and CUDA round theirs differently."""
    pattern = np.float64(value).view(np.int64)
    exponent = (pattern - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(pattern - (exponent << 52)).view(np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    s = z * z
    series = 1.0 + s * (1.0 / 3 + s * (1.0 / 5 + s * (1.0 / 7 + s * (1.0 / 9 + s * (1.0 / 11 + s * (1.0 / 13))))))
    return exponent * 0.6931471805599453 + 2.0 * z * series


@kernel
def _race_times(weights: Any, key: Any, times: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        uniform = (np.float64(random_bits(key, i) >> _U(12)) + 0.5) * 2.0**-52
        weight = np.float64(weights[i])
        times[i] = _logarithm(-_logarithm(uniform)) - _logarithm(weight) if weight > 0 else 1e4 + uniform
