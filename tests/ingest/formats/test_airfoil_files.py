"""An airfoil's coordinates, as users have them."""

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.config.schema import RawConfig
from domino_pipe.geometry.outlines import loops_of
from domino_pipe.ingest.parts import read_triangles
from tests.airfoils import Airfoil

POINTS = Airfoil().outline(40)[0].round(5)
SELIG = np.vstack([POINTS, POINTS[:1]])
NOSE = POINTS[:, 0].argmin()


def lines(rows, form="{:.5f} {:.5f}"):
    return "".join(form.format(*row) + "\n" for row in rows)


def outline_in(text, folder, encoding="utf-8"):
    (folder / "foil.dat").write_text(text, encoding)
    shape = read_triangles(folder / "foil.dat", RawConfig())
    loops = loops_of(shape.vertices.astype(np.float32), shape.faces, "foil")
    return loops.points[loops.segments]


SIDES = f"{lines(SELIG[NOSE::-1])}\n{lines(SELIG[NOSE:])}"
FORMS = {
    "no title": lines(SELIG),
    "open": "NACA 2412\n" + lines(POINTS),
    "clockwise": "4412\n" + lines(SELIG[::-1]),
    "Lednicer": f"Foil 12\n {NOSE + 1}. {41 - NOSE}.\n\n{SIDES}",
    "two sides": f"upper and lower\n{SIDES}",
    "commas": "x,y\r\n" + lines(SELIG, "{:.5f},{:.5f}\r"),
    "decimal commas": "x;y\n" + lines(SELIG, "{:.5f};{:.5f}").replace(".", ","),
    "Fortran": "foil\n" + lines(SELIG, "\t{:.6E}\t{:.6E}").replace("E", "D") + "\nMade in 1987\n",
    "with z": "\ufeff# x y z\n" + lines(SELIG, "{:.5f} {:.5f} 0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_gives_the_same_outline(form, tmp_path):
    found = outline_in(FORMS[form], tmp_path)
    np.testing.assert_array_equal(found, outline_in("foil\n" + lines(SELIG), tmp_path))
    np.testing.assert_allclose(np.unique(found[:, 0, ::2], axis=0), np.unique(POINTS, axis=0), atol=1e-6)


def test_a_row_of_999s_parts_two_elements(tmp_path):
    assert len(outline_in(f"two\n{lines(SELIG)}999.0 999.0\n{lines(0.3 * SELIG + (1.02, -0.05))}", tmp_path)) == 80


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(SELIG[:28]), "truncated or holds one side"),
        (FORMS["Lednicer"][:-60], "it announces"),
        (f"{lines(SELIG[:9])}0.5 0.0x1\n{lines(SELIG[9:])}", "line 10"),
        ("a title alone", "0 line"),
    ],
)
def test_a_damaged_file_is_refused(text, message, tmp_path):
    with pytest.raises(dp.DataError, match=f"foil.dat: .*{message}"):
        outline_in(text, tmp_path)
