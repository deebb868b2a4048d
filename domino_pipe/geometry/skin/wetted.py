"""A body's wetted skin as triangles, which are linear in the body's vertices."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.skin.contacts import Body, contacts_in, covered_sides
from domino_pipe.geometry.skin.fragments import Fragments, fragments_of
from domino_pipe.geometry.skin.visibility import wetted_sides
from domino_pipe.geometry.winding import components_of
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree, build_mesh_tree

_MOST_SHEETS = 1 / 3  # of the wetted area


class Skin(NamedTuple):
    """Triangles that face the air. Where solids meet they share no vertices, so judge closure by integrals."""

    corners: np.ndarray  # (N, 3): for each vertex, three of the body's
    weights: np.ndarray  # (N, 3) float32, of those
    faces: np.ndarray  # (S, 3) int32
    sources: np.ndarray  # (S,) the body's face that each lies in
    is_in_contact: np.ndarray  # (S,) whether another solid meets that face

    def vertices(self, body_vertices: np.ndarray) -> np.ndarray:
        """(N, 3) float32."""
        return np.einsum("nc,ncx->nx", self.weights, body_vertices[self.corners], dtype=float).astype(np.float32)


def wetted_skin(
    vertices: np.ndarray, faces: np.ndarray, cell: float = 0.0, tree: MeshTree | None = None
) -> Skin | None:
    """Of repaired triangles. None if they are that skin already, as those of one clean solid are.

    Gaps far narrower than `cell`, the side of a cell of the model's grid, count as closed.
    """
    body, tree = Body.of(vertices, faces, cell), tree or build_mesh_tree(vertices, faces)
    contacts = contacts_in(body, tree)
    is_one_component = not body.components.any()
    if is_one_component and not len(contacts):
        return None
    fragments = fragments_of(body, contacts)
    is_covered = _covered(body, tree, fragments)
    is_in_contact = np.bincount(contacts[:, 0], minlength=len(faces)) > 0
    if is_one_component and len(is_covered) == is_in_contact.sum() and not is_covered[:, 0].any():
        return None

    # A fragment is a region of its own. The other faces are wetted or hidden together with their neighbours.
    apart = np.flatnonzero(~is_in_contact & body.normals.any(axis=1))
    own_regions = components_of(Polygons.of_faces(vertices, faces[apart]))[0].astype(np.int64)
    regions = np.concatenate([fragments.numbers, len(is_covered) + own_regions])
    is_covered = np.pad(is_covered, ((0, regions.max() + 1 - len(is_covered)), (0, 0)))
    cut = _joined(body, fragments, apart, is_in_contact)
    mesh = Polygons.of_faces(cut.vertices(vertices), cut.faces)
    front, back = wetted_sides(mesh, body.normals[cut.sources], regions, is_covered, 2 * body.rounding)[regions].T
    orientations = np.where(front, 1, np.where(back, -1, 0))  # 1 as it is wound, -1 reversed, 0 hidden
    areas = np.linalg.norm(mesh.measure()[1], axis=1)
    # Where most of a surface is wetted on both sides, it is no sheet but a body with a hole, which the checks refuse.
    is_sheet = front & back & (areas[front & back].sum() < _MOST_SHEETS * areas[front | back].sum())
    if (orientations == 1).all() and not is_sheet.any():
        return None
    first, second = (_kept(body, fragments, cut.sources, own, is_in_contact) for own in (orientations, -1 * is_sheet))
    second = second._replace(faces=second.faces + np.int32(len(first.corners)))
    return Skin(*map(np.concatenate, zip(first, second, strict=True)))


def _covered(body: Body, tree: MeshTree, fragments: Fragments) -> np.ndarray:
    """(fragments, 2), judged at a point within each."""
    middles = np.einsum("tc,tcx->tx", fragments.weights.mean(1), body.vertices[body.faces[fragments.faces]])
    _, firsts, counts = np.unique(fragments.numbers, return_index=True, return_counts=True)
    points = np.add.reduceat(middles, firsts) / counts[:, None] if len(firsts) else middles
    return covered_sides(body, tree, points, fragments.faces[firsts])


def _joined(body: Body, fragments: Fragments, whole: np.ndarray, is_in_contact: np.ndarray) -> Skin:
    """The fragments' triangles, followed by those faces of the body."""
    used, numbers = np.unique(body.faces[whole], return_inverse=True)
    corners = np.concatenate([body.faces[fragments.faces].repeat(3, axis=0), used[:, None].repeat(3, axis=1)])
    weights = np.concatenate([fragments.weights.reshape(-1, 3), np.tile([1, 0, 0], (len(used), 1))])
    first_used = 3 * len(fragments.faces)
    faces = np.concatenate([np.arange(first_used), first_used + numbers.ravel()]).reshape(-1, 3).astype(np.int32)
    sources = np.concatenate([fragments.faces, whole])
    return Skin(corners, weights.astype(np.float32), faces, sources, is_in_contact[sources])


def _kept(
    body: Body, fragments: Fragments, sources: np.ndarray, orientations: np.ndarray, is_in_contact: np.ndarray
) -> Skin:
    """Drops what is hidden, and turns what faces inward. A face whose fragments all fare alike stays uncut."""
    count = len(body.faces)
    sums, sizes = np.bincount(sources, orientations, count), np.bincount(sources, minlength=count)
    is_whole = (sizes > 0) & (np.abs(sums) == sizes)
    of_fragments = orientations[: len(fragments.faces)]
    is_kept: Any = (of_fragments != 0) & ~is_whole[fragments.faces]
    skin = _joined(body, Fragments(*(own[is_kept] for own in fragments)), np.flatnonzero(is_whole), is_in_contact)
    is_turned = np.concatenate([of_fragments[is_kept], sums[is_whole]]) < 0
    return skin._replace(faces=np.where(is_turned[:, None], skin.faces[:, ::-1], skin.faces))
