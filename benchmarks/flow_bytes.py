"""The bytes of potential flow that a training sample holds and that a case takes in the cache, packed and as floats."""

import dataclasses
import tempfile
from pathlib import Path

import domino_pipe as dp
from benchmarks import car
from domino_pipe.data.cache.upkeep import items_in
from domino_pipe.data.keys import FLOW_KEYS
from domino_pipe.data.normalization import Normalization
from domino_pipe.models.building import build_network
from domino_pipe.training.plan import resolve
from domino_pipe.training.settings import Request


def new_run(store: Path, *overrides: str) -> tuple[dp.DataConfig, tuple[str, ...]]:
    """The config and the keys on which a new run of preset `drivaerml` trains."""
    plan = resolve(store, Request("drivaerml", ["data.device=cpu", "split.val_share=0", *overrides]))
    normalization = Normalization.of_cases(plan.training_cases, plan.config.data)
    return build_network(plan.config, normalization, None).sampling(plan.config.data, normalization)


def _moved_and_cached(store: Path, work: str, *overrides: str) -> tuple[int, int]:
    config, keys = new_run(store, *overrides)
    with tempfile.TemporaryDirectory(dir=work) as cache:
        data = dp.DoMINODataset(store, dataclasses.replace(config, cache_dir=cache), keys=keys)
        data.fill_cache()
        moved = sum(values.nbytes for key, values in data.sample(0).items() if key in FLOW_KEYS)
        return moved, sum(item.path.stat().st_size for item in items_in([Path(cache)]) if item.kind == "flow")


def counted(work: str, scale: float = 1.0) -> dict:
    """`scale` shrinks the car's mesh. The flow's grid is always the preset's."""
    store = car.write_cars(Path(work, "small_car"), 1, scale / 1000)
    moved, cached = _moved_and_cached(store, work)
    moved_float, cached_float = _moved_and_cached(store, work, "model.options.packed_flow=false")
    return {"moved": moved, "cached": cached, "moved_float": moved_float, "cached_float": cached_float}
