"""A run's checkpoint, loaded for use: its network, and what it knows of its training cases."""

import copy
import dataclasses
import functools
import os

import numpy as np
import torch
import xxhash

from domino_pipe.cases.angles import body_axes
from domino_pipe.config.loading import load_config
from domino_pipe.data.keys import POINT_KEYS, chosen_keys
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, listing, log, warn
from domino_pipe.inference.conditions import inflow_of
from domino_pipe.inference.uncertainty.intervals import FEWEST_MEMBERS, FEWEST_SHAPES
from domino_pipe.models.building import GivenModel, build_network
from domino_pipe.models.registry import DEFAULT_NETWORK, spec_of
from domino_pipe.models.shapes import shapes_for
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.runs.checkpoint import BEST, load_checkpoint
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.files import local_path
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.store.description import digest

_USUAL_CHUNK_ROWS, _MOST_CHUNK_ROWS = 1 << 13, 1 << 20
_SHARE_FOR_A_CHUNK = 0.25  # of a GPU's memory
TRAIN_THE_DEFAULT = f"Train with model.name={DEFAULT_NETWORK}"
_KEYS_TO_COUPLE_BY = ("surface_mesh_centers", "surface_areas", "volume_mesh_centers")
# Those that are smooth functions of the vertices, or that do not depend on them, or that the surface never sees.
_SMOOTH_KEYS = {
    *("surface_mesh_centers", "surface_normals", "surface_fields", "surface_mask", "geometry_mask", "case_index"),
    *("global_params_values", "global_params_reference", "surface_min_max", "volume_min_max", "surf_grid", "grid"),
    *POINT_KEYS["volume"],
}


class TrainedModel:
    def __init__(
        self, run: str | os.PathLike[str], device: Device = "auto", checkpoint: str = "latest", model: GivenModel = None
    ) -> None:
        if checkpoint not in ("latest", "best"):
            raise ConfigError(f"checkpoint: '{checkpoint}' is not known. Give 'latest' or 'best'.")
        one_torch_thread_if_forked()
        self.run, self.device = local_path(run, "a run"), resolve_device(device)
        if checkpoint == "best" and self.run.is_file() and self.run.name != BEST:
            warn(f"checkpoint: 'best' has no effect, since {run} is one checkpoint. Give the run's folder.")
        self.state = load_checkpoint(self.run / BEST if checkpoint == "best" and self.run.is_dir() else self.run)
        self.config = load_config(self.state["config"])
        self.normalization = Normalization.from_dict(self.state["normalization"])
        self.training_set = self.state["training_set"]
        if self.training_set["scaling_is_declared"]:  # earlier releases recorded it only there
            self.normalization = dataclasses.replace(self.normalization, has_known_units=True)
        self.inflow = inflow_of(self.training_set["inflow"], self.normalization)
        own = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else model  # the user's keeps its weights
        self.network = build_network(self.config, self.normalization, own, self.state["model"])
        self.network.load_weights(self.state["model"], run)
        self.network.to(self.device).eval().requires_grad_(False)
        data_config, self._training_keys = self.network.sampling(self.config.data, self.normalization)
        self.keys = chosen_keys(data_config, [self.network.exact_keys.get(key, key) for key in self._training_keys])
        self.data_config = dataclasses.replace(data_config, device=self.device, device_budget_gb=0)
        self.parts = data_config.parts
        self.shapes = shapes_for(self.keys, self.normalization, data_config)
        self.ood = self.shapes.scorer(self.state["familiarity"])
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
        return digest([self.identity, *self.state["as_stored"], self.state["residuals"]])

    @functools.cached_property
    def axes(self) -> np.ndarray:
        """(3, 3): the training shapes' own, which point aft, sideways and up."""
        if inflow := self.training_set["inflow"]:
            return np.array(inflow["axes"])
        velocity = [self.normalization.ranges.get(f"inlet_velocity[{axis}]", [axis == 0]) for axis in range(3)]
        references = self.training_set["force_reference"]
        downstream = references.get("drag_direction") or np.mean(velocity, axis=1)
        return body_axes(downstream, references.get("lift_direction") or (0, 0, 1))

    @functools.cached_property
    def ground(self) -> tuple[int, float] | None:
        """Its axis and its coordinate, if the flow ends close beneath the training shapes."""
        if self.normalization.span_axis is not None:
            return None
        grid = FlowGrid.around(self.normalization.surface_box, self.normalization.volume_box, resolution=1)
        return grid.ground(self.axes[2])

    @property
    def label(self) -> str:
        return f"step {self.state['step']} ({self.identity[:8]})"

    @property
    def why_not_differentiable(self) -> str | None:
        """None for a model whose surface fields are smooth functions of the vertices."""
        if "surface" not in self.parts:
            return "it predicts no surface, and so no forces"
        if self.network.couples_points:
            return "its answers depend on a random choice of points"
        if rough := [key for key in self.keys if key not in _SMOOTH_KEYS and key not in self.shapes.keys]:
            return f"it reads {listing(rough)}, of which there is no derivative by the vertices"
        return None

    def width(self, part: str) -> int:
        """The number of columns of its fields."""
        return len(self.normalization.columns[f"{part}_fields"])

    def chunk_rows(self, given: int | None = None) -> int:
        """The points in one pass of the network. A GPU gets many, since the host waits for it after each pass."""
        if given is not None:
            if given < 1:
                raise ConfigError(f"chunk_size: {given} is too small. Give at least 1.")
            return given
        activations = spec_of(self.config.model).footprint(self.config).activations
        if self.device.type == "cpu" or not activations:  # the needs of a user's model are unknown
            return _USUAL_CHUNK_ROWS
        # By the whole memory and not the free part, so that a card always gives the same bits.
        room = _SHARE_FOR_A_CHUNK * torch.cuda.get_device_properties(self.device).total_memory
        fitting = max(int(room / (4 * activations)), 1)
        return min(1 << fitting.bit_length() - 1, _MOST_CHUNK_ROWS)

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
            reason = f"its model left out no shapes. {TRAIN_THE_DEFAULT}"
        elif members < FEWEST_MEMBERS:
            reason = f"it has {members} member(s). Train {FEWEST_MEMBERS} or more, on {shapes}"
        elif len(self.state["folds"]) < FEWEST_SHAPES:
            reason = f"it had too few cases to calibrate them. Train on {shapes}"
        else:
            reason = f"they are calibrated as training ends, on {shapes}. Let `train` finish"
        return f"{self.run}: Cd and Cl have no intervals, since {reason}."

    def keys_with(self, *further: str) -> tuple[str, ...]:
        """What to sample for a caller that reads further keys itself."""
        coupled_by = _KEYS_TO_COUPLE_BY if self.network.couples_points else ()
        return chosen_keys(self.data_config, [*self.keys, *coupled_by, *further])

    @property
    def uncached_keys(self) -> set[str]:
        """The shape's inputs that training did not read. Scoring computes them anew, so that the cache stays small."""
        return set(self.shapes.keys).difference(self._training_keys)

    def hold_constant_conditions(self, conditions: torch.Tensor) -> None:
        """Resets those of `global_params_values` (G, 1) that never varied in training, and so taught it nothing."""
        if (speed := self.training_set["only_speed"]) is not None:  # only its direction varied
            names = [name for name, values in self.normalization.references.items() for _ in values]
            velocity = conditions[names.index("inlet_velocity") :][:3]
            velocity *= speed / velocity.norm()
        for row, (low, high) in enumerate(self.normalization.condition_ranges()):
            if low == high:
                conditions[row] = low
