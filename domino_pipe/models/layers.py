"""What the built-in networks share."""

import contextlib
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.models.contract import Outputs


class MemberLinear(nn.Module):
    """One linear layer for each member."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-gain * bound, gain * bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, values: Tensor) -> Tensor:
        """(M, rows, inputs) to (M, rows, outputs), for the first M members."""
        weight = _first(self.weight, len(values))
        return values @ weight if self.bias is None else torch.baddbmm(_first(self.bias, len(values)), values, weight)

    def added_to(self, residual: Tensor, values: Tensor) -> Tensor:
        """`residual + self(values)`, for a layer with no bias. It takes one pass, unless autocast is on."""
        if values.dtype != residual.dtype:  # `baddbmm` would round the residual to the values' precision
            return residual + self(values)
        return torch.baddbmm(residual, values, _first(self.weight, len(values)))


def _first(parameter: Tensor, members: int) -> Tensor:
    return parameter if len(parameter) == members else parameter[:members]  # a slice's gradient would be a copy


def split_by_part(fields: Tensor, points: Sample, surface_channels: int) -> Outputs:
    """Of one head's fields (..., Ns + Nv, Cs + Cv), whose rows and columns both have the surface's first."""
    surface, volume = points.get("surface_mesh_centers"), points.get("volume_mesh_centers")
    rows = 0 if surface is None else surface.shape[1]
    volume_fields = None if volume is None else fields[..., rows:, surface_channels:]
    return volume_fields, None if surface is None else fields[..., :rows, :surface_channels]


def full_precision(values: Tensor) -> AbstractContextManager[Any]:
    """For the first and last layers: bfloat16 would round positions along a car to steps of 12 mm."""
    kind = values.device.type
    return torch.autocast(kind, enabled=False) if kind in ("cpu", "cuda") else contextlib.nullcontext()


def minor_conditions(normalization: Normalization) -> list[bool]:
    """For each condition: whether the fields are already scaled by it, so that it acts only by the Reynolds number."""
    return [
        name in ("inlet_velocity", "air_density") and len(values) == 1
        for name, values in normalization.references.items()
        for _ in values
    ]


def require_box_coordinates(normalization: Normalization, network: str) -> None:
    if normalization.coordinates != "box":
        raise ConfigError(f"data.coordinates: the network '{network}' is made for stretched boxes. Set it to box.")
