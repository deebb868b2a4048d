"""A config's training and validation sets, for a loop of one's own."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.dataset import DoMINODataset, Transform
from domino_pipe.data.derived import Derived
from domino_pipe.data.splits import geometry_key, split_cases
from domino_pipe.errors import listing, warn
from domino_pipe.store.stores import Addresses


def datasets(
    store: Addresses,
    config: ConfigSource = None,
    *,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    keys: Iterable[str] | None = None,
    transform: Transform | None = None,
    derived: Mapping[str, Derived] | None = None,
    importance: Mapping[str, str] | None = None,
) -> tuple[DoMINODataset, DoMINODataset | None]:
    """Splits the cases as `train` does, and makes a dataset of each list.

    Args:
        store: The cases, as for `DoMINODataset`.
        config: A preset's name, a YAML file or a dict. Its sections `data`, `split` and `forces` apply.
        overrides: Settings by dotted key, such as `{"data.surface_points": 4096}`.
        keys: The keys of both datasets.
        transform: For the training set alone.
        derived: For both datasets.
        importance: For the training set alone.

    Returns:
        The training set, and the validation set or None if the split has none. Both scale by the training cases'
            statistics.

    Raises:
        DataError: A case cannot be used.
        ConfigError: A setting is wrong, or the split names cases that the store lacks.
    """
    settings = load_config(config, overrides)
    cases = CaseCollection(store, settings.data)
    split = split_cases(cases, settings)
    trained = set(map(geometry_key, cases.only(split["train"])))
    if seen := [name for name in split["val"] if geometry_key(cases[name]) in trained]:
        warn(f"split: {listing(seen)} are held out, but their geometry is trained on, so scores on them will flatter.")
    keys = keys if keys is None or isinstance(keys, str) else list(keys)  # both datasets read them
    dataset = functools.partial(DoMINODataset, cases, settings.data, keys=keys, derived=derived)
    training = dataset(split["train"], transform=transform, importance=importance)
    validation = dataset(split["val"], training.normalization) if split["val"] else None
    for data in filter(None, (training, validation)):
        data.force_settings = settings.forces
    return training, validation
