"""Draws distinct rows. A seed gives the same rows on every back end."""

import hashlib
import math
import numbers
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.kernels.arrays import Home
from domino_pipe.kernels.checks import checked_count
from domino_pipe.kernels.cpu import draws as cpu_draws
from domino_pipe.kernels.cuda import draws as cuda_draws
from domino_pipe.kernels.cuda.gather import take_rows
from domino_pipe.runtime.forks import torch_safe_after_fork
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile


def random_key(*parts: int | str) -> int:
    """64 bits from all the parts together, so that (seed 1, epoch 0) and (seed 0, epoch 1) differ."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


class WeightTable:
    """The O(n) work of a weighted draw, to keep and pass to `sample_indices` as `weights`.

    Args:
        weights: One number (n,) for each row, on any device. They must not change afterwards.
        home: Internal; leave it out.

    Raises:
        DataError: The weights are not (n,), some are negative or not finite, or all are zero.
    """

    def __init__(self, weights: Any, home: Home | None = None) -> None:
        self.home = home or Home.of(weights)
        with self.home.selected():
            weights = self.home.bring(weights)
            if weights.ndim != 1 or weights.dtype.kind not in "fiub":
                raise DataError(
                    f"weights: {weights.dtype} of shape {weights.shape} does not fit. Give one number per row."
                )
            narrow = self.home.gpu is None and weights.dtype == np.float32
            self.weights = self.home.xp.ascontiguousarray(weights, np.float32 if narrow else np.float64)
            top = _draws(self.home).weight_range(self.weights) if len(weights) else 1.0
            if not 1e-280 < top < math.inf:
                raise DataError(
                    "weights: some are negative, NaN or infinite, or all are zero. Give finite weights of 0 or more."
                )
            # Integer sums are exact and the same everywhere. A power of two makes the scaling exact too.
            self.scale = math.ldexp(1.0, 62 - len(weights).bit_length() - math.frexp(top)[1])
            self.cumulative = _draws(self.home).cumulative_weights(self.weights, self.scale)

    def draw(self, k: int, seed: int) -> Any:
        """Rejects repeats while they are rare; a race among the rows that are left gives the rest, by the same law."""
        draws = _draws(self.home)
        tries = 2 * k + 64 if 0 < 4 * k <= len(self.weights) else 0
        rows = draws.distinct_draws(self.weights, self.cumulative, self.scale, k, tries, random_key(seed, "draw"))
        return rows if len(rows) == k else draws.race(self.weights, rows, k, random_key(seed, "race"))


@profile
def sample_indices(n: int, k: int, seed: int = 0, weights: Any = None, device: Any = "cpu") -> Any:
    """Draws distinct rows of `range(n)`, in random order.

    Args:
        n: How many rows there are.
        k: How many to draw. Above n, it is taken as n.
        seed: The same seed gives the same rows on every device.
        weights: Numbers (n,), or a `WeightTable` of them. Each next row is drawn in proportion to its weight among
            those left, and rows of weight 0 come last. None draws uniformly.
        device: A GPU to draw on, as `resolve_device` names it. Weights that are on a GPU already, and a `WeightTable`,
            stay where they are.

    Returns:
        The int64 rows (k,): a tensor if the weights are one, else a NumPy array, or a CuPy array from a GPU.

    Raises:
        ConfigError: `n`, `k` or `seed` is no whole number, the rows would not fit in memory, or the GPU or CuPy is
            missing.
        DataError: The weights are not (n,), some are negative or not finite, or all are zero.
    """
    n = checked_count(n, "n")
    k, seed = min(checked_count(k, "k"), n), _checked_seed(seed)
    home = weights.home if isinstance(weights, WeightTable) else Home.of(weights)
    if not (isinstance(device, str) and device == "cpu"):
        from domino_pipe.runtime.devices import resolve_device

        index = resolve_device(device).index
        home = home._replace(gpu=index if home.gpu is None else home.gpu)
    if home.gpu is None:
        require_memory(8 * k, f"k: a sample of {k:,} rows", "Ask for fewer.", ConfigError)
    with home.selected():
        if weights is None:
            return _draws(home).permutation(n, 0, k, random_key(seed))
        table = weights if isinstance(weights, WeightTable) else WeightTable(weights, home)
        if len(table.weights) != n:
            raise DataError(f"weights: there are {len(table.weights)} for {n} rows. Give one weight per row.")
        return table.home.give(table.draw(k, seed))


@profile
def shuffle(array: Any, seed: int = 0) -> tuple[Any, Any]:
    """Puts an array's rows in random order.

    Args:
        array: Rows (N, ...), or None. Only the first axis is shuffled.
        seed: The same seed gives the same order on every device.

    Returns:
        `array[indices]` and the int64 indices (N,), of the array's kind and on its device; or (None, None) for None.

    Raises:
        ConfigError: `seed` is no whole number, or the array is on a GPU and CuPy is missing.
    """
    if array is None:
        return None, None
    home = Home.of(array)
    with home.selected():
        key = random_key(_checked_seed(seed))
        indices = home.give(_draws(home).permutation(len(array), 0, len(array), key))
        if home.tensor:
            with torch_safe_after_fork():
                return array[indices], indices
        return np.asarray(array)[indices] if home.gpu is None else take_rows(array, indices), indices


def _draws(home: Home) -> Any:
    return cpu_draws if home.gpu is None else cuda_draws


def _checked_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral):
        raise ConfigError(f"seed: {seed!r} is not a whole number. Give an integer.")
    return int(seed)
