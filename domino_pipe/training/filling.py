"""`cache`: fills a store's cache with what `train`, or a loop of the user's own, would ask for under one config."""

import dataclasses
import os

from domino_pipe.config.schema import Config
from domino_pipe.data.batch import chosen_keys
from domino_pipe.data.collection import CaseCollection
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.splits import split_cases
from domino_pipe.data.vetting import vet_cases
from domino_pipe.errors import ConfigError, log
from domino_pipe.models.building import build_network


def fill_for_training(store: str | os.PathLike[str], config: Config) -> None:
    """Only a model that the config names narrows the keys: without one, the cache may be meant for any loop."""
    settings, cases = config.data, CaseCollection(store, config.data)
    vet_cases(cases, config.forces)
    if None in (settings.surface_box, settings.volume_box):  # they follow from the training cases
        boxes = Normalization.of_cases(list(cases.only(split_cases(cases, config)["train"])), settings)
        settings = dataclasses.replace(settings, surface_box=boxes.surface_box, volume_box=boxes.volume_box)
    normalization, keys = Normalization.of_cases(list(cases), settings), set(chosen_keys(settings, None))
    try:
        read = build_network(config, normalization, config.model.factory).sampling(settings, normalization)[1]
        keys = set(read) if config.model.factory or config.model.name else keys.union(read)
    except ConfigError as error:
        log.info(f"Every key is filled, since the model cannot be asked which it reads ({error})")
    DoMINODataset(cases, settings, normalization=normalization, keys=keys).fill_cache()
    log.info(f"The cache is in {cases.cache.folder}.")
