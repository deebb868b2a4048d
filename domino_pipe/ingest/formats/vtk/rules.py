"""Which of a VTK mesh's rows count, and where its arrays lie. VTK's readers and ours share these rules."""

from collections.abc import Collection, Mapping

import numpy as np

from domino_pipe.ingest.source import Request

GHOSTS, GHOST_LEVELS = "vtkGhostType", "vtkGhostLevels"
MASKS = ("vtkValidPointMask", "IBlank", "iblank", "IBLANK", "cellMask")  # 0 where a row has no values
MARKS = (GHOSTS, GHOST_LEVELS, *MASKS)
GHOST_CELL = 1 | 8 | 32  # VTK's flags for duplicate, refined and hidden cells
DUPLICATE_POINT, HIDDEN_POINT = 1, 2
FLAT_TYPES = (5, 7, 9)  # triangles, polygons and quads


def unmarked(marks: Mapping[str, np.ndarray], flags: int) -> np.ndarray | None:
    """A mask of the rows that are neither ghosts, by these flags, nor masked out. None if nothing marks them."""
    valid = [marks[name] != 0 for name in MASKS if name in marks]
    if GHOSTS in marks:
        valid.append(marks[GHOSTS].astype(np.uint8) & flags == 0)
    if GHOST_LEVELS in marks and flags & DUPLICATE_POINT:
        valid.append(marks[GHOST_LEVELS] == 0)
    return np.logical_and.reduce(valid) if valid else None


def volume_arrays(
    request: Request, on_cells: Collection[str], on_points: Collection[str], is_solid: bool
) -> tuple[list[str], list[str], bool]:
    """The names to take from the cells, the names to take from the points, and whether the rows are cells.

    The rows are the mesh's points if every requested array lies on the points.
    """
    names = [name for name in request.arrays["volume"] if name in on_cells or name in on_points]
    points_win = on_points if request.location == "points" else ()
    from_cells = [name for name in names if name in on_cells and name not in points_win]
    from_points = [name for name in names if name not in from_cells]
    return from_cells, from_points, bool(from_cells) if names else is_solid
