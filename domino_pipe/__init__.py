"""From raw CFD files to batches, a trained DoMINO-style surrogate and predictions.

The public surface is `__all__` here and in `kernels` and `transforms`; every other name is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from domino_pipe.version import VERSION

if TYPE_CHECKING:
    from domino_pipe import kernels, transforms
    from domino_pipe.api import evaluate, train
    from domino_pipe.config.schema import DataConfig
    from domino_pipe.data.batch import collate
    from domino_pipe.data.dataset import DoMINODataset
    from domino_pipe.data.derived import Derived
    from domino_pipe.data.loader import Loader
    from domino_pipe.data.split_datasets import datasets
    from domino_pipe.errors import ConfigError, DataError
    from domino_pipe.ingest.prepare import prepare
    from domino_pipe.prediction.optimization.function import optimize
    from domino_pipe.prediction.predictor import Predictor
    from domino_pipe.runs.checkpoint import load_checkpoint
    from domino_pipe.runtime.devices import device_guard, resolve_device
    from domino_pipe.runtime.distributed.manager import DistributedManager

__version__ = VERSION

__all__ = [
    "ConfigError",
    "DataConfig",
    "DataError",
    "Derived",
    "DistributedManager",
    "DoMINODataset",
    "Loader",
    "Predictor",
    "collate",
    "datasets",
    "device_guard",
    "evaluate",
    "kernels",
    "load_checkpoint",
    "optimize",
    "prepare",
    "resolve_device",
    "train",
    "transforms",
]

# Names load on first use, so that `--help` pays for neither torch nor Numba.
_HOMES = {
    "ConfigError": "errors",
    "DataConfig": "config.schema",
    "DataError": "errors",
    "Derived": "data.derived",
    "DistributedManager": "runtime.distributed.manager",
    "DoMINODataset": "data.dataset",
    "Loader": "data.loader",
    "Predictor": "prediction.predictor",
    "collate": "data.batch",
    "datasets": "data.split_datasets",
    "device_guard": "runtime.devices",
    "evaluate": "api",
    "train": "api",
    "load_checkpoint": "runs.checkpoint",
    "optimize": "prediction.optimization.function",
    "prepare": "ingest.prepare",
    "resolve_device": "runtime.devices",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "transforms"):
        return import_module(f"domino_pipe.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'domino_pipe' has no attribute '{name}'")
    return getattr(import_module(f"domino_pipe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
