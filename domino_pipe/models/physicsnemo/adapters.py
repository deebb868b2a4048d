"""PhysicsNeMo's Transolver, GeoTransolver and DoMINO, fed from our batches. Each part has a network of its own."""

import importlib
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.config.schema import Config, DataConfig
from domino_pipe.data.keys import POINT_KEYS
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, suggest
from domino_pipe.models.contract import Outputs
from domino_pipe.models.layers import require_box_coordinates

_CONDITION_KEYS = ("global_params_values", "global_params_reference")
EMBEDDING_WIDTHS = {"surface": 6, "volume": 7}


class Adapter(nn.Module):
    """Subclasses make one part's network, and call it."""

    couples_points = True
    package: ClassVar[str]  # of `physicsnemo.models`, and the model's name
    keys_by_part: ClassVar[dict[str, tuple[str, ...]]]

    def __init__(self, run_config: Config, normalization: Normalization, condition_count: int) -> None:
        super().__init__()
        self._options, self._data, self._condition_count = run_config.model.options, run_config.data, condition_count
        parts = [part for part in normalization.parts if part in run_config.data.parts]
        self.batch_keys = (*_CONDITION_KEYS, *(key for part in parts for key in self.keys_by_part[part]))
        classes, self.networks = _imported(self.package), nn.ModuleDict()
        for part in normalization.parts:
            try:
                self.networks[part] = self._made(classes, part, len(normalization.columns[f"{part}_fields"]))
            except ConfigError:
                raise
            except (TypeError, ValueError, ImportError) as error:
                raise ConfigError(
                    f"model.options: PhysicsNeMo's {self.package} does not take them ({error}). Give its own "
                    "arguments, other than the widths of its inputs and outputs. model.name chooses another network."
                ) from None

    def forward(self, batch: dict[str, Any]) -> Outputs:
        volume, surface = (
            None if batch.get(f"{part}_mask") is None else self._predicted(part, batch)
            for part in ("volume", "surface")
        )
        return volume, surface

    def _made(self, classes: Any, part: str, channels: int) -> nn.Module:
        raise NotImplementedError

    def _predicted(self, part: str, batch: dict[str, Any]) -> Tensor:
        """(B, N, C)."""
        raise NotImplementedError


class Embedding(nn.Module):
    """A point's features, with the boxes' stretch undone, so that lengths agree with the physical normals.

    Lengths count from the surface box's middle, in units of its longest side.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, part: str, normalization: Normalization) -> None:
        super().__init__()
        self._part = part
        middle, stretch = normalization.terms(f"{part}_mesh_centers")
        origin = np.mean(normalization.surface_box, axis=0).astype(np.float32)
        unit = np.ptp(normalization.surface_box, axis=0).max()
        for name, values in {"scale": 1 / stretch, "shift": middle - origin}.items():
            self.register_buffer(name, torch.tensor(values / unit, dtype=torch.float32), persistent=False)

    def forward(self, batch: dict[str, Any]) -> Tensor:
        """(B, N, 6): position and normal. In the volume (B, N, 7): position, wall distance and unit direction."""
        positions = batch[f"{self._part}_mesh_centers"] * self.scale + self.shift
        if self._part == "surface":
            return torch.cat([positions, batch["surface_normals"]], dim=-1)
        offsets = batch["pos_volume_closest"] * self.scale
        distances = offsets.norm(dim=-1, keepdim=True)
        return torch.cat([positions, distances.copysign(batch["sdf_nodes"]), offsets / distances.clamp_min(1e-12)], -1)


class Transolver(Adapter):
    package = "transolver"
    keys_by_part: ClassVar = {
        "surface": ("surface_mesh_centers", "surface_normals"),
        "volume": ("volume_mesh_centers", "sdf_nodes", "pos_volume_closest"),
    }

    def __init__(self, run_config: Config, normalization: Normalization, condition_count: int) -> None:
        super().__init__(run_config, normalization, condition_count)
        self.embeddings = nn.ModuleDict({part: Embedding(part, normalization) for part in normalization.parts})

    def _made(self, classes: Any, part: str, channels: int) -> nn.Module:
        published = {"n_layers": 8 if part == "surface" else 12, "n_hidden": 256, "slice_num": 256, "use_te": False}
        return classes.Transolver(self._condition_count, channels, EMBEDDING_WIDTHS[part], **published | self._options)

    def _predicted(self, part: str, batch: dict[str, Any]) -> Tensor:
        embedding = self.embeddings[part](batch)
        return self.networks[part](relative_conditions(batch).expand(-1, embedding.shape[1], -1), embedding)


class GeoTransolver(Transolver):
    """As in PhysicsNeMo's unified recipe, its geometry is the points that it is asked about."""

    package = "geotransolver"

    def _made(self, classes: Any, part: str, channels: int) -> nn.Module:
        published = {"n_layers": 12, "n_hidden": 256, "slice_num": 256, "include_local_features": True}
        local = {"radii": [0.01, 0.05, 0.25, 1.0, 2.5, 5.0], "neighbors_in_radius": [8, 16, 32, 32, 64, 128]}
        widths = EMBEDDING_WIDTHS[part], channels, 3, self._condition_count
        return classes.GeoTransolver(*widths, **published | local | self._options)

    def _predicted(self, part: str, batch: dict[str, Any]) -> Tensor:
        embedding = self.embeddings[part](batch)
        positions = embedding[..., :3].contiguous()
        return self.networks[part](embedding, positions, relative_conditions(batch), positions)


class DoMINO(Adapter):
    """Its points do not see each other, but its noise depends on their order, and its ball queries on the vertices'."""

    package = "domino"
    keys_by_part: ClassVar = {
        part: ("geometry_coordinates", *grids, *(key for key in POINT_KEYS[part] if not key.endswith("_fields")))
        for part, grids in {
            "surface": ("surface_min_max", "surf_grid", "sdf_surf_grid"),
            "volume": ("volume_min_max", "grid", "sdf_grid"),
        }.items()
    }

    def __init__(self, run_config: Config, normalization: Normalization, condition_count: int) -> None:
        require_box_coordinates(normalization, "domino")
        super().__init__(run_config, normalization, condition_count)

    def _made(self, classes: Any, part: str, channels: int) -> nn.Module:
        settings = _domino_settings(_imported("domino.config").DEFAULT_MODEL_PARAMS, self._options, self._data)
        outputs = (None, channels) if part == "surface" else (channels, None)
        network = classes.DoMINO(3, *outputs, self._condition_count, settings)
        other = "volume" if part == "surface" else "surface"
        for unused in (f"geo_rep_{other}", f"{other}_local_geo_encodings"):
            delattr(network, unused)
        return network

    def _predicted(self, part: str, batch: dict[str, Any]) -> Tensor:
        """Case by case, each with its own vertices once: repeats would crowd the others out of its ball queries."""
        outputs = []
        for place, count in enumerate(batch["geometry_mask"].sum(1).tolist()):
            case: dict[str, Any] = dict.fromkeys(("surf_grid", "sdf_surf_grid"))  # it wants them even for a volume
            case |= {key: batch[key][place, None] for key in (*_CONDITION_KEYS, *self.keys_by_part[part])}
            case["geometry_coordinates"] = case["geometry_coordinates"][:, : max(count, 1)]
            volume, surface = self.networks[part](case)
            outputs.append(surface if part == "surface" else volume)
        return torch.cat(outputs)


def relative_conditions(batch: dict[str, Any]) -> Tensor:
    """(B, 1, G), over their references."""
    values, references = (batch[key].mT for key in _CONDITION_KEYS)
    return values / torch.where(references == 0, 1.0, references)


def _domino_settings(defaults: dict[str, Any], options: dict[str, Any], data: DataConfig) -> dict[str, Any]:
    fixed: dict[str, Any] = {"interp_res": list(data.grid), "num_neighbors_surface": data.surface_neighbors}
    fixed |= {"combine_volume_surface": False, "model_type": "combined"}
    for key in fixed.keys() & options.keys():
        raise ConfigError(
            f"model.options.{key}: it cannot be set. Each part has its own network, which follows data.mode, "
            "data.grid and data.surface_neighbors."
        )
    settings = _updated(defaults, options, "model.options") | fixed
    multiple = 8 if settings["geometry_rep"]["geo_processor"]["processor_type"] == "conv" else 4
    if any(nodes % multiple for nodes in data.grid):
        raise ConfigError(
            f"data.grid: DoMINO cannot halve {data.grid} as often as it must. Give multiples of {multiple}."
        )
    return settings


def _updated(defaults: dict[str, Any], options: Any, origin: str) -> dict[str, Any]:
    """DoMINO would pass over a misspelt key in silence."""
    for key in options.keys() - defaults.keys():
        raise ConfigError(f"{origin}.{key}: DoMINO has no such setting. {suggest(key, defaults)}")
    settings = dict(defaults) | options
    for key, default in defaults.items():
        if isinstance(default, dict):
            if not isinstance(settings[key], dict):
                raise ConfigError(f"{origin}.{key}: it is a group of settings. Give some of {list(default)}.")
            settings[key] = _updated(default, options.get(key, {}), f"{origin}.{key}")
    return settings


def _imported(package: str) -> Any:
    try:
        return importlib.import_module(f"physicsnemo.models.{package}")
    except ImportError as error:
        raise ConfigError(
            f"model.name: '{package}' is PhysicsNeMo's, which cannot be imported ({error}). Install it with: "
            'pip install "domino-pipe[physicsnemo]"'
        ) from error
