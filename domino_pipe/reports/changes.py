"""The scene of a shape beside its baseline, for `compare` and `optimize`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.directions import axes_of
from domino_pipe.geometry.repair import longest_side
from domino_pipe.inference.shape_model import ShapeModel, SurfacePrediction
from domino_pipe.prediction.comparison import Predicted, local_changes, running_change
from domino_pipe.reports.charts import GREY, PREDICTED, TRUE, Chart, chart, curve
from domino_pipe.reports.facts import area_unit
from domino_pipe.reports.scenes import PRESSURE_NOTE, Layer, Outline, Scene, add_surface, scene_of, viewer_of

LAYERS = 3
_LEAST_MOVE, _LEAST_DRAG = 1e-3, 0.05  # ends of the colour scales: of the longest side, and of 1 / the reference area


def change_layers(model: ShapeModel, base: Predicted) -> list[Layer]:
    least_move = 1000 * _LEAST_MOVE * longest_side(base.shape.case.info.geometry)
    unit = area_unit(model.trained).partition(" ")[0]
    drag = f"The change of Cd for each {unit} of surface. Red is more drag, and blue is less."
    return [
        Layer(
            "move",
            "Move (mm)",
            "How far the surface lies outside the baseline's. Red is added, and blue is removed.",
            "signed",
            least=least_move,
        ),
        Layer("drag", "Change of drag", drag, "signed", least=_LEAST_DRAG / base.forces.values["reference_area"]),
        Layer("cp", "Cp", PRESSURE_NOTE, "pressure"),
    ]


def change_scene(name: str, model: ShapeModel, base: Predicted, variant: Predicted, most: int) -> Scene:
    surface, scene = _surface(model, variant), scene_of(name, variant.shape.case)
    polygons, centers = surface.cells.polygons, surface.cells.centers.numpy()
    assert polygons is not None
    moves, drags = np.zeros((2, len(centers))) if variant is base else local_changes(base, variant, centers)
    values = {"move": 1000 * moves, "drag": drags, "cp": model.cp(surface)}
    if variant.shape.case.span_axis is None:
        add_surface(scene, polygons, values, most)
    else:
        before = _surface(model, base)
        assert before.cells.polygons is not None
        old, new = Outline.of(before.cells.polygons, base.shape.case), Outline.of(polygons, variant.shape.case)
        pressures = [old.curve("baseline", model.cp(before), TRUE), new.curve(name, values["cp"], PREDICTED)]
        scene["charts"].append(new.chart(change_layers(model, base)[-1], pressures))
        scene["charts"].append(new.picture([old.shape("baseline", TRUE), new.shape(name, PREDICTED)]))
    scene["charts"].append(_running_sum(base, variant))
    return scene


def change_viewer(model: ShapeModel, base: Predicted, scenes: Sequence[Scene]) -> dict[str, Any]:
    """The running sums share their axis too."""
    sums = [value for scene in scenes for value in scene["charts"][-1]["data"][-1]["y"]]
    low, high = min(*sums, -1e-3), max(*sums, 1e-3)
    for scene in scenes:
        scene["charts"][-1]["layout"]["yaxis"]["range"] = [low - 0.05 * (high - low), high + 0.05 * (high - low)]
    return viewer_of(scenes, change_layers(model, base))


def _surface(model: ShapeModel, predicted: Predicted) -> SurfacePrediction:
    return model.surface(predicted.shape, with_novelty=False, forces=predicted.forces)


def _running_sum(base: Predicted, variant: Predicted) -> Chart:
    """In front of the variant's side view."""
    aft, _, up = axes_of(base.shape.case)
    stations, sums = running_change(base, variant, aft)
    along, heights = (variant.forces.points.centers.numpy() @ axis for axis in (aft, up))
    edges = stations[::4]
    slots = np.searchsorted(edges[1:-1], along)
    ends = [(along[slots == slot].mean(), heights[slots == slot]) for slot in np.unique(slots)]
    outline = np.array([(x, own.min()) for x, own in ends] + [(x, own.max()) for x, own in reversed(ends)])
    body = curve("body", outline[:, 0] * aft.sum(), outline[:, 1], GREY, "none", fill="toself", yaxis="y2")
    body |= {"fillcolor": "rgba(154,163,171,0.2)", "hoverinfo": "skip", "showlegend": False}
    total = curve("change of Cd", stations * aft.sum(), sums, PREDICTED, showlegend=False)
    caption = "The change of Cd, summed from the front to the back. The body's side view is in grey."
    found = chart(caption, [body, total], f"{'xyz'[np.abs(aft).argmax()]} (m)", "change of Cd so far")
    found["layout"]["yaxis2"] = {"overlaying": "y", "visible": False}
    return found
