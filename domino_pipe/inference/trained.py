"""A run's model, loaded for use: a case in, nondimensional fields out, chunk by chunk."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import xxhash

from domino_pipe.cases.case import Case
from domino_pipe.config.loading import load_config
from domino_pipe.data.batch import Sample, chosen_keys, collate, one_padding_row
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.potential_flow import FLOW_KEY, flow_grid_of
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import ConfigError, log, warn
from domino_pipe.inference.context_points import likely_cells, vertex_order
from domino_pipe.inference.coupled_chunks import Mixer, Rows, joined
from domino_pipe.inference.uncertainty.intervals import FEWEST_MEMBERS, FEWEST_SHAPES
from domino_pipe.inference.uncertainty.out_of_distribution import Familiarity
from domino_pipe.kernels.arrays import to_host
from domino_pipe.models.building import GivenModel, build_network
from domino_pipe.models.contract import seed_generators
from domino_pipe.runs.checkpoint import BEST, load_checkpoint
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.files import local_path
from domino_pipe.store.chunks import Span
from domino_pipe.store.description import digest

CHUNK_ROWS, _PIECE_ROWS = 8192, 1 << 18
_KEYS_TO_MIX_BY = ("surface_mesh_centers", "surface_areas", "volume_mesh_centers")


class TrainedModel:
    def __init__(
        self, run: str | os.PathLike[str], device: Device = "auto", checkpoint: str = "latest", model: GivenModel = None
    ) -> None:
        if checkpoint not in ("latest", "best"):
            raise ConfigError(f"checkpoint: '{checkpoint}' is not known. Give 'latest' or 'best'.")
        self.run, self.device = local_path(run, "a run"), resolve_device(device)
        if checkpoint == "best" and self.run.is_file() and self.run.name != BEST:
            warn(f"checkpoint: 'best' has no effect, since {run} is one checkpoint. Give the run's folder.")
        self.state = load_checkpoint(self.run / BEST if checkpoint == "best" and self.run.is_dir() else self.run)
        self.config = load_config(self.state["config"])
        self.normalization = Normalization.from_dict(self.state["normalization"])
        self.training_set = self.state["training_set"]
        if self.training_set["scaling_is_declared"]:  # earlier releases recorded it only there
            self.normalization = dataclasses.replace(self.normalization, has_known_units=True)
        own = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else model  # the user's keeps its weights
        self.network = build_network(self.config, self.normalization, own, self.state["model"])
        self.network.load_weights(self.state["model"], run)
        self.network.to(self.device).eval().requires_grad_(False)
        data_config, self.keys = self.network.sampling(self.config.data, self.normalization)
        self.data_config = dataclasses.replace(data_config, device=self.device, device_budget_gb=0)
        self.parts = data_config.parts
        self.grid = flow_grid_of(self.normalization, data_config) if FLOW_KEY in self.keys else None
        memory = self.state["familiarity"]
        self.familiarity = Familiarity(memory, self.grid) if memory and self.grid else None
        if not self.training_set["scaling_is_declared"]:
            warn(
                f"{run}: it was trained on curated files whose scaling was not declared. Forces and units are right "
                "only if those held pressure and shear over the true rho U^2. Otherwise train with data.curated set."
            )

    @functools.cached_property
    def identity(self) -> str:
        """A checksum of the weights."""
        found = xxhash.xxh3_128()
        for tensor in self.state["model"].values():
            found.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy())
        return found.hexdigest()

    @functools.cached_property
    def fingerprint(self) -> str:
        """A checksum of all that a prediction depends on."""
        facts = [self.state[name] for name in ("config", "normalization", "training_set", "residuals")]
        return digest([self.identity, *facts])

    @property
    def label(self) -> str:
        return f"step {self.state['step']} ({self.identity[:8]})"

    def member(self, index: int) -> "TrainedModel":
        """The same with one member of its ensemble alone."""
        alone = copy.copy(self)
        alone.network = self.network.member(index)
        return alone

    def say_if_no_intervals(self) -> None:
        """It is a warning only for a model that could have had them."""
        if self.state["residuals"] is None and "surface" in self.parts and DistributedManager().rank == 0:
            (warn if self.network.leaves_out_folds else log.info)(self.why_no_intervals())

    def why_no_intervals(self) -> str:
        """For weights whose checkpoint holds no residuals."""
        members, shapes = self.config.model.members, f"{FEWEST_SHAPES} or more shapes with a solved surface"
        if not self.network.leaves_out_folds:
            reason = "its model left out no shapes. Train with model.name=potential"
        elif members < FEWEST_MEMBERS:
            reason = f"it has {members} member(s). Train {FEWEST_MEMBERS} or more, on {shapes}"
        elif len(self.state["folds"]) < FEWEST_SHAPES:
            reason = f"it had too few cases to calibrate them. Train on {shapes}"
        else:
            reason = f"they are calibrated as training ends, on {shapes}. Let `train` finish"
        return f"{self.run}: Cd and Cl have no intervals, since {reason}."

    def keys_with(self, *further: str) -> tuple[str, ...]:
        """What to sample for a caller that reads further keys itself."""
        mixed_by = _KEYS_TO_MIX_BY if self.network.couples_points else ()
        return chosen_keys(self.data_config, [*self.keys, *mixed_by, *further])

    def fields(
        self,
        sampler: Sampler,
        view: CaseView,
        part: str,
        chunk_rows: int = CHUNK_ROWS,
        limit: int | None = None,
        company: Rows | None = None,
    ) -> Iterator[tuple[Span, np.ndarray, Sample]]:
        """For each chunk of the part's table: its span, the predicted fields (rows, C), and its per-point keys."""
        if self.network.couples_points:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                whole = self._mixed_fields(sampler, view, part, limit, company)
            for span, chunk in sampler.chunks(view, part, chunk_rows, limit):
                yield span, whole[slice(*span)], chunk
            return
        model = self._encoded(sampler.context(view) | self._padding_beside(part), part)
        for span, chunk in sampler.chunks(view, part, chunk_rows, limit):
            yield span, model(chunk), chunk

    def predict(self, case: Case, part: str, chunk_rows: int, is_mesh: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """For a case in memory: nondimensional fields (N, C) in its rows' order, and which rows lie in the body.

        `is_mesh`: its rows are a solver's cells, and not any points.
        """
        sampler, view = self._opened(case)
        count, width = case.rows(part), len(self.normalization.columns[f"{part}_fields"])
        company = self.company(case, is_mesh) if part == "volume" else None
        fields, in_body = np.full((count, width), np.nan, np.float32), np.zeros(count, bool)
        for span, predicted, chunk in self.fields(sampler, view, part, chunk_rows, company=company):
            rows = view.table(part).store_rows(span)
            fields[rows] = predicted
            if part == "volume":
                in_body[rows] = to_host(chunk["sdf_nodes"])[:, 0] < -1e-5
        return fields, in_body

    def context_of(self, case: Case, flow: torch.Tensor | None) -> Sample:
        """A batch of one shape in memory, to which points of its surface can be added. `flow` is its potential flow."""
        keys = [key for key in self.keys if key != FLOW_KEY]
        sampler = Sampler(self.data_config, self.normalization, keys, self.device)
        context = sampler.context(sampler.view(case, Cache(None))) | self._padding_beside("surface")
        batch = self._batch_of(self._with_learnt_conditions(context))
        return batch if flow is None else batch | {FLOW_KEY: flow[None].to(self.device)}

    def _padding_beside(self, part: str) -> Sample:
        """A plain forward may need both parts."""
        if self.network.decodes or len(self.parts) == 1:
            return {}
        (other,) = set(self.parts) - {part}
        return one_padding_row(other, self.data_config.surface_neighbors, self.device)

    def _opened(self, case: Case) -> tuple[Sampler, CaseView]:
        sampler = Sampler(self.data_config, self.normalization, self.keys_with("sdf_nodes"), self.device)
        return sampler, sampler.view(case, Cache(None))

    def _encoded(self, context: Sample, part: str) -> Callable[[Sample], np.ndarray]:
        """The model on one shape: from a chunk's per-point keys to its nondimensional fields (rows, C)."""
        context = self._with_learnt_conditions(context)
        with torch.no_grad():
            state = self.network.encode(self._batch_of(context))

        @torch.no_grad()
        def model(chunk: Sample) -> np.ndarray:
            scaled = self.network.predict(state, self._batch_of(context | chunk))[part][0]
            return self.normalization.unscale(f"{part}_fields", scaled.cpu().numpy())

        return model

    def _mixed_fields(
        self, sampler: Sampler, view: CaseView, part: str, limit: int | None, company: Rows | None
    ) -> np.ndarray:
        """(rows, C) in the table's order, from seeded chunks like the samples of training."""
        context: Any = sampler.context(view)
        if context.get("geometry_mask") is not None:
            vertices = view.case.arrays["stl_coordinates"][:]
            chosen = vertices[vertex_order(vertices)[: self.data_config.geometry_points]]
            context["geometry_coordinates"][: len(chosen)] = torch.from_numpy(chosen)
        seed_generators(self.device, 0)
        encoded = self._encoded(context, part)

        def model(rows: Rows) -> np.ndarray:
            chunk: Sample = {key: torch.from_numpy(values).to(self.device) for key, values in rows.items()}
            return encoded(chunk | {f"{part}_mask": torch.ones(size, dtype=torch.bool, device=self.device)})

        count = view.table(part).count
        usual = self.training_set["cells"]["count"] if company else count
        size = getattr(self.data_config, f"{part}_points") or usual
        count = min(count, max(limit or count, size))
        fields = np.empty((count, len(self.normalization.columns[f"{part}_fields"])), np.float32)
        by_area = part == "surface" and self.data_config.surface_sampling == "area"
        pieces = functools.partial(self._pieces, sampler, view, part, count)
        Mixer(model, size, by_area, company).fill(fields, pieces, f"{part}_mesh_centers")
        return fields

    def _pieces(self, sampler: Sampler, view: CaseView, part: str, limit: int) -> Iterator[tuple[int, Rows]]:
        wanted = set(self.keys_with()) - {f"{part}_fields", f"{part}_mask"}
        for span, chunk in sampler.chunks(view, part, _PIECE_ROWS, limit):
            yield span[0], {key: to_host(chunk[key]) for key in sorted(wanted & chunk.keys())}

    def company(self, case: Case, is_mesh: bool) -> Rows | None:
        """Likely cells around the shape, if its own points are too few or too oddly placed to be each other's."""
        cells = self.training_set.get("cells") if self.network.couples_points else None
        if cells is None or (is_mesh and 2 * case.rows("volume") >= cells["count"]):
            return None
        points = likely_cells(case, cells, cells["count"], self.normalization)
        sampler, view = self._opened(dataclasses.replace(case, arrays=case.arrays | {"volume_mesh_centers": points}))
        return joined([piece for _, piece in self._pieces(sampler, view, "volume", len(points))])

    def _batch_of(self, sample: Sample) -> Sample:
        return collate([{key: sample.get(key) for key in self.keys}])

    def _with_learnt_conditions(self, context: Any) -> Sample:
        """A condition that never varied in training taught the network nothing, so the network sees it unchanged."""
        if context.get("global_params_values") is not None:
            if (speed := self.training_set.get("only_speed")) is not None:  # only its direction varied
                names = [name for name, values in self.normalization.references.items() for _ in values]
                velocity = context["global_params_values"][names.index("inlet_velocity") :][:3]
                velocity *= speed / velocity.norm()
            for row, (low, high) in enumerate(self.normalization.condition_ranges()):
                if low == high:
                    context["global_params_values"][row] = low
        return context
