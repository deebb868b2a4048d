"""The spec of the network `stencil`."""

import math

from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import Config
from domino_pipe.models.footprint import Footprint
from domino_pipe.models.spec import ModelSpec
from domino_pipe.models.stencil.network import Options, Stencil


def _footprint(config: Config) -> Footprint:
    members, sizes = config.model.members, Options.of(config.model.options)
    probes = math.prod(sizes.shape_lattice)
    weights = 2 * sizes.depth * sizes.width**2 + sizes.shape_features * (probes + sizes.width * sizes.depth)
    return Footprint(members * weights + 8 * probes, members * (3 * sizes.depth + 2) * sizes.width)


STENCIL = ModelSpec("stencil", Stencil, Options, lambda *_: {"model": {"options": plain(Options())}}, _footprint)
