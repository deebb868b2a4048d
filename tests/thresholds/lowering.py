"""Lowers the sizes at which the package splits its work, so that a small case lies just above them."""

import contextlib
import functools
import importlib
import random
import sys
import time
from pathlib import Path

import pytest
import torch

import domino_pipe as dp
from domino_pipe.runtime import threads
from domino_pipe.runtime.threads import parallel_ranges

_PACKAGE = Path(dp.__file__).parent
_CHUNK_ROWS = 8  # a piece must hold whole chunks, and those of an array of one column are eight times as long
_SIZES = {  # that may have any value. Each counts rows, or if its name says so, bytes.
    "data.cache.surface_table": ["_PIECE_ROWS"],
    "data.cache.volume_table": ["_SCAN_ROWS"],
    "data.sampling.sampler": ["_ROWS_READ_AT_ONCE"],
    "data.sampling.tasks": ["_SCRATCH_FLOATS"],
    "evaluation.cases": ["_CELLS_MATCHED_AT_ONCE"],
    "inference.evaluator": ["_MOST_ROWS_KEPT", "_ROWS_READ_AT_ONCE"],
    "inference.shape_model": ["_BLOCK_ROWS"],
    "ingest.formats.physicsnemo.safe_npy": ["_SKIP_BYTES"],
    "ingest.formats.vtk.xml": ["_CELLS_AT_ONCE"],
    "ingest.formats.vtk.xml_arrays": ["_STEP_BYTES"],
    "models.potential.descriptors": ["_ROWS_READ_AT_ONCE"],
    "models.potential.out_of_distribution": ["_ROWS_IN_CACHE"],
    "potential_flow.splines": ["_PLACES_AT_ONCE"],
    "runtime.buffers": ["_POOLED_FROM"],
    "store.remote.file": ["_BLOCK_BYTES"],
    "store.shards": ["_VERIFIED_BYTES"],
}
_COUNTS = {"store.remote.file": ["_BLOCKS_A_REQUEST", "_MOST_PREFETCHED"], "store.local": ["_BUFFERS_PER_CALL"]}
_OWN_GRAINS = ("runtime.threads", "store.shuffling", "kernels.cpu.search.ordering")  # whose work needs its own grain


def _module(name):
    return importlib.import_module(f"domino_pipe.{name}")


_SOURCES = {
    ".".join(path.relative_to(_PACKAGE).with_suffix("").parts): path.read_text() for path in _PACKAGE.rglob("*.py")
}


def _modules_with(name):
    """Those that define or import it."""
    found = [_module(module) for module, text in _SOURCES.items() if name in text]
    return [module for module in found if hasattr(module, name)]


@contextlib.contextmanager
def _on_threads(count):
    torch_threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOMINO_PIPE_THREADS", str(count))
        threads._pool.cache_clear()  # a pool keeps its first size
        set_torch_threads = torch.set_num_threads
        set_torch_threads(1)  # more of torch's threads than there are cores would take most of the time
        patch.setattr(torch, "set_num_threads", lambda _: None)
        try:
            yield patch
        finally:
            set_torch_threads(torch_threads)
            threads._pool().shutdown()
            threads._pool.cache_clear()


def in_one_piece():
    """The tests' cases lie below every threshold as it is."""
    return _on_threads(1)


def _interrupted(work, start, stop):
    """Lets the other threads run between our lines, as a large piece would. A small one would end undisturbed."""

    def pause(*_):
        if random.random() < 0.3:
            time.sleep(1e-6)
        return pause

    former = sys.gettrace()
    sys.settrace(lambda frame, *_: pause if frame.f_code.co_filename.startswith(str(_PACKAGE)) else None)
    try:
        work(start, stop)
    finally:
        sys.settrace(former)


def _in_ranges(work, *sizes):
    parallel_ranges(functools.partial(_interrupted, work), *sizes)


@contextlib.contextmanager
def in_pieces(chance, rows):
    """On several threads, and with every threshold below `rows`: by one, by a half, or by much."""

    def below(count):
        return max(chance.choice([count - 1, count // 2, chance.randint(count // 9, count // 2)]), 1)

    def split_anyway(work, count, grain, *most):
        pieces = share if count > 1 else 1
        own = count - 1 if pieces == 0 else -(-count // pieces)
        _in_ranges(work, count, max(min(grain, own), 1), *most)

    share = chance.choice([0, 2, 3, 7])  # 0 leaves one row for a last piece
    own_grains = set(map(_module, _OWN_GRAINS))
    users = {name: _modules_with(name) for name in ("parallel_ranges", "BLOCK_ROWS")}
    with _on_threads(chance.randint(2, 4)) as patch:
        for module, names in _SIZES.items():
            for name in names:
                patch.setattr(_module(module), name, below(rows) * (3 if "BYTES" in name else 1))
        for module, names in _COUNTS.items():
            for name in names:
                patch.setattr(_module(module), name, chance.randint(2, 9))
        for module in users["parallel_ranges"]:
            patch.setattr(module, "parallel_ranges", _in_ranges if module in own_grains else split_anyway)
        block_rows = max(below(rows) // (8 * _CHUNK_ROWS), 1) * 8 * _CHUNK_ROWS
        for module in users["BLOCK_ROWS"]:
            patch.setattr(module, "BLOCK_ROWS", block_rows)
        for module in ("store.groups", "data.cache.entries"):
            patch.setattr(_module(module), "CHUNK_ROWS", _CHUNK_ROWS)
        for part in ("surface", "volume"):
            patch.setitem(_module("data.cache.view").FILL_ROWS, part, below(rows))
        patch.setattr(_module("kernels.cpu.search.ordering"), "_SPLIT_GRAIN", 1 << chance.randint(4, 7))
        yield
