"""Transforms for a dataset's `transform`."""

import math
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.directions import flow_direction
from domino_pipe.cases.mirroring import known_signs, mirror_signs
from domino_pipe.data.batch import Sample
from domino_pipe.data.keys import ALL_KEYS, FLOW_KEYS, MOTION_KEY, PART_KEYS, POSITION_KEYS
from domino_pipe.data.origin import Origin, current_origin
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.devices import to_device

__all__ = ["Rigid"]

# Each has the scale of its part's positions.
_OFFSETS = {"pos_surface_center_of_mass": "surface_mesh_centers", "pos_volume_center_of_mass": "volume_mesh_centers"}
_OFFSETS |= {"pos_volume_closest": "volume_mesh_centers"}
_NORMALS = ("surface_normals", "surface_neighbors_normals")
_ON_FIXED_AXES = {"sdf_surf_grid", "sdf_grid", "sdf_body_grid", "body_min_max", *FLOW_KEYS}
_STRETCHED = {"sdf_nodes", "pos_volume_closest"}  # a box's stretch decides which point of the wall is closest
_WITHOUT_MIRROR = "Give Rigid no mirror."


class Rigid:
    """Mirrors, turns and shifts a whole sample, as if the moved case had been solved.

    Positions, normals, vector fields and the inflow move together. Scalars, and other keys of one column, stay as they
    are. A sample that has `surface_weights` also gets the key `rigid_motion` (3, 4), by which `forces` undoes the move.

    Args:
        mirror: An axis. Half of the samples are mirrored in the surface box's mid-plane across it.
        yaw: The largest angle, in degrees, of a turn about the vertical through the surface box's middle.
        shift: The largest move along each axis, in metres.

    Raises:
        ConfigError: An argument is not of its kind. When it is applied: the sample has a key that cannot be moved,
            such as a grid, or it does not come from a dataset.
    """

    def __init__(self, mirror: Literal["x", "y", "z"] | None = None, yaw: float = 0.0, shift: float = 0.0) -> None:
        if mirror not in (None, "x", "y", "z"):
            raise ConfigError(f"mirror: {mirror!r} is no axis. Give 'x', 'y', 'z' or None.")
        for name, value in {"yaw": yaw, "shift": shift}.items():
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ConfigError(f"{name}: {value!r} does not fit. Give the largest value to draw, 0 or more.")
        self.mirror, self.yaw, self.shift = mirror, float(yaw), float(shift)

    def __call__(self, sample: Sample, generator: np.random.Generator) -> Sample:
        """Gives the moved sample. The one that it is given stays as it is."""
        origin = current_origin.get()
        if origin is None:
            raise ConfigError("Rigid: it must know how the sample is scaled. Call it within a dataset's transform=.")
        motion = _Motion(self, origin, generator)
        moved = {key: motion.applied(key, values, sample) for key, values in sample.items()}
        if "surface_weights" in sample:  # even as None, so that all samples of a batch have the same keys
            device = next((own.device for own in sample.values() if isinstance(own, Tensor)), torch.device("cpu"))
            matrix = to_device(np.column_stack([motion.turn, motion.shift]).astype(np.float32), device)
            if (earlier := sample.get(MOTION_KEY)) is not None:
                matrix = torch.cat([matrix[:, :3] @ earlier[:, :3], matrix[:, :3] @ earlier[:, 3:] + matrix[:, 3:]], 1)
            moved[MOTION_KEY] = matrix
        return moved


class _Motion:
    """One draw: the point x goes to turn x + shift. What it refuses depends on the settings, and never on the draw."""

    def __init__(self, settings: Rigid, origin: Origin, generator: np.random.Generator) -> None:
        self._settings, self._origin, self._normalization = settings, origin, origin.normalization
        self._axis = None if settings.mirror is None else "xyz".index(settings.mirror)
        is_mirrored, angle = generator.random() < 0.5, math.radians(settings.yaw) * generator.uniform(-1, 1)
        up = np.array(origin.case.info.force_reference.get("lift_direction") or (0, 0, 1), float)
        across = np.cross(np.eye(3), up / np.linalg.norm(up))
        self.turn = np.eye(3) + math.sin(angle) * across + (1 - math.cos(angle)) * across @ across
        self._handedness = -1 if is_mirrored and self._axis is not None else 1
        self.turn[:, self._axis or 0] *= self._handedness
        middle = np.mean(self._normalization.surface_box, axis=0)
        self.shift = middle - self.turn @ middle + settings.shift * generator.uniform(-1, 1, 3)

    def applied(self, key: str, values: Any, sample: Sample) -> Any:
        if not hasattr(values, "shape") or key == MOTION_KEY:
            return values
        self._check_movable(key, values, sample)
        if key == "global_params_values":
            return _mapped(values.mT, self._of_conditions(), 0.0).mT.contiguous()
        if (terms := self._terms(key)) is None:
            return values
        matrix, offset, (shift, scale) = terms
        # In scaled values s = (x - shift) scale, the same move is s -> A s + b.
        moved = _mapped(values, scale[:, None] * matrix / scale, (matrix @ shift + offset - shift) * scale)
        kind = next((part for part, keys in PART_KEYS.items() if key in keys), "geometry")
        mask = sample.get(f"{kind}_mask")
        return moved if mask is None else moved.where(mask.view(-1, *[1] * (moved.ndim - 1)), values)

    def _terms(self, key: str) -> tuple[np.ndarray, Any, np.ndarray] | None:
        """The matrix and the offset that move the key's physical values, and its shift and scale. None if it stays."""
        unscaled = np.array([np.zeros(3), np.ones(3)])
        if key in POSITION_KEYS:
            return self.turn, self.shift, np.array(self._normalization.terms(key), float)
        if key in _OFFSETS:
            return self.turn, 0.0, unscaled * self._normalization.terms(_OFFSETS[key])[1]
        if key in _NORMALS or key == "geometry_coordinates":
            return self.turn, 0.0 if key in _NORMALS else self.shift, unscaled
        if key in ("surface_fields", "volume_fields"):
            fields = self._normalization.fields(key.removesuffix("_fields"))
            # A standard field is a scalar or a polar vector, whatever the solver calls it.
            names = [("u" if own.is_vector else "p") if own.raw_key else own.source_name for own in fields]
            blocks = [self._of_quantity(name, len(own.columns)) for name, own in zip(names, fields, strict=True)]
            return _block_diagonal(blocks), 0.0, np.array(self._normalization.terms(key), float)
        return None

    def _of_conditions(self) -> np.ndarray:
        references, settings = self._normalization.references, self._settings
        is_across = self._axis is not None and abs(flow_direction(self._origin.case)[self._axis]) > 1e-6
        if len(references.get("inlet_velocity", ())) != 3 and (settings.yaw or is_across):
            raise ConfigError(
                "Rigid: it cannot turn 'global_params_values', in which inlet_velocity is a bare speed, so a model "
                "would not learn that the stream has turned too. Prepare the cases with inlet_velocity as a vector, "
                "or use no yaw, and no mirror across the stream."
            )
        ranges, blocks = iter(self._normalization.condition_ranges()), []
        for name, components in references.items():
            is_zero = not np.any([next(ranges) for _ in components])  # zero is its own image
            blocks.append(np.eye(len(components)) if is_zero else self._of_quantity(name, len(components)))
        return _block_diagonal(blocks)

    def _of_quantity(self, name: str, width: int) -> np.ndarray:
        """The matrix (width, width) that moves a field or a condition, whose name says what kind it is."""
        signs = [known_signs(name, width, axis) for axis in range(3)]
        sign = 1
        if self._axis is not None:
            own = mirror_signs(name, width, self._axis, self._origin.config.accept, "data", _WITHOUT_MIRROR)
            sign = self._handedness if (own[self._axis] > 0 if width == 3 else own[0] < 0) else 1
        if width == 1 and len(set(signs)) > 1 and self._settings.yaw:
            raise ConfigError(f"Rigid: it cannot turn '{name}', which is one component of a vector. Use no yaw.")
        return sign * (self.turn if width == 3 else np.eye(width))

    def _check_movable(self, key: str, values: Any, sample: Sample) -> None:
        if key in _ON_FIXED_AXES:
            raise ConfigError(f"Rigid: it cannot move '{key}', which lies along fixed axes. Leave it out with keys=.")
        if key in _STRETCHED and self._settings.yaw and self._normalization.coordinates == "box":
            raise ConfigError(
                f"Rigid: it cannot turn '{key}', which is measured in the stretched box. Set data.coordinates=physical."
            )
        if key in ALL_KEYS:
            return
        rows = {len(mask) for name, mask in sample.items() if name.endswith("_mask") and mask is not None}
        is_per_point = len(values.shape) > 0 and values.shape[0] in rows
        if math.prod(values.shape[is_per_point:]) != 1:
            raise ConfigError(
                f"Rigid: it cannot turn '{key}', since it does not know what the columns of {tuple(values.shape)} "
                "mean. Leave it out with keys=, make it in a transform after Rigid, or split it into scalars."
            )


def _mapped(values: Tensor, matrix: np.ndarray, offset: Any) -> Tensor:
    """matrix @ row + offset, for each row of `values` (..., C). Unlike a product, its rounding is the same anywhere."""
    terms = np.vstack([matrix.T, np.broadcast_to(offset, len(matrix))]).astype(np.float32)
    *columns, result = to_device(terms, values.device)
    result = result.expand_as(values).clone(memory_format=torch.contiguous_format)
    for place, column in enumerate(columns):
        result += values[..., place, None] * column
    return result


def _block_diagonal(blocks: list[np.ndarray]) -> np.ndarray:
    return torch.block_diag(*map(torch.from_numpy, blocks)).numpy() if blocks else np.zeros((0, 0))
