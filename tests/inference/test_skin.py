"""Forces, intervals, warnings and the gradient depend on the wetted skin alone, however a body is written."""

import re

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.geometry import quadrature
from domino_pipe.geometry.halves import mirrored
from domino_pipe.geometry.welding import weld
from tests.helpers import DEMO_DATA, command, examples, small_config, table_of
from tests.raw_files import ascii_stl
from tests.shapes import curated_case, egg, joined, sphere, write_cases
from tests.solids import as_slivers, box, cut_in_two, part_of, read_mesh, rewritten, with_mixed_winding

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = examples(8)
SAME = {"rtol": 0, "atol": 0.003}


def symmetric_egg(seed):
    vertices, faces = egg(seed)
    whole = mirrored(vertices, faces[vertices[faces, 1].mean(1) > 0], 1)
    points, numbers = weld(whole.vertices(vertices))
    return points, numbers[whole.faces]


def numbers_of(result):
    return [result["cd"], result["cl"], *result["cd_interval"], *result["cl_interval"]]


def kinds_of(warnings):
    return re.sub(r"-?[\d.]+", "", " ".join(warnings))


def difference(predictor, vertices, faces, step):
    after, before = (predictor.forces(vertices + own, faces)["cd"] for own in (step, -step))
    return (after - before) / 2


@pytest.fixture(scope="module")
def predictor(egg_run):
    return dp.Predictor(egg_run, "cpu", overrides={"raw.half_model": "y"})


@pytest.mark.parametrize("seed", sorted({*range(EXAMPLES), 75, 93}))  # specks that leak rays; layers welded into one
def test_a_body_that_is_rewritten_at_random_keeps_its_results(egg_run, predictor, tmp_path, monkeypatch, seed):
    generator, body = np.random.default_rng(seed), symmetric_egg(21 + seed % 12)
    expected = predictor.forces(*body)
    solids = [body] if seed % 8 == 2 else rewritten(body, generator)
    if seed % 4 > 1:
        side, beyond = generator.choice([-1, 1]), generator.choice([0, 0.1 * generator.random()])
        solids = [own for solid in solids if len((own := part_of(solid, (0, side, 0), -beyond))[1])]
    if seed % 8 == 5:
        monkeypatch.setattr(quadrature, "MOST_STRIPS", 1 << 14)
        solids = [as_slivers(body, 16)] if seed % 16 == 5 else [as_slivers(solid, 3) for solid in solids]
    vertices, faces = with_mixed_winding(solids, generator) if seed % 3 == 0 else joined(*solids)

    found = predictor.forces(vertices, faces)
    np.testing.assert_allclose(numbers_of(found), numbers_of(expected), **SAME)
    assert kinds_of(found["warnings"]) == kinds_of(expected["warnings"])

    patches = np.array_split(vertices[faces], generator.integers(1, 4))
    (tmp_path / "a.stl").write_bytes(ascii_stl({f"part {generator.random()}": own for own in patches}))
    command("predict", egg_run, tmp_path / "a.stl", "--out", tmp_path / "out", "--forces-only", "raw.half_model=y")
    (row,) = table_of(tmp_path / "out/forces.csv")
    columns = "cd", "cl", "cd_low", "cd_high", "cl_low", "cl_high"
    written = [float(row[name]) for name in columns]
    np.testing.assert_allclose(written[:2], numbers_of(found)[:2], rtol=0, atol=1e-5)
    # The strangeness, which widens an interval, is sampled at places that follow the order of the vertices.
    np.testing.assert_allclose(written, numbers_of(found), rtol=0, atol=3e-4)

    # A smooth move that keeps the plane of symmetry in its place.
    waves = np.sin(2 * vertices[:, [0, 2]] @ generator.normal(size=(2, 3)) + 1)
    step = 2e-3 * (waves * vertices[:, 1:2] * [0, 3, 0] + waves * [1, 0, 1] + vertices * [0, 3, 3])
    gradient = predictor.gradient(vertices, faces)
    assert (gradient * step).sum() == pytest.approx(difference(predictor, vertices, faces, step), rel=0.1, abs=2e-4)


@pytest.mark.parametrize("part", [sphere(6, (0.15,) * 3, (0.1, 0.05, 0.2)), box((-0.3, -0.1, 0), (0, 0.12, 0.36))])
def test_the_gradient_follows_the_line_where_two_solids_meet(predictor, part):
    body = egg(24)
    vertices, faces = joined(body, part)
    gradient, is_part = predictor.gradient(vertices, faces), np.arange(len(vertices))[:, None] >= len(body[0])
    for step in (is_part * [0, 0, 3e-3], ~is_part * vertices * [0, 0, 1e-2]):
        assert (gradient * step).sum() == pytest.approx(difference(predictor, vertices, faces, step), rel=0.1)


def test_a_gap_is_closed_or_refused_until_the_model_can_see_it(predictor):
    body = egg(24)
    assert predictor.forces(*joined(*cut_in_two(body, (1, 0, 0), -0.3, -0.004)))["cd"] == pytest.approx(
        predictor.forces(*body)["cd"], abs=0.003
    )
    with pytest.raises(dp.DataError, match=r"raw\.accept=\[narrow_gap\]"):
        predictor.forces(*joined(*cut_in_two(body, (1, 0, 0), -0.3, -0.011)))


def test_a_half_gets_the_fields_of_its_own_side_and_a_buried_face_none(predictor):
    body = symmetric_egg(24)
    half = body[0], body[1][: len(body[1]) // 2]
    whole = predictor(*joined(body, sphere(4, (0.1,) * 3)), parts="surface")["surface"]["wallShearStress"]
    own = predictor(*half, parts="surface")["surface"]["wallShearStress"]
    np.testing.assert_allclose(own, whole[: len(own)], atol=1e-3 * np.abs(own).max())
    assert np.isnan(whole[len(body[1]) :]).all() and np.isfinite(whole[: len(body[1])]).all()


def test_a_network_that_reads_distances_sees_the_skin_alone_too(stencil_run):
    predictor, body = dp.Predictor(stencil_run, "cpu"), read_mesh(DEMO_DATA / "run_1/ahmed_1.stl")
    expected = predictor.forces(*body, [40])["cd"]
    for overlap in (0, 0.1):
        cut = joined(*cut_in_two(body, (1, 0, 0), -0.3, overlap))
        assert predictor.forces(*cut, [40])["cd"] == pytest.approx(expected, abs=0.003)


def test_a_stored_case_has_the_potential_flow_of_its_skin(tmp_path):
    whole, cut = curated_case(), curated_case()
    body = whole["stl_coordinates"], whole["stl_faces"].astype(np.int32).reshape(-1, 3)
    cut["stl_coordinates"], cut["stl_faces"] = joined(*cut_in_two(body, (1, 0, 0), 0.1, 0.4), sphere(4, (0.1,) * 3))
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=whole, b=cut), small_config(), keys=["ideal_flow"])
    np.testing.assert_allclose(data.sample(1)["ideal_flow"], data.sample(0)["ideal_flow"], atol=0.01)
