"""A reader in NumPy alone, of `points` (P, 3), `faces` (F, K), and an array (F,) or (F, C) for each field."""

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.source import Block, Source


def read(path, request):
    with np.load(path) as file:
        arrays = dict(file)
    polygons = Polygons.of_faces(arrays.pop("points"), arrays.pop("faces"))
    return Source([Block("surface", polygons, arrays=arrays)])
