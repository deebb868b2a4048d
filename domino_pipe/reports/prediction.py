"""`predict --report`: one page for a shape."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.forces import AXLE_NAMES, Reference, Stresses
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel, SurfacePrediction
from domino_pipe.kernels.search import nearest
from domino_pipe.reports.labels import conditions_text, title_of
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.views import EYES, around_zero, body_view, mid_plane, painted, points_of

_NEIGHBORS = 4


def write_prediction(
    name: str,
    model: ShapeModel,
    shape: Shape,
    surface: SurfacePrediction,
    sensitivities: dict[str, np.ndarray],
    path: Path,
) -> None:
    case, forces, reference, trained = shape.case, surface.forces, shape.reference, model.trained
    assert reference is not None
    views = {eye: body_view(case, reference.axes, eye) for eye in EYES}
    cells = nearest(surface.cells.centers, points_of(views), _NEIGHBORS)[0]
    cp = 2 * Stresses.of(trained.normalization.fields("surface"), surface.fields).pressure[cells, 0].mean(1)
    galleries = {"The pressure coefficient": painted(views, cp, (min(np.percentile(cp, 0.5), -0.1), 0, 1), "RdBu_r")}
    if "volume" in trained.parts:
        galleries |= _flow(model, shape, reference.axes)
    for of, values in sensitivities.items():
        seen, caption = values[cells].mean(1), f"Sensitivity: {title_of(of)} falls if red moves in, and blue out"
        galleries[caption] = painted(views, seen, around_zero(seen), "RdBu_r")
    if surface.novelty is not None:
        caption = "Novelty: above 1, the surface is unlike any that was trained on"
        galleries[caption] = painted(views, surface.novelty[cells].mean(1), (0.5, 1, 1.5), "Oranges")
    rows = []
    for key in ("cd", "cl", "cs", "c_pitch", *AXLE_NAMES, "drag", "lift"):
        if forces.values.get(key) is None:
            continue
        bounds = forces.intervals.get(f"{key}_interval")
        title = f"{key.title()}, in {shape.force_units}" if key in ("drag", "lift") else title_of(key)
        rows.append([title, f"{forces.values[key]:.4f}", "{:.3f} to {:.3f}".format(*bounds) if bounds else ""])
    rows.append(["Reference area", f"{reference.area:.5g}", ""])
    rows.append(["Reference length", "unknown" if reference.length is None else f"{reference.length:.5g}", ""])
    write_page(
        path,
        "prediction.html",
        name=name,
        run=trained.run.resolve().name,
        conditions=conditions_text(shape.conditions.with_angles),
        notes=" ".join(shape.notes()),
        forces=rows,
        warnings=case.info.warnings,
        similar=shape.ood.similar,
        galleries=galleries,
        patches=_by_patch(reference, forces.patches, forces.loads),
    )


def _flow(model: ShapeModel, shape: Shape, axes: np.ndarray) -> dict[str, Any]:
    """Nothing, if the model has no velocity or the plane misses its box."""
    fields = [field for field in model.trained.normalization.fields("volume") if field.name == "velocity"]
    corners = np.array(list(itertools.product(*zip(*model.trained.normalization.volume_box, strict=True))))
    views = {"in the middle plane": mid_plane(shape.case, axes, corners)}
    values, in_body = model.nondimensional_flow(shape, points_of(views))
    if not fields or not np.isfinite(values[~in_body]).any():
        return {}
    speed = np.where(in_body, np.nan, values[:, fields[0].places] @ axes[0])
    low, high = np.nanpercentile(speed, [0.1, 99.9]).tolist()
    caption = "The middle plane: the velocity along the flow, over the free stream's"
    return {caption: painted(views, speed, (low, (low + high) / 2, high), "viridis")}


def _by_patch(reference: Reference, names: list[str], loads: np.ndarray) -> list[list[str]]:
    """From the most drag."""
    rows = []
    for name, own in sorted(zip(names, loads, strict=False), key=lambda pair: -reference.coefficients(pair[1])["cd"]):
        whole, friction = reference.coefficients(own), reference.friction_drag(own)
        rows.append([name, *(f"{value:.4f}" for value in (whole["cd"], whole["cd"] - friction, friction, whole["cl"]))])
    return rows
