"""One OpenFOAM solution, as its case folder and as each export, against the solver's own forces."""

import shutil

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.io.store import open_stored_case
from tests.helpers import FIXTURES, command
from tests.raw_files import coefficients

SOLVED = FIXTURES / "openfoam"
FORMS = {
    "case folder": ("cube", "*.vtp", ["processor*"]),
    "decomposed": ("cube", "*.vtp", []),
    "EnSight": ("exports/EnSight", "*.case", []),
    "VTM": ("exports/VTK", "*.vtm", []),
    "CGNS": ("exports/CGNS", "*.cgns", []),
}


@pytest.fixture(params=FORMS)
def raw(request, tmp_path):
    source, pattern, left_out = FORMS[request.param]
    folder = shutil.copytree(SOLVED / source, tmp_path / "raw/cube", ignore=shutil.ignore_patterns(*left_out))
    if request.param == "decomposed":
        shutil.rmtree(folder / "60")
    return {
        "raw": {"surface": pattern, "volume": pattern, "conditions": {"inlet_velocity": 20}, "patches": ["bod*"]},
        "forces": {"area": 0.4},
    }


def test_the_body_alone_gives_the_solvers_coefficients(raw, tmp_path):
    dp.prepare(tmp_path / "raw", tmp_path / "store", raw)
    case = open_stored_case(tmp_path / "store/cube.zarr")
    header, values = (SOLVED / "coefficient.dat").read_text().splitlines()
    solver, found = dict(zip(header[1:].split(), map(float, values.split()), strict=True)), coefficients(case)
    assert [found[name] for name in ("cd", "cl", "c_pitch")] == pytest.approx(
        [solver[name] for name in ("Cd", "Cl", "CmPitch")], abs=3e-4
    )
    assert (case.rows("surface"), case.rows("volume"), case.info.surface_parts) == (24, 304, ["body"])
    assert np.median(case.arrays["volume_fields"][:][:, 0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("patches", [None, ["bdy"]])
def test_the_body_must_be_named_among_several_patches(raw, tmp_path, patches):
    raw["raw"]["patches"] = patches
    with pytest.raises(dp.DataError, match=r"raw\.patches, from: .*ground"):
        dp.prepare(tmp_path / "raw", tmp_path / "store", raw)


def test_inspect_guesses_a_config_that_reads_it(raw, tmp_path):
    output = command("inspect", tmp_path / "raw")
    assert (
        "patches:\n  - body\n" in output
        and "wall_shear: wallShearStress" in output
        and "All 1 case(s) are usable" in output
    )
