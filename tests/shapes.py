"""Small meshes and curated cases with known answers."""

import numpy as np


def sphere(rings=12, radii=(1.0, 1.0, 1.0), center=(0.0, 0.0, 0.0)):
    """Closed and wound outward: float32 vertices (V, 3) and int32 faces (F, 3)."""
    around = 2 * rings
    theta, phi = np.meshgrid(
        np.linspace(0, np.pi, rings + 1)[1:-1], np.arange(around) * 2 * np.pi / around, indexing="ij"
    )
    belt = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], -1).reshape(-1, 3)
    here = np.arange(len(belt)).reshape(rings - 1, around)
    east = np.roll(here, -1, axis=1)
    corners = [
        (here[:-1], here[1:], east[1:]),
        (here[:-1], east[1:], east[:-1]),
        (np.full(around, len(belt)), here[0], east[0]),
        (np.full(around, len(belt) + 1), east[-1], here[-1]),
    ]
    vertices = np.concatenate([belt, [(0, 0, 1), (0, 0, -1)]]) * radii + center
    return vertices.astype(np.float32), np.concatenate([np.stack(c, -1).reshape(-1, 3) for c in corners]).astype(
        np.int32
    )


def joined(*meshes):
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    return np.concatenate([v for v, _ in meshes]), np.concatenate(
        [f + s for (_, f), s in zip(meshes, starts, strict=False)]
    ).astype(np.int32)


def awkward_meshes():
    vertices, faces = sphere(8, (0.8, 0.5, 0.4))
    rng = np.random.default_rng(0)
    slivers = (
        np.array([[0, 0, 0], [1, 1e-7, 0], [0.5, 0, 0], [1, 0, 0]], np.float32),
        np.array([[0, 1, 2], [0, 2, 3], [1, 1, 1]]),
    )
    return {
        "closed": (vertices, faces),
        "holes": (vertices, faces[rng.random(len(faces)) > 0.1]),
        "bowl": (vertices, faces[vertices[faces][..., 2].mean(1) < 0.15]),
        "doubled": (vertices, np.concatenate([faces, faces[:60]])),
        "overlapping": joined((vertices, faces), sphere(5, (0.4, 0.4, 0.7), (0.5, 0, 0))),
        "thin": sphere(9, (0.9, 0.9, 0.002)),
        "slivers": joined((vertices, faces), slivers),
        "one triangle": (vertices, faces[:1]),
        "soup": (rng.uniform(-1, 1, (210, 3)).astype(np.float32), np.arange(210).reshape(-1, 3)),
    }


BOXES = {"surface_box": ((-1.2, -0.7, -0.6), (1.2, 0.7, 0.6)), "volume_box": ((-2.0, -1.2, -1.0), (3.0, 1.2, 1.0))}


def fields_at(points, width):
    """Fields that say which point they belong to. Those of a surface (4) and a volume (5) pass for a flow along +x."""
    x, y, z = points.T.astype(float)
    fields = 0.03 * np.stack([np.sin((column + 1) * x + y) + column * z for column in range(width)], 1)
    if width == 4:
        fields[:, 0] -= 0.5 * np.sin(1.7 * x)
        fields[:, 1] -= 0.1
    else:
        fields[:, 0] += 1
    return fields.astype(np.float32)


def volume_around(points, radii):
    """A volume's arrays in spatial order, after moving the points that lie in that ellipsoid out of it."""
    depths = np.linalg.norm(points / radii, axis=1, keepdims=True)
    centers = np.where(depths < 1, points * (1 / depths + 0.2), points).astype(np.float32)
    centers = centers[np.argsort(centers[:, 0])]
    return {"volume_mesh_centers": centers, "volume_fields": fields_at(centers, 5)}


def curated_case(seed=0, surface=600, volume=900, speed=30.0):
    """The arrays of an ellipsoid in the curator's format, in spatial order. 0 rows leaves a part out."""
    rng = np.random.default_rng(seed)
    radii = np.array([0.8, 0.4, 0.3]) * rng.uniform(0.9, 1.1, 3)
    vertices, faces = sphere(10, radii)
    arrays = {"stl_coordinates": vertices, "stl_faces": faces.reshape(-1).astype(np.float32)}
    if surface:
        directions = rng.normal(size=(surface, 3))
        directions = directions[np.argsort(directions[:, 0] / np.linalg.norm(directions, axis=1))]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        normals = directions / radii
        arrays |= {
            "surface_mesh_centers": (directions * radii).astype(np.float32),
            "surface_normals": (-normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32),
            "surface_areas": (rng.lognormal(0, 1, surface) / surface).astype(np.float32),
        }
        arrays["surface_fields"] = fields_at(arrays["surface_mesh_centers"], 4)
    if volume:
        arrays |= volume_around(rng.uniform((-2.3, -1.3, -1.1), (3.3, 1.3, 1.1), (volume, 3)), radii)
    return arrays | {
        "global_params_values": np.array([speed, 1.0], np.float32),
        "global_params_reference": np.array([30.0, 1.0], np.float32),
    }


def write_cases(folder, **cases):
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in cases.items():
        np.savez(folder / f"{name}.npz", **arrays)
    return folder


def egg(seed):
    """Blunt in front and pointed behind, floating at z = 0."""
    vertices, faces = sphere(10, np.array([0.8, 0.35, 0.28]) * np.random.default_rng(seed).uniform(0.8, 1.15, 3))
    vertices[:, 1:] *= 1 - 0.6 * vertices[:, :1]
    return vertices, faces


def egg_case(seed):
    """With Newton's pressure, and a drag on its base that no feature of its shape gives away."""
    (vertices, faces), arrays = egg(seed), curated_case(seed, volume=200)
    a, b, c = vertices[faces].transpose(1, 0, 2)
    vectors = np.cross(b - a, c - a) / 2
    areas = np.linalg.norm(vectors, axis=1)
    facing = vectors[:, 0] / areas
    base = np.random.default_rng([1, seed]).normal(-0.1, 0.02)
    fields = np.zeros((len(faces), 4), np.float32)
    fields[:, 0] = np.where(facing < 0, 0.5 * facing**2, base * facing)
    fields[:, 1] = -0.002 * (1 - facing**2)
    surface = {"mesh_centers": (a + b + c) / 3, "normals": -vectors / areas[:, None], "areas": areas, "fields": fields}
    arrays |= {f"surface_{name}": values for name, values in surface.items()}
    arrays |= volume_around(arrays["volume_mesh_centers"], 1.15 * np.abs(vertices).max(axis=0))
    return arrays | {"stl_coordinates": vertices, "stl_faces": faces.reshape(-1).astype(np.float32)}


def egg_case_of_format_3(seed):
    """The very bytes that the runs in `fixtures/format_3` and `format_4` learnt from. Its volume is no flow."""
    rng = np.random.default_rng(seed)
    rng.uniform(size=3), rng.normal(size=(600, 3)), rng.lognormal(size=600)  # what `curated_case` draws first
    centers = rng.uniform((-2.3, -1.3, -1.1), (3.3, 1.3, 1.1), (200, 3)).astype(np.float32)
    centers = centers[np.argsort(centers[:, 0])]
    x, y, z = centers.T
    fields = np.stack([np.sin((column + 1) * x + y) + column * z for column in range(5)], 1)
    return egg_case(seed) | {"volume_mesh_centers": centers, "volume_fields": fields}
