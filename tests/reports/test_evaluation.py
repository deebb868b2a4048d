"""The page of `evaluate`. Its pixels are held to the solver's files and to the exported predictions."""

import json
import re
import types

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.reports.charts import PREDICTED, TRUE
from tests.helpers import DEMO_DATA, command, metrics_of, table_of
from tests.reports.reading import facing, gaps, pictures_in, saved_charts, seen_from
from tests.shapes import egg_case, write_cases
from tests.truth import nearest_rows, winding_numbers

BACKGROUND = np.array([0xC9, 0xCE, 0xD4]) / 255


def evaluated(out, *words):
    """The page, and a function that gives the chart whose alt text starts so, in a part of the page."""
    with saved_charts() as charts:
        command("evaluate", *words, "--out", out)
    page = (out / "report.html").read_text()

    def chart(caption, part=page):
        (content,) = [content for alt, content in pictures_in(part) if alt.startswith(caption)]
        return charts[content]

    return types.SimpleNamespace(page=page, chart=chart, folder=out, cases=metrics_of(out)["cases"])


@pytest.fixture(scope="module")
def report(trained, store, tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("report"), trained, store, "--export")


def solvers_table(name, table):
    (path,) = (DEMO_DATA / name).glob(f"{table}_*.csv")
    return {column.strip(): float(value) for column, value in table_of(path)[0].items()}


@pytest.fixture(scope="module", params=[("Best", min), ("Worst", max)], ids=["best", "worst"])
def case(report, request):
    """A case's part of the page, with its true and predicted Cp and streamwise velocity."""
    heading, choose = request.param
    name = choose(report.cases, key=lambda name: report.cases[name]["surface_pressure"])
    part = report.page.split(f"<h2>{heading} case: {name}</h2>")[1].partition("<h2>")[0]
    body, surface, volume = (pv.read(next((DEMO_DATA / name).glob(f"*.{kind}"))) for kind in ("stl", "vtp", "vtu"))
    exported = [pv.read(report.folder / f"fields/{name}_{file}") for file in ("surface.vtp", "volume.vtu")]
    speed = solvers_table(name, "geo_parameters")["inlet_velocity"]
    return types.SimpleNamespace(
        chart=lambda caption: report.chart(caption, part),
        body=body,
        surface=surface,
        volume=volume,
        cp=2 * np.array([surface["pMean"], exported[0]["pMean_predicted"]]) / speed**2,
        velocity=np.array([volume["UMean"], exported[1]["UMean_predicted"]])[..., 0] / speed,
    )


def assert_panels_show(chart, row, points, true, predicted, share):
    """At that share of the points. The others lie on the border between two cells."""
    *plots, bar, error_bar = chart.plots
    assert [plot.get_title() for plot in plots[:3]] == ["true", "predicted", "predicted - true"]
    panels = zip(plots[3 * row :], (bar, bar, error_bar), (true, predicted, predicted - true), strict=False)
    for plot, own_bar, expected in panels:
        low, high = own_bar.get_xlim()
        assert np.mean((low <= expected) & (expected <= high)) > 0.9 and high - low < 4 * np.ptp(expected)
        misfits = np.abs(chart.values(plot, own_bar, points) - expected.clip(low, high))
        assert np.mean(misfits < 0.01 * (high - low)) > share


def test_the_body_shows_the_true_and_the_predicted_pressure(case):
    chart = case.chart("Surface pressure")
    for row, eye in enumerate(("from the front", "from behind")):
        cells = facing(eye, case.surface)
        points = seen_from(eye, case.surface.cell_centers().points[cells])
        assert_panels_show(chart, row, points, *case.cp[:, cells], share=0.85)


def test_the_mid_plane_shows_the_velocity_around_the_body(case):
    chart = case.chart("The wake's mid-plane")
    points = np.random.default_rng(0).uniform((-1.3, 0, 0.03), (0.8, 0, 0.5), (400, 3))
    is_inside = winding_numbers(case.body.points, case.body.regular_faces, points) > 0.5
    is_grey = np.abs(chart.colors(chart.plots[0], points[:, ::2]) - BACKGROUND).max(1) < 0.02
    assert is_inside.any() and np.mean(is_grey == is_inside) > 0.95
    cells = nearest_rows(case.volume.points, points[~is_inside], 1)[0][:, 0]
    assert_panels_show(chart, 0, points[~is_inside, ::2], *case.velocity[:, cells], share=0.75)


def test_the_centreline_shows_the_roof_and_the_floor(case):
    chart, (x, y, _) = case.chart("Pressure along the centreline"), case.surface.cell_centers().points.T
    upward = case.surface.compute_normals(auto_orient_normals=True).cell_data["Normals"][:, 2]
    for plot, title, sign in zip(chart.plots, ("upper side", "lower side"), (1, -1), strict=True):
        assert plot.get_title() == title
        surely, possibly = (np.abs(y) < 0.01) & (sign * upward > 0.5), (np.abs(y) < 0.05) & (sign * upward > -0.5)
        for cp, color, radius in zip(case.cp, (TRUE, PREDICTED), (5, 4), strict=True):  # rings, and dots
            marks, ink = chart.places(plot, np.column_stack([x, cp])), chart.ink(plot, color)
            assert np.mean(gaps(marks[surely], ink) < radius) > 0.85  # the legend hides some
            assert gaps(ink, marks[possibly]).max() < radius


def test_the_loss_curves_are_the_journals(report, trained):
    chart = report.chart("Loss curves")
    records = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    for name, color in (("loss", TRUE), ("val_loss", PREDICTED)):
        points = chart.places(chart.plots[0], [(record["step"], record[name]) for record in records if name in record])
        line = np.linspace(points[:-1], points[1:], 500).reshape(-1, 2)
        ink = chart.ink(chart.plots[0], color)
        assert gaps(points, ink).max() < 3 and gaps(ink, line).max() < 4


def test_each_case_has_one_dot_at_its_true_and_predicted_coefficient(report):
    chart = report.chart("Predicted against true")
    for plot, (key, title) in zip(chart.plots, {"cd": "Cd", "cl": "Cl", "c_pitch": "Cm"}.items(), strict=True):
        assert (plot.get_xlabel(), plot.get_ylabel()) == (f"true {title}", f"predicted {title}")
        solvers = {name: solvers_table(name, "force_mom") for name in report.cases}  # they have no moment
        true = [solvers[name].get(key, own[f"{key}_true"]) for name, own in report.cases.items()]
        dots = chart.places(plot, list(zip(true, (own[key] for own in report.cases.values()), strict=True)))
        ink = chart.ink(plot, PREDICTED)
        assert gaps(dots, ink).max() < 1 and gaps(ink, dots).max() < 6


def test_the_page_is_self_contained(report):
    assert len(pictures_in(report.page)) == 8 and not re.search(r"https?://|<script|<link", report.page)


def test_intervals_are_drawn_and_text_stays_text(egg_run, tmp_path):
    only_a_surface = {name: values for name, values in egg_case(25).items() if "volume" not in name}
    cases = write_cases(tmp_path / "cases", **{"=1+<script>$x_$": egg_case(24), "b": only_a_surface})
    report = evaluated(tmp_path / "out", egg_run, cases, "--split", "all", "data.accept=[undeclared_scaling]")
    assert "=1+&lt;script&gt;" in report.page and "<script" not in report.page
    assert table_of(tmp_path / "out/cases.csv")[0]["case"] == "'=1+<script>$x_$"
    chart = report.chart("Predicted against true")
    bars = [
        np.linspace((own["cd_true"], own["cd_low"]), (own["cd_true"], own["cd_high"]), 300)
        for own in report.cases.values()
    ]
    line = chart.places(chart.plots[0], np.concatenate(bars))
    ink = np.argwhere(chart.pixels[..., 0] - chart.pixels[..., 2] > 0.1)  # reddish, however faint
    ink = ink[ink[:, 0] < len(chart.pixels) / 2]
    assert gaps(line, ink).max() < 3 and gaps(ink, line).max() < 7
