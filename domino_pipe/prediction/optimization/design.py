"""What an optimiser may do to one shape: its lengths, its symmetry, what stays in place, and its volume."""

from collections.abc import Collection, Sequence

import numpy as np

from domino_pipe.errors import ConfigError, suggest
from domino_pipe.geometry.outlines import is_outline, loops_of
from domino_pipe.geometry.polygons import Polygons, evenly_by_area
from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.skin.crossings import Crossings
from domino_pipe.geometry.welding import weld
from domino_pipe.geometry.winding import components_of, outward_winding
from domino_pipe.inference.gradient import ideal_cl_of
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.surface_points import SurfacePoints
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.patches import matches_patch
from domino_pipe.kernels.search import nearest, signed_distance
from domino_pipe.prediction.optimization.deformation import Deformation, Plane

HELD_BY_DEFAULT = ("volume", "symmetry", "ground")
_USUAL_MOVE = 0.25  # of the volume over the wetted area, which is about half of a thin body's thickness
# In sizes, where the size is the square root of the wetted area, or in two dimensions the perimeter.
_WIDTH, _WINGS_WIDTH, _ASYMMETRY, _CONTACT_HEIGHT, _WHEEL_MARGIN = 0.07, 0.1, 0.004, 0.012, 0.008
_SAMPLES = 600


class Design:
    """`base` and `surface` are what the model has made of the `given` triangles.

    Attributes:
        held: Those of `HELD_BY_DEFAULT` that it holds.
    """

    def __init__(
        self,
        trained: TrainedModel,
        given: Triangles,
        base: Shape,
        surface: SurfacePoints,
        fix: Sequence[str],
        release: Collection[str],
        max_move: float | None,
    ) -> None:
        geometry, self._span_axis = base.case.info.geometry, base.case.span_axis
        self.vertices, self._origin = given.vertices.astype(np.float32), base.case.origin
        self.max_move = max_move or float(f"{_USUAL_MOVE * geometry['volume'] / geometry['area']:.2g}")
        self._size = geometry["area"] if self._span_axis is not None else geometry["area"] ** 0.5
        self._width = self._size * (_WIDTH if ideal_cl_of(trained, base) is None else _WINGS_WIDTH)
        self._orient((base.body.sewn or given).faces)
        mirror = self._plane = self._mirror(trained, base, "symmetry" in release)
        ground = None if "ground" in release or trained.ground is None else Plane(*trained.ground)
        # An opening in either plane adds nothing to the volume about this point.
        self._pivot = np.array(geometry["centroid"])
        for plane in filter(None, (mirror, ground)):
            self._pivot[plane.axis] = plane.place

        is_fixed, self.fixed_patches = _in_patches(given, fix, self._origin)
        freedom, stands = np.ones(len(self.vertices)), False
        if ground is not None:
            heights = (self.vertices[:, ground.axis] - ground.place) * trained.axes[2].sum()
            is_standing = self._standing(heights, trained.axes)
            is_fixed, stands = is_fixed | is_standing, bool(is_standing.any())
            freedom = _smooth_step(heights / (1.5 * self.max_move))  # so that nothing can reach the ground
        if is_fixed.any():
            freedom *= self._freedom_around(is_fixed)
        if not freedom[given.faces].any():
            raise ConfigError(f"fix: nothing of {self._origin} is left to move. Fix fewer patches.")

        centers, _, areas = surface.arrays()
        order = np.lexsort(centers.T)
        samples = centers[order[evenly_by_area(areas[order], _SAMPLES)]]
        axes = [axis for axis in range(3) if axis != self._span_axis]
        self.deformation = Deformation(self.vertices, freedom, self.max_move, samples, self._width, axes, mirror)
        applies = {"volume": "volume" not in release, "symmetry": mirror is not None, "ground": stands}
        self.held = [name for name in HELD_BY_DEFAULT if applies[name]]

    def moved(self, coefficients: np.ndarray) -> np.ndarray:
        """float32 (V, 3)."""
        return (self.vertices + self.deformation.moves(coefficients)).astype(np.float32)

    def volume(self, vertices: np.ndarray) -> tuple[float, np.ndarray]:
        """That of the given triangles, or the area within an outline; and its derivative (V, 3)."""
        corners, gradient = (vertices - self._pivot)[self._outward], np.zeros(vertices.shape)
        if self._span_axis is None:
            by_corner = np.cross(corners[:, [1, 2, 0]], corners[:, [2, 0, 1]]) / 6
        else:
            by_corner = np.cross(corners[:, ::-1], np.eye(3)[self._span_axis]) * [[0.5], [-0.5]]
        np.add.at(gradient, self._outward, by_corner)
        return float((by_corner * corners).sum() / corners.shape[1]), gradient

    def cuts(self, vertices: np.ndarray) -> np.ndarray:
        """The numbers of the vertices at which it cuts itself. An outline that does so is refused when it is read."""
        if self._crossings is None:
            return np.zeros(0, int)
        return self._firsts[self._crossings.new_ones(vertices[self._firsts])]

    def pin(self, rows: np.ndarray) -> None:
        """Those vertices move no more."""
        self.deformation.restrain(self._freedom_around(rows))

    def _freedom_around(self, rows: np.ndarray) -> np.ndarray:
        fixed = self.vertices[rows]
        fixed = fixed if self._plane is None else np.vstack([fixed, self._plane.images(fixed)])
        fade = max(self._width / 2, 2 * self.max_move)
        return _smooth_step(nearest(fixed, self.vertices, 1)[1][:, 0] / fade)

    def _orient(self, faces: np.ndarray) -> None:
        """Finds the faces, wound outward, by the numbers of the given vertices."""
        self._crossings = None
        if is_outline(faces):
            loops = loops_of(self.vertices, faces, self._origin)
            self._outward = nearest(self.vertices, loops.points, 1)[0][:, 0][loops.segments]
            return
        points, numbers = weld(self.vertices)
        mesh, self._firsts = Polygons.of_faces(points, numbers[faces]), np.unique(numbers, return_index=True)[1]
        welded = mesh.reversed_where(outward_winding(mesh, *mesh.measure()).flips).corners.reshape(-1, 3)
        self._outward, self._crossings = self._firsts[welded], Crossings(points, welded)

    def _mirror(self, trained: TrainedModel, base: Shape, is_released: bool) -> Plane | None:
        """The plane between its left and right sides, if they are alike. A half has no other choice."""
        if base.body.mirror is not None:
            return Plane(base.body.mirror.axis, 0.0)
        if is_released or self._span_axis is not None:
            return None
        axis, (vertices, faces) = int(np.abs(trained.axes[1]).argmax()), base.case.triangles()
        middle, slack = np.mean(base.case.info.geometry["bounds"], axis=0)[axis], _ASYMMETRY * self._size
        plane = Plane(axis, float(middle) if abs(middle) > slack / 2 else 0.0)
        gaps = signed_distance(vertices, faces, plane.images(vertices[:4096]).astype(np.float32))[0]
        return plane if np.quantile(np.abs(gaps), 0.995) < slack else None

    def _standing(self, heights: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """A mask (V,) of what touches the ground. Each patch of contact is taken for the bottom of a wheel."""
        top, margin = _CONTACT_HEIGHT * self._size, _WHEEL_MARGIN * self._size
        is_standing = heights < top
        low_faces = self._outward[is_standing[self._outward].any(1)]
        if heights.min() > top / 4:
            return np.zeros(len(heights), bool)
        along, across = (self.vertices @ axis for axis in axes[:2])
        contacts = components_of(Polygons.of_faces(self.vertices, low_faces))[0]
        for contact in range(contacts.max() + 1):
            rows = np.unique(low_faces[contacts == contact])
            rows = rows[is_standing[rows]]
            bottom, depth = heights[rows].min(), max(np.ptp(heights[rows]), top / 2)
            radius = (np.ptp(along[rows]) ** 2 / 4 + depth**2) / (2 * depth)  # of the circle with that chord
            if bottom < top / 4 and 2 * radius < heights.max():
                from_the_axle = np.hypot(along - (along[rows].min() + along[rows].max()) / 2, heights - bottom - radius)
                is_in_line = (across > across[rows].min() - margin) & (across < across[rows].max() + margin)
                is_standing |= is_in_line & (from_the_axle < radius + margin)
        return is_standing


def _in_patches(given: Triangles, patterns: Sequence[str], origin: str) -> tuple[np.ndarray, list[str]]:
    """A mask (V,) of the vertices of the patches that match, and their names."""
    for pattern in patterns:
        if not any(name == pattern or matches_patch(name, [pattern]) for name in given.patch_names):
            raise ConfigError(f"fix: {origin} has no patch '{pattern}'. {suggest(pattern, given.patch_names)}")
    is_chosen = np.array([name in patterns or matches_patch(name, patterns) for name in given.patch_names])
    is_fixed = np.zeros(len(given.vertices), bool)
    patch_ids = np.zeros(len(given.faces), int) if given.patch_ids is None else given.patch_ids
    is_fixed[given.faces[is_chosen[patch_ids]]] = True
    return is_fixed, [name for name, chosen in zip(given.patch_names, is_chosen, strict=True) if chosen]


def _smooth_step(values: np.ndarray) -> np.ndarray:
    values = values.clip(0, 1).astype(float)
    return values**2 * (3 - 2 * values)
