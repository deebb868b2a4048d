"""`cache`: fills a store's cache with what `train` would ask for under the same config."""

import dataclasses
from pathlib import Path

from domino_pipe.config.schema import Config
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.sources import cache_for
from domino_pipe.data.splits import split_store
from domino_pipe.errors import log


def fill_for_training(store: Path, config: Config) -> None:
    """Boxes that the config leaves open come from the training cases, so the split is made here too."""
    everything = DoMINODataset(store, config.data)
    if None in (config.data.surface_box, config.data.volume_box):
        boxes = DoMINODataset(store, config.data, split_store(store, config)["train"]).normalization
        everything = DoMINODataset(
            store, dataclasses.replace(config.data, surface_box=boxes.surface_box, volume_box=boxes.volume_box)
        )
    everything.fill_cache()
    log.info(f"The cache is in {cache_for(store, config.data).folder}.")
