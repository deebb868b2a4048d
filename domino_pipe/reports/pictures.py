"""The report's figures, drawn without a display or a GPU."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import Normalize, TwoSlopeNorm
from matplotlib.figure import Figure

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.cpu.raster import depth_image
from domino_pipe.kernels.search import nearest, signed_distance

TRUE, PREDICTED = "#222222", "#d9541e"
_MOST_ROWS = 2_000_000  # of a volume; rows are shuffled, so the first are a fair sample
_PIXELS = 520


class Cells(NamedTuple):
    centers: np.ndarray  # (N, 3)
    true: np.ndarray  # (N, C)
    predicted: np.ndarray  # (N, C)


def case_figures(trained: TrainedModel, sampler: Sampler, view: CaseView) -> dict[str, Figure]:
    """By caption."""
    figures, axes = {}, Reference.of(view.case, trained.config.forces).axes
    for part in view.parts:
        if f"{part}_fields" not in view.case.arrays:
            continue
        pieces = [
            (
                trained.normalization.unscale(f"{part}_mesh_centers", to_host(chunk[f"{part}_mesh_centers"])),
                view.table(part).true_fields(span),
                predicted,
            )
            for span, predicted, chunk in trained.fields(
                sampler, view, part, limit=_MOST_ROWS if part == "volume" else None
            )
        ]
        cells = Cells(*map(np.concatenate, zip(*pieces, strict=True)))
        if part == "surface":
            figures["Surface pressure, from the front and from behind"] = _surface_pressure(view.case, cells, axes)
            figures["Pressure along the centreline"] = _centerline(view.case, cells, axes)
        elif trained.normalization.columns["volume_fields"][:3] == ["u", "v", "w"]:
            figures["The wake's mid-plane, each pixel from its nearest cell"] = _mid_plane(view.case, cells, axes)
    return figures


def loss_curves(records: list[dict[str, Any]]) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    plot = figure.subplots()
    for name, label, color, marker in (("loss", "training", TRUE, ""), ("val_loss", "validation", PREDICTED, "o")):
        if points := [(record["step"], record[name]) for record in records if name in record]:
            plot.plot(*np.array(points).T, label=label, color=color, marker=marker, lw=1, ms=3)
    plot.set(xlabel="step", ylabel="loss", yscale="log")
    plot.grid(alpha=0.25, which="both")
    plot.legend()
    return figure


def coefficient_scatter(cases: list[dict[str, Any]]) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    for plot, name in zip(figure.subplots(1, 2), ("cd", "cl"), strict=True):
        true, predicted = np.array([(case[f"{name}_true"], case[name]) for case in cases]).T
        low, high = min(true.min(), predicted.min()), max(true.max(), predicted.max())
        ends = low - 0.1 * (high - low) - 1e-3, high + 0.1 * (high - low) + 1e-3
        plot.plot(ends, ends, color="#999999", lw=1)
        plot.scatter(true, predicted, color=PREDICTED, s=22, zorder=3)
        plot.set(
            xlabel=f"true {name.title()}", ylabel=f"predicted {name.title()}", xlim=ends, ylim=ends, aspect="equal"
        )
        plot.grid(alpha=0.25)
    return figure


def _triptych(rows: list[tuple[np.ndarray, np.ndarray, Any]], label: str, colors: str, centered: bool) -> Figure:
    """True, predicted and error images side by side, for each (true, predicted, extent)."""
    height = sum(true.shape[1] / true.shape[0] for true, _, _ in rows)
    figure = Figure((11, min(3.6 * height, 7) + 1.1), layout="constrained")
    plots = figure.subplots(len(rows), 3, squeeze=False)
    low, high = np.nanpercentile(np.concatenate([true.ravel() for true, _, _ in rows]), [0.5, 99.9])
    scale = TwoSlopeNorm(0, low, high) if centered and low < 0 < high else Normalize(low, high)
    reach = max(*(np.nanpercentile(np.abs(predicted - true), 99.5) for true, predicted, _ in rows), 1e-9)
    for row, (true, predicted, extent) in zip(plots, rows, strict=True):
        for plot, image in zip(row[:2], (true, predicted), strict=True):
            values = plot.imshow(image.T, origin="lower", extent=extent, cmap=colors, norm=scale)
        errors = row[2].imshow(
            (predicted - true).T, origin="lower", extent=extent, cmap="PuOr_r", vmin=-reach, vmax=reach
        )
        for plot in row:
            plot.set(xticks=[], yticks=[], facecolor="#c9ced4")
            plot.use_sticky_edges = not centered
            plot.margins(0.04)
    for plot, title in zip(plots[0], ("true", "predicted", "predicted - true"), strict=True):
        plot.set_title(title)
    figure.colorbar(values, ax=plots[:, :2], location="bottom", label=label, shrink=0.6, aspect=36).ax.set_xscale(
        "linear"
    )
    figure.colorbar(errors, ax=plots[:, 2], location="bottom", label="error", shrink=0.9, aspect=27)
    return figure


def _image_shape(size: np.ndarray) -> tuple[int, int]:
    width, height = np.maximum(np.round(size / size.max() * _PIXELS), 8).astype(int).tolist()
    return width, height


def _pixel_centers(box: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(nx, ny, 2)."""
    return box[0] + (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape * (box[1] - box[0])


def _surface_pressure(case: Case, cells: Cells, axes: np.ndarray) -> Figure:
    (vertices, faces), rows = case.triangles(), []
    for toward in ((-0.62, -0.68, 0.39), (0.62, -0.68, 0.39)):
        eye = np.array(toward) @ axes / np.linalg.norm(toward)
        right = np.cross(axes[2], eye) / np.linalg.norm(np.cross(axes[2], eye))
        camera = np.array([right, np.cross(eye, right), eye])
        seen = vertices @ camera.T
        depth, box = depth_image(seen, faces, _image_shape(np.ptp(seen[:, :2], axis=0)))
        hit = np.isfinite(depth)
        points = np.column_stack([_pixel_centers(box, depth.shape)[hit], depth[hit]]) @ camera
        closest = nearest(cells.centers, points, 1)[0][:, 0]
        images = np.full((2, *depth.shape), np.nan)
        images[0, hit], images[1, hit] = 2 * cells.true[closest, 0], 2 * cells.predicted[closest, 0]
        rows.append((images[0], images[1], box.T.ravel()))
    return _triptych(rows, "Cp", "RdBu_r", centered=True)


def _mid_plane(case: Case, cells: Cells, axes: np.ndarray) -> Figure:
    along, _, up = (cells.centers @ axes.T).T
    box = np.array([[along.min(), up.min()], [along.max(), up.max()]])
    pixels = _pixel_centers(box, _image_shape(box[1] - box[0] + 1e-12))
    points = (
        pixels[..., :1] * axes[0]
        + pixels[..., 1:] * axes[2]
        + (np.mean(case.info.geometry["bounds"], axis=0) @ axes[1]) * axes[1]
    )
    closest, in_body = nearest(cells.centers, points, 1)[0][..., 0], signed_distance(*case.triangles(), points)[0] < 0
    true, predicted = (
        np.where(in_body, np.nan, fields[closest, :3] @ axes[0]) for fields in (cells.true, cells.predicted)
    )
    return _triptych([(true, predicted, box.T.ravel())], "streamwise velocity / U", "viridis", centered=False)


def _centerline(case: Case, cells: Cells, axes: np.ndarray) -> Figure:
    along, across, up = ((cells.centers - np.mean(case.info.geometry["bounds"], axis=0)) @ axes.T).T
    strip = np.flatnonzero(np.abs(across) <= 1.25 * np.quantile(np.abs(across), min(3 / np.sqrt(len(across)), 1)))
    along = cells.centers @ axes[0]
    # The line between the sides joins the middle of the nose to the middle of the tail.
    ends = [strip[np.argsort(sign * along[strip])[: max(len(strip) // 12, 1)]] for sign in (1, -1)]
    is_upper = up[strip] > np.interp(
        along[strip], [along[end].mean() for end in ends], [up[end].mean() for end in ends]
    )
    figure = Figure((11, 2.9), layout="constrained")
    for plot, side, title in zip(
        figure.subplots(1, 2, sharey=True),
        (strip[is_upper], strip[~is_upper]),
        ("upper side", "lower side"),
        strict=True,
    ):
        plot.scatter(
            along[side], 2 * cells.true[side, 0], s=16, facecolors="none", edgecolors=TRUE, lw=0.7, label="true"
        )
        plot.scatter(along[side], 2 * cells.predicted[side, 0], s=5, color=PREDICTED, label="predicted")
        plot.set(title=title, xlabel="streamwise position", ylabel="Cp")
        plot.grid(alpha=0.25)
    plot.legend()
    return figure
