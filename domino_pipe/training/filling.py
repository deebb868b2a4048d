"""`cache`: fills a store's cache with what `train`, or a loop of the user's own, would ask for under one config."""

import dataclasses
import functools

from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import BUILT_IN_NETWORKS, DataConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.physics_checks import vet_cases
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.splits import split_cases
from domino_pipe.errors import ConfigError, listing, log
from domino_pipe.models.building import build_network, check_settings
from domino_pipe.runtime.devices import resolve_device
from domino_pipe.runtime.memory import within_memory
from domino_pipe.store.stores import Addresses
from domino_pipe.training.defaults import chosen_settings
from domino_pipe.training.settings import Request


@within_memory("Filling the cache", "Lower data.flow_resolution, data.grid or data.body_grid.")
def fill_for_training(store: Addresses, request: Request) -> None:
    """Only a model that the config names narrows the keys: without one, the cache may be meant for any loop."""
    given, config = load_config(request.source, request.overrides), request.config()
    check_settings(config)
    cases = CaseCollection(store, config.data).for_a_run(config.forces)
    vet_cases(cases, config.forces)
    training_cases = functools.cache(lambda: list(cases.only(split_cases(cases, config)["train"])))
    if config.model.network == "potential":
        is_gpu = resolve_device(config.data.device).type == "cuda"
        config = request.config(defaults=chosen_settings(training_cases(), is_gpu))

    def settled(settings: DataConfig) -> tuple[DataConfig, Normalization]:
        if None in (settings.surface_box, settings.volume_box):  # they follow from the training cases
            boxes = Normalization.of_cases(training_cases(), settings)
            settings = dataclasses.replace(settings, surface_box=boxes.surface_box, volume_box=boxes.volume_box)
        return settings, Normalization.of_cases(list(cases), settings)

    settings, normalization = settled(config.data)
    fills_every_key = not (given.model.factory or given.model.name)
    try:
        keys = build_network(config, normalization, config.model.factory).sampling(settings, normalization)[1]
    except ConfigError as error:
        if config.model.network in BUILT_IN_NETWORKS:
            raise
        log.info(f"Every key is filled, since the model cannot be asked which it reads ({error})")
        fills_every_key = True
    else:
        DoMINODataset(cases, settings, normalization=normalization, keys=keys).fill_cache()
    if fills_every_key:
        settings, normalization = settled(given.data)
        DoMINODataset(cases.as_stored(), settings, normalization=normalization).fill_cache()
    log.info(f"The cache is in {listing(dict.fromkeys(cache.folder for cache in cases.caches))}.")
