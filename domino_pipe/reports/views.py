"""A body or a plane of its flow as pixels, without a display or a GPU; and those pixels in colour, for a page."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.image import imsave

from domino_pipe.cases.case import Case
from domino_pipe.kernels.cpu.raster import depth_image

# Where the eye lies, along the drag, the side force and the lift.
EYES = {
    "from the front": (-0.62, -0.68, 0.39),
    "from behind": (0.62, -0.68, 0.39),
    "from behind, on the other side": (0.62, 0.68, 0.39),
    "from below": (0.3, -0.5, -0.81),
}
_PIXELS = 520


class View(NamedTuple):
    hit: np.ndarray  # (nx, ny): which pixels show something
    points: np.ndarray  # (N, 3), one for each of those
    box: np.ndarray  # (2, 2)
    light: np.ndarray  # (N,), from 0 to 1

    def image(self, values: np.ndarray) -> np.ndarray:
        """(nx, ny), of values (N,)."""
        image = np.full(self.hit.shape, np.nan)
        image[self.hit] = values
        return image


def body_view(case: Case, axes: np.ndarray, eye_name: str) -> View:
    eye = np.array(EYES[eye_name]) @ axes / np.linalg.norm(EYES[eye_name])
    right = np.cross(axes[2], eye) / np.linalg.norm(np.cross(axes[2], eye))
    (vertices, faces), camera = case.triangles(), np.array([right, np.cross(eye, right), eye])
    seen = vertices @ camera.T
    depth, box = depth_image(seen, faces, _image_shape(np.ptp(seen[:, :2], axis=0) + 1e-12))
    hit = np.isfinite(depth)
    points = np.column_stack([_pixel_centers(box, depth.shape)[hit], depth[hit]]) @ camera
    steps = np.maximum(box[1] - box[0], 1e-30) / depth.shape
    by_x, by_y = (np.nan_to_num(own[hit], nan=9) for own in np.gradient(np.where(hit, depth, np.nan), *steps))
    facing = (0.9 + 0.2 * by_x - 0.4 * by_y) / np.sqrt(1 + by_x**2 + by_y**2)
    return View(hit, points, box, 0.55 + 0.45 * facing.clip(0, 1))


def mid_plane(case: Case, axes: np.ndarray, within: np.ndarray) -> View:
    """Along the flow and upright, through the body's middle, and as far as the points `within` (N, 3) reach."""
    along, _, up = (within @ axes.T).T
    box = np.array([[along.min(), up.min()], [along.max(), up.max()]])
    pixels = _pixel_centers(box, _image_shape(box[1] - box[0] + 1e-12))
    middle = np.mean(case.info.geometry["bounds"], axis=0) @ axes[1]
    points = (pixels[..., :1] * axes[0] + pixels[..., 1:] * axes[2] + middle * axes[1]).reshape(-1, 3)
    return View(np.ones(pixels.shape[:2], bool), points, box, np.ones(len(points)))


def painted(views: dict[str, View], values: np.ndarray, ends: Sequence[float], colors: str) -> dict[str, Any]:
    """What the macro `gallery` shows, of values at all the views' points in turn. `ends` are spread evenly over the
    colours."""
    images, palette = {}, colormaps[colors]
    shares = np.split(values, np.cumsum([len(view.points) for view in views.values()])[:-1])
    for (name, view), own in zip(views.items(), shares, strict=True):
        pixels = np.ones((*view.hit.shape, 3))
        shades = palette(np.interp(own, ends, np.linspace(0, 1, len(ends))))[:, :3] * view.light[:, None]
        pixels[view.hit] = np.where(np.isfinite(own)[:, None], shades, 0.75)
        file = io.BytesIO()
        imsave(file, pixels.swapaxes(0, 1)[::-1], format="webp", pil_kwargs={"quality": 88})
        images[name] = "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()
    stops = ", ".join(map(to_hex, palette(np.linspace(0, 1, 11))))
    return {"images": images, "colors": stops, "ends": [f"{end:.3g}" for end in ends]}


def points_of(views: dict[str, View]) -> np.ndarray:
    return np.concatenate([view.points for view in views.values()]).astype(np.float32)


def around_zero(values: np.ndarray, least: float = 1e-9) -> tuple[float, float, float]:
    """Ends for values of either sign. `least` keeps mere rounding from filling the scale."""
    reach = max(float(np.percentile(np.abs(values), 99.8)) if len(values) else 0, least)
    return -reach, 0.0, reach


def _image_shape(size: np.ndarray) -> tuple[int, int]:
    width, height = np.maximum(np.round(size / size.max() * _PIXELS), 8).astype(int).tolist()
    return width, height


def _pixel_centers(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(nx, ny, 2)."""
    return box[0] + (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape * (box[1] - box[0])
