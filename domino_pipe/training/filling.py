"""`cache`: fills a store's cache with what `train` would ask for under the same config."""

import dataclasses
from pathlib import Path

from domino_pipe.config.schema import Config
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.opening import cache_for
from domino_pipe.data.splits import split_store
from domino_pipe.errors import log


def fill_for_training(store: Path, config: Config) -> None:
    """Boxes that the config leaves open come from the training cases, so the split is made here too."""
    settings = config.data
    if None in (settings.surface_box, settings.volume_box):
        boxes = DoMINODataset(store, settings, split_store(store, config)["train"]).normalization
        settings = dataclasses.replace(settings, surface_box=boxes.surface_box, volume_box=boxes.volume_box)
    DoMINODataset(store, settings).fill_cache()
    log.info(f"The cache is in {cache_for(store, config.data).folder}.")
