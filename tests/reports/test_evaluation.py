"""The page of `evaluate`. What it shows is held to the solver's files and to the exported predictions."""

import json

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.reports.answers import on_a_model
from tests.helpers import DEMO_DATA, command, metrics_of, table_of
from tests.reports.reading import NARROW, WIDE, Reader, data_of, facets_of, unpacked
from tests.shapes import egg_case, write_cases
from tests.truth import nearest_rows, winding_numbers


def solvers_table(name, table):
    (path,) = (DEMO_DATA / name).glob(f"{table}_*.csv")
    return {column.strip(): float(value) for column, value in table_of(path)[0].items()}


def files_of(name, scores):
    """The solver's surface and volume, with the true and the predicted Cp and streamwise velocity, (N, 2)."""
    surface, volume = (pv.read(next((DEMO_DATA / name).glob(f"*.{kind}"))) for kind in ("vtp", "vtu"))
    exported = [pv.read(scores / f"fields/{name}_{file}") for file in ("surface.vtp", "volume.vtu")]
    speed = solvers_table(name, "geo_parameters")["inlet_velocity"]
    surface["Cp"] = 2 * np.transpose([surface["pMean"], exported[0]["pMean_predicted"]]) / speed**2
    volume["speed"] = np.transpose([volume["UMean"][:, 0], exported[1]["UMean_predicted"][:, 0]]) / speed
    return surface, volume


@pytest.mark.parametrize(("width", "name"), [(WIDE, "run_41"), (NARROW, "run_2")])
def test_any_case_can_be_turned_and_read(scores, browser, width, name):
    surface, volume = files_of(name, scores)
    with Reader(browser, scores / "report.html", width) as reader:
        assert "For drag, the model" in reader.text(".answer") and "For lift, " in reader.text(".answer")
        assert all(fact in reader.text("dl") for fact in ("metres", "along +x", "0.11203", "'potential'", "90%"))
        reader.page.get_by_role("button", name=name, exact=True).click()
        reader.wait()
        reader.turn()
        point, values = reader.read("surface")
        cp = surface["Cp"][surface.find_closest_cell(point)]
        assert [values["Cp, solved"], values["Cp, predicted"]] == pytest.approx(cp, abs=2e-3)
        point, values = reader.read("slice", 0.8, 0.45)
        speeds = volume["speed"][nearest_rows(volume.points, point[None], 2)[0][0]]
        assert np.abs(speeds - (values["Velocity / U, solved"], values["Velocity / U, predicted"])).max(1).min() < 2e-3


def test_the_cases_run_from_the_worst_and_show_their_files_everywhere(scores):
    scenes, cases = data_of(scores / "report.html")["viewer"]["scenes"], metrics_of(scores)["cases"]
    assert [own["name"] for own in scenes] == sorted(cases, key=lambda name: -(cases[name]["surface_pressure"] or 0))
    (surface, _), (middles, values) = files_of(scenes[0]["name"], scores), facets_of(scenes[0])
    true, predicted = surface["Cp"][surface.find_closest_cell(middles)].T
    assert np.mean(np.abs(values["surface_pressure error"] - (predicted - true)) < 1e-3) > 0.99
    (stack,), body = scenes[0]["slices"], pv.read(next((DEMO_DATA / scenes[0]["name"]).glob("*.stl")))
    across, upward, places = stack["lines"]
    points = np.stack(np.meshgrid(places, upward, across, indexing="ij"), -1).reshape(-1, 3)[::37, [2, 0, 1]]
    is_inside = winding_numbers(body.points, body.regular_faces, points) > 0.5
    assert is_inside.any() and np.mean(np.isnan(unpacked(stack["values"]["velocity"])[::37]) == is_inside) > 0.99


def test_the_charts_are_the_scores_and_the_journal(scores, trained):
    cd, cl, _, losses = data_of(scores / "report.html")["charts"]
    cases = metrics_of(scores)["cases"]
    for chart, key in ((cd, "cd"), (cl, "cl")):
        dots = dict(zip(chart["data"][-1]["text"], zip(*map(chart["data"][-1].get, "xy"), strict=True), strict=True))
        assert dots.keys() == cases.keys() - {"run_10"}  # which has no surface
        for name, own in ((name, cases[name]) for name in dots):
            assert dots[name] == pytest.approx((solvers_table(name, "force_mom")[key], own[key]), abs=5e-4)
    records = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    for curve, name in zip(losses["data"], ("loss", "val_loss"), strict=True):
        assert curve["y"] == pytest.approx([record[name] for record in records if name in record], rel=1e-4)


@pytest.mark.parametrize(
    ("error", "r2", "verdict"),
    [(0.01, 0.95, "good enough to tell"), (0.05, 0.6, "to screen"), (0.08, 0.2, "not good"), (0.1, 0.1, "no better")],
)
def test_the_answer_follows_the_scores(error, r2, verdict):
    metrics = {"cases": dict.fromkeys("abcd"), "trained_on": [], "cd_r2": r2, "cl_r2": -1.0}
    metrics |= {"cd_mean_absolute_error": error, "cl_mean_absolute_error": 0.1}
    metrics["trivial"] = {"cd_mean_absolute_error": 0.1, "cl_mean_absolute_error": 0.1}
    drag, _, lift = on_a_model(metrics).partition("For lift")
    assert verdict in drag and "no better than a constant" in lift


def test_intervals_are_drawn_and_text_stays_text(egg_run, browser, tmp_path):
    odd = "=1+<script>alert(1)<img src=x onerror=alert(2)><!--$x_$"
    only_a_surface = {name: values for name, values in egg_case(25).items() if "volume" not in name}
    cases = write_cases(tmp_path / "cases", **{odd: egg_case(24), "b": only_a_surface})
    command("evaluate", egg_run, cases, "--split", "all", "data.accept=[undeclared_scaling]", "--out", tmp_path / "out")
    assert table_of(tmp_path / "out/cases.csv")[0]["case"] == f"'{odd}"
    with Reader(browser, tmp_path / "out/report.html") as reader:
        reader.choose("scene", odd)
        assert odd in reader.text("table:has(button)")
    reaches = [own["cd_high"] - own["cd"] for own in metrics_of(tmp_path / "out")["cases"].values()]
    bars = data_of(tmp_path / "out/report.html")["charts"][0]["data"][-1]["error_y"]["array"]
    assert sorted(bars) == pytest.approx(sorted(reaches), rel=1e-3)
