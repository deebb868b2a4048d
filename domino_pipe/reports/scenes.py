"""What a page's viewer holds of each shape: a surface to turn, slices of its flow, and charts. All are plain values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import axes_of, flow_direction
from domino_pipe.errors import printable
from domino_pipe.geometry.outlines import loops_of
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.welding import weld
from domino_pipe.kernels.search import nearest
from domino_pipe.reports.charts import Chart, as_text, chart, curve, numbers
from domino_pipe.reports.pages import deflated

Scene = dict[str, Any]
Values = Mapping[str, np.ndarray]  # by a layer's key, each (N,)
MOST_TRIANGLES, _FEWEST_TRIANGLES = 60_000, 1_200
_LEVELS = 65_534  # of a value, in two bytes. One more stands for no value.
_BLUE_TO_RED = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")


class Layer(NamedTuple):
    """A quantity that colours a surface or a slice. Layers of one `group` share a scale, and so do all scenes."""

    key: str
    title: str
    note: str = ""  # its unit, and how to read it
    kind: Literal["plain", "signed", "pressure"] = "plain"
    group: str = ""
    least: float = 1e-9  # the shortest reach of its scale, so that mere rounding does not fill that


PRESSURE_NOTE = "Cp is the pressure above the free stream's, over the dynamic pressure. Red pushes, and blue sucks."


def triangle_budget(scenes: int, layers: int) -> int:
    """For each of so many scenes, so that their surfaces take at most about 10 MB of a page."""
    return int(np.clip(7.5e6 / (scenes * (8 + 2 * layers)), _FEWEST_TRIANGLES, MOST_TRIANGLES))


def scene_of(name: str, case: Case) -> Scene:
    """An empty one, which knows which way the body and the stream point."""
    directions = {"axes": axes_of(case).tolist(), "stream": numbers(flow_direction(case))}
    return {"name": printable(name), "mesh": None, "slices": [], "charts": [], "ranges": {}} | directions


def add_surface(
    scene: Scene, polygons: Polygons, values: Values, most: int = MOST_TRIANGLES, centers: np.ndarray | None = None
) -> None:
    """The values are the polygons' own, or those at `centers` (N, 3). Too many polygons are shown coarsened."""
    faces, rows = polygons.triangulated()
    points, is_coarsened = polygons.points, len(faces) > most
    if is_coarsened:
        centers = polygons.means(points) if centers is None else centers
        points, faces = _coarsened(points, faces, most)
    points, numbers_of_corners = weld(points[faces.ravel()].astype(np.float32))
    if centers is not None:
        rows = nearest(centers, points[numbers_of_corners].reshape(-1, 3, 3).mean(1), 1)[0][:, 0]
    steps = np.diff(numbers_of_corners, prepend=0).astype("<i4")  # small steps pack better than the numbers do
    scene["mesh"] = {
        "points": [_packed(column) for column in points.T],
        "corners": deflated(steps.tobytes()),
        "values": {key: _packed(own[rows]) for key, own in values.items()},
        "isCoarsened": bool(is_coarsened),
    }
    _note_ranges(scene, values)


def add_slices(
    scene: Scene,
    case: Case,
    box: np.ndarray,
    counts: Sequence[int],
    pixels: int,
    values_at: Callable[[np.ndarray], Values],
) -> None:
    """Stacks of planes through a box (2, 3): so many across the body's side, up and aft axes, of about so many pixels.

    `values_at` takes points (N, 3), and gives NaN where there is no flow.
    """
    aft, side, up = np.abs(axes_of(case)).argmax(1).tolist()
    low, high = np.array(case.info.geometry["bounds"])
    planes = [(side, aft, up, "from the side"), (up, aft, side, "from above"), (aft, side, up, "from behind")]
    stacks, clouds = [], []
    for (normal, *within, view), count in zip(planes, counts if case.span_axis is None else [1], strict=False):
        ends = (low[normal], high[normal]) if normal != aft else box[:, normal]
        places = np.linspace(max(ends[0], box[0, normal]), min(ends[1], box[1, normal]), 2 * count + 1)[1::2]
        places = places.round(3 - int(np.log10((high - low).max())))  # a reader is shown each one's place
        sides = np.ptp(box[:, within], axis=0)
        sizes = np.maximum(np.round(sides * np.sqrt(pixels / sides.prod())), 2).astype(int)
        across, upward = (
            np.linspace(box[0, axis], box[1, axis], 2 * size + 1)[1::2]
            for axis, size in zip(within, sizes, strict=True)
        )
        cloud = np.empty((count, len(upward), len(across), 3), np.float32)
        cloud[..., normal], cloud[..., within[1]], cloud[..., within[0]] = np.ix_(places, upward, across)
        clouds.append(cloud.reshape(-1, 3))
        names = ["xyz"[axis] for axis in (*within, normal)]
        stacks.append({"view": view, "names": names, "lines": list(map(numbers, (across, upward, places)))})
    values, stops = values_at(np.concatenate(clouds)), np.cumsum(list(map(len, clouds)))
    for stack, start, stop in zip(stacks, [0, *stops], stops, strict=False):
        scene["slices"].append(stack | {"values": {key: _packed(own[start:stop]) for key, own in values.items()}})
    _note_ranges(scene, values)


class Outline(NamedTuple):
    """A 2-D body's lines, in their order around it. A row of -1 parts two loops."""

    lines: Polygons
    rows: np.ndarray
    aft: int
    up: int

    @classmethod
    def of(cls, lines: Polygons, case: Case) -> "Outline":
        loops = loops_of(lines.points, lines.corners.reshape(-1, 2), case.origin)
        segments, rows = loops.segments[loops.is_given], loops.sources[loops.is_given]
        aft, _, up = np.abs(axes_of(case)).argmax(1).tolist()
        return cls(lines, np.insert(rows, np.flatnonzero(segments[1:, 0] != segments[:-1, 1]) + 1, -1), aft, up)

    def curve(self, name: str, values: np.ndarray, color: str, mode: str = "lines") -> dict[str, Any]:
        """Of a value (S,) on each line, against its place along the chord."""
        x, y = (np.append(own, np.nan)[self.rows] for own in (self.lines.means(self.lines.points)[:, self.aft], values))
        return curve(name, x, y, color, mode)

    def shape(self, name: str, color: str) -> dict[str, Any]:
        corners = np.concatenate([self.lines.points[self.lines.corners].reshape(-1, 2, 3), np.full((1, 2, 3), np.nan)])
        points = corners[self.rows].reshape(-1, 3)
        return curve(name, points[:, self.aft], points[:, self.up], color)

    def chart(self, layer: Layer, curves: Sequence[dict[str, Any]]) -> Chart:
        """A pressure is drawn with its suction upward, as is usual."""
        axis = {"autorange": "reversed"} if layer.kind == "pressure" else {}
        caption = f"{layer.title} along the chord" + (", with suction upward" if axis else f". {layer.note}")
        return chart(caption, curves, f"{'xyz'[self.aft]} (m)", layer.title, **axis)

    def picture(self, shapes: Sequence[dict[str, Any]]) -> Chart:
        return chart("The outline", shapes, *(f"{'xyz'[axis]} (m)" for axis in (self.aft, self.up)), scaleanchor="x")


def viewer_of(scenes: Sequence[Scene], surface: Sequence[Layer], flow: Sequence[Layer] = ()) -> dict[str, Any]:
    """All the scenes, with the layers that any of them has, and one colour scale for each group of those."""
    ranges: dict[str, list[list[float]]] = {}
    for layer in (*surface, *flow):
        own = [scene["ranges"][layer.key] for scene in scenes if layer.key in scene["ranges"]]
        ranges.setdefault(layer.group or layer.key, []).extend(own)

    def shown(layers: Sequence[Layer]) -> list[dict[str, Any]]:
        present = [layer for layer in layers if any(layer.key in scene["ranges"] for scene in scenes)]
        return [_described(layer, np.array(ranges[layer.group or layer.key])) for layer in present]

    return {"scenes": list(scenes), "surface": shown(surface), "flow": shown(flow)}


def _described(layer: Layer, ranges: np.ndarray) -> dict[str, Any]:
    low, high = float(ranges.min()), float(ranges.max())
    colors: Any = "Viridis"
    if layer.kind == "plain":
        high = max(high, low + layer.least)
    else:
        reach = max(-low, high, layer.least)
        low, high = (-reach, reach) if layer.kind == "signed" else (min(low, -0.1), max(high, 0.1))
        stops = (np.array([low, low / 2, 0, high / 2, high]) - low) / (high - low)
        colors = list(zip(stops.tolist(), _BLUE_TO_RED, strict=True))
    texts = {
        "key": layer.key,
        "title": printable(layer.title),
        "label": as_text(layer.title),
        "note": printable(layer.note),
    }
    return texts | {"low": low, "high": high, "colors": colors}


def _note_ranges(scene: Scene, values: Values) -> None:
    """A few extreme cells must not wash out all the others."""
    for key, own in values.items():
        if (is_known := np.isfinite(own)).any():
            scene["ranges"][key] = np.percentile(own[is_known], [0.3, 99.8]).tolist()


def _packed(values: np.ndarray) -> dict[str, Any]:
    is_known = np.isfinite(values)
    low, high = (float(pick(values[is_known])) for pick in (np.min, np.max)) if is_known.any() else (0.0, 0.0)
    step = (high - low) / _LEVELS or 1e-30
    levels = np.where(is_known, np.round((values.astype(float) - low) / step), _LEVELS + 1).astype("<u2")
    return {"low": low, "step": step, "levels": deflated(levels.tobytes())}


def _coarsened(points: np.ndarray, faces: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many triangles. The corners in each cell of a lattice become one, at their mean."""
    area = np.linalg.norm(Polygons.of_faces(points, faces).measure()[1], axis=1).sum()
    side = np.sqrt(2.8 * area / most)
    while True:
        cells = np.floor((points - points.min(0)) / side).astype(np.float32)
        distinct, owners = weld(cells)
        a, b, c = (kept := owners[faces]).T
        kept = kept[(a != b) & (b != c) & (c != a)]
        kept = kept[np.sort(np.unique(np.sort(kept, axis=1), axis=0, return_index=True)[1])]
        if len(kept) <= most:
            break
        side *= 1.02 * np.sqrt(len(kept) / most)
    sums = [np.bincount(owners, column, len(distinct)) for column in points.T]
    return np.transpose(sums) / np.bincount(owners)[:, None], kept
