"""One body, rewritten as CAD programs and meshers do: in several solids, as slivers, or as a half."""

import numpy as np
import pyvista as pv
import vtk

from tests.shapes import joined, sphere


def read_mesh(path):
    mesh = pv.read(path)
    return np.array(mesh.points, np.float32), np.array(mesh.regular_faces, np.int32)


def part_of(mesh, normal, offset):
    """The closed solid that is left of a closed mesh where `normal . x >= offset`."""
    normal = np.array(normal, float) / np.linalg.norm(normal)
    whole = pv.PolyData.from_regular_faces(mesh[0].astype(float), mesh[1])
    planes, plane, clip = vtk.vtkPlaneCollection(), vtk.vtkPlane(), vtk.vtkClipClosedSurface()
    plane.SetNormal(normal)
    plane.SetOrigin(offset * normal)
    planes.AddItem(plane)
    clip.SetInputData(whole)
    clip.SetClippingPlanes(planes)
    clip.Update()
    part = pv.wrap(clip.GetOutput()).triangulate()
    return np.array(part.points, np.float32), np.array(part.faces.reshape(-1, 4)[:, 1:], np.int32)


def cut_in_two(mesh, normal, offset, overlap=0.0):
    """Two closed solids that overlap by so much, or that stand that far apart if it is negative."""
    return part_of(mesh, normal, offset - overlap / 2), part_of(mesh, -np.array(normal), -offset - overlap / 2)


def box(low, high):
    mesh = pv.Box(np.stack([low, high], 1).ravel()).triangulate()
    return np.array(mesh.points, np.float32), np.array(mesh.regular_faces, np.int32)


def as_slivers(mesh, count):
    """Each triangle as a fan of that many needles. The fans do not share their points."""
    a, b, c = mesh[0][mesh[1]].transpose(1, 0, 2).astype(float)
    rim = b[:, None] + (c - b)[:, None] * np.linspace(0, 1, count + 1)[:, None]
    corners = np.stack([np.broadcast_to(a[:, None], rim[:, 1:].shape), rim[:, :-1], rim[:, 1:]], 2)
    return corners.reshape(-1, 3).astype(np.float32), np.arange(corners.size // 3, dtype=np.int32).reshape(-1, 3)


def rewritten(mesh, generator, room=0.3):
    """The same skin as a list of solids, by one or more random steps. `room` is the share of the bounding box, about
    its middle, that lies inside the body."""
    low, high = mesh[0].min(0), mesh[0].max(0)
    middle, sides, solids = (low + high) / 2, high - low, [mesh]
    for _ in range(generator.integers(1, 3)):
        normal = np.eye(3)[generator.integers(3)] + generator.normal(0, 0.3, 3) * generator.integers(2)
        normal /= np.linalg.norm(normal)
        places = solids[-1][0] @ normal
        offset = places.min() + np.ptp(places) * generator.uniform(0.15, 0.85)
        overlap = generator.choice([0, 0.2 * np.ptp(places) * generator.random(), -4e-4 * sides.max()])
        solids[-1:] = cut_in_two(solids[-1], normal, offset, overlap)
    if generator.random() < 0.4:
        solids.append(sphere(5, room * sides / 2 * generator.uniform(0.3, 1), middle))
    if generator.random() < 0.3:
        solids.append(box(middle - room * sides / 3, middle + room * sides / 4))
    if generator.random() < 0.3:
        solids[0] = solids[0][0], solids[0][1][:, ::-1]
    return solids


def with_mixed_winding(solids, generator):
    vertices, faces = joined(*solids)
    return vertices, np.where(generator.random((len(faces), 1)) < 0.5, faces, faces[:, ::-1])
