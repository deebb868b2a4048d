"""The scene of a solved case: its true and predicted fields, and their difference."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import axes_of, flow_direction
from domino_pipe.cases.fields import Field
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.evaluation.exporting import stored_polygons
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.evaluator import Evaluator, Inputs
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.surface_points import SurfacePoints
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.search import nearest, signed_distance
from domino_pipe.reports.charts import PREDICTED, TRUE, Chart, chart, curve
from domino_pipe.reports.scenes import (
    PRESSURE_NOTE,
    Layer,
    Outline,
    Scene,
    Values,
    add_slices,
    add_surface,
    scene_of,
    triangle_budget,
)

_VOLUME_ROWS, _FEWEST_VOLUME_ROWS = 4_000_000, 50_000  # of all cases, and of one. The first rows are a fair sample.
_SLICE_VALUES, _PIXELS, _FEWEST_PIXELS, _MOST_PLANES = 1_500_000, 5_000, 600, 7  # of all cases, and of one plane
_CENTERLINE_POINTS = 60_000  # of all cases
_STANDARD = {
    "surface_pressure": Layer("", "Cp", PRESSURE_NOTE, "pressure"),
    "wall_shear": Layer("", "Cf", "The size of the wall's shear stress, over the dynamic pressure."),
    "velocity": Layer("", "Velocity / U", "The velocity along the stream, over the free stream's."),
    "volume_pressure": Layer("", "Cp", PRESSURE_NOTE, "pressure"),
}


class Cells(NamedTuple):
    centers: np.ndarray  # (N, 3)
    rows: np.ndarray  # (N,) in the case's arrays
    values: dict[str, np.ndarray]  # by layer


class SolvedScenes:
    """For a page with so many cases. Each gets its share of the page's size."""

    def __init__(self, trained: TrainedModel, cases: int) -> None:
        self._trained, self._cases = trained, cases
        self.layers = {
            part: [own for field in self._fields(part) for own in _layers_of(field)] for part in ("surface", "volume")
        }

    def scene(self, sampler: Sampler, view: CaseView) -> Scene:
        case, scene = view.case, scene_of(view.case.name, view.case)
        inputs = ShapeModel(self._trained).of_solved(view).inputs if self._trained.uncached_keys else {}
        for part in [part for part in view.parts if f"{part}_fields" in case.arrays and self.layers[part]]:
            cells = self._cells(sampler, view, part, inputs)
            if part == "surface":
                self._add_surface(scene, case, cells)
            else:
                self._add_slices(scene, case, cells)
        return scene

    def _fields(self, part: str) -> list[Field]:
        fields = self._trained.normalization.fields(part) if part in self._trained.parts else []
        return [field for field in fields if field.name in _STANDARD or field.scale == "none"]

    def _cells(self, sampler: Sampler, view: CaseView, part: str, inputs: Inputs) -> Cells:
        trained, table, key = self._trained, view.table(part), f"{part}_mesh_centers"
        limit = max(_VOLUME_ROWS // self._cases, _FEWEST_VOLUME_ROWS) if part == "volume" else None
        chunks = [
            (to_host(chunk[key]), table.store_rows(span), table.true_fields(span), predicted)
            for span, predicted, chunk in Evaluator(trained, sampler, view, part, trained.chunk_rows(), inputs).chunks(
                limit
            )
        ]
        centers, rows, *both = map(np.concatenate, zip(*chunks, strict=True))
        values: dict[str, np.ndarray] = {}
        for field in self._fields(part):
            true, predicted = (_shown(field, own[:, field.places], view.case) for own in both)
            values.update(
                zip((layer.key for layer in _layers_of(field)), (predicted, true, predicted - true), strict=True)
            )
        return Cells(trained.normalization.unscale(key, centers), rows, values)

    def _add_surface(self, scene: Scene, case: Case, cells: Cells) -> None:
        most, polygons = triangle_budget(self._cases, len(cells.values)), stored_polygons(case)
        if polygons is None:  # a curated case's cells are only points
            size = np.sqrt(8 * case.info.geometry["area"] / min(most, 4 * len(cells.centers)))
            tiles = SurfacePoints.of_tiles(case, size).polygons
            assert tiles is not None
            add_surface(scene, tiles, cells.values, most, cells.centers)
        else:
            values = _by_polygon(case, polygons, cells)
            if case.span_axis is not None:
                scene["charts"] += _along_the_chord(Outline.of(polygons, case), self.layers["surface"], values)
                return
            add_surface(scene, polygons, values, most)
        if "surface_pressure" in cells.values:
            scene["charts"].append(_centerline(case, cells, max(_CENTERLINE_POINTS // self._cases, 60)))

    def _add_slices(self, scene: Scene, case: Case, cells: Cells) -> None:
        def values_at(points: np.ndarray) -> Values:
            rows, in_body = (
                nearest(cells.centers, points, 1)[0][:, 0],
                signed_distance(*case.triangles(), points)[0] < 0,
            )
            return {key: np.where(in_body, np.nan, own[rows]) for key, own in cells.values.items()}

        share = _SLICE_VALUES // (self._cases * len(cells.values))
        planes = int(np.clip(share // (_PIXELS // 2), 1, _MOST_PLANES)) - 1 | 1 if case.span_axis is None else 1
        pixels = int(np.clip(share // planes, _FEWEST_PIXELS, _PIXELS * _MOST_PLANES // planes))
        box = np.array([cells.centers.min(0), cells.centers.max(0)], float)
        if np.count_nonzero(np.ptp(box, axis=0)) > 1 + (case.span_axis is None):
            add_slices(scene, case, box, [planes], pixels, values_at)


def _layers_of(field: Field) -> list[Layer]:
    """Predicted, solved, and their difference."""
    title = f"|{field.source_name}|" if field.is_vector else field.source_name
    usual = _STANDARD.get(field.name, Layer("", title, "In the solver's own units."))._replace(group=field.name)
    return [
        usual._replace(key=field.name, title=f"{usual.title}, predicted"),
        usual._replace(key=f"{field.name} true", title=f"{usual.title}, solved"),
        Layer(
            f"{field.name} error",
            f"{usual.title}, error",
            "Predicted less solved. Red is too high, and blue too low.",
            "signed",
        ),
    ]


def _shown(field: Field, values: np.ndarray, case: Case) -> np.ndarray:
    """(N,), of its nondimensional columns."""
    if field.name == "velocity":
        return values @ flow_direction(case)
    sizes = np.linalg.norm(values, axis=1) if values.shape[1] > 1 else values[:, 0]
    return sizes if field.scale == "none" else 2 * sizes


def _by_polygon(case: Case, polygons: Polygons, cells: Cells) -> Values:
    """A polygon whose row was dropped takes the nearest cell's values."""
    rows = np.full(len(polygons.offsets) - 1, -1)
    rows[case.arrays["surface_source_rows"][:][cells.rows]] = np.arange(len(cells.rows))
    if (is_dropped := rows < 0).any():
        middles = np.nan_to_num(polygons.means(polygons.points)[is_dropped], posinf=0, neginf=0)
        rows[is_dropped] = nearest(cells.centers, middles, 1)[0][:, 0]
    return {key: own[rows] for key, own in cells.values.items()}


def _along_the_chord(outline: Outline, layers: list[Layer], values: Values) -> Iterator[Chart]:
    for place, (predicted, true) in enumerate(zip(layers[::3], layers[1::3], strict=True)):
        curves = [
            outline.curve("solved", values[true.key], TRUE, "markers"),
            outline.curve("predicted", values[predicted.key], PREDICTED),
        ]
        yield outline.chart(predicted._replace(title=predicted.title.removesuffix(", predicted")), curves)
        if not place:
            yield outline.picture([outline.shape("outline", TRUE)])


def _centerline(case: Case, cells: Cells, most: int) -> Chart:
    aft, side, _ = np.abs(axes_of(case)).argmax(1)
    across = np.abs(cells.centers[:, side] - np.mean(case.info.geometry["bounds"], axis=0)[side])
    strip = np.argsort(across)[: min(round(3 * np.sqrt(len(across))), most)]
    curves = [
        curve(name, cells.centers[strip, aft], cells.values[key][strip], color, "markers")
        for name, key, color in (
            ("solved", "surface_pressure true", TRUE),
            ("predicted", "surface_pressure", PREDICTED),
        )
    ]
    curves[1]["marker"]["size"] = 4
    caption = "Cp along the centreline, over the top and the underside, with suction upward"
    return chart(caption, curves, f"{'xyz'[aft]} (m)", "Cp", autorange="reversed")
