"""The flow beyond the volume box, where a model has learnt nothing: that at the box's side, fading to the stream.

f = f_stream + (f_side - f_stream) exp(-downstream / wake_reach - other / reach), of the two distances from the box.
"""

import numpy as np

from domino_pipe.cases.directions import flow_direction
from domino_pipe.data.normalization import Normalization
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel

# Over the box's mean side. A wake lasts far longer than any other disturbance.
_REACH, _WAKE_REACH = 0.3, 4.0
_INSET = 1e-4  # of each side of the box, whose faces are not in it


def far_field(model: ShapeModel, shape: Shape, normalization: Normalization, points: np.ndarray) -> np.ndarray:
    """Nondimensional fields (N, C) at points (N, 3)."""
    low, high = np.array(normalization.volume_box)
    nearest = np.clip(points, low + _INSET * (high - low), high - _INSET * (high - low)).astype(np.float32)
    values, _ = model.nondimensional_flow(shape, nearest)
    direction, gaps = flow_direction(shape.case), (points - nearest) / np.prod(high - low) ** (1 / 3)
    behind = np.maximum(gaps @ direction, 0)[:, None]
    elsewhere = np.linalg.norm(gaps - behind * direction, axis=1, keepdims=True)
    for field in normalization.fields("volume"):
        stream, reach = (direction, _WAKE_REACH) if field.scale == "velocity" else (0.0, _REACH)
        fading = np.exp(-behind / reach - elsewhere / _REACH)
        values[:, field.places] = stream + (values[:, field.places] - stream) * fading
    return values
