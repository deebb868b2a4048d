"""Wings with known answers, and a small made-up set of solved ones."""

import numpy as np
import pyvista as pv

from tests.truth import forces_on

SPEED, CENTER = 40.0, np.array([0.25, 0, 0])


def wing(span=4.0, taper=1.0, sweep=0.0, camber=0.0, thickness=0.12, elliptic=False, strips=24, rows=14):
    """Closed, with a root chord of 1 from the origin along +x, a sharp trailing edge and a parabolic camber line."""
    angles = np.arange(2 * rows) * np.pi / rows
    along = (1 + np.cos(angles)) / 2  # from the trailing edge, over the top
    heights = 4 * camber * along * (1 - along) + 0.77 * thickness * np.sin(angles) * (1 - along) ** 0.5
    across = -np.cos(np.linspace(0, np.pi, strips + 1))[:, None]
    chords = np.maximum(np.sqrt(np.abs(1 - across**2)), 0.01) if elliptic else 1 - (1 - taper) * np.abs(across)
    y = span / 2 * across + 0 * along
    x = 0.25 + np.abs(y) * np.tan(np.radians(sweep)) + chords * (along - 0.25)
    here = np.arange(x.size).reshape(x.shape)
    ahead = np.roll(here, -1, axis=1)
    faces = [
        np.stack(own, -1).reshape(-1, 3)
        for own in ((here[:-1], here[1:], ahead[1:]), (here[:-1], ahead[1:], ahead[:-1]))
    ]
    upper, lower = np.arange(rows + 1), -np.arange(rows + 1) % (2 * rows)
    cap = np.vstack([np.c_[upper[:-1], upper[1:], lower[1:]][:-1], np.c_[upper[:-1], lower[1:], lower[:-1]][1:]])
    faces += [here[0][cap], here[-1][cap[:, ::-1]]]
    return np.stack([x, y, chords * heights], -1).reshape(-1, 3).astype(np.float32), np.vstack(faces).astype(np.int32)


def some_wing(seed):
    span, taper, sweep, camber = np.random.default_rng(seed).uniform((3, 0.6, 0, 0), (4, 1, 20, 0.04))
    return wing(span, taper, sweep, camber, thickness=0.16, strips=12, rows=8), span * (1 + taper) / 2, camber


def solved_wing(seed, alpha):
    """Its surface, with the tangential flow's pressure and a load that grows with the angle; and its Cd, Cl and Cm."""
    (vertices, faces), area, camber = some_wing(seed)
    mesh, angle = pv.PolyData.from_regular_faces(vertices, faces), np.radians(alpha)
    stream, lift = np.array([np.cos(angle), 0, np.sin(angle)]), np.array([-np.sin(angle), 0, np.cos(angle)])
    normals = mesh.compute_normals(consistent_normals=False).cell_data["Normals"]
    tangents = stream - (normals @ stream)[:, None] * normals
    speeds = np.linalg.norm(tangents, axis=1) ** 2 * (1.05 + (angle + 2 * camber) * normals[:, 2])
    mesh.cell_data["p"] = SPEED**2 / 2 * (1 - speeds**2)
    mesh.cell_data["wallShearStress"] = -(SPEED**2) * 0.012 * tangents
    force, moment = (own / (SPEED**2 / 2 * area) for own in forces_on(mesh, "p", "wallShearStress"))
    return mesh, {"cd": force @ stream, "cl": force @ lift, "c_pitch": (moment - np.cross(CENTER, force))[1] / 0.9}


def write_wings(folder, count, sign=1):
    """At -2 to 10 degrees. `sign` is that with which the table counts the angle."""
    for number in range(count):
        (case := folder / f"run_{number}").mkdir(parents=True)
        alpha = -2 + 12 * (number * 7 % count) / (count - 1)
        mesh, coefficients = solved_wing(number, alpha)
        mesh.save(case / "wall.vtp")
        mesh.save(case / "wing.stl")
        (case / "setup.csv").write_text(f"speed,alpha,Sref,mac\n{SPEED},{sign * alpha},{some_wing(number)[1]},0.9\n")
        (case / "forces.csv").write_text(f"cd,cl\n{coefficients['cd']},{coefficients['cl']}\n")
    return folder
