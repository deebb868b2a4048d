"""Which of a VTK mesh's rows count, and where its arrays lie. VTK's readers and ours share these rules."""

from collections.abc import Callable, Mapping

import numpy as np

from domino_pipe.ingest.source import Block, Rows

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


def choose_volume_rows(
    block: Block, points: Rows, cell_means: Callable[[Rows, str], Rows], location: str, is_solid: bool
) -> None:
    """Makes a volume's rows its cells, or else its points if no array is taken from the cells.

    With no arrays at all, the rows are the cells if those are solids.

    `block` comes with the requested arrays where the file has them, and leaves with `centers` and `arrays` alone.
    `cell_means(values, name)` averages an array on the points over each cell.
    """
    points_win = block.point_arrays if location == "points" else ()
    on_cells = {name: rows for name, rows in block.arrays.items() if name not in points_win}
    on_points = {name: rows for name, rows in block.point_arrays.items() if name not in on_cells}
    block.rows_are_points = not on_cells and (bool(on_points) or not is_solid)
    if not block.rows_are_points:
        points = cell_means(points, "Points")
        on_points = {name: cell_means(rows, name) for name, rows in on_points.items()}
    block.centers, block.arrays, block.point_arrays = points, on_cells | on_points, {}
