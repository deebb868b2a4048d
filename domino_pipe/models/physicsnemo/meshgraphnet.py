"""PhysicsNeMo's MeshGraphNet, fed with regions of a graph. Each part has a network of its own."""

import importlib
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import Config
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.models.physicsnemo.adapters import EMBEDDING_WIDTHS, Transolver, relative_conditions
from domino_pipe.models.spec import Sections

_EDGE_WIDTH = 4
_HIDDEN_WIDTHS = ("processor", "node_encoder", "edge_encoder", "node_decoder")
_TYPICAL_LOG_LENGTH = -4.5  # of an edge, in the surface box's longest side


def default_settings(cases: Sequence[Case], is_gpu: bool) -> Sections:
    points, width, hops = (32_768, 128, 8) if is_gpu else (2048, 32, 3)
    return {
        "data": {"graph": {"neighbors": 6, "halo": hops}, "surface_points": points, "volume_points": points},
        "model": {"options": {f"hidden_dim_{name}": width for name in _HIDDEN_WIDTHS}},
        "train": {"learning_rate": 0.003},  # a region is far from a fair sample, so its gradient is noisy
    }


class MeshGraphNet(Transolver):
    """Nodes have Transolver's features and the conditions. An edge has its direction, and its length's logarithm."""

    package = "meshgraphnet"
    couples_points = False  # the halo makes a core's outputs those of the whole graph
    keys_by_part: ClassVar = {part: (*keys, f"{part}_edges") for part, keys in Transolver.keys_by_part.items()}

    def __init__(self, run_config: Config, normalization: Normalization, condition_count: int) -> None:
        graph = run_config.data.graph
        if graph is None:
            raise ConfigError("data.graph: the network 'meshgraphnet' needs one. Give {neighbors: 6, halo: 3}.")
        self._rounds = run_config.model.options.get("processor_size", graph.halo)
        if not isinstance(self._rounds, int) or not 1 <= self._rounds <= graph.halo:
            raise ConfigError(
                f"model.options.processor_size: {self._rounds} rounds of messages do not fit a halo of {graph.halo}, "
                "so results would depend on how the graph is divided. Give 1 or more, and as large a data.graph.halo."
            )
        super().__init__(run_config, normalization, condition_count)
        try:
            importlib.import_module("torch_scatter")
            self._graph_type = importlib.import_module("torch_geometric.data").Data
        except ImportError as error:
            raise ConfigError(
                f"model.name: PhysicsNeMo's meshgraphnet needs two more packages ({error}). Install them with: "
                "pip install torch_geometric && pip install --no-build-isolation torch_scatter"
            ) from error

    def _made(self, classes: Any, part: str, channels: int) -> nn.Module:
        settings = {"processor_size": self._rounds, "mlp_activation_fn": "silu", "aggregation": "mean"} | self._options
        return classes.MeshGraphNet(EMBEDDING_WIDTHS[part] + self._condition_count, _EDGE_WIDTH, channels, **settings)

    def _predicted(self, part: str, batch: dict[str, Any]) -> Tensor:
        """The batch is one graph. Each case gets a spare node, to which its padding edges lead."""
        embedding = self.embeddings[part](batch)
        cases, rows = embedding.shape[:2]
        nodes = torch.cat([embedding, relative_conditions(batch).expand(-1, rows, -1)], -1)
        nodes = nn.functional.pad(nodes, (0, 0, 0, 1)).flatten(0, 1)  # (B * (N + 1), F)
        edges = batch[f"{part}_edges"].where(batch[f"{part}_edge_mask"][:, None], rows)
        firsts = (rows + 1) * torch.arange(cases, device=edges.device)
        edges = (edges + firsts[:, None, None]).transpose(0, 1).flatten(1)  # (2, B * E)
        offsets = nodes[edges[0], :3] - nodes[edges[1], :3]
        lengths = offsets.norm(dim=-1, keepdim=True).clamp_min(1e-7)
        edge_features = torch.cat([offsets / lengths, lengths.log() - _TYPICAL_LOG_LENGTH], -1)
        outputs = self.networks[part](nodes, edge_features, self._graph_type(edge_index=edges, num_nodes=len(nodes)))
        return outputs.unflatten(0, (cases, -1))[:, :rows]
