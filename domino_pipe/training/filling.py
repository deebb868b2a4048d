"""`cache`: fills a store's cache with what `train`, or a loop of the user's own, would ask for under one config."""

from domino_pipe.config.loading import load_config
from domino_pipe.data.cases.physics_checks import vet_cases
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, listing, log
from domino_pipe.models.building import build_network
from domino_pipe.runtime.memory import within_memory
from domino_pipe.store.stores import Addresses
from domino_pipe.training.plan import resolve
from domino_pipe.training.settings import Request


@within_memory("Filling the cache", "Lower data.flow_resolution, data.grid or data.body_grid.")
def fill_for_training(store: Addresses, request: Request) -> None:
    """Only a model that the config names narrows the keys: without one, the cache may be meant for any loop."""
    given = load_config(request.source, request.overrides)
    config, cases, _, _, training_cases = resolve(store, request)
    vet_cases(cases, config.forces)
    normalization = Normalization.of_cases(training_cases, config.data)
    fills_every_key = not (given.model.factory or given.model.name)
    try:
        _, keys = build_network(config, normalization, config.model.factory).sampling(config.data, normalization)
    except ConfigError as error:
        if not (config.model.factory or isinstance(error.__cause__, ImportError)):
            raise
        log.info(f"Every key is filled, since the model cannot be asked which it reads ({error})")
        fills_every_key = True
    else:
        DoMINODataset(cases, config.data, normalization=normalization, keys=keys).fill_cache()
    if fills_every_key:
        normalization = Normalization.of_cases(training_cases, given.data)
        DoMINODataset(cases.as_stored(), given.data, normalization=normalization).fill_cache()
    log.info(f"The cache is in {listing(dict.fromkeys(cache.folder for cache in cases.caches))}.")
