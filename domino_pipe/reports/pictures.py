"""A case's true and predicted fields, drawn without a display or a GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import Normalize, TwoSlopeNorm
from matplotlib.figure import Figure

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.inference.evaluator import Evaluator, Inputs
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.search import nearest, signed_distance
from domino_pipe.reports.charts import PREDICTED, TRUE
from domino_pipe.reports.views import body_view, mid_plane

_MOST_ROWS = 2_000_000  # of a volume; rows are shuffled, so the first are a fair sample


class Cells(NamedTuple):
    centers: np.ndarray  # (N, 3)
    true: np.ndarray  # (N, C), or (N,) once a figure has chosen what to show
    predicted: np.ndarray

    def through(self, function: Callable[..., np.ndarray]) -> "Cells":
        return Cells(self.centers, function(self.true), function(self.predicted))


def case_figures(trained: TrainedModel, sampler: Sampler, view: CaseView) -> dict[str, Figure]:
    """By caption: the surface's pressure, the flow's velocity, and each further field."""
    case, figures = view.case, {}
    axes = Reference.of(case, trained.config.forces).axes
    inputs = ShapeModel(trained).of_solved(view).inputs if trained.uncached_keys else {}
    for part in [part for part in view.parts if f"{part}_fields" in case.arrays]:
        all_cells = _predicted_cells(trained, sampler, view, part, inputs)
        for field in trained.normalization.fields(part):
            cells = all_cells.through(lambda values, places=field.places: values[:, places])
            if field.name == "surface_pressure":
                cp = cells.through(lambda values: 2 * values[:, 0])
                figures["Surface pressure, from the front and from behind"] = _on_the_body(case, cp, axes, "Cp")
                figures["Pressure along the centreline"] = _centerline(case, cp, axes)
            elif field.name == "velocity":
                along, title = cells.through(lambda values: values @ axes[0]), "streamwise velocity / U"
                figures["The wake's mid-plane, each pixel from its nearest cell"] = _mid_plane(case, along, axes, title)
            elif field.scale == "none":
                sizes = cells.through(
                    lambda values: np.linalg.norm(values, axis=1) if values.shape[1] > 1 else values[:, 0]
                )
                title = f"|{field.source_name}|" if field.is_vector else field.source_name
                draw, place = (_on_the_body, "on the body") if part == "surface" else (_mid_plane, "in the mid-plane")
                figures[f"{field.source_name} {place}"] = draw(case, sizes, axes, title)
    return figures


def _predicted_cells(trained: TrainedModel, sampler: Sampler, view: CaseView, part: str, inputs: Inputs) -> Cells:
    key, limit, chunks = f"{part}_mesh_centers", _MOST_ROWS if part == "volume" else None, []
    for span, predicted, chunk in Evaluator(trained, sampler, view, part, trained.chunk_rows(), inputs).chunks(limit):
        centers = trained.normalization.unscale(key, to_host(chunk[key]))
        chunks.append((centers, view.table(part).true_fields(span), predicted))
    return Cells(*map(np.concatenate, zip(*chunks, strict=True)))


def _triptych(rows: list[tuple[np.ndarray, np.ndarray, Any]], label: str, is_body: bool) -> Figure:
    """True, predicted and error images side by side, for each (true, predicted, extent)."""
    height = sum(true.shape[1] / true.shape[0] for true, _, _ in rows)
    figure = Figure((11, min(3.6 * height, 7) + 1.1), layout="constrained")
    plots = figure.subplots(len(rows), 3, squeeze=False)
    low, high = np.nanpercentile(np.concatenate([true.ravel() for true, _, _ in rows]), [0.5, 99.9])
    is_signed = is_body and low < 0 < high
    scale, colors = (TwoSlopeNorm(0, low, high), "RdBu_r") if is_signed else (Normalize(low, high), "viridis")
    reach = max(*(np.nanpercentile(np.abs(predicted - true), 99.5) for true, predicted, _ in rows), 1e-9)
    for row, (true, predicted, extent) in zip(plots, rows, strict=True):
        for plot, image in zip(row[:2], (true, predicted), strict=True):
            values = plot.imshow(image.T, origin="lower", extent=extent, cmap=colors, norm=scale)
        error = (predicted - true).T
        errors = row[2].imshow(error, origin="lower", extent=extent, cmap="PuOr_r", vmin=-reach, vmax=reach)
        for plot in row:
            plot.set(xticks=[], yticks=[], facecolor="#c9ced4")
            plot.use_sticky_edges = not is_body
            plot.margins(0.04)
    for plot, title in zip(plots[0], ("true", "predicted", "predicted - true"), strict=True):
        plot.set_title(title)
    bar = figure.colorbar(values, ax=plots[:, :2], location="bottom", shrink=0.6, aspect=36)
    bar.set_label(label, parse_math=False)  # a field's name stays text
    bar.ax.set_xscale("linear")
    figure.colorbar(errors, ax=plots[:, 2], location="bottom", label="error", shrink=0.9, aspect=27)
    return figure


def _on_the_body(case: Case, cells: Cells, axes: np.ndarray, label: str) -> Figure:
    rows = []
    for view in (body_view(case, axes, eye) for eye in ("from the front", "from behind")):
        closest = nearest(cells.centers, view.points, 1)[0][:, 0]
        rows.append((view.image(cells.true[closest]), view.image(cells.predicted[closest]), view.box.T.ravel()))
    return _triptych(rows, label, is_body=True)


def _mid_plane(case: Case, cells: Cells, axes: np.ndarray, label: str) -> Figure:
    view = mid_plane(case, axes, cells.centers)
    closest = nearest(cells.centers, view.points, 1)[0][:, 0]
    in_body = signed_distance(*case.triangles(), view.points)[0] < 0
    images = cells.through(lambda values: view.image(np.where(in_body, np.nan, values[closest])))
    return _triptych([(images.true, images.predicted, view.box.T.ravel())], label, is_body=False)


def _centerline(case: Case, cells: Cells, axes: np.ndarray) -> Figure:
    along, across, up = ((cells.centers - np.mean(case.info.geometry["bounds"], axis=0)) @ axes.T).T
    strip = np.flatnonzero(np.abs(across) <= 1.25 * np.quantile(np.abs(across), min(3 / np.sqrt(len(across)), 1)))
    along = cells.centers @ axes[0]
    # The line between the sides joins the middle of the nose to the middle of the tail.
    ends = [strip[np.argsort(sign * along[strip])[: max(len(strip) // 12, 1)]] for sign in (1, -1)]
    divide = np.interp(along[strip], [along[end].mean() for end in ends], [up[end].mean() for end in ends])
    sides = {"upper side": strip[up[strip] > divide], "lower side": strip[up[strip] <= divide]}
    figure = Figure((11, 2.9), layout="constrained")
    for plot, (title, side) in zip(figure.subplots(1, 2, sharey=True), sides.items(), strict=True):
        plot.scatter(along[side], cells.true[side], s=16, facecolors="none", edgecolors=TRUE, lw=0.7, label="true")
        plot.scatter(along[side], cells.predicted[side], s=5, color=PREDICTED, label="predicted")
        plot.set(title=title, xlabel="streamwise position", ylabel="Cp")
        plot.grid(alpha=0.25)
    plot.legend()
    return figure
