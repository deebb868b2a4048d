"""From a case to a batch: the derived cache, statistics, the dataset and the loader."""
