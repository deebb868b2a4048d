"""A unit cube in a stream of speed 1, in several formats. By hand, its pressure gives a Cd of 1.4."""

import itertools

import numpy as np
import pyvista as pv

import domino_pipe as dp
from domino_pipe.store.groups import open_stored_case

CD = 1.4


def cube(level=1):
    mesh = pv.Box(bounds=(-0.5, 0.5) * 3, level=level)
    mesh.cell_data["p"] = np.where(mesh.cell_centers().points[:, 0] < -0.499, 0.5, -0.2)
    return mesh


def prepared(folder, forces=None, **raw):
    """The case in `folder`, which is raw/NAME, through a store beside `raw`."""
    raw = {"volume": None, "wall_shear": None, "conditions": {"inlet_velocity": 1.0}} | raw
    store = folder.parents[1] / "store"
    dp.prepare(folder.parent, store, {"raw": raw, "forces": {"area": 1.0} | (forces or {})})
    return open_stored_case(store / f"{folder.name}.zarr")


def write_foam_file(path, kind, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f"version 2.0;\nformat ascii;\nclass {kind};\nobject {path.name};"
    path.write_text(f"FoamFile\n{{\n{header}\n}}\n{text}\n")


def write_openfoam(case, units="0 2 -2", scale=1.0, condition="zeroGradient", body="wall", far="patch", plate=False):
    """3 x 3 x 3 cells without the middle one. With `plate`, that one stays, and its front is a baffle."""

    def write(path, kind, text):
        write_foam_file(case / path, kind, text)

    def listed(rows):
        return f"{len(rows)}\n(\n" + "\n".join(map(str, rows)) + "\n)"

    cells = [cell for cell in itertools.product(range(3), repeat=3) if plate or cell != (1, 1, 1)]
    inner, walls, outer = [], [], []
    for (owner, cell), axis, step in itertools.product(enumerate(cells), (2, 1, 0), (1, -1)):
        along, u, v = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        origin, beyond = cell + along * (step > 0), tuple(cell + step * along)
        corners = [int(point @ [16, 4, 1]) for point in (origin, origin + u, origin + u + v, origin + v)[::step]]
        if {cell, beyond} == {(0, 1, 1), (1, 1, 1)} if plate else beyond == (1, 1, 1):
            walls.append((corners, owner))
        elif beyond not in cells:
            outer.append((corners, owner))
        elif step > 0:
            inner.append((corners, owner, cells.index(beyond)))
    faces, mesh = inner + walls + outer, "constant/polyMesh/"
    points = ["({} {} {})".format(*np.subtract(point, 1.5)) for point in itertools.product(range(4), repeat=3)]
    write(mesh + "points", "vectorField", listed(points))
    write(mesh + "faces", "faceList", listed(["4({} {} {} {})".format(*face[0]) for face in faces]))
    write(mesh + "owner", "labelList", listed([face[1] for face in faces]))
    write(mesh + "neighbour", "labelList", listed([face[2] for face in inner]))
    patches = [
        f"body {{type {body}; inGroups 2(wall carGroup); nFaces {len(walls)}; startFace {len(inner)};}}",
        f"far {{type {far}; nFaces 54; startFace {len(inner) + len(walls)};}}",
    ]
    write(mesh + "boundary", "polyBoundaryMesh", listed(patches))
    write("system/controlDict", "dictionary", "deltaT 1; writeControl timeStep; writeInterval 100;")
    p = listed([scale * (0.5 if cell == (0, 1, 1) else -0.2) for cell in cells])
    fields = {
        "p": ("Scalar", units, f"nonuniform List<scalar> {p}", condition, "zeroGradient"),
        "U": ("Vector", "0 1 -1", "uniform (1 0 0)", "noSlip", "fixedValue; value uniform (20 0 0)"),
    }
    for name, (kind, powers, inside, on_body, far_away) in fields.items():
        boundary = f"boundaryField {{body {{type {on_body};}} far {{type {far_away};}}}}"
        write(f"100/{name}", f"vol{kind}Field", f"dimensions [{powers} 0 0 0 0];\ninternalField {inside};\n{boundary}")


def write_ensight(path, ghosts=False):
    mesh, extra = cube(0), ("g_quad4\n" if ghosts else "")

    def lines(values):
        return "".join(f"{value:12.5e}\n" for value in values)

    quads = ["".join(f"{corner + 1:10}" for corner in face) + "\n" for face in mesh.regular_faces]
    path.with_suffix(".geo").write_text(
        f"a\ncube\nnode id off\nelement id off\npart\n{1:10}\nbody\ncoordinates\n{8:10}\n{lines(mesh.points.T.ravel())}"
        f"quad4\n{6:10}\n{''.join(quads)}{extra and f'{extra}{1:10}{chr(10)}{quads[0]}'}"
    )
    path.with_suffix(".p").write_text(f"p\npart\n{1:10}\nquad4\n{lines(mesh['p'])}{extra and extra + lines([9])}")
    path.write_text(
        f"FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: {path.stem}.geo\nVARIABLE\nscalar per element: p {path.stem}.p\n"
    )
