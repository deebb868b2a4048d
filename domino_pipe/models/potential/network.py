"""The network `potential`: points read potential flow around the shape, and attend to tokens that sum up its surface.

Tokens come from the geometry alone, and points never see each other. With LN for a layer norm without parameters:

    embed(x)  = Linear(z / (1 + z^2 / 8)^(1/4), conditions),  z = the standardised features of the point x
    Block(h)  = h + Linear(silu(Linear(LN(h))))

    encode, for probes p on the surface, each of which stands for an area a[p]:
    (s, v)[p] = Linear(LN(Block_0(embed(p))))                 a score for each token, and a value
    token[t]  = sum_p softmax_p(2 s[p, t] + log a[p]) v[p] + a learnt vector of token t

    decode, for a point x: h = embed(x) passes through the blocks, with `Attention` after every other one
    fields    = Linear(h)

Every parameter has a leading axis of members. The sizes in shapes are M members, B cases, N points, P probes, T tokens,
F features, G conditions, the trunk's width W and the tokens' width A. Layers' names are keys of checkpoints, and cannot
change.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.config.coercion import Section
from domino_pipe.config.schema import Config, Count
from domino_pipe.data.cache.potential_flow import flow_grid_of
from domino_pipe.data.keys import FLOW_KEY, PACKED_FLOW_KEYS, SHIFT_KEY
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.packed_flow import unpacked
from domino_pipe.errors import ConfigError
from domino_pipe.models.contract import Outputs
from domino_pipe.models.layers import MemberLinear, full_precision, minor_conditions, split_by_part
from domino_pipe.models.potential import kernel
from domino_pipe.models.potential.features import FlowReader, Points
from domino_pipe.models.potential.plane_features import PlaneReader
from domino_pipe.potential_flow.plane import FlowPlane
from domino_pipe.potential_flow.products import suit_kernels
from domino_pipe.runtime.memory import require_memory

_OTHER_KEYS = (
    "global_params_values",
    *("surface_mesh_centers", "surface_normals", "volume_mesh_centers", "pos_volume_closest"),
)
_BYTES_OF_A_CELL = 160  # at least: the flow's channels, and what is worked out from them
_MINOR_CONDITION = 0.1  # with few shapes, a full-sized speed would let the network memorise each case by it


@dataclass(frozen=True)
class Options(Section):
    """`model.options`. docs/config.md explains them."""

    width: Count = 64
    depth: Count = 3
    tokens: Count = 16
    token_width: Count = 32
    heads: Count = 2
    probes: Count = 128
    packed_flow: bool = False  # also for the runs that do not record it

    def check(self) -> None:
        if self.token_width % self.heads:
            raise ConfigError(f"heads: {self.heads} do not divide token_width, {self.token_width}. Change either.")


class EncodedShape(NamedTuple):
    """What `encode` computes for each case, before any point is decoded."""

    grids: Any  # the flow, as its reader holds it
    shift: Tensor | None  # (B, 1, 3), from a case's points to their places in its flow
    conditions: Tensor  # (B, 1, G)
    tokens: list[Tensor]  # for each layer of attention, its keys and values (M, B, T, 2A)
    stack: kernel.Stack | None = None  # the packed weights, if the CPU kernel is used


class Block(nn.Module):
    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.inner, self.outer = MemberLinear(members, width, width), MemberLinear(members, width, width, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        """(M, rows, W)."""
        return self.outer.added_to(hidden, nn.functional.silu(self.inner(_normed(hidden))))


class Attention(nn.Module):
    """The tokens u attend to each other, and then the points h attend to the tokens.

    attend(q, k, v) = softmax(q k^T / sqrt(A / heads)) v, for each head
    u      <- u + mixed(attend(mixing(LN(u))))            `mixing` gives the queries, keys and values
    (k, v) =  offering(LN(u))
    h      <- h + answer(attend(asking(LN(h)), k, v))
    """

    def __init__(self, members: int, sizes: Options) -> None:
        super().__init__()
        narrow, self.heads = sizes.token_width, sizes.heads
        self.mixing, self.mixed = MemberLinear(members, narrow, 3 * narrow), MemberLinear(members, narrow, narrow)
        self.offering = MemberLinear(members, narrow, 2 * narrow)
        self.asking = MemberLinear(members, sizes.width, narrow)
        self.answer = MemberLinear(members, narrow, sizes.width, bias=False)

    def among_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Of tokens (M, B, T, A): the next ones, and their keys and values (M, B, T, 2A) for the points."""
        flat, cases = tokens.flatten(1, 2), tokens.shape[1]
        flat = flat + self.mixed(self._attended(*self.mixing(_normed(flat)).unflatten(1, (cases, -1)).chunk(3, -1)))
        return flat.view_as(tokens), self.offering(_normed(flat)).unflatten(1, (cases, -1))

    def forward(self, hidden: Tensor, keys_and_values: Tensor) -> Tensor:
        """(M, B * N, W)."""
        queries = self.asking(_normed(hidden)).unflatten(1, (keys_and_values.shape[1], -1))
        return self.answer.added_to(hidden, self._attended(queries, *keys_and_values.chunk(2, -1)))

    def _attended(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """(M, B * N, A), of queries (M, B, N, A)."""
        by_head = [own.flatten(0, 1).unflatten(-1, (self.heads, -1)).transpose(1, 2) for own in (queries, keys, values)]
        result = nn.functional.scaled_dot_product_attention(*by_head)
        return result.transpose(1, 2).reshape(len(queries), -1, queries.shape[-1])


class Potential(nn.Module):
    batch_keys: tuple[str, ...] = (FLOW_KEY, *_OTHER_KEYS)
    exact_keys = dict.fromkeys(PACKED_FLOW_KEYS, FLOW_KEY)
    leaves_out_folds = True

    feature_terms: Tensor  # (2, F): the training points' mean, and the inverse of their deviation
    condition_terms: Tensor  # (2, G)
    surface_terms: Tensor  # (2, 3): the box's middle and its half sides
    volume_terms: Tensor

    def __init__(
        self, run_config: Config, normalization: Normalization, surface_channels: int, volume_channels: int
    ) -> None:
        super().__init__()
        members, sizes = run_config.model.members, Options.of(run_config.model.options)
        self._probes, self._surface_channels = sizes.probes, surface_channels
        if sizes.packed_flow:
            self.batch_keys = (*PACKED_FLOW_KEYS, *_OTHER_KEYS)
        grid = self.grid = flow_grid_of(normalization, run_config.data)
        self.batch_keys += (SHIFT_KEY,) * bool(grid.anchor)
        require_memory(
            _BYTES_OF_A_CELL * math.prod(grid.shape),
            f"data.flow_resolution={run_config.data.flow_resolution}: the flow on {math.prod(grid.shape):,} cells",
            "Train with a lower data.flow_resolution, or use a machine with more memory.",
            ConfigError,
        )
        self.reader: Any = PlaneReader(grid) if isinstance(grid, FlowPlane) else FlowReader(grid)
        for part in ("surface", "volume"):
            shift, scale = normalization.terms(f"{part}_mesh_centers")
            self.register_buffer(f"{part}_terms", torch.tensor(np.array([shift, 1 / scale])), persistent=False)
        has_lattice = grid.has_circulation and not isinstance(grid, FlowPlane)
        self.register_buffer("condition_terms", _condition_terms(normalization, has_lattice))
        self.register_buffer("feature_terms", torch.tensor([[0.0], [1.0]]).repeat(1, self.reader.width))

        self.embedding = MemberLinear(members, self.reader.width + self.condition_terms.shape[1], sizes.width)
        self.blocks = nn.ModuleList(Block(members, sizes.width) for _ in range(sizes.depth))
        self.gathering = MemberLinear(members, sizes.width, sizes.tokens + sizes.token_width)
        self.token_names = nn.Parameter(0.3 * torch.randn(members, 1, sizes.tokens, sizes.token_width))
        self.attentions = nn.ModuleList(Attention(members, sizes) for _ in range(max(sizes.depth // 2, 1)))
        self.head = MemberLinear(members, sizes.width, surface_channels + volume_channels)

    def parameter_groups(self) -> list[dict[str, Any]]:
        by_shape: dict[torch.Size, list[nn.Parameter]] = {}
        for layer in self.modules():
            if isinstance(layer, MemberLinear) and layer is not self.head:
                by_shape.setdefault(layer.weight.shape, []).append(layer.weight)
        return [{"params": matrices, "optimizer": "muon"} for matrices in by_shape.values()]

    def member(self, index: int) -> "Potential":
        """A copy with that member alone."""
        alone = copy.deepcopy(self)
        for parameter in alone.parameters():
            parameter.data = parameter.data[index : index + 1].clone()  # a view would keep all members
        return alone

    def calibrate(self, batches: Iterable[dict[str, Any]]) -> None:
        rows = []
        for batch in batches:
            masks = [batch[key] for key in ("surface_mask", "volume_mask") if batch.get(key) is not None]
            if masks:
                features = self.reader(self._grids(batch), self._points(batch, batch.get(SHIFT_KEY)))
                rows.append(features[torch.cat(masks, 1)])
        if rows:
            deviation, mean = torch.std_mean(torch.cat(rows), 0, correction=0)
            self.feature_terms.copy_(torch.stack([mean, 1 / deviation.clamp_min(1e-2)]))

    def random_inputs(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Training sees a shape through a few probes, which is quick and keeps it from memorising the shape."""
        draws = (np.arange(self._probes) + generator.random(self._probes)) / self._probes
        return {"probe_draws": draws.astype(np.float32)}

    def encode(self, batch: dict[str, Any]) -> EncodedShape:
        conditions = (batch["global_params_values"].mT - self.condition_terms[0]) * self.condition_terms[1]
        with full_precision(conditions):
            shape = EncodedShape(self._grids(batch), batch.get(SHIFT_KEY), conditions, [])
            if "probe_draws" in batch:
                probes = self.reader.drawn_probes(shape.grids, batch["probe_draws"])
                weights = torch.ones_like(batch["probe_draws"])
            else:
                probes, weights = self.reader.all_probes(shape.grids)
        uses_kernel = self._uses_kernel(conditions)
        stack = kernel.stack_of(self.embedding, [self.blocks[0]], [], [], self.gathering) if uses_kernel else None
        gathered = self._applied(self._gathered, shape._replace(stack=stack), probes)
        scores, values = gathered.tensor_split([self.token_names.shape[2]], -1)
        shares = (2 * scores.mT + (weights + 1e-12).log()[:, None]).softmax(-1)  # (M, B, T, P)
        tokens = shares @ values + self.token_names
        for attention in self.attentions:
            tokens, keys_and_values = attention.among_tokens(tokens)  # type: ignore[operator]
            shape.tokens.append(keys_and_values)
        if not uses_kernel:
            return shape
        layers = list(self.blocks), list(self.attentions)
        return shape._replace(stack=kernel.stack_of(self.embedding, *layers, shape.tokens, self.head))

    def first_member_of(self, shape: EncodedShape) -> EncodedShape | None:
        """A state for which `decode` gives only the first member's fields. None if there is only one member."""
        return shape._replace(tokens=[own[:1] for own in shape.tokens]) if len(self.token_names) > 1 else None

    def decode(self, shape: EncodedShape, points: dict[str, Any]) -> Outputs:
        """Each member's scaled fields: volume (M, B, Nv, Cv) and surface (M, B, Ns, Cs)."""
        if points.get("surface_mesh_centers") is None and points.get("volume_mesh_centers") is None:
            return None, None
        fields = self._applied(functools.partial(self._fields, shape), shape, self._points(points, shape.shift))
        return split_by_part(fields, points, self._surface_channels)

    def _grids(self, batch: dict[str, Any]) -> Any:
        flow = batch[FLOW_KEY] if FLOW_KEY in batch else unpacked(*(batch[key] for key in PACKED_FLOW_KEYS))
        return self.reader.grids(flow)

    def _uses_kernel(self, conditions: Tensor) -> bool:
        is_inference = not (self.training or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        return is_inference and suit_kernels(conditions) and len(conditions) == 1

    def _inputs(self, features: Tensor, conditions: Tensor) -> Tensor:
        """(B, N, F + G)."""
        standard = (features - self.feature_terms[0]) * self.feature_terms[1]
        softened = standard * (1 + standard.square() / 8).rsqrt().sqrt()  # sharp edges give outliers
        return torch.cat([softened, conditions.expand(-1, softened.shape[1], -1)], -1)

    def _applied(self, layers: Callable[[Tensor], Tensor], shape: EncodedShape, points: Points) -> Tensor:
        """(M, B, N, C), from the shape's stack or else from `layers`, which take embedded inputs (M, B * N, W)."""
        members = len(shape.tokens[0] if shape.tokens else self.token_names)
        with full_precision(shape.conditions):
            features = self.reader(shape.grids, points)
            if shape.stack is not None and not features.requires_grad:
                return kernel.applied(shape.stack, members, features, self.feature_terms, shape.conditions)
            inputs = self._inputs(features, shape.conditions)
            hidden = self.embedding(inputs.flatten(0, 1).expand(members, -1, -1))
        return layers(hidden).unflatten(1, (len(inputs), -1))

    def _gathered(self, hidden: Tensor) -> Tensor:
        """(M, B * P, T + A): each probe's score for each token, and its value."""
        return self.gathering(_normed(self.blocks[0](hidden)))

    def _fields(self, shape: EncodedShape, hidden: Tensor) -> Tensor:
        """(M, B * N, Cs + Cv). Attention follows every other block."""
        for place, block in enumerate(self.blocks):
            hidden = block(hidden)
            if place % 2 == 0 and place // 2 < len(self.attentions):
                hidden = self.attentions[place // 2](hidden, shape.tokens[place // 2])
        with full_precision(hidden):
            return self.head(hidden.to(shape.conditions.dtype))

    def _points(self, batch: dict[str, Any], shift: Tensor | None) -> Points:
        """The surface's points, and then the volume's."""
        parts = []
        if (scaled := batch.get("surface_mesh_centers")) is not None:
            middle, half = self.surface_terms
            parts.append(Points.of_surface(middle + scaled * half, batch["surface_normals"]))
        if (scaled := batch.get("volume_mesh_centers")) is not None:
            middle, half = self.volume_terms
            stretched = batch["pos_volume_closest"]
            # The wall's normal is perpendicular in the stretched space, so it maps back by the inverse stretch.
            normals = nn.functional.normalize(stretched / half, dim=-1)
            distances = (stretched * half * normals).sum(-1, keepdim=True)
            parts.append(Points(middle + scaled * half, normals, distances, torch.zeros_like(distances)))
        points = Points.joined(*parts)
        return points if shift is None else points._replace(positions=points.positions + shift)


def _normed(values: Tensor) -> Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:])


def _condition_terms(normalization: Normalization, has_lattice: bool) -> Tensor:
    """(2, G): the shift and the scale that map each condition's training range to [-1, 1]. A constant one maps to 0."""
    low, high = np.array(normalization.condition_ranges()).reshape(-1, 2).T
    scale = 2 / np.where(high > low, high - low, np.maximum(np.abs(low), 1))
    # The lattice's flow tells the angle of attack, so the inflow's parts add as little as a speed does.
    is_inflow = [name == "inlet_velocity" for name, values in normalization.references.items() for _ in values]
    is_minor = np.logical_or(minor_conditions(normalization), np.logical_and(is_inflow, has_lattice))
    scale *= np.where(is_minor, _MINOR_CONDITION, 1)
    return torch.tensor(np.array([(low + high) / 2, scale]), dtype=torch.float32)
