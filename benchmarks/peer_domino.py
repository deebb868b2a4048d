"""PhysicsNeMo's real DoMINO as a user's own model: see `peer_domino.yaml`."""

from physicsnemo.models.domino import DoMINO
from physicsnemo.models.domino.config import DEFAULT_MODEL_PARAMS, Config


def shrunk(surface_channels: int, volume_channels: int, condition_count: int, data: object, width: int = 64) -> DoMINO:
    """Its default architecture, with layers and neighbourhoods small enough for a CPU."""

    def plain(node: object) -> object:
        if not isinstance(node, dict):
            return node
        return {
            key: width if key in ("base_layer", "base_neurons") and value == 512 else plain(value)
            for key, value in node.items()
        }

    settings = plain(DEFAULT_MODEL_PARAMS)
    settings |= {
        "interp_res": list(data.grid),
        "num_neighbors_surface": data.surface_neighbors,
        "num_neighbors_volume": 2,
    }
    settings["geometry_rep"]["geo_processor"] |= {"processor_type": "conv", "base_filters": 4}
    settings["geometry_rep"]["geo_conv"] |= {
        "base_neurons": 16,
        "volume_radii": [0.1, 0.5],
        "volume_neighbors_in_radius": [8, 16],
        "surface_radii": [0.05, 0.5],
        "surface_neighbors_in_radius": [8, 16],
    }
    settings["geometry_local"] |= {"volume_neighbors_in_radius": [8, 16], "surface_neighbors_in_radius": [8, 16]}
    return DoMINO(3, volume_channels, surface_channels, condition_count, Config(settings))
