"""Airfoils whose inviscid flow is known in closed form, and that flow as three solvers would save it."""

from typing import NamedTuple

import numpy as np
import pyvista as pv

from tests.ingest.formats.cubes import write_foam_file

SPEED, FRICTION, DENSITY, AMBIENT = 30.0, 0.003, 1.2, 101325.0
_RINGS = 1 + 3 * np.linspace(0, 1, 9) ** 2  # in radii of the circle


class Airfoil(NamedTuple):
    """Karman and Trefftz's map of a circle through 1. The power 2 gives Joukowski's cusp. Points are complex."""

    center: complex = -0.09 + 0.05j
    power: float = 1.92

    @classmethod
    def some(cls, seed):
        thickness, camber = np.random.default_rng(seed).uniform((0.05, 0), (0.11, 0.1))
        return cls(complex(-thickness, camber))

    def mapped(self, circle):
        ratio = ((circle - 1) / (circle + 1)) ** self.power
        return self.power * (1 + ratio) / (1 - ratio)

    def circle(self, shares, radii=1.0):
        """Those shares of the way around, from the trailing edge over the top."""
        return self.center + (1 - self.center) * radii * np.exp(2j * np.pi * shares)

    @property
    def chord(self):
        return np.ptp(self.mapped(self.circle(np.linspace(0, 1, 2001))).real)

    def places(self, circle):
        """With a chord of 1, from x = 0."""
        return 1 + (self.mapped(circle) - self.power) / self.chord

    def circulation(self, alpha):
        return -4 * np.pi * ((1 - self.center) * np.exp(-1j * np.radians(alpha))).imag

    def cl(self, alpha):
        return 2 * self.circulation(alpha) / self.chord

    def velocity(self, circle, alpha):
        """Over the stream's speed."""
        stream, arm = np.exp(1j * np.radians(alpha)), circle - self.center
        around = 1 / stream - stream * abs(1 - self.center) ** 2 / arm**2 + 0.5j * self.circulation(alpha) / np.pi / arm
        return np.conj(around * (circle**2 - 1) / (self.mapped(circle) ** 2 - self.power**2))

    def outline(self, count=80):
        """Points (V, 2) and segments (V, 2)."""
        segments = np.column_stack([np.arange(count), np.roll(np.arange(count), -1)])
        return in_space(self.places(self.circle(np.arange(count) / count)))[:, :2], segments

    def flow(self, alpha, shares, radii=1.0):
        """The kinematic pressure (N,) and the velocity (N, 3), of which the wall's friction is a share."""
        velocity = SPEED * self.velocity(self.circle(shares, radii).ravel(), alpha)
        return (SPEED**2 - np.abs(velocity) ** 2) / 2, in_space(velocity)


def in_space(points):
    return np.column_stack([points.real, points.imag, 0 * points.real])


def write_selig(path, points):
    np.savetxt(path, np.vstack([points, points[:1]]), "%.7f", header="An airfoil", comments="")
    return path


def _wall(airfoil, count):
    points, segments = airfoil.outline(count)
    return pv.PolyData(np.pad(points, ((0, 0), (0, 1))), lines=np.insert(segments, 0, 2, axis=1).ravel())


def _air(airfoil, count):
    """Quads in rings around it."""
    here = np.arange(len(_RINGS) * count).reshape(-1, count)
    ahead = np.roll(here, -1, axis=1)
    quads = np.stack([here[:-1], here[1:], ahead[1:], ahead[:-1]], -1).reshape(-1, 4)
    points = airfoil.places(airfoil.circle(np.arange(count) / count, _RINGS[:, None])).ravel()
    return pv.UnstructuredGrid({pv.CellType.QUAD: quads}, in_space(points))


def _on_cells(airfoil, alpha, count):
    shares = (np.arange(count) + 0.5) / count
    return airfoil.flow(alpha, shares), airfoil.flow(alpha, shares, (_RINGS[1:, None] + _RINGS[:-1, None]) / 2)


def write_vtk(case, airfoil, alpha, count=80):
    wall, air = _wall(airfoil, count), _air(airfoil, count)
    (wall.cell_data["p"], slip), (air.cell_data["p"], air.cell_data["U"]) = _on_cells(airfoil, alpha, count)
    wall.cell_data["wallShearStress"] = -FRICTION * SPEED * slip
    wall.save(case / "wall.vtp")
    air.save(case / "flow.vtu")


def write_su2(case, airfoil, alpha, count=80):
    """Absolute pascals on the points of two unstructured grids."""
    shares = np.arange(count) / count + 1e-9
    wall, air = _wall(airfoil, count).cast_to_unstructured_grid(), _air(airfoil, count)
    for name, mesh, radii in (("surface_flow", wall, 1.0), ("flow", air, _RINGS[:, None])):
        pressure, mesh.point_data["Velocity"] = airfoil.flow(alpha, shares, radii)
        mesh.point_data["Pressure"] = AMBIENT + DENSITY * pressure
        mesh.save(case / f"{name}.vtu")


def write_slab(case, airfoil, alpha, count=80):
    """An OpenFOAM case that is one cell of 0.1 m thick."""
    air = _air(airfoil, count)
    quads, layer, edges = air.cells_dict[pv.CellType.QUAD], air.n_points, {}
    for cell, quad in enumerate(quads):
        for start, end in zip(quad, np.roll(quad, -1), strict=True):
            edges.setdefault(frozenset((start, end)), [(start, end, end + layer, start + layer)]).append(cell)
    inner = sorted((face for face in edges.values() if len(face) == 3), key=lambda face: face[1:])
    rim = [face for face in edges.values() if len(face) == 2]
    sides = [[own, cell] for cell, quad in enumerate(quads) for own in (quad[::-1], quad + layer)]
    faces, starts = inner + rim + sides, np.cumsum([len(inner), count, count])
    points = np.vstack([air.points, np.add(air.points, (0, 0, 0.1))])

    def listed(rows):
        words = [f"({' '.join(map(str, row))})" if np.ndim(row) else str(row) for row in rows]
        return f"{len(rows)}\n(\n" + "\n".join(words) + "\n)"

    patches = [("airfoil", "wall", count), ("far", "patch", count), ("sides", "empty", len(sides))]
    entries = [f"{n} {{type {k}; nFaces {c}; startFace {s};}}" for (n, k, c), s in zip(patches, starts, strict=True)]
    mesh = {
        "points": ("vectorField", points),
        "faces": ("faceList", ["4({} {} {} {})".format(*face[0]) for face in faces]),
        "owner": ("labelList", [face[1] for face in faces]),
        "neighbour": ("labelList", [face[2] for face in inner]),
        "boundary": ("polyBoundaryMesh", entries),
    }
    for name, (kind, rows) in mesh.items():
        write_foam_file(case / "constant/polyMesh" / name, kind, listed(rows))
    write_foam_file(case / "system/controlDict", "dictionary", "deltaT 1; writeControl timeStep; writeInterval 100;")
    (on_wall, slip), (pressure, velocity) = _on_cells(airfoil, alpha, count)
    stream = SPEED * np.exp(1j * np.radians(alpha))
    fields = {
        "p": ("scalar", "0 2 -2", pressure, on_wall, "0"),
        "U": ("vector", "0 1 -1", velocity, 0 * slip, f"({stream.real} {stream.imag} 0)"),
        "wallShearStress": ("vector", "0 2 -2", 0 * velocity, -FRICTION * SPEED * slip, "(0 0 0)"),
    }
    for name, (kind, powers, *values, far) in fields.items():
        inside, wall = (f"nonuniform List<{kind}> {listed(own)}" for own in values)
        boundary = f"airfoil {{type fixedValue; value {wall};}} far {{type fixedValue; value uniform {far};}}"
        text = f"dimensions [{powers} 0 0 0 0];\ninternalField {inside};\n"
        text += f"boundaryField {{{boundary} sides {{type empty;}}}}"
        write_foam_file(case / "100" / name, f"vol{kind.title()}Field", text)


def write_airfoils(folder, count, write=write_vtk):
    """At -2 to 10 degrees."""
    for number in range(count):
        (case := folder / f"run_{number}").mkdir(parents=True)
        write(case, Airfoil.some(number), alpha := -2 + 12 * (number * 7 % count) / (count - 1))
        (case / "setup.csv").write_text(f"speed,alpha\n{SPEED},{alpha}\n")
    return folder
