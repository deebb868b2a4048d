"""`predict --report`: one page for a shape."""

import functools
from pathlib import Path

import numpy as np

from domino_pipe.cases.directions import flow_direction
from domino_pipe.cases.forces import AXLE_NAMES
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel, SurfacePrediction
from domino_pipe.reports.answers import on_a_prediction
from domino_pipe.reports.charts import PREDICTED, TRUE
from domino_pipe.reports.facts import LEVEL, shape_facts
from domino_pipe.reports.labels import title_of
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.scenes import (
    PRESSURE_NOTE,
    Layer,
    Outline,
    Values,
    add_slices,
    add_surface,
    scene_of,
    viewer_of,
)

_PLANES, _PIXELS = (9, 5, 9), 4_000  # across the side, up and aft axes; of each
_NOVELTY = Layer("novelty", "Novelty", "Above 1, the surface is unlike any that was trained on.", least=1.0)
_FLOW = (
    Layer(
        "speed", "Velocity / U", "The velocity along the stream, over the free stream's. Below 0, the air flows back."
    ),
    Layer("flow_cp", "Cp", PRESSURE_NOTE, "pressure"),
)


def write_prediction(
    name: str,
    model: ShapeModel,
    shape: Shape,
    surface: SurfacePrediction,
    sensitivities: dict[str, np.ndarray],
    path: Path,
) -> None:
    case, forces, trained, polygons = shape.case, surface.forces, model.trained, surface.cells.polygons
    assert polygons is not None
    values = {"cp": model.cp(surface)}
    layers = [Layer("cp", "Cp", PRESSURE_NOTE, "pressure"), *(_sensitivity(of, shape) for of in sensitivities)]
    values |= sensitivities
    if surface.novelty is not None:
        values["novelty"], layers = surface.novelty, [*layers, _NOVELTY]
    scene = scene_of(name, case)
    if case.span_axis is None:
        add_surface(scene, polygons, values)
    else:
        outline = Outline.of(polygons, case)
        scene["charts"] = [outline.chart(own, [outline.curve(name, values[own.key], PREDICTED)]) for own in layers]
        scene["charts"].insert(1, outline.picture([outline.shape(name, TRUE)]))
    if "volume" in trained.parts:
        box, pixels = np.array(trained.normalization.volume_box), _PIXELS * (1 if case.span_axis is None else 10)
        add_slices(scene, case, box, _PLANES, pixels, functools.partial(_flow_at, model, shape))
    write_page(
        path,
        "prediction.html",
        on_a_prediction(name, forces.values | forces.intervals, case.info.warnings),
        shape_facts(trained, [shape]),
        viewer_of([scene], layers, _FLOW),
        name=name,
        header=["", "Value", f"{LEVEL} interval"],
        forces=_force_rows(shape, forces),
        warnings=case.info.warnings,
        similar=shape.ood.similar,
        patches=_by_patch(shape, forces),
    )


def _sensitivity(of: str, shape: Shape) -> Layer:
    title, unit = title_of(of), "m\N{SUPERSCRIPT THREE}" if shape.case.span_axis is None else "m\N{SUPERSCRIPT TWO}"
    inward, outward = ("red", "blue") if shape.case.span_axis is None else ("positive", "negative")
    note = (
        f"The change of {title} for each {unit} that is added to the body there. To lower {title}, push the surface in "
        f"where it is {inward}, and pull it out where it is {outward}."
    )
    return Layer(of, f"Sensitivity of {title} (1/{unit})", note, "signed")


def _flow_at(model: ShapeModel, shape: Shape, points: np.ndarray) -> Values:
    values, in_body = model.nondimensional_flow(shape, points)
    values[in_body] = np.nan
    fields = {field.name: values[:, field.places] for field in model.trained.normalization.fields("volume")}
    found = {"speed": fields["velocity"] @ flow_direction(shape.case)} if "velocity" in fields else {}
    return found | ({"flow_cp": 2 * fields["volume_pressure"][:, 0]} if "volume_pressure" in fields else {})


def _force_rows(shape: Shape, forces: Forces) -> list[list[str]]:
    rows = []
    for key in ("cd", "cl", "cs", "c_pitch", *AXLE_NAMES, "drag", "lift"):
        if forces.values.get(key) is not None:
            bounds = forces.intervals.get(f"{key}_interval")
            title = f"{key.title()}, in {shape.force_units}" if key in ("drag", "lift") else title_of(key)
            rows.append([title, f"{forces.values[key]:.4f}", "{:.4f} to {:.4f}".format(*bounds) if bounds else ""])
    return rows


def _by_patch(shape: Shape, forces: Forces) -> list[list[str]]:
    """From the most drag."""
    assert shape.reference is not None
    drags, lifts = forces.by_patch(shape, "cd"), forces.by_patch(shape, "cl")
    frictions = dict(zip(forces.patches, map(shape.reference.friction_drag, forces.loads), strict=False))
    return [
        [
            name,
            *(f"{value:.4f}" for value in (drags[name], drags[name] - frictions[name], frictions[name], lifts[name])),
        ]
        for name in sorted(drags, key=drags.__getitem__, reverse=True)
    ]
