"""The network `stencil`: one trunk for surface and volume, fed by local and global readings of the distance grid.

Nothing in it depends on the mesh: it sees no cell area, no neighbour and no vertex. The trunk is an ensemble whose
members learn separately and are averaged, which with few shapes beats one larger network.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.config.coercion import Section
from domino_pipe.config.schema import Config, Count, Nodes, NonNegative, Positive
from domino_pipe.data.normalization import Normalization
from domino_pipe.models.contract import Outputs
from domino_pipe.models.layers import (
    MemberLinear,
    full_precision,
    minor_conditions,
    require_box_coordinates,
    split_by_part,
)
from domino_pipe.models.stencil.features import LocalStencil, ShapeCode

# In units of the surface box's mean side.
_FACE_SCALES, _WALL_SCALES, _OFFSET_SCALE = (0.03, 0.1, 0.3), (0.02, 0.07, 0.25), 0.2
_POINT_FEATURES = 3 + 3 + 6 * len(_FACE_SCALES) + 3 + 3 + len(_WALL_SCALES) + 1


@dataclass(frozen=True)
class Options(Section):
    """`model.options`. docs/config.md explains them."""

    width: Count = 64
    depth: Count = 3
    stencil_radii: tuple[Positive, ...] = (0.05, 0.12, 0.3)
    shape_lattice: tuple[Nodes, Nodes, Nodes] = (9, 3, 3)
    shape_features: Count = 16
    shape_noise: NonNegative = 0.2
    stretch: NonNegative = 0.05


class EncodedShape(NamedTuple):
    """What `encode` computes for each case, before any point is decoded."""

    grid: Tensor  # (B, nx, ny, nz)
    middle: Tensor  # (B, 1, 3), of the body's bounding box
    half: Tensor  # (B, 1, 3), that box's half sides
    stretch: Tensor | float  # (B, 1, 3), noise on lengths
    contexts: tuple[Tensor, ...]  # for each layer, (M, B, 1, W)


class Stencil(nn.Module):
    """Coordinates are centred on the surface box and measured in its mean side, equally along every axis."""

    batch_keys = (
        *("sdf_body_grid", "body_min_max", "global_params_values", "global_params_reference"),
        *("surface_mesh_centers", "surface_normals", "volume_mesh_centers", "pos_volume_closest"),
    )
    stacks_members = True  # batched products make them several times faster than separate copies

    center: Tensor
    surface_half: Tensor
    volume_half: Tensor
    volume_center: Tensor
    face_rates: Tensor
    wall_rates: Tensor

    def __init__(
        self, run_config: Config, normalization: Normalization, surface_channels: int, volume_channels: int
    ) -> None:
        super().__init__()
        require_box_coordinates(normalization, "stencil")
        sizes = self._options = Options.of(run_config.model.options)
        surface, volume = np.array(normalization.surface_box), np.array(normalization.volume_box)
        self._unit = float(np.ptp(surface, axis=0).prod() ** (1 / 3))
        constants = {
            "center": surface.mean(0),
            "surface_half": np.ptp(surface, axis=0) / 2 / self._unit,
            "volume_half": np.ptp(volume, axis=0) / 2 / self._unit,
            "volume_center": (volume.mean(0) - surface.mean(0)) / self._unit,
            "face_rates": 1 / np.array(_FACE_SCALES)[:, None],
            "wall_rates": -1 / np.array(_WALL_SCALES),
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        minor = minor_conditions(normalization)
        self.stencil, self.code = LocalStencil(sizes.stencil_radii), ShapeCode(sizes.shape_lattice, minor)
        self._surface_channels, self.members = surface_channels, run_config.model.members

        members, width, features = self.members, sizes.width, sizes.shape_features
        self.bottleneck = MemberLinear(
            members, self.code.width, features, 1.2 * (self.code.width / features) ** 0.5, bias=False
        )
        self.context = MemberLinear(members, features, width * (sizes.depth + 1), gain=0.3)
        self.embedding = MemberLinear(members, _POINT_FEATURES + self.stencil.width, width, bias=False)
        self.inner = nn.ModuleList(MemberLinear(members, width, width, bias=False) for _ in range(sizes.depth))
        self.outer = nn.ModuleList(MemberLinear(members, width, width, bias=False) for _ in range(sizes.depth))
        self.head = MemberLinear(members, width, surface_channels + volume_channels)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [layer.weight for layer in (*self.inner, *self.outer)], "optimizer": "muon"}]

    def calibrate(self, batches: Iterable[dict[str, Any]]) -> None:
        self.code.calibrate(torch.cat([self._shape_code(batch) for batch in batches]))

    def random_inputs(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Noise on what measures the shape, against memorising a few."""
        shapes = {"shape_noise": (self.members, self.code.width), "stretch": (3,)}
        return {key: getattr(self._options, key) * generator.standard_normal(shapes[key], np.float32) for key in shapes}

    def encode(self, batch: dict[str, Any]) -> EncodedShape:
        code = self._shape_code(batch).expand(self.members, -1, -1)  # (M, B, D)
        if "shape_noise" in batch:
            code = code + batch["shape_noise"].transpose(0, 1)
        with full_precision(code):
            squeezed = self.bottleneck(code)
        contexts = self.context(squeezed)[:, :, None].chunk(len(self.inner) + 1, dim=-1)
        stretch = batch["stretch"].exp()[:, None] if "stretch" in batch else 1.0
        return EncodedShape(batch["sdf_body_grid"], *self._body(batch), stretch, contexts)

    def decode(self, shape: EncodedShape, points: dict[str, Any]) -> Outputs:
        """Each member's scaled fields: volume (M, B, Nv, Cv) and surface (M, B, Ns, Cs)."""
        if points.get("surface_mesh_centers") is None and points.get("volume_mesh_centers") is None:
            return None, None
        cases = len(shape.grid)

        def activated(values: Tensor, context: Tensor) -> Tensor:
            """Values (M, B * N, W), with each case's context (M, B, 1, W)."""
            return nn.functional.silu(values.unflatten(1, (cases, -1)) + context).flatten(1, 2)

        with full_precision(shape.grid):
            features = self._point_features(shape, points).flatten(0, 1)
            hidden = self.embedding(features.expand(self.members, -1, -1))
        hidden = activated(hidden, shape.contexts[0])
        for inner, outer, context in zip(self.inner, self.outer, shape.contexts[1:], strict=True):
            hidden = hidden + outer(activated(inner(hidden), context))
        with full_precision(hidden):
            fields = self.head(hidden.float()).unflatten(1, (cases, -1))  # (M, B, Ns + Nv, Cs + Cv)
        return split_by_part(fields, points, self._surface_channels)

    def _body(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The centre and the half sides of the body's bounding box, each (B, 1, 3)."""
        low, high = ((batch["body_min_max"] - self.center) / self._unit).split(1, dim=1)
        return (low + high) / 2, ((high - low) / 2).clamp_min(1e-4)

    def _shape_code(self, batch: dict[str, Any]) -> Tensor:
        references = batch["global_params_reference"][..., 0]
        conditions = batch["global_params_values"][..., 0] / torch.where(references == 0, 1.0, references)
        return self.code(batch["sdf_body_grid"], self._body(batch)[1] / self.surface_half, conditions)

    def _point_features(self, shape: EncodedShape, batch: dict[str, Any]) -> Tensor:
        """(B, Ns + Nv, F). A surface point is a volume point with no offset from the wall, and a flag."""
        parts = []
        if batch["surface_mesh_centers"] is not None:
            points = batch["surface_mesh_centers"] * self.surface_half
            parts.append((points, torch.zeros_like(points), batch["surface_normals"], torch.ones_like(points[..., :1])))
        if batch["volume_mesh_centers"] is not None:
            points = batch["volume_mesh_centers"] * self.volume_half + self.volume_center
            stretched = batch["pos_volume_closest"]
            # The wall's normal is perpendicular in the stretched space, so it maps back by the inverse stretch.
            normals = nn.functional.normalize(stretched / self.volume_half, dim=-1)
            parts.append((points, stretched * self.volume_half, normals, torch.full_like(points[..., :1], -1.0)))
        points, offsets, normals, flags = (torch.cat(same, dim=1) for same in zip(*parts, strict=True))

        middle, half, stretch = shape.middle, shape.half, shape.stretch
        low, high = middle - half, middle + half
        in_body_box = (points - middle) / half
        from_faces = torch.cat([(points - low) * stretch, (high - points) * stretch], dim=-1)  # (B, N, 6)
        features = [
            points * stretch,
            in_body_box / (1 + 0.25 * in_body_box.abs()),
            (2 * (from_faces[:, :, None] * self.face_rates).tanh() - 1).flatten(2),
            2 * normals,
            2 * (offsets / _OFFSET_SCALE).tanh(),
            2 * (offsets.norm(dim=-1, keepdim=True) * self.wall_rates).clamp_min(-30).exp() * (flags < 0),
            flags,
            self.stencil(shape.grid, in_body_box - offsets / half, half / self.surface_half),
        ]
        return torch.cat(features, dim=-1)
