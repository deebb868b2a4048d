"""The wetted skin, halves and slivers, against areas and volumes that are known."""

import numpy as np
import pytest

from domino_pipe.geometry import quadrature
from domino_pipe.geometry.halves import half_side, mirrored
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles, repaired_geometry
from domino_pipe.geometry.skin import contacts, rays, visibility
from domino_pipe.geometry.skin.wetted import wetted_skin
from tests.shapes import egg, joined, sphere
from tests.solids import as_slivers, box, part_of

CUBE = box((0, 0, 0), (1, 1, 1))


def repaired(mesh):
    arrays, _ = repaired_geometry(Triangles(*mesh), "body")
    return arrays["stl_coordinates"], arrays["stl_faces"].reshape(-1, 3)


def area_and_volume(vertices, faces):
    centers, vectors = Polygons.of_faces(vertices, faces).measure()
    return np.linalg.norm(vectors, axis=1).sum(), ((centers - 0.5) * vectors).sum() / 3


def hollow_cube():
    """Six slabs that overlap at its edges, around air that cannot get out."""
    steps = 0.9 * np.eye(3)
    return [own for step in steps for own in (box(0 * step, 1 - step), box(step, np.ones(3)))]


BODIES = {
    "overlapping": ([CUBE, box((0.5, 0.5, 0.5), (1.5, 1.5, 1.5))], 12 - 1.5, 2 - 0.125),
    "resting": ([CUBE, box((0.2, 0.2, 1), (0.7, 0.7, 1.2))], 6.4, 1.05),
    "hovering in a gap": ([CUBE, box((0.2, 0.2, 1.0005), (0.7, 0.7, 1.2))], 6.399, 1.05),
    "in a row": ([CUBE, box((1, 0, 0), (2, 1, 1))], 10, 2),
    "flush": ([CUBE, box((0.4, 0, 0), (2, 1, 1))], 10, 2),
    "nested": ([CUBE, sphere(5, (0.3,) * 3, (0.5,) * 3), box((0.4,) * 3, (0.9,) * 3)], 6, 1),
    "hollow": (hollow_cube(), 6, 1),
    "with a plate": (
        [CUBE, (np.float32([[0.5, 0, 0.5], [1.5, 0, 0.5], [0.5, 1, 0.5]]), np.int32([[0, 1, 2]]))],
        6.25,
        1,
    ),
    "twice": ([CUBE, as_slivers(CUBE, 3)], 6, 1),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_skin_is_that_of_the_union(name):
    solids, area, volume = BODIES[name]
    vertices, faces = repaired(joined(*solids))
    skin = wetted_skin(vertices, faces)
    assert area_and_volume(skin.vertices(vertices), skin.faces) == pytest.approx((area, volume), abs=5e-4)


def test_a_solid_that_runs_through_itself_loses_what_lies_inside():
    vertices, faces = sphere(24, (1, 0.25, 0.25))
    turn = 3.6 * vertices[:, 0]  # a sausage, bent until its ends cross
    radius = 1 + vertices[:, 1]
    bent = np.stack([radius * np.cos(turn), radius * np.sin(turn), vertices[:, 2] + 0.04 * vertices[:, 0]], 1)
    vertices, faces = repaired((bent, faces))
    skin = wetted_skin(vertices, faces)
    vectors = Polygons.of_faces(skin.vertices(vertices), skin.faces).measure()[1]
    assert np.linalg.norm(vectors, axis=1).sum() < 0.98 * area_and_volume(vertices, faces)[0]
    np.testing.assert_allclose(vectors.sum(0), 0, atol=2e-3)


def test_what_the_air_reaches_is_left_as_it_is():
    vertices, faces = sphere(12)
    duct = [box((0, 0, z), (4, 1, z + 0.1)) for z in (0, 0.5)]
    with_holes = vertices, faces[np.arange(len(faces)) % 97 > 0]
    for mesh in (egg(1), sphere(9, (1, 1, 1e-4)), with_holes, joined(*duct, sphere(5, (0.1,) * 3, (2, 0.5, 0.3)))):
        assert wetted_skin(*repaired(mesh)) is None


def test_the_skin_is_the_same_when_its_work_is_split(monkeypatch):
    body = repaired(joined(egg(1), sphere(8, (0.3,) * 3, (0.1, 0, 0.2))))
    whole = wetted_skin(*body)
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "3")
    for module, name in ((contacts, "LEAVES_AT_ONCE"), (contacts, "RAYS_AT_ONCE"), (rays, "RAYS_AT_ONCE")):
        monkeypatch.setattr(module, name, 37)
    monkeypatch.setattr(visibility, "SIDES_AT_ONCE", 100)
    for ours, theirs in zip(wetted_skin(*body), whole, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("beyond", [0, 1e-4, 0.1, 0.7])
def test_a_half_is_clipped_at_its_plane_and_mirrored(side, beyond):
    whole = sphere(16)
    vertices, faces = part_of(whole, (0, side, 0), -beyond)
    found = mirrored(vertices, faces, 1)
    assert area_and_volume(found.vertices(vertices), found.faces) == pytest.approx(area_and_volume(*whole), rel=1e-5)
    assert repaired_geometry(Triangles(found.vertices(vertices), found.faces), "")[1]["defects"]["open_edges"] == 0


@pytest.mark.parametrize("shift", [0, 0.1, 0.6])
def test_a_whole_body_is_no_half_wherever_it_straddles_the_plane(shift):
    assert half_side(*sphere(8, center=(0, shift, 0)), 1) == 0


def test_a_half_with_a_part_of_the_full_width_is_a_half():
    wing = box((0.5, -1, 1.1), (0.7, 1, 1.12))
    assert half_side(*joined(part_of(sphere(16), (0, -1, 0), 0), wing), 1) == -1


def test_countless_slivers_integrate_as_their_triangles_do(monkeypatch):
    def integral(vertices, faces):
        owners, weights, shares = quadrature.quadrature_of(vertices, faces, 0.01)
        points = np.einsum("pc,pcx->px", weights, vertices[faces[owners]])
        areas = np.linalg.norm(Polygons.of_faces(vertices, faces).measure()[1], axis=1)[owners]
        return len(points), np.exp(3 * points[:, 0]) @ (areas * shares)

    exact = 1 + np.exp(3) + 4 * (np.exp(3) - 1) / 3
    monkeypatch.setattr(quadrature, "MOST_STRIPS", 1 << 14)
    count, found = integral(*as_slivers(CUBE, 1000))
    assert count < 1 << 15 and found == pytest.approx(exact, rel=1e-3)
