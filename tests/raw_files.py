"""A real run, to be rewritten in other layouts and conventions."""

import numpy as np
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cases.forces import Reference
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA

SPEED, AREA, CD, CL = 37.1827, 0.112032, 0.471236, 0.250606  # of run 1; the coefficients are OpenFOAM's own
# For a test whose fields are no flow.
MADE_UP = "raw.accept=[cells_inside,far_pressure,far_speed,flow_direction,negative_drag,peak_pressure,reversed_shear]"


class Run:
    def __init__(self, folder):
        self.root, self.folder = folder / "raw", folder / "raw/run_1"
        self.folder.mkdir(parents=True)
        self.stl, self.surface, self.volume = (
            pv.read(DEMO_DATA / "run_1" / name) for name in ("ahmed_1.stl", "boundary_1.vtp", "volume_1.vtu")
        )
        self.surface.field_data.clear()
        self.store = folder / "store"
        (self.folder / "geo_parameters_1.csv").write_text(f"inlet_velocity\n{SPEED}\n")

    def save(self, stl="ahmed_1.stl", surface="boundary_1.vtp", volume="volume_1.vtu"):
        for mesh, name in ((self.stl, stl), (self.surface, surface), (self.volume, volume)):
            if name:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                mesh.save(self.folder / name)
        return self

    def prepare(self, *overrides, config="ahmed_rans"):
        (name,) = dp.prepare(self.root, self.store, load_config(config, overrides))
        return open_stored_case(self.store / f"{name}.zarr")


def coefficients(case):
    return Reference.of(case, ForcesConfig()).coefficients(case.info.loads)


def in_source_order(case, name):
    return case.arrays[name][:][np.argsort(case.arrays[f"{name.partition('_')[0]}_source_rows"][:])]


def ascii_stl(solids, newline="\n"):
    """`solids` maps names to corners (F, 3, 3)."""
    lines = []
    for name, triangles in solids.items():
        lines.append(f"solid {name}")
        for corners in triangles.tolist():
            lines += [
                "  facet normal 0 0 0",
                "    outer loop",
                *(f"\tvertex {x!r} {y!r}  {z!r}" for x, y, z in corners),
                "    endloop",
                "  endfacet",
            ]
        lines.append(f"endsolid {name}")
    return newline.join(lines).encode()
