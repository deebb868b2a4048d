"""What a reader must know to understand a page's numbers: the model, the units, the axes and the references."""

from collections.abc import Mapping, Sequence

import numpy as np

from domino_pipe.cases.directions import flow_direction
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import COVERAGE

_UNITS = {
    "inlet_velocity": " m/s",
    "air_density": " kg/m\N{SUPERSCRIPT THREE}",
    "alpha": "\N{DEGREE SIGN}",
    "yaw": "\N{DEGREE SIGN}",
}
LEVEL = f"{COVERAGE:.0%}"


def run_name(trained: TrainedModel) -> str:
    return trained.run.resolve().name


def run_facts(trained: TrainedModel) -> dict[str, str]:
    model, cases = trained.config.model, len(trained.state["split"]["train"])
    aft, _, up = map(axis_name, trained.axes)
    plane = "" if trained.normalization.span_axis is None else " The flow is 2-D, and forces are per metre of span."
    ground = "" if trained.ground is None else f" The ground is at {'xyz'[trained.ground[0]]} = {trained.ground[1]:g}."
    source = f"the run '{run_name(trained)}' at {trained.label}"
    if trained.state["residuals"]:
        intervals = f"Each is a {LEVEL} interval: it should hold the solver's value 9 times in 10."
    else:
        intervals = f"There are no {LEVEL} intervals, since {trained.why_no_intervals().partition(', since ')[2]}"
    return {
        "Model": f"'{model.factory or model.name}', from {source}, trained on {cases} solved case(s).",
        "Axes": f"Lengths are in metres. The flow runs along {aft} at no angle, and {up} is up.{ground}{plane}",
        "Intervals": intervals,
    }


def shape_facts(trained: TrainedModel, shapes: Sequence[Shape], whose: str = "") -> dict[str, str]:
    """Of one shape, under each of its conditions. `whose` says on whose references other shapes' coefficients are."""
    reference = shapes[0].reference
    assert reference is not None
    conditions = "; and ".join(conditions_text(shape.conditions.with_angles) for shape in shapes)
    sizes = f"{whose or 'a '}reference area of {reference.area:.5g} {area_unit(trained)}"
    sizes += "" if reference.length is None else f", and moments on a length of {reference.length:.4g} m"
    is_in_wind_axes = np.allclose(reference.axes[0], flow_direction(shapes[0].case))
    drag = "the stream" if is_in_wind_axes else (reference.axes[0].round(3) + 0).tolist()
    return {
        "Conditions": f"{conditions}. {' '.join(shapes[0].notes())}",
        "Coefficients": f"Drag is along {drag}, and lift is across it. They are on {sizes}.",
    } | run_facts(trained)


def area_unit(trained: TrainedModel) -> str:
    return "m\N{SUPERSCRIPT TWO}" if trained.normalization.span_axis is None else "m (per unit span)"


def conditions_text(conditions: Mapping[str, Sequence[float]]) -> str:
    """Beside its angles, an inflow is given by its speed."""
    if {"alpha", "yaw"} & conditions.keys() and len(conditions.get("inlet_velocity", ())) == 3:
        conditions = {**conditions, "inlet_velocity": [float(np.linalg.norm(conditions["inlet_velocity"]))]}
    named = [
        " ".join([name, *(f"{own:.5g}" for own in values)]) + _UNITS.get(name, "")
        for name, values in conditions.items()
    ]
    return ", ".join(named) or "The run's one set of conditions"


def axis_name(axis: np.ndarray) -> str:
    return ("+" if axis.sum() > 0 else "-") + "xyz"[np.abs(axis).argmax()]
