"""Our side of the kernel benchmarks, on the CPU."""

import numpy as np
import torch

from benchmarks import car
from benchmarks.measuring import median_seconds
from domino_pipe.data.cache.walls import grid_nodes
from domino_pipe.kernels import WeightTable, sample_indices, signed_distance


def stretched_mesh(kind: str, triangles: int = car.TRIANGLES) -> dict[str, np.ndarray]:
    """The mesh in the surface box's coordinates, and that box's grid."""
    (vertices, faces), (low, high) = (
        getattr(car, f"{kind}_mesh")(triangles),
        np.array(car.BOXES["surface_box"], np.float32),
    )
    return {
        "vertices": 2 * (vertices - low) / (high - low) - 1,
        "faces": faces,
        "points": grid_nodes((128, 64, 64)).reshape(-1, 3),
    }


def distance_grid(kind: str, triangles: int, mesh: str, keep: str) -> dict:
    """Building the tree is on the clock."""
    arrays = stretched_mesh(kind, triangles)
    np.savez(mesh, **arrays)
    np.save(keep, signed_distance(**arrays)[0])
    return {"seconds": median_seconds(lambda _: signed_distance(**arrays), 3), "triangles": len(arrays["faces"])}


def weighted_draw(rows: int) -> dict:
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1, rows).astype(np.float32)
    table, chances, tensor = WeightTable(weights), weights / weights.sum(dtype=np.float64), torch.from_numpy(weights)
    sample_indices(rows, 8192, 0, table)
    return {
        "kept": median_seconds(lambda seed: sample_indices(rows, 8192, seed, table), 101),
        "scratch": median_seconds(lambda seed: sample_indices(rows, 8192, seed, weights), 11),
        "numpy": median_seconds(lambda _: rng.choice(rows, 8192, replace=False, p=chances), 5),
        "torch": median_seconds(lambda _: torch.multinomial(tensor, 8192), 5),
    }
