"""What prediction/inputs.py imports until it asks the registry."""

from domino_pipe.ingest.discovery.patterns import GZIPPED, format_suffix

__all__ = ["GZIPPED", "SHAPE_SUFFIXES", "format_suffix"]
SHAPE_SUFFIXES = (".stl", ".obj", ".ply")
