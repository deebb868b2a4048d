"""A depth buffer, for frontal areas and for pictures made without a display."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel


def depth_image(vertices: np.ndarray, faces: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Looks down the z axis at vertices (V, 3). Returns the highest z at each pixel (nx, ny), -inf where there is
    none, and the box (2, 2) that the pixels tile."""
    box = np.array([vertices[:, :2].min(axis=0), vertices[:, :2].max(axis=0)], np.float64)
    pixels = np.array(vertices, np.float64, order="C")
    pixels[:, :2] = (pixels[:, :2] - box[0]) / np.maximum(box[1] - box[0], 1e-300) * shape - 0.5
    image = np.full(shape, -np.inf)
    _draw(pixels, np.array(faces, np.int32), image)
    return image, box


@kernel
def _draw(pixels: Any, faces: Any, image: Any) -> None:
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, bx, by, cx, cy = pixels[a, 0], pixels[a, 1], pixels[b, 0], pixels[b, 1], pixels[c, 0], pixels[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if abs(area) < 1e-9:
            continue
        for i in range(max(int(np.ceil(min(ax, bx, cx))), 0), min(int(max(ax, bx, cx)) + 1, image.shape[0])):
            for j in range(max(int(np.ceil(min(ay, by, cy))), 0), min(int(max(ay, by, cy)) + 1, image.shape[1])):
                u, v = (
                    ((i - ax) * (cy - ay) - (j - ay) * (cx - ax)) / area,
                    ((bx - ax) * (j - ay) - (by - ay) * (i - ax)) / area,
                )
                if u >= -1e-9 and v >= -1e-9 and u + v <= 1 + 1e-9:
                    image[i, j] = max(image[i, j], (1 - u - v) * pixels[a, 2] + u * pixels[b, 2] + v * pixels[c, 2])
