"""Reads the pictures of a page as a person does: from their pixels, with the help of their axes and colour scales."""

import base64
import contextlib
import html
import io
import re
from unittest import mock

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import KDTree

from domino_pipe.reports.views import EYES

_DIMMEST_LIGHT = 0.55


def pictures_in(page):
    """(alt text, the file's bytes) of each picture, in the page's order."""
    found = re.findall(r'<img alt="([^"]*)"[^>]*? src="data:image/\w+;base64,([^"]*)"', page)
    return [(html.unescape(alt), base64.b64decode(content)) for alt, content in found]


def decoded(content):
    """(x, y, 3) colours from 0 to 1, with y upward."""
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))[::-1].swapaxes(0, 1) / 255


@contextlib.contextmanager
def saved_charts():
    """Gives a dict that receives a `Chart` for each figure that is saved, under the file's bytes."""
    charts, save = {}, Figure.savefig

    def keep(figure, file, **options):
        save(figure, file, **options)
        charts[file.getvalue()] = Chart(file.getvalue(), figure, options["dpi"])

    with mock.patch.object(Figure, "savefig", keep):
        yield charts


class Chart:
    """The figure only says where its axes lie and what their ticks read. All else comes from the pixels."""

    def __init__(self, content, figure, dpi):
        figure.set_dpi(dpi)
        self.pixels, self.plots = decoded(content), figure.axes
        self._corner = figure.get_tightbbox().padded(0.1).p0 * dpi

    def places(self, plot, points):
        """(N, 2) pixel coordinates of points (N, 2) in the plot's units."""
        return plot.transData.transform(points) - self._corner

    def colors(self, plot, points):
        return self.pixels[tuple(self.places(plot, points).astype(int).T)]

    def values(self, plot, bar, points):
        """(N,): what the colour bar says of the colours at the points."""
        ticks = np.linspace(*bar.get_xlim(), 400)[3:-3]
        scale = self.colors(bar, np.column_stack([ticks, np.full_like(ticks, np.mean(bar.get_ylim()))]))
        misfits, nearest = KDTree(scale).query(self.colors(plot, points))
        return np.where(misfits < 0.05, ticks[nearest], np.nan)

    def ink(self, plot, color):
        """(N, 2) pixel coordinates of all that has this colour within the plot's frame, but for its legend."""
        found = np.argwhere(np.abs(self.pixels - to_rgb(color)).max(-1) < 0.3) + 0.5

        def within(box):
            return ((found + self._corner > box.min) & (found + self._corner < box.max)).all(1)

        is_legend = within(plot.get_legend().get_window_extent()) if plot.get_legend() else False
        return found[within(plot.bbox.padded(-3)) & np.logical_not(is_legend)]


def gaps(points, others):
    """(N,): from each point to the nearest of the others."""
    return KDTree(others).query(points)[0]


def seen_from(eye_name, points):
    """(N, 2): to the right and upward, for an eye that holds z upright."""
    eye = np.array(EYES[eye_name]) / np.linalg.norm(EYES[eye_name])
    right = np.cross([0, 0, 1], eye) / np.hypot(*eye[:2])
    return points @ np.array([right, np.cross(eye, right)]).T


def facing(eye_name, surface):
    """The cells of a convex surface that the eye sees well."""
    normals = surface.compute_normals(auto_orient_normals=True).cell_data["Normals"]
    return np.flatnonzero(normals @ EYES[eye_name] > 0.25)


class Gallery:
    """The pictures under the caption that starts so, and the colour scale below them."""

    def __init__(self, page, caption):
        figure = re.search(rf"<figcaption>{caption}.*?</figure>", page, re.DOTALL)[0]
        self.views = {
            name: decoded(content)
            for name, (_, content) in zip(re.findall(r'title="([^"]*)"', figure), pictures_in(figure), strict=True)
        }
        self._ends = np.array(re.findall(r"<span>([^<]*)</span>", figure), float)
        self._scale = np.array([to_rgb(stop) for stop in re.findall(r"#[0-9a-f]{6}", figure)])

    def color_of(self, values):
        """(N, 3)."""
        shares = np.interp(values, self._ends, np.linspace(0, 1, len(self._ends)))
        return np.column_stack([np.interp(shares, np.linspace(0, 1, len(own)), own) for own in self._scale.T])

    def colors(self, view, shares):
        """(N, 3), at (N, 2) shares of the picture's width and height."""
        pixels = self.views[view]
        return pixels[tuple((shares * pixels.shape[:2]).astype(int).T)]

    def assert_body_shows(self, surface, values):
        """Each view has the colour of each cell's value, in some light. So have the tenth that stand out most."""
        for view in self.views:
            cells, outline = facing(view, surface), seen_from(view, surface.points)
            shares = (seen_from(view, surface.cell_centers().points[cells]) - outline.min(0)) / np.ptp(outline, axis=0)
            found, expected = self.colors(view, shares), self.color_of(values[cells])
            light = ((found * expected).sum(1) / (expected**2).sum(1)).clip(_DIMMEST_LIGHT, 1)
            misfits = np.abs(found - light[:, None] * expected).max(1)
            strongest = np.argsort(np.ptp(expected, axis=1))[-len(cells) // 10 :]
            assert np.quantile(misfits, 0.9) < 0.05 and np.median(misfits[strongest]) < 0.06, view
