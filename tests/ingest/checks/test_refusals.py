"""A solved case, spoilt at random, is refused under a name that `accept` lifts. Rewritten harmlessly, it passes."""

import functools
import re
import warnings

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.physics_checks import vet_cases
from domino_pipe.data.cases.units import require_known_units
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.checks.physics import shape_warnings
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA, FIXTURES, examples, small_config
from tests.raw_files import coefficients
from tests.shapes import curated_case, joined, sphere, write_cases

EXAMPLES = examples(22)
AREA = 0.112032


@functools.cache
def solved(number):
    """The STL, the surface as triangles, the volume, the speed, and the solver's own Cd."""
    folder = DEMO_DATA / f"run_{number}"
    stl, surface, volume = (
        pv.read(folder / name) for name in (f"ahmed_{number}.stl", f"boundary_{number}.vtp", f"volume_{number}.vtu")
    )
    speed = np.genfromtxt(folder / f"geo_parameters_{number}.csv", delimiter=",", names=True)["inlet_velocity"]
    cd = np.genfromtxt(folder / f"force_mom_{number}.csv", delimiter=",", names=True)["cd"]
    return stl, surface.triangulate(), volume, float(speed), float(cd)


class Export:
    """A solver's files, as arrays to change, with the config that reads them. The solver's table is withheld."""

    def __init__(self, rng):
        self.number = int(rng.choice([1, 2, 3, 41]))
        stl, surface, volume, self.speed, self.cd = solved(self.number)
        self.stl = (np.array(stl.points), stl.regular_faces) if rng.random() < 0.5 else None
        self.points, self.faces = np.array(surface.points, float), surface.regular_faces
        self.wall = {"p": np.array(surface["pMean"], float), "t": np.array(surface["wallShearStressMean"], float)}
        self.cells = np.array(volume.points, float)
        self.flow = {"p": np.array(volume["pMean"], float), "U": np.array(volume["UMean"], float)}
        self.low, self.high = self.points.min(axis=0), self.points.max(axis=0)
        self.patches, self.title = {}, ""
        self.raw, self.forces = {"wall_shear": "t", "conditions": {"inlet_velocity": "speed"}}, {"area": AREA}

    @property
    def centers(self):
        return self.points[self.faces].mean(axis=1)

    def keep(self, rows):
        self.faces, self.wall = self.faces[rows], {name: values[rows] for name, values in self.wall.items()}

    def turn(self, matrix):
        self.points, self.cells = self.points @ matrix.T, self.cells @ matrix.T
        self.wall["t"], self.flow["U"] = self.wall["t"] @ matrix.T, self.flow["U"] @ matrix.T
        self.stl = self.stl and (self.stl[0] @ matrix.T, self.stl[1])

    def scale_stresses(self, factor, gauge=0.0):
        self.wall = {"p": self.wall["p"] * factor + gauge, "t": self.wall["t"] * factor}
        self.flow["p"] = self.flow["p"] * factor + gauge

    def write(self, folder):
        folder.mkdir(parents=True)
        wall = pv.PolyData.from_regular_faces(self.points, self.faces)
        wall.cell_data.update(self.wall)
        if self.patches:
            pv.MultiBlock({"body": wall} | self.patches).save(folder / "wall.vtm")
            self.raw |= {"surface": "wall.vtm", "patches": "*"}
        else:
            wall.save(folder / "wall.vtp", compression=None)
        if self.stl:
            pv.PolyData.from_regular_faces(*self.stl).save(folder / "body.stl")
        flow = pv.PolyData(self.cells).cast_to_unstructured_grid()
        flow.point_data.update(self.flow)
        flow.save(folder / "flow.vtu", compression=None)
        (folder / "setup.csv").write_text(f"{self.title}length,speed\n1,{self.speed}\n")

    def prepare(self, root, accept=()):
        raw = self.raw | {"tables": "setup.csv", "accept": accept, "geometry": "*.stl" if self.stl else None}
        with warnings.catch_warnings(record=True, action="always") as caught:
            dp.prepare(root / "raw", root / "cases", {"raw": raw, "forces": self.forces})
        return open_stored_case(root / "cases/run_1.zarr"), [str(warning.message) for warning in caught]


def about_z(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def ground(export, rng):
    size = rng.uniform(2, 6)
    plane = pv.Plane(center=(-0.5, 0, 0), i_size=size, j_size=size / 2).triangulate()
    plane.cell_data.update({"p": np.zeros(plane.n_cells), "t": np.tile([-1.0, 0, 0], (plane.n_cells, 1))})
    export.stl = None
    return plane


def halved(export, rng):
    export.keep(export.centers[:, 1] * rng.choice([-1, 1]) > 0)
    return "undeclared_half", "raw.half_model=y"


def speed_in_other_units(export, rng):
    export.speed *= rng.choice([3.6, 2.237, 1.944, 1 / 3.6, rng.uniform(0.1, 0.85)])
    return "peak_pressure", "inlet_velocity"


def speed_under_a_title(export, rng):
    export.speed, export.title = export.speed * 3.6, rng.choice(["Speeds in km/h\n\n", "# all in KPH\n"])
    return "speed_unit", "raw.conditions.inlet_velocity"


def pressure_in_other_units(export, rng):
    export.scale_stresses(rng.choice([rng.uniform(1.2, 1.4), 998, 2 / export.speed**2]))
    return "peak_pressure", "raw.pressure_units"


def velocity_in_other_units(export, rng):
    export.flow["U"] *= rng.choice([1 / export.speed, rng.uniform(1.4, 4)])
    return "far_speed", "raw.conditions.inlet_velocity"


def absolute_pressure(export, rng):
    gauge = rng.choice([-1, 1]) * export.speed**2 * 10 ** rng.uniform(-0.5, 2)
    export.flow["p"] += gauge
    export.wall["p"] += gauge * rng.integers(2)
    return "far_pressure", "raw.reference_pressure"


def reversed_shear(export, rng):
    export.wall["t"] *= -1
    return "reversed_shear", "raw.shear_on"


def exported_twice(export, rng):
    again = np.argsort(export.centers[:, rng.integers(3)])[: int(len(export.faces) * min(rng.uniform(0.15, 1.5), 1))]
    first = len(export.faces)
    export.keep(np.concatenate([np.arange(first), again]))
    export.faces[first:] += len(export.points)
    export.points = np.concatenate([export.points, export.points + rng.choice([0, 1e-6])])
    return "doubled_surface", "raw.surface"


def named_ground(export, rng):
    export.patches[str(rng.choice(["ground", "Floor_1", "road"]))] = ground(export, rng)
    return "tunnel_patches", "raw.patches"


def merged_ground(export, rng):
    plane = ground(export, rng).flip_faces()
    export.points, export.faces = joined((export.points, export.faces), (plane.points, plane.regular_faces))
    export.wall = {name: np.concatenate([values, plane[name]]) for name, values in export.wall.items()}
    return "tunnel_patches", "raw.patches"


def inward_normals(export, rng):
    export.raw["normals"] = "outward"
    return "inward_normals", "raw.normals"


def other_flow_axis(export, rng):
    export.turn(about_z(rng.choice([90, 180, 270, rng.uniform(15, 345)])))
    return "flow_direction", "forces.drag_direction"


def blanked_cells(export, rng):
    count = int(len(export.cells) * rng.uniform(0.02, 0.3))
    inside = (export.low + export.high) / 2 + (export.high - export.low) * rng.uniform(-0.2, 0.2, (count, 3))
    export.cells = np.concatenate([export.cells, inside])
    export.flow = {name: np.concatenate([values, 0 * values[:count]]) for name, values in export.flow.items()}
    return "cells_inside", "raw.geometry"


def holed(export, rng):
    """At the nose, the base, or both, which face each other."""
    from_middle = (export.centers - (export.low + export.high) / 2) / (export.high - export.low)
    is_central = np.abs(from_middle[:, 1:]).max(axis=1) < rng.uniform(0.15, 0.3)
    export.keep(~(is_central & np.isin(np.sign(from_middle[:, 0]), [[-1], [1], [-1, 1]][rng.integers(3)])))
    return "open_surface", "raw.patches"


def declared_half(export, rng):
    halved(export, rng)
    export.raw["half_model"] = "y"
    export.cd = None  # the solution is not quite symmetric


def declared_pascals(export, rng):
    density, gauge = rng.choice([1.225, 998]), rng.uniform(0, 2e5)
    export.scale_stresses(density, gauge)
    export.raw |= {"pressure_units": "pascal", "reference_pressure": gauge}
    export.raw["conditions"]["air_density"] = density


def declared_shear(export, rng):
    export.wall["t"] *= -1
    export.raw["shear_on"] = "wall"


def declared_axis(export, rng):
    matrix = about_z(rng.uniform(0, 360))
    export.turn(matrix)
    if rng.random() < 0.5:
        export.forces["drag_direction"] = matrix[:, 0].tolist()
    else:
        export.raw["conditions"]["inlet_velocity"] = (export.speed * matrix[:, 0]).tolist()


def rewound(export, rng):
    export.faces = np.where(rng.random((len(export.faces), 1)) < rng.random(), export.faces[:, ::-1], export.faces)


def assembly(export, rng):
    """An STL of solids that touch or overlap, with others inside, beside a surface of the outer skin."""
    whole = solved(export.number)[0]
    cut, overlap = rng.uniform(-0.6, -0.3), rng.choice([0, rng.uniform(0, 0.25)])
    solids = [
        whole.clip_closed_surface("x", origin=(cut - overlap, 0, 0)),
        whole.clip_closed_surface("-x", origin=(cut, 0, 0)),
    ]
    middle, sides = (export.low + export.high) / 2, export.high - export.low
    inner = [sphere(6, sides * rng.uniform(0.2, 0.35), middle) for _ in range(rng.integers(12))]
    export.stl = joined(*((solid.points, solid.triangulate().regular_faces) for solid in solids), *inner)


def underbody_named_floor(export, rng):
    is_floor = export.centers[:, 2] < export.low[2] + 1e-3
    floor = pv.PolyData.from_regular_faces(export.points, export.faces[is_floor])
    floor.cell_data.update({name: values[is_floor] for name, values in export.wall.items()})
    export.keep(~is_floor)
    export.patches["floor"], export.stl = floor, None


def cropped_volume(export, rng):
    margin = rng.uniform(0.2, 1)
    rows = ((export.cells > export.low - margin) & (export.cells < export.high + margin)).all(axis=1)
    export.cells, export.flow = export.cells[rows], {name: values[rows] for name, values in export.flow.items()}


FAULTS = [
    *(halved, speed_in_other_units, speed_under_a_title, pressure_in_other_units, velocity_in_other_units),
    *(absolute_pressure, reversed_shear, exported_twice, named_ground, merged_ground, inward_normals),
    *(other_flow_axis, blanked_cells, holed),
]
HARMLESS = [
    *(declared_half, declared_pascals, declared_shear, declared_axis, rewound, assembly, underbody_named_floor),
    cropped_volume,
]


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_what_is_wrong_is_refused_by_name_and_what_is_harmless_passes(tmp_path, seed):
    rng, changes = np.random.default_rng(seed), [*FAULTS, *HARMLESS]
    export, change = Export(rng), changes[seed % len(changes)]
    expected = change(export, rng)
    export.write(tmp_path / "raw/run_1")
    if expected is None:
        case, said = export.prepare(tmp_path)
        assert not said and (export.cd is None or coefficients(case)["cd"] == pytest.approx(export.cd, abs=0.003))
        return
    with pytest.raises(dp.DataError) as refusal:
        export.prepare(tmp_path)
    name, key = expected
    lines = str(refusal.value).splitlines()
    assert any(f"raw.accept=[{name}]" in line and key in line for line in lines), lines
    assert not (tmp_path / "cases/run_1.zarr").exists()
    names = re.findall(r"raw\.accept=\[(\w+)\]", str(refusal.value))
    export.prepare(tmp_path, [*names, *(["peak_pressure", "far_speed"] if name == "speed_unit" else [])])
    with warnings.catch_warnings(action="ignore"):  # the store remembers what was accepted
        vet_cases(CaseCollection(tmp_path / "cases", dp.DataConfig()), ForcesConfig())


def vetted(folder, arrays, **settings):
    cases = CaseCollection(write_cases(folder / "cases", a=arrays), dp.DataConfig(**settings))
    with warnings.catch_warnings(action="ignore"):
        vet_cases(cases, ForcesConfig())


@pytest.fixture
def whole_curated(store):
    case = open_stored_case(store / "run_1.zarr")
    return {name: np.array(case.arrays[name][:]) for name in curated_case()}


def surface_rows(arrays, rows):
    return {name: values[rows] for name, values in arrays.items() if name.startswith("surface")}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("undeclared_half", lambda a: surface_rows(a, a["surface_mesh_centers"][:, 1] > 0)),
        ("doubled_surface", lambda a: surface_rows(a, np.tile(np.arange(len(a["surface_areas"])), 2))),
        ("reversed_shear", lambda a: {"surface_fields": a["surface_fields"] * [1, -1, -1, -1]}),
        ("peak_pressure", lambda a: {"surface_fields": a["surface_fields"] * 1.27}),
        ("far_pressure", lambda a: {"volume_fields": a["volume_fields"] + np.eye(5)[3] * 17.8}),
    ],
)
def test_a_curated_file_is_held_to_the_same_checks(tmp_path, whole_curated, name, change):
    vetted(tmp_path / "sound", whole_curated, curated={})
    spoilt = whole_curated | change(whole_curated)
    with pytest.raises(dp.DataError, match=rf"data\.accept=\[{name}\]"):
        vetted(tmp_path, spoilt, curated={})
    vetted(tmp_path, spoilt, curated={}, accept=[name])


def test_a_thinned_curated_file_passes(tmp_path):
    (path,) = (FIXTURES / "physicsnemo/cases").iterdir()
    cases = CaseCollection(write_cases(tmp_path / "cases", a=dict(np.load(path))), dp.DataConfig(curated={}))
    with pytest.warns(UserWarning, match="cover 21%"):
        vet_cases(cases, ForcesConfig())


def test_a_bare_dataset_takes_curated_values_as_they_are_but_not_beside_known_units(store, tmp_path, whole_curated):
    folder = write_cases(tmp_path / "curated", a=whole_curated)
    settings = {"surface_box": None, "volume_box": None, "mode": "surface", "scaling": "none", "surface_points": None}
    config = small_config(**settings, cache_dir=tmp_path / "cache")
    alone = dp.DoMINODataset(folder, config, keys=["surface_fields"])
    assert alone[0]["surface_fields"].max() == whole_curated["surface_fields"].max()
    with pytest.raises(dp.DataError, match=r"a\.npz.*forces.*data\.curated"):
        require_known_units([alone.case(0)])
    with pytest.raises(dp.DataError, match=r"a\.npz.*data\.curated.*data\.accept=\[undeclared_scaling\]"):
        dp.DoMINODataset([store, folder], config)
    with pytest.raises(dp.DataError, match=r"a\.npz.*data\.curated"):
        dp.DoMINODataset(folder, config, normalization=dp.DoMINODataset(store, config).normalization)[0]
    for remedy in ({"curated": {}}, {"accept": ["undeclared_scaling"]}):
        both = dp.DoMINODataset([store, folder], small_config(**settings, **remedy, cache_dir=tmp_path / "cache"))
        require_known_units([both.case(len(both) - 1)])


@pytest.mark.parametrize("scaled", [("stl_coordinates", "surface_mesh_centers"), ("surface_fields",)])
def test_a_bare_dataset_refuses_cases_whose_units_differ(tmp_path, scaled):
    other = curated_case(1, volume=0)
    other |= {name: 1000 * other[name] for name in scaled}
    folder = write_cases(tmp_path / "cases", a=curated_case(volume=0), b=other)
    with pytest.raises(dp.DataError, match=r"b\.npz.*units differ.*data\.accept=\[mixed_units\]"):
        dp.DoMINODataset(folder)
    assert len(dp.DoMINODataset(folder, dp.DataConfig(accept=["mixed_units"]))) == 2


def test_a_bare_shapes_closure_is_judged_by_its_integrals():
    vertices, faces = sphere(20, (0.8, 0.4, 0.3))

    def said(kept, accepted=()):
        corners = vertices[faces[kept]]
        soup = corners + 1e-4 * (corners.mean(axis=1, keepdims=True) - corners)  # a slit along every edge
        case = Case("shape", "shape", {}, CaseInfo(), is_solved=False)
        Chain(case).add_body(Triangles(soup.reshape(-1, 3), np.arange(3 * len(soup)).reshape(-1, 3)), "shape")
        return shape_warnings(case, accepted)

    x, y, _ = vertices[faces].mean(axis=1).T
    assert said(slice(None)) == []
    for kept, name in ((x > -0.7, "open_surface"), (np.abs(x) < 0.7, "open_surface"), (y > 0, "undeclared_half")):
        with pytest.raises(dp.DataError, match=rf"raw\.accept=\[{name}\]"):
            said(kept)
        assert name in said(kept, [name])[0]
