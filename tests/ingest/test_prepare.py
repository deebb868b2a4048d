"""Raw files as solvers and people write them: what must work, and what must be refused."""

import shutil
import sys

import numpy as np
import pytest
import pyvista as pv
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.ingest.formats.stl import read_stl
from domino_pipe.ingest.formats.vtk.headers import estimate_cells
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA, MODULE, command, copy_runs, run, small_config
from tests.raw_files import AREA, CD, CL, MADE_UP, SPEED, Run, ascii_stl, coefficients, in_source_order


@pytest.fixture
def raw(tmp_path):
    return Run(tmp_path)


@pytest.fixture(scope="module")
def clean(store):
    return open_stored_case(store / "run_1.zarr")


def assert_solvers_forces(case, tolerance=1e-4):
    found = coefficients(case)
    assert (found["cd"], found["cl"]) == pytest.approx((CD, CL), rel=tolerance)


def assert_same_geometry(case, clean):
    for key in ("digest", "bounds", "area", "volume"):
        assert case.info.geometry[key] == (
            pytest.approx(clean.info.geometry[key]) if key in ("area", "volume") else clean.info.geometry[key]
        )


def test_integrated_forces_are_the_solvers_own(store):
    cases = [case for case in map(open_stored_case, store.iterdir()) if case.rows("surface")]
    assert len(cases) == 13
    for case in cases:
        table = np.loadtxt(next((DEMO_DATA / case.name).glob("force_mom*")), delimiter=",", skiprows=1)
        assert [coefficients(case)[name] for name in ("cd", "cl")] == pytest.approx(table, abs=2e-5)


def test_strays_are_ignored_and_names_come_in_natural_order(tmp_path):
    root = copy_runs(tmp_path / "raw", "run_2", "run_10")
    shutil.copytree(DEMO_DATA / "run_1", root / "run_0")
    shutil.copytree(DEMO_DATA / "run_1", root / "slices")
    for stray in ("README.md", ".DS_Store", "run_2/._ahmed_2.stl", "run_2/._boundary_2.vtp"):
        (root / stray).write_text("stray")
    assert dp.prepare(root, tmp_path / "store", "ahmed_rans") == ["run_0", "run_2", "run_10"]
    assert sorted(path.name for path in (tmp_path / "store").iterdir()) == ["run_0.zarr", "run_10.zarr", "run_2.zarr"]
    data = dp.DoMINODataset(tmp_path / "store", small_config())
    assert [sample["global_params_values"][0].item() for sample in data] == pytest.approx([SPEED, 38.5606, 34.0305])


def test_a_bad_case_costs_no_other_and_finished_cases_are_skipped(tmp_path):
    root, store = copy_runs(tmp_path / "raw", "run_1", "run_2"), tmp_path / "store"
    whole = (root / "run_1/boundary_1.vtp").read_bytes()
    (root / "run_1/boundary_1.vtp").write_bytes(whole[:5000])
    output = run(*MODULE, "prepare", root, store, "--config", "ahmed_rans", status=1)
    assert "boundary_1.vtp" in output and "truncated" in output and "Traceback" not in output
    assert [path.name for path in store.iterdir()] == ["run_2.zarr"]
    written = (store / "run_2.zarr/zarr.json").stat().st_mtime_ns
    (root / "run_1/boundary_1.vtp").write_bytes(whole)
    (root / "run_2/volume_2.vtu").unlink()
    assert "1 were already done" in command("prepare", root, store, "--config", "ahmed_rans")
    assert (store / "run_2.zarr/zarr.json").stat().st_mtime_ns == written


def test_a_stored_case_is_never_kept_stale_or_replaced_unasked(raw):
    raw.save().prepare()
    for override, named in (
        ("raw.shear_on=wall", "shear_on"),
        ("forces.area=1", "forces"),
        ("raw.conditions.inlet_velocity=9", "conditions"),
    ):
        with pytest.raises(dp.DataError, match=f"{named}.*overwrite"):
            raw.prepare(override)
    raw.surface["pMean"] *= 2
    with pytest.raises(dp.DataError, match=r"boundary_1\.vtp changed"):
        raw.save().prepare()
    assert coefficients(raw.prepare("raw.overwrite=true", "raw.accept=peak_pressure"))["cd"] > 1.5 * CD
    assert [path.name for path in raw.store.iterdir()] == ["run_1.zarr"]


@pytest.mark.parametrize(
    "kind", ["ascii", "solid header", "obj", "inside out", "inconsistent", "doubled", "millimetres"]
)
def test_every_stl_gives_the_same_geometry(raw, clean, kind):
    corners, path = raw.stl.points[raw.stl.regular_faces], raw.folder / "ahmed_1.STL"
    if kind == "solid header":
        path.write_bytes(b"solid body".ljust(80) + (DEMO_DATA / "run_1/ahmed_1.stl").read_bytes()[80:])
    elif kind == "obj":
        lines = [f"v {x!r} {y!r} {z!r}" for x, y, z in raw.stl.points.tolist()] + [
            f"f {a} {b} {c}" for a, b, c in raw.stl.regular_faces + 1
        ]
        path.with_suffix(".obj").write_text("\n".join(lines) + "\n")
    else:
        flipped = {"inside out": slice(None), "inconsistent": slice(None, None, 3)}.get(kind, slice(0))
        corners[flipped] = corners[flipped, ::-1]
        corners = np.concatenate([corners, corners[:50], corners[:5, [0, 0, 1]]]) if kind == "doubled" else corners
        corners = corners.astype(float) * (1000 if kind == "millimetres" else 1)
        path.write_bytes(ascii_stl({"front": corners[:2000], "rear end": corners[2000:]}, "\r\n"))
    if kind == "millimetres":
        with pytest.raises(dp.DataError, match=r"millimetres.*geometry_scale"):
            raw.save(stl=None).prepare()
    case = raw.save(stl=None).prepare(f"raw.geometry_scale={0.001 if kind == 'millimetres' else 1}")
    assert_same_geometry(case, clean)
    if kind == "ascii":
        assert case.info.surface_patches == ["front", "rear end"] and set(case.arrays["surface_part_ids"][:]) == {0, 1}


def test_holes_and_overlapping_components_keep_sensible_signs(raw):
    corners = raw.stl.points[raw.stl.regular_faces]
    wheel = pv.Sphere(radius=0.04, center=(-0.5, 0.23, 0.1))
    solids = {"body": np.delete(corners, slice(7, None, 400), 0), "wheel": wheel.points[wheel.regular_faces][1:, ::-1]}
    (raw.folder / "ahmed_1.stl").write_bytes(ascii_stl(solids))
    probes = [(-0.5, 0, 0.2), (-0.5, 0.22, 0.1), (-0.5, 0.26, 0.1), (-0.5, 0.3, 0.1), (0.2, 0, 0.2)]
    assert np.sign(dp.kernels.signed_distance(*raw.save(stl=None).prepare().triangles(), probes)[0]).tolist() == [
        -1,
        -1,
        -1,
        1,
        1,
    ]
    output = command("inspect", raw.store)
    assert "open edges" in output and "rewound" in output and "2 separate parts" in output


@pytest.mark.parametrize(
    "kind", ["outward", "inconsistent", "separate patches", "vtu", "vtk", "three scalars", "no stl"]
)
def test_every_surface_gives_the_same_forces(raw, kind):
    faces, data, overrides = [list(face) for face in raw.surface.irregular_faces], dict(raw.surface.cell_data), []
    if kind in ("outward", "inconsistent"):
        faces = [face[::-1] if kind == "outward" or number % 3 == 0 else face for number, face in enumerate(faces)]
        raw.surface = pv.PolyData.from_irregular_faces(raw.surface.points, faces)
        raw.surface.cell_data.update(data)
    elif kind == "separate patches":
        raw.surface = raw.surface.shrink(0.999999)
    elif kind == "vtu":
        raw.surface = raw.surface.cast_to_unstructured_grid()
    elif kind == "three scalars":
        raw.surface.cell_data.update(
            dict(zip("abc", np.array(raw.surface.cell_data.pop("wallShearStressMean").T), strict=True))
        )
        overrides = ["raw.wall_shear=[a,b,c]"]
    suffix = {"vtu": "vtu", "vtk": "vtk"}.get(kind, "vtp")
    case = raw.save(None if kind == "no stl" else "ahmed_1.stl", f"boundary_1.{suffix}").prepare(*overrides)
    assert_solvers_forces(case)
    assert case.info.geometry["volume"] == pytest.approx(0.1416, rel=0.02)


def test_cells_win_over_points_unless_told_otherwise(raw):
    raw.surface.point_data.update(
        {"pMean": raw.surface.points[:, 0] * SPEED**2, "wallShearStressMean": 0 * raw.surface.points}
    )
    assert_solvers_forces(raw.save().prepare())
    # With p = x, the force is minus the volume, by the divergence theorem.
    assert coefficients(raw.prepare("raw.location=points", "raw.overwrite=true", MADE_UP))["cd"] == pytest.approx(
        -2 * 0.1416 / AREA, rel=0.02
    )


@pytest.mark.parametrize(
    ("factor", "offset", "sign", "overrides"),
    [
        (
            1.2,
            101325,
            1,
            ["raw.pressure_units=pascal", "raw.conditions.air_density=1.2", "raw.reference_pressure=101325"],
        ),
        (2 / SPEED**2, 0, 1, ["raw.pressure_units=coefficient"]),
        (1, 0, -1, ["raw.shear_on=wall"]),
    ],
)
def test_declared_units_give_the_same_fields(raw, clean, factor, offset, sign, overrides):
    for mesh in (raw.surface, raw.volume):
        mesh["pMean"] = mesh["pMean"].astype(float) * factor + offset
    raw.surface["wallShearStressMean"] *= sign * factor
    case = raw.save().prepare(*overrides)
    assert_solvers_forces(case)
    np.testing.assert_allclose(case.arrays["volume_fields"][:], clean.arrays["volume_fields"][:], atol=1e-6)


def test_inspect_refuses_negative_friction(raw):
    raw.surface["wallShearStressMean"] *= -1
    assert "friction drag is negative" in command("inspect", raw.save().root, "--config", "ahmed_rans", status=1)


@pytest.mark.parametrize("capped", [False, True])
def test_a_declared_half_gives_the_whole_body(raw, clean, capped):
    raw.stl = raw.stl.clip_closed_surface("y", origin=(0, 0, 0)) if capped else raw.stl.clip("-y", origin=(0, 0, 0))
    raw.surface = raw.surface.remove_cells(raw.surface.cell_centers().points[:, 1] < 0)
    raw.volume = raw.volume.extract_points(raw.volume.points[:, 1] > 0)
    assert "half a body" in command("inspect", raw.save().root, "--config", "ahmed_rans", status=1)
    case = raw.prepare("raw.half_model=y")
    assert_solvers_forces(case, 0.005)
    assert coefficients(case)["cs"] == pytest.approx(0, abs=1e-6) and case.info.moments["volume_fields"]["mean"][
        1
    ] == pytest.approx(0, abs=1e-7)
    assert [case.info.geometry[key] for key in ("area", "volume")] == pytest.approx(
        [clean.info.geometry[key] for key in ("area", "volume")]
    )


def test_yawed_flow_and_the_users_own_conditions(raw):
    turn = pv.Transform().rotate_z(10).matrix[:3, :3]
    for mesh in (raw.stl, raw.surface, raw.volume):
        mesh.points = mesh.points @ turn.T
    raw.volume["UMean"] = raw.volume["UMean"] @ turn.T
    raw.surface["wallShearStressMean"] = raw.surface["wallShearStressMean"] @ turn.T
    wind = SPEED * turn[:, 0]
    (raw.root / "table.csv").write_text(
        f"run,ux,uy,uz,Ride Height,frontal\n7,1,1,1,1,1\n1,{wind[0]},{wind[1]},0,0.05,{2 * AREA}\n"
    )
    settings = {
        "base": "ahmed_rans",
        "raw": {"tables": "table.csv", "conditions": {"inlet_velocity": ["ux", "uy", "uz"], "height": "ride_height"}},
        "forces": {"area": "frontal"},
    }
    found = coefficients(raw.save().prepare(config=settings))
    assert (2 * found["cd"], 2 * found["cl"]) == pytest.approx((CD, CL), rel=1e-4)
    assert dp.DoMINODataset(raw.store, small_config())[0]["global_params_values"][:, 0].tolist() == pytest.approx(
        [*wind, 1, 0.05]
    )
    with pytest.raises(dp.DataError, match=r"table\.csv.*no column 'depth'"):
        raw.prepare("raw.conditions.depth=depth", "raw.overwrite=true", config=settings)


def block_of_cells(size=6):
    grid = pv.ImageData(
        dimensions=(size + 1,) * 3, spacing=(3 / size, 1 / size, 0.6 / size), origin=(-2, -0.5, 0)
    ).cast_to_unstructured_grid()
    centers = grid.cell_centers().points
    grid.cell_data.update(
        {"UMean": centers * SPEED, "pMean": centers[:, 0], "nutMean": centers[:, 1], "k": centers[:, 2]}
    )
    return grid


def test_volume_segments_are_joined_and_a_gap_is_refused(raw):
    raw.volume = block_of_cells()
    content = (raw.save().folder / "volume_1.vtu").read_bytes()
    (raw.folder / "volume_1.vtu").unlink()
    pieces = [raw.folder / f"volume_1.vtu.{number:02}.part" for number in range(3)]
    for missing, message in ((1, r"01\.part.*missing"), (2, "last segment is missing"), (None, None)):
        for number, (piece, data) in enumerate(
            zip(pieces, np.array_split(np.frombuffer(content, "u1"), 3), strict=True)
        ):
            piece.unlink(missing_ok=True) if number == missing else data.tofile(piece)
        if message:
            with pytest.raises(dp.DataError, match=message):
                raw.prepare()
    case = raw.prepare("raw.extra_volume_fields=[k]", MADE_UP)
    np.testing.assert_allclose(
        in_source_order(case, "volume_mesh_centers"), raw.volume.cell_centers().points, atol=1e-6
    )
    np.testing.assert_allclose(case.arrays["volume_fields"][:][:, :3], case.arrays["volume_mesh_centers"][:], atol=1e-6)
    np.testing.assert_allclose(in_source_order(case, "volume_extra_fields")[:, 0], raw.volume["k"], atol=1e-6)
    assert len(list(raw.store.iterdir())) == 1


def test_a_seeded_share_of_the_volume_is_recorded(raw):
    case = raw.save().prepare("raw.volume_share=0.25")
    assert case.rows("volume") == 750 and case.info.provenance["volume_share"] == 0.25
    np.testing.assert_array_equal(
        case.arrays["volume_mesh_centers"][:], raw.volume.points[case.arrays["volume_source_rows"][:]]
    )
    assert dp.prepare(raw.root, raw.root / "none", {"base": "ahmed_rans", "raw": {"volume": None}})
    assert open_stored_case(raw.root / "none/run_1.zarr").rows("volume") == 0


def test_polyhedra_and_warped_polygons(raw):
    rng = np.random.default_rng(0)
    grid = block_of_cells(4)
    grid.points = grid.points + rng.normal(0, 0.02, grid.points.shape)
    streams = [
        [6, *(item for face in grid.get_cell(cell).faces for item in (4, *face.point_ids))]
        for cell in range(grid.n_cells)
    ]
    raw.volume = pv.UnstructuredGrid(
        [item for stream in streams for item in (len(stream), *stream)],
        [pv.CellType.POLYHEDRON] * grid.n_cells,
        grid.points,
    )
    raw.volume.cell_data.update(dict(grid.cell_data))
    raw.surface.points = raw.surface.points + rng.normal(0, 0.002, raw.surface.points.shape)
    raw.surface["pMean"][:], raw.surface["wallShearStressMean"][:] = 1000, 0
    case = raw.save().prepare(MADE_UP)
    assert np.abs(list(coefficients(case).values())[:3]).max() < 1e-6  # area vectors of a closed surface cancel
    for mesh, name in ((raw.volume, "volume"), (raw.surface, "surface")):
        for cell, center in list(enumerate(in_source_order(case, f"{name}_mesh_centers")))[:200]:
            corners = mesh.get_cell(cell).points
            assert (corners.min(0) <= center).all() and (center <= corners.max(0)).all()


def test_ghost_cells_count_once(raw):
    for mesh, stem, kind, suffix in (
        (raw.surface, "boundary_1", "PolyData", "vtp"),
        (block_of_cells(), "volume_1", "UnstructuredGrid", "vtu"),
    ):
        x = mesh.cell_centers().points[:, 0]
        (raw.folder / "ranks").mkdir(exist_ok=True)
        for rank, side in enumerate((1, -1)):
            mesh.cell_data["vtkGhostType"] = (side * (x + 0.5) < 0).astype(np.uint8)
            piece = mesh.extract_cells(
                np.flatnonzero(side * (x + 0.5) > -0.3), pass_cell_ids=False, pass_point_ids=False
            )
            piece = piece.extract_surface(algorithm="dataset_surface") if suffix == "vtp" else piece
            piece.points = piece.points.astype(np.float32)
            piece.save(raw.folder / f"ranks/{rank}.{suffix}")
        types = {"float32": "Float32", "float64": "Float64", "uint8": "UInt8"}
        arrays = "".join(
            f'<PDataArray type="{types[str(a.dtype)]}" Name="{name}" NumberOfComponents="{a.size // len(a)}"/>'
            for name, a in mesh.cell_data.items()
        )
        (raw.folder / f"{stem}.p{suffix}").write_text(
            f'<VTKFile type="P{kind}" version="2.0"><P{kind} GhostLevel="1"><PCellData>{arrays}</PCellData>'
            f'<PPoints><PDataArray type="Float32" '
            f'NumberOfComponents="3"/></PPoints>'
            f'<Piece Source="ranks/0.{suffix}"/><Piece Source="ranks/1.{suffix}"/></P{kind}></VTKFile>'
        )
    case = raw.save(surface=None, volume=None).prepare(MADE_UP)
    assert (case.rows("surface"), case.rows("volume")) == (raw.surface.n_cells, 216)
    assert_solvers_forces(case)


def test_the_pattern_picks_one_stl_and_an_ambiguous_one_is_refused(raw, clean):
    pv.Sphere().save(raw.folder / "ahmed_1_single_solid.stl")
    with pytest.raises(dp.DataError, match=r"ambiguous.*ahmed_1\.stl"):
        raw.save().prepare("raw.geometry='*.stl'")
    assert_same_geometry(raw.prepare(), clean)


@pytest.mark.parametrize("name", ["ahmed_1.stl", "boundary_1.vtp", "boundary_1.vtk", "volume_1.vtu"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_truncated_files_are_refused(raw, name, share):
    path = raw.save(surface="boundary_1.vtk" if name.endswith("vtk") else "boundary_1.vtp").folder / name
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(dp.DataError, match=f"{name}.*truncated"):
        raw.prepare()
    assert not raw.store.exists()


def test_corrupt_compressed_data_is_refused(raw, capfd):
    content = bytearray((raw.save().folder / "volume_1.vtu").read_bytes())
    middle = content.index(b"UMean") + 5000
    content[middle : middle + 40] = b"A" * 40
    (raw.folder / "volume_1.vtu").write_bytes(content)
    with pytest.raises(dp.DataError, match=r"volume_1\.vtu.*corrupt"):
        raw.prepare()
    assert "vtk" not in capfd.readouterr().err


def test_other_faults_are_refused_by_name(raw, tmp_path):
    with pytest.raises(
        dp.DataError, match=r"boundary_1\.vtp.*no field 'pmean'.*Did you mean 'pMean'.*wallShearStressMean"
    ):
        raw.save().prepare("raw.pressure=pmean")
    with pytest.raises(dp.DataError, match="needs 3"):
        raw.prepare("raw.velocity=pMean")
    with pytest.raises(dp.ConfigError, match="inlet_velocity"):
        raw.prepare(config=None)
    raw.stl.points += [0, 0.3, 0]
    with pytest.raises(dp.DataError, match="other places"):
        raw.save().prepare()
    (tmp_path / "empty").mkdir()
    assert "no cases" in command("prepare", tmp_path / "empty", raw.store, "--config", "ahmed_rans", status=1)


def test_invalid_rows_are_refused_or_dropped(raw):
    raw.volume["UMean"][5, 1], raw.surface["pMean"][[1, 2]] = np.inf, np.nan
    with pytest.raises(dp.DataError, match=r"boundary_1\.vtp.*NaN.*drop_invalid_rows"):
        raw.save().prepare()
    with pytest.warns(UserWarning, match="dropped"):
        case = raw.prepare("raw.drop_invalid_rows=true")
    assert (case.info.provenance["dropped_surface_rows"], case.info.provenance["dropped_volume_rows"]) == (2, 1)
    assert 5 not in case.arrays["volume_source_rows"][:]


def test_the_size_of_a_file_counts_all_its_pieces(tmp_path):
    path = tmp_path / "volume.vtu"
    path.write_text("<VTKFile>" + '<Piece NumberOfPoints="900" NumberOfCells="1000"></Piece>' * 3 + "</VTKFile>")
    assert estimate_cells([path]) == 3000


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
@pytest.mark.parametrize("cells", [500_000_000, 10**12])
def test_a_case_beyond_a_memory_cap_is_refused_before_it_is_read(raw, cells):
    path = raw.save().folder / "volume_1.vtu"
    path.write_bytes(path.read_bytes().replace(b'NumberOfCells="3000"', b'NumberOfCells="%d"' % cells))
    output = run(
        "sh",
        "-c",
        'ulimit -v 6000000; exec "$@"',
        "sh",
        *MODULE,
        "prepare",
        raw.root,
        raw.store,
        "--config",
        "ahmed_rans",
        status=1,
    )
    assert "over the limit" in output and "Traceback" not in output


def test_too_little_disk_is_refused_first(raw, monkeypatch):
    usage = shutil.disk_usage(raw.root)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(dp.DataError, match="volume_share"):
        raw.save().prepare()


TETRAHEDRON = ascii_stl({"a": np.eye(4, 3)[[[3, 1, 0], [3, 0, 2]]], "b": np.eye(4, 3)[[[3, 2, 1], [0, 1, 2]]]})


@given(st.lists(st.tuples(st.integers(0, len(TETRAHEDRON)), st.integers(0, 30), st.binary(max_size=4)), max_size=3))
def test_fuzzed_stls_are_read_or_refused(tmp_path_factory, edits):
    content, path = bytearray(TETRAHEDRON), tmp_path_factory.mktemp("fuzz") / "a.stl"
    for place, length, replacement in edits:
        content[place : place + length] = replacement
    path.write_bytes(content)
    try:
        triangles = read_stl(path)
    except dp.DataError as error:
        assert edits and "a.stl" in str(error)
    else:
        assert triangles.vertices.shape == (triangles.faces.size, 3) and len(triangles.faces) == content.lower().count(
            b"endfacet"
        )
