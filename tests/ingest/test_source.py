"""The Source contract: a new format gets the whole chain, and VTK stays below it."""

import pickle
import sys

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.ingest.formats.registry import READERS, read_source
from domino_pipe.ingest.source import Request
from domino_pipe.store.groups import open_stored_case
from tests.helpers import FIXTURES, run
from tests.raw_files import coefficients, in_source_order

SPEED = 10.0
# The faces of a box, some wound inward: front, back, at the lower y, at the upper y, bottom and top.
QUADS = np.array([[0, 1, 3, 2], [4, 5, 7, 6], [0, 1, 5, 4], [2, 3, 7, 6], [0, 2, 6, 4], [1, 3, 7, 5]])
BOX_CD = 2 * (0.5 + 0.2) + 2 * 6 * 0.01  # of a unit cube: pressure on two faces, and friction on six


def box(lowest_y=-0.5):
    return {
        "points": np.array([(x, y, z) for x in (-0.5, 0.5) for y in (lowest_y, 0.5) for z in (-0.5, 0.5)]),
        "faces": QUADS.copy(),
        "p": np.array([0.5, -0.2, -0.2, -0.2, -0.2, -0.2]) * SPEED**2,
        "wallShearStress": np.tile([-0.01, 0, 0], (6, 1)) * SPEED**2,
    }


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, ".npz", "tests.ingest.formats.npz_surface:read")

    def go(arrays, **raw):
        (tmp_path / "raw/box").mkdir(parents=True)
        np.savez(tmp_path / "raw/box/wall.npz", **arrays)
        raw |= {"surface": "*.npz", "conditions": {"inlet_velocity": SPEED}}
        dp.prepare(tmp_path / "raw", tmp_path / "store", {"raw": raw, "forces": {"area": 1.0}})
        return open_stored_case(tmp_path / "store/box.zarr")

    return go


def test_a_new_format_gives_the_drag_of_a_cube(prepare):
    found = coefficients(prepare(box()))
    assert (found["cd"], found["cl"]) == pytest.approx((BOX_CD, 0), abs=1e-6)


def test_a_half_is_mirrored_field_by_field(prepare):
    arrays = box(lowest_y=0.0) | {"T": np.full(6, 300.0), "flux": np.tile([1.0, 2, 3], (6, 1))}
    arrays |= {"a": arrays["wallShearStress"][:, 0], "b": np.full(6, 4.0), "c": np.zeros(6)}
    case = prepare(arrays, half_model="y", wall_shear=["a", "b", "c"], extra_surface_fields=["T", "flux"])
    assert coefficients(case)["cd"] == pytest.approx(BOX_CD)
    assert case.info.columns["surface_extra_fields"] == ["T", "flux_0", "flux_1", "flux_2"]
    assert in_source_order(case, "surface_extra_fields").tolist() == [[300, 1, 2, 3]] * 5 + [[300, 1, -2, 3]] * 5
    np.testing.assert_allclose(in_source_order(case, "surface_fields")[:, 2], [0.04] * 5 + [-0.04] * 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"faces": QUADS + 1}, "points out of range"),
        ({"p": np.zeros(5)}, "'p' has 5 rows of float64 for 6 cells"),
        ({"p": np.full(6, np.nan)}, "NaN.*raw.drop_invalid_rows"),
        ({"wallShearStress": np.zeros((6, 2))}, "raw.wall_shear needs 3"),
    ],
)
def test_a_new_format_is_checked_like_any_other(prepare, change, message):
    with pytest.raises(dp.DataError, match=rf"wall\.npz.*{message}"):
        prepare(box() | change)


def test_a_source_is_plain_and_has_no_volume_connectivity():
    request = Request({"surface": ["p"], "volume": ["U"]}, patches=["body"])
    content = pickle.dumps(read_source(FIXTURES / "openfoam/cube", request))
    assert b"vtk" not in content and b"pyvista" not in content
    source = pickle.loads(content)
    (volume,) = source.blocks_of("volume")
    assert (volume.polygons, volume.centers.shape, list(volume.arrays), source.time) == (None, (304, 3), ["U"], 60)
    assert [block.arrays["p"].shape for block in source.blocks_of("surface") if block.polygons] == [(24,)]


def test_only_a_file_that_needs_vtk_imports_it():
    modules = ", ".join(f"domino_pipe.ingest.{name}" for name in ("prepare", "reading", "importing", "formats.stl"))
    output = run(sys.executable, "-c", f"import sys, {modules}, domino_pipe.prediction.files; print(*sys.modules)")
    assert "domino_pipe.ingest.chain" in output
    assert not [name for name in output.split() if name.startswith(("vtk", "pyvista"))]
