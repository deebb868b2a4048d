"""What a model may offer, and the adapter that gives every model all of it. Nothing outside `models/` knows more."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.keys import EDGE_KEYS, PART_KEYS, ROW_KEYS, chosen_keys, parts_of
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.models.repeating import without_padding

# Scaled (volume, surface). Each is (B, N, C); or (members, B, N, C) from an ensemble; or None for an absent part.
Outputs = tuple[Tensor | None, Tensor | None]
_PER_POINT = PART_KEYS["surface"] | PART_KEYS["volume"]
_HIDDEN = {"surface_fields", "volume_fields", "case_index"}  # from the model, since a new shape has none of them


class Model(Protocol):
    """A `torch.nn.Module` that has `batch_keys`. Each method is optional.

    A model needs either `encode` and `decode`, or a plain `forward(batch) -> (volume, surface)`. Of a module without
    `batch_keys`, only `forward` is called, and it gets every key.

    Attributes:
        batch_keys: The batch keys that it reads. Only these and their masks are made. It predicts the parts of which
            it reads a per-point key. With `surface_edges` or `volume_edges` it is a graph network: it gets regions of
            `data.graph`, and its outputs count on their cores.
        couples_points: Optional, and needs no `batch_keys`. True says that an output depends on the other points
            given, or on their order, or on chance. The model then gets one part at a time and no padding, and in
            inference, seeded chunks like the samples of training.
        leaves_out_folds: Optional, and needs no `batch_keys`. True says that the model makes its own members, as many
            as `run_config.model.members`, that its outputs have a leading axis of them, and that it offers `member`.
            Each member then leaves out a fold of the shapes, which gives Cd and Cl their intervals. Members must share
            no weights.
        exact_keys: Optional. It maps some of `batch_keys` to the keys that the model gets in their place once it is
            trained, such as `packed_flow` and `flow_levels` to `ideal_flow`, which is smooth in the vertices.
    """

    batch_keys: Sequence[str]
    couples_points: bool
    leaves_out_folds: bool
    exact_keys: Mapping[str, str]

    def encode(self, batch: Sample) -> Any:
        """Runs once for a shape.

        Args:
            batch: The keys that describe whole cases, and any from `augment` and `random_inputs`.

        Returns:
            Any state, for `decode`.
        """

    def decode(self, state: Any, points: Sample) -> Outputs:
        """Runs for each chunk of points.

        Args:
            state: What `encode` gave.
            points: The per-point keys. Those of an absent part are None.

        Returns:
            Scaled (volume, surface), each (B, N, C) or None. With a leading axis of members, each learns by itself,
            and they are averaged to predict.
        """

    def calibrate(self, batches: Iterable[Sample]) -> None:
        """Runs once on a new model, before its first step.

        Args:
            batches: Up to 64 training cases, one in each.
        """

    def augment(self, sample: Sample, generator: np.random.Generator) -> Sample:
        """Runs on each training sample, on the loader's threads.

        Args:
            sample: Without a batch axis, and with its targets.
            generator: Seeded by the seed, the epoch and the case's name.

        Returns:
            The sample to train on. It may have further keys.
        """

    def random_inputs(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Draws further keys for each training sample, such as noise. It costs a step less than `augment` does.

        Args:
            generator: Seeded by the seed, the epoch and the case's name.

        Returns:
            Arrays without a batch axis, of the same shapes in every call.
        """

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Says which parameters AdamW should not train in the usual way.

        Returns:
            Groups with `params`, and any of `lr_scale`, `weight_decay` and `optimizer`. That is "adamw", or "muon"
            for matrices of one shape.
        """

    def member(self, index: int) -> torch.nn.Module:
        """For a model that `leaves_out_folds`.

        Args:
            index: A member's place.

        Returns:
            A model that predicts with that member alone.
        """


class Network(torch.nn.Module):
    """Any model, with the whole contract. `module` is the model itself, whose weights a checkpoint holds."""

    def __init__(self, module: torch.nn.Module, fast_path: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.module = module
        self.fast_path = functools.partial(fast_path, module) if fast_path else None  # see `ModelSpec`
        declared: Any = getattr(module, "batch_keys", None)
        self.batch_keys: tuple[str, ...] | None = None if declared is None else tuple(declared)
        self.exact_keys: Mapping[str, str] = self._offered("exact_keys") or {}
        self.decodes = self._offered("decode") is not None
        self.augments = self._offered("augment") is not None
        self.couples_points = bool(getattr(module, "couples_points", False))
        self.reads_graph = any(key in EDGE_KEYS for key in self.batch_keys or ())
        if self.reads_graph and self.couples_points:
            raise ConfigError(
                "model.factory: a model that reads edges gets regions of a graph. Leave couples_points out."
            )
        for key in {*ROW_KEYS["surface"], *ROW_KEYS["volume"]}.intersection(self.batch_keys or ()):
            raise ConfigError(f"model.factory: a new shape has no '{key}', so it cannot be among the batch_keys.")
        self.leaves_out_folds = bool(getattr(module, "leaves_out_folds", False))
        self.has_members = self.leaves_out_folds or bool(getattr(module, "stacks_members", False))
        if self.leaves_out_folds and not callable(getattr(module, "member", None)):
            raise ConfigError(
                "model.factory: a model that sets leaves_out_folds needs a method member(index), which returns a model "
                "that predicts with that member alone. Add it, or leave leaves_out_folds out."
            )

    def sampling(self, config: DataConfig, normalization: Normalization) -> tuple[DataConfig, tuple[str, ...]]:
        """The config for the parts that the model and the training cases both have, and the keys to train on."""
        read = PARTS if self.batch_keys is None else parts_of(chosen_keys(config, self.batch_keys))
        parts = [part for part in normalization.parts if part in read and part in config.parts]
        if not parts:
            raise ConfigError(
                f"model.factory: its batch_keys name no per-point key of the {' or '.join(normalization.parts)}, which "
                "is what the cases have. Add one, such as surface_mesh_centers, or change data.mode."
            )
        if config.graph and not self.reads_graph:
            raise ConfigError(
                "data.graph: this model reads no edges, so it would only see less of each case. Set data.graph=null, "
                "or add surface_edges or volume_edges to its batch_keys."
            )
        mode: Any = parts[0] if len(parts) == 1 else "combined"
        config = dataclasses.replace(config, mode=mode)
        if self.batch_keys is None:
            return config, chosen_keys(config, None)
        return config, chosen_keys(config, [*self.batch_keys, *(f"{part}_fields" for part in parts)])

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        """Scaled float32 predictions by part: (B, N, C), or in training also (members, B, N, C)."""
        state = self.encode(batch)
        if not self.couples_points:
            return self._predicted(state, batch)
        predictions: dict[str, Tensor] = {}
        no_points = dict.fromkeys(batch.keys() & _PER_POINT)
        for part in PARTS:
            mask = batch.get(f"{part}_mask")
            if mask is not None and (mask.device.type != "cpu" or mask.any()):  # asking a GPU would wait for it
                own = without_padding(batch, part) | {f"{part}_mask": torch.ones_like(mask)}
                predictions |= self._predicted(state, no_points | own)
        return predictions

    def encode(self, batch: Sample) -> Any:
        context = {key: value for key, value in batch.items() if key not in _PER_POINT and key not in _HIDDEN}
        if self.couples_points:
            context |= without_padding(context, "geometry")
        encode = self._offered("encode")
        return encode(context) if encode and self.decodes else context

    def decode(self, state: Any, batch: Sample) -> Outputs:
        points = {key: value for key, value in batch.items() if key in _PER_POINT and key not in _HIDDEN}
        model: Any = self.module
        outputs = model.decode(state, points) if self.decodes else model(state | points)
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise ConfigError(
                "model.factory: the model must return (volume, surface), with None for a part that it lacks."
            )
        return outputs[0], outputs[1]

    def _predicted(self, state: Any, batch: Sample) -> dict[str, Tensor]:
        predictions = {}
        for part, output in zip(reversed(PARTS), self.decode(state, batch), strict=True):
            if batch.get(f"{part}_mask") is not None:
                output = _checked(part, output, batch).float()
                predictions[part] = output.mean(0) if output.ndim == 4 and not self.training else output
        return predictions

    def load_weights(self, weights: dict[str, Any], origin: object) -> None:
        try:
            self.module.load_state_dict(weights)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise ConfigError(
                f"{origin}: its weights do not fit this model ({detail}). Use that run's model and `model` settings."
            ) from None

    @torch.no_grad()
    def calibrate(self, batches: Callable[[], Iterable[Sample]]) -> None:
        if calibrate := self._offered("calibrate"):
            calibrate(batches())

    def augment(self, sample: Sample, generator: np.random.Generator) -> Sample:
        augment = self._offered("augment")
        return augment(sample, generator) if augment else sample

    def random_inputs(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        draw = self._offered("random_inputs")
        return draw(generator) if draw else {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = self._offered("parameter_groups")
        return groups() if groups else []

    def member(self, index: int) -> "Network":
        """One member alone, of a network that `leaves_out_folds`. One member needs no fast path."""
        model: Any = self.module
        return Network(model.member(index)).train(self.training)

    def by_member(self, state: Any, batch: Sample, part: str) -> Tensor:
        """(members, B, N, C), of a batch without padding."""
        output = _checked(part, self.decode(state, batch)[part == "surface"], batch).float()
        return output if output.ndim == 4 else output[None]

    def _offered(self, name: str) -> Any:
        """Without `batch_keys`, a method of such a name is no part of the contract, and is not called."""
        return None if self.batch_keys is None else getattr(self.module, name, None)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seeds the random generators that a model on this device may draw from, as for dropout."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _checked(part: str, output: Tensor | None, batch: Any) -> Tensor:
    mask, target = batch[f"{part}_mask"], batch.get(f"{part}_fields")
    has_rows = output is not None and output.ndim in (3, 4) and output.shape[-3:-1] == mask.shape
    if output is not None and has_rows and (target is None or output.shape[-1] == target.shape[-1]):
        return output
    wanted = (*mask.shape, "C") if target is None else tuple(target.shape)
    raise ConfigError(
        f"model.factory: the model's {part} output is {getattr(output, 'shape', None)}, not {wanted}. Return "
        "(volume, surface), or leave that part out with data.mode."
    )
