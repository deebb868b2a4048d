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
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile


def random_key(*parts: int | str) -> int:
    """64 bits from all the parts together, so that (seed 1, epoch 0) and (seed 0, epoch 1) differ."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


class WeightTable:
    """The O(n) part of a weighted draw, to keep and pass as `weights`. The weights must not change afterwards."""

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
    """min(n, k) distinct rows of `range(n)`, in random order, as int64.

    With `weights` (n,), each next row is drawn in proportion to its weight among those left, and rows of weight 0
    come last. The result is of the weights' kind and on their device. Without weights it is a NumPy array, or a
    CuPy array if `device` is a GPU.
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
    """(rows, indices): the rows of `array` in random order, with `rows == array[indices]`. None gives (None, None)."""
    if array is None:
        return None, None
    home = Home.of(array)
    with home.selected():
        indices = home.give(_draws(home).permutation(len(array), 0, len(array), random_key(_checked_seed(seed))))
        if home.tensor:
            return array[indices], indices
        return np.asarray(array)[indices] if home.gpu is None else take_rows(array, indices), indices


def _draws(home: Home) -> Any:
    return cpu_draws if home.gpu is None else cuda_draws


def _checked_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral):
        raise ConfigError(f"seed: {seed!r} is not a whole number. Give an integer.")
    return int(seed)
