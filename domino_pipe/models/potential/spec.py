"""The spec of the network `potential`."""

from domino_pipe.config.schema import Config
from domino_pipe.models.footprint import Footprint
from domino_pipe.models.potential.defaults import chosen_settings
from domino_pipe.models.potential.features import FEATURES
from domino_pipe.models.potential.network import Options, Potential
from domino_pipe.models.potential.pooling import pooled_fields
from domino_pipe.models.spec import ModelSpec


def _footprint(config: Config) -> Footprint:
    members, sizes = config.model.members, Options.of(config.model.options)
    attentions = max(sizes.depth // 2, 1) * sizes.token_width * (6 * sizes.token_width + 2 * sizes.width)
    weights = sizes.width * (FEATURES + 2 * sizes.depth * sizes.width) + attentions
    weights += sizes.tokens * (sizes.width + sizes.token_width)
    activations = (4 * sizes.depth + 2) * sizes.width
    return Footprint(members * weights, members * activations + FEATURES, sizes.probes // sizes.depth)


POTENTIAL = ModelSpec(
    "potential",
    Potential,
    options=Options,
    defaults=chosen_settings,
    footprint=_footprint,
    fast_path=pooled_fields,
    # A case's potential flow and its interval take one second on a slow core, at a resolution of 40.
    seconds_per_case=lambda config: (config.data.flow_resolution / 40) ** 3,
)
