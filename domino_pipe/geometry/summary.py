"""What a case records of its triangles."""

from typing import TypedDict


class GeometrySummary(TypedDict, total=False):
    """Plain JSON. The keys are stored, so their names must not change."""

    bounds: list[list[float]]  # (2, 3) the lowest and the highest corner
    centroid: list[float]  # (3,) weighted by area
    area: float
    volume: float
    projected_areas: list[float]  # (3,) sum(|n_i| A) / 2, which is the outline along axis i of a convex body
    digest: str  # of the vertices, in any order
    connected_parts: int
    defects: dict[str, int]  # counts by kind, such as "open_edges"
    span_axis: int  # only of a 2-D body. Its bounds are flat along it, and its measures are per unit span.

    # These are added when the triangles are cut down to the wetted skin.
    slot_share: float  # the share of the area that faces another wall across a narrow gap
    skin_for_cell: float  # the grid spacing for which the skin was found, or 0
    has_hidden_faces: bool  # whether the skin differs from the file's triangles
