"""Runs a trained network on one part of one shape, for scores, predictions and gradients alike."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from domino_pipe.cases.case import Case
from domino_pipe.data.batch import Sample, collate, one_padding_row
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.inference.context_points import likely_cells, vertex_order
from domino_pipe.inference.coupled_chunks import CoupledChunks, Rows, joined
from domino_pipe.inference.likely_mesh import interpolated, likely_mesh
from domino_pipe.inference.shape import bare
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.models.contract import seed_generators
from domino_pipe.store.chunks import Span

Inputs = Mapping[str, Tensor]
_ROWS_READ_AT_ONCE = 1 << 18
_MOST_ROWS_KEPT = 1 << 16  # for a derivative. The activations of more are computed again in the backward pass.


@dataclasses.dataclass
class Evaluator:
    """It encodes the shape once, and decodes chunks of the sampler's rows. Results are nondimensional, on the CPU.

    Attributes:
        inputs: Keys of the whole shape that the caller has computed, and that the sampler therefore leaves out.
        is_differentiable: Whether torch records a graph from `inputs`, and from the points of `by_member`.
    """

    trained: TrainedModel
    sampler: Sampler
    view: CaseView
    part: str
    chunk_rows: int
    inputs: Inputs = dataclasses.field(default_factory=dict)
    is_differentiable: bool = False

    def __post_init__(self) -> None:
        self._context = self._sampled_context()

    @classmethod
    def in_memory(
        cls,
        trained: TrainedModel,
        case: Case,
        part: str,
        chunk_rows: int,
        inputs: Inputs,
        is_differentiable: bool = False,
    ) -> "Evaluator":
        keys = [key for key in trained.keys_with("sdf_nodes") if key not in inputs]
        sampler = Sampler(trained.data_config, trained.normalization, keys, trained.device)
        return cls(trained, sampler, sampler.view(case, Cache(None)), part, chunk_rows, inputs, is_differentiable)

    def chunks(self, limit: int | None = None, with_context: bool = False) -> Iterator[tuple[Span, np.ndarray, Sample]]:
        """For each chunk of the table's first `limit` rows: its span, the mean fields (rows, C), and its keys.

        `with_context`: the points are not a solver's cells. A model that couples its points then gets context points
        among the volume's, in every chunk. A graph network answers on likely cells, and is interpolated from those.
        """
        network, table = self.trained.network, self.view.table(self.part)
        coupled = self._coupled_fields(limit, with_context) if network.couples_points else None
        by_store_row = self._graph_fields(with_context) if network.reads_graph else None
        for span, chunk in self.sampler.chunks(self.view, self.part, self.chunk_rows, limit):
            if by_store_row is not None:
                yield span, by_store_row[table.store_rows(span)], chunk
            else:
                yield span, self._mean_fields(chunk) if coupled is None else coupled[slice(*span)], chunk

    def fields(self, with_context: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The mean fields (N, C) in the case's order, NaN beyond the box; and a mask (N,) of the rows in the body."""
        count = self.view.case.rows(self.part)
        fields, in_body = np.full((count, self.trained.width(self.part)), np.nan, np.float32), np.zeros(count, bool)
        for span, predicted, chunk in self.chunks(with_context=with_context):
            rows = self.view.table(self.part).store_rows(span)
            fields[rows] = predicted
            if self.part == "volume":
                in_body[rows] = to_host(chunk["sdf_nodes"])[:, 0] < -1e-5
        return fields, in_body

    def by_member(self, centers: Tensor, normals: Tensor, areas: Tensor) -> Tensor:
        """Each member's fields (M, P, C) at surface points (P, 3), for a model that can be differentiated."""
        if fast_path := self.trained.network.fast_path:
            scaled = fast_path(self._state, self._scaled_at, centers, normals, areas)
        else:
            scaled = self._scaled_at(self._state, centers, normals)
        return self.trained.normalization.unscale("surface_fields", scaled)

    def _sampled_context(self) -> Sample:
        """The sample's keys that describe the whole shape."""
        trained, context = self.trained, self.sampler.context(self.view)
        context |= {key: values.to(trained.device) for key, values in self.inputs.items()}
        if trained.network.couples_points:
            if (target := context.get("geometry_coordinates")) is not None:
                vertices = self.view.case.arrays["stl_coordinates"][:]
                chosen = vertices[vertex_order(vertices)[: len(target)]]
                target[: len(chosen)] = torch.from_numpy(chosen)
        elif not (trained.network.decodes or trained.network.reads_graph):  # a plain forward may need both parts
            for other in set(trained.parts) - {self.part}:
                context |= one_padding_row(other, trained.data_config.surface_neighbors, trained.device)
        if (conditions := context.get("global_params_values")) is not None:
            trained.hold_constant_conditions(conditions)
        return context

    @functools.cached_property
    def _state(self) -> Any:
        with torch.set_grad_enabled(self.is_differentiable):
            return self.trained.network.encode(self._batch({}))

    def _batch(self, chunk: Sample) -> Sample:
        sample = self._context | chunk
        return collate([{key: sample.get(key) for key in self.trained.keys}])

    def _decoded(self, state: Any, chunk: Sample) -> Tensor:
        """Each member's scaled fields (M, rows, C), on the device."""
        with torch.set_grad_enabled(self.is_differentiable):
            return self.trained.network.by_member(state, self._batch(chunk), self.part)[:, 0]

    def _mean_fields(self, chunk: Sample) -> np.ndarray:
        scaled = self._decoded(self._state, chunk).mean(0)
        return self.trained.normalization.unscale(f"{self.part}_fields", scaled.cpu().numpy())

    def _scaled_at(self, state: Any, centers: Tensor, normals: Tensor) -> Tensor:
        """(M, P, C). The sampler makes the keys' values, and their derivatives are attached to those."""
        sources = {"surface_mesh_centers": centers, "surface_normals": normals}
        arrays = {key: values.detach().numpy() for key, values in sources.items()}
        view = self._view_with(arrays | {"surface_areas": np.ones(len(centers), np.float32)})
        sources["surface_mesh_centers"] = self.trained.normalization.scale("surface_mesh_centers", centers)
        decode, results = self._decoded, []
        if self.is_differentiable and len(centers) > _MOST_ROWS_KEPT:
            decode = functools.partial(checkpoint, decode, use_reentrant=False)
        order = torch.from_numpy(view.table("surface").store_rows((0, len(centers))))
        for span, chunk in self.sampler.chunks(view, "surface", self.chunk_rows):
            for key, values in chunk.items():
                if self.is_differentiable and key in sources and values is not None:
                    source = sources[key].index_select(0, order[slice(*span)]).to(values.device)
                    chunk[key] = values + (source - source.detach())
            results.append(decode(state, chunk).cpu())
        return torch.cat(results, 1).index_select(1, order.argsort())

    def _coupled_fields(self, limit: int | None, with_context: bool) -> np.ndarray:
        """(rows, C) in the table's order, from seeded chunks like the samples of training."""
        trained, part, device = self.trained, self.part, self.trained.device
        count, context_points = self.view.table(part).count, self._context_points() if with_context else None
        usual = len(context_points["volume_mesh_centers"]) if context_points else count
        size = getattr(trained.data_config, f"{part}_points") or usual
        count = min(count, max(limit or count, size))

        def model(rows: Rows) -> np.ndarray:
            chunk: Sample = {key: torch.from_numpy(values).to(device) for key, values in rows.items()}
            return self._mean_fields(chunk | {f"{part}_mask": torch.ones(size, dtype=torch.bool, device=device)})

        fields = np.empty((count, trained.width(part)), np.float32)
        by_area = part == "surface" and trained.data_config.surface_sampling == "area"
        read = functools.partial(self._host_rows, self.view, count)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seed_generators(device, 0)  # the first chunk encodes the shape, so this seeds that too
            CoupledChunks(model, size, by_area, context_points).fill(fields, read, f"{part}_mesh_centers")
        return fields

    def _graph_fields(self, with_context: bool) -> np.ndarray:
        """(N, C) in the case's order. Each cell's fields come from the region whose core holds it."""
        view, part, key = self.view, self.part, f"{self.part}_mesh_centers"
        if with_context:
            view = self._view_with(likely_mesh(view.case, part, self.trained.training_set, self.trained.normalization))
        fields = np.full((view.case.rows(part), self.trained.width(part)), np.nan, np.float32)
        is_known = np.zeros(len(fields), bool)
        for rows, region in self.sampler.regions(view, part, view.points(part)):
            fields[rows], is_known[rows] = self._mean_fields(dict(region))[: len(rows)], True
        if with_context:
            return interpolated(fields[is_known], view.case.arrays[key][is_known], self.view.case.arrays[key][:])
        if part == "surface" and not is_known.all():  # cells with no area are not in the graph
            centers = view.case.arrays[key][:]
            fields[~is_known] = interpolated(fields[is_known], centers[is_known], centers[~is_known])
        return fields

    def _context_points(self) -> Rows | None:
        """Likely cells around the shape, for points that are too few or too oddly placed to be each other's context."""
        if (cells := self.trained.training_set["cells"]) is None:
            return None
        view = self._view_with({"volume_mesh_centers": likely_cells(self.view.case, cells, self.trained.normalization)})
        return joined([rows for _, rows in self._host_rows(view, cells["count"])])

    def _host_rows(self, view: CaseView, limit: int) -> Iterator[tuple[int, Rows]]:
        wanted = set(self.trained.keys_with()) - {f"{self.part}_fields", f"{self.part}_mask"}
        for span, chunk in self.sampler.chunks(view, self.part, _ROWS_READ_AT_ONCE, limit):
            yield span[0], {key: to_host(chunk[key]) for key in sorted(wanted & chunk.keys())}

    def _view_with(self, rows: dict[str, np.ndarray]) -> CaseView:
        """The same shape with other points."""
        return self.sampler.view(bare(self.view.case, rows), Cache(None))
