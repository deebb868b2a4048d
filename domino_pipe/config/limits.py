"""Sizes beyond which input is refused at once. docs/formats.md states them."""

MAX_CELLS = 2_000_000_000  # row numbers are 32-bit
MAX_TRIANGLES = 200_000_000
MAX_GRID_NODES = 2**28
MAX_SAMPLE_POINTS = 2**28
MAX_NEIGHBORS = 256
MAX_COORDINATE = 1e9  # cubes of distances must fit in float32
MAX_FLOW_RESOLUTION = 400
MAX_HALO = 64
