"""A run's folder: checkpoints, journal and lock."""
