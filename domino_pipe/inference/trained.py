"""A run's model, loaded for use: a case in, nondimensional fields out, chunk by chunk."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.config.loading import load_config
from domino_pipe.data.batch import Sample, collate, one_padding_row
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.arrays import to_host
from domino_pipe.models.building import Factory, build_model, run_model
from domino_pipe.runs.checkpoint import BEST, load_checkpoint
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.store.chunks import Span

CHUNK_ROWS = 8192


class TrainedModel:
    def __init__(
        self,
        run: str | os.PathLike[str],
        device: Device = "auto",
        checkpoint: str = "latest",
        model: str | Factory | None = None,
    ) -> None:
        if checkpoint not in ("latest", "best"):
            raise ConfigError(f"checkpoint: '{checkpoint}' is not known. Give 'latest' or 'best'.")
        self.run, self.device = Path(run), resolve_device(device)
        self.state: dict[str, Any] = load_checkpoint(
            self.run / BEST if checkpoint == "best" and self.run.is_dir() else self.run
        )
        self.config = load_config(self.state["config"])
        self.normalization = Normalization.from_dict(self.state["normalization"])
        self.training_set: dict[str, Any] = self.state["training_set"]
        self.parts = tuple(part for part in PARTS if f"{part}_fields" in self.normalization.columns)
        mode: Any = "combined" if len(self.parts) == 2 else self.parts[0]
        self.data_config = dataclasses.replace(self.config.data, mode=mode, device=self.device, device_budget_gb=0)
        self.network = build_model(self.config, self.normalization, model)
        self.network.load_state_dict(self.state["model"])
        self.network.to(self.device).eval()
        if not self.training_set["scaling_is_declared"]:
            warn(
                f"{run}: it was trained on curated files whose scaling was not declared. "
                "Forces and units are right only if "
                "those held pressure and shear over the true rho U^2. Otherwise train with data.curated set."
            )

    def fields(
        self, sampler: Sampler, view: CaseView, part: str, chunk_rows: int = CHUNK_ROWS, limit: int | None = None
    ) -> Iterator[tuple[Span, np.ndarray, Sample]]:
        """For each chunk of the part's table: its span, the predicted fields (rows, C), and its per-point keys."""
        if chunk_rows < 1:
            raise ConfigError(f"chunk_size: {chunk_rows} is too small. Give at least 1.")
        context = sampler.context(view)
        if self.config.model.factory is not None:  # a user's model may insist on both parts
            for other in set(self.parts) - {part}:
                context |= one_padding_row(other, self.data_config.surface_neighbors, self.device)
        for span, chunk in sampler.chunks(view, part, chunk_rows, limit):
            with torch.no_grad():
                scaled = run_model(self.network, collate([context | chunk]))[part][0].cpu().numpy()
            yield span, self.normalization.unscale(f"{part}_fields", scaled), chunk

    def predict(self, case: Case, part: str, chunk_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """For a case in memory: nondimensional fields (N, C) in its rows' order, and which rows lie in the body."""
        sampler = Sampler(self.data_config, self.normalization, Cache(None), self.device)
        view = sampler.view(case)
        count, width = case.rows(part), len(self.normalization.columns[f"{part}_fields"])
        fields, in_body = np.full((count, width), np.nan, np.float32), np.zeros(count, bool)
        for span, predicted, chunk in self.fields(sampler, view, part, chunk_rows):
            rows = view.table(part).store_rows(span)
            fields[rows] = predicted
            if part == "volume":
                in_body[rows] = to_host(chunk["sdf_nodes"])[:, 0] < -1e-5
        return fields, in_body
