"""PhysicsNeMo's newer pipeline, on its own files: its mesh readers, their subsampling, and its signed distance.

It follows the unified aerodynamics recipe, less the augmentations and every step that these samples do not need.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from physicsnemo.datapipes.readers.mesh import MeshReader
from physicsnemo.datapipes.transforms.spatial import KNearestNeighbors
from physicsnemo.mesh import Mesh
from physicsnemo.nn.functional import signed_distance_field
from tensordict import TensorDict

from benchmarks.measuring import read_every_byte, seconds

Draw = Callable[[], dict[str, torch.Tensor]]
_PATIENCE = 20.0  # seconds, after which no further sample is timed


def draws(part: str, arrays: str, folder: str, points: int, device: str = "cpu") -> dict[str, Draw]:
    """Writes the peer's files into `folder`, from what `samples.arrays_for_peer` kept.

    Returns functions that each draw one sample on `device`: "recipe" as its recipe does, and "cloud" from a point
    cloud that holds ready every column which it needs. That is the least that its reader can take.
    """
    given = {name: torch.from_numpy(array) for name, array in np.load(arrays).items()}
    (center, stretch), (mean, scale) = given["box_terms"].to(device), given["field_terms"].to(device)

    def reader(name: str, mesh: Mesh, **subsampling: int) -> Callable[[], Mesh]:
        mesh.save(Path(folder, f"{name}.pmsh"))
        opened = MeshReader(folder, pattern=f"{name}.pmsh", pin_memory=device != "cpu", **subsampling)
        return lambda: opened[0][0].to(device)

    body = Mesh(points=given["vertices"], cells=given["cells"].long())
    if part == "surface":
        cells = reader("surface", body.with_data(cell_data={"fields": given["fields"]}), subsample_n_cells=points)
        columns = {"surface_normals": body.cell_normals}
        positions = (body.cell_centroids - center.cpu()) * stretch.cpu()
    else:
        volume = Mesh(points=given["points"], point_data={"fields": given["fields"]})
        cells, walls = reader("volume", volume, subsample_n_points=points), reader("stl", body)
        positions = given["points"]
        # Stand-ins of the right size: only the reading of their bytes is timed.
        columns = {"sdf_nodes": positions[:, :1].clone(), "pos_volume_closest": positions.clone()}
    columns[f"{part}_fields"] = (given["fields"] - mean.cpu()) * scale.cpu()
    ready = reader(f"{part}_cloud", Mesh(points=positions, point_data=columns), subsample_n_points=points)

    def surface_sample() -> dict[str, torch.Tensor]:
        mesh = cells()
        return {
            "surface_mesh_centers": (mesh.cell_centroids - center) * stretch,
            "surface_normals": mesh.cell_normals,
            "surface_fields": (mesh.cell_data["fields"] - mean) * scale,
        }

    def volume_sample() -> dict[str, torch.Tensor]:
        mesh, stl = cells(), walls()
        distances, closest, *_ = signed_distance_field(
            stl.points, stl.cells, mesh.points, use_sign_winding_number=False
        )
        return {
            "volume_mesh_centers": mesh.points,
            "sdf_nodes": distances[:, None],
            "pos_volume_closest": mesh.points - closest,
            "volume_fields": (mesh.point_data["fields"] - mean) * scale,
        }

    def cloud_sample() -> dict[str, torch.Tensor]:
        mesh = ready()
        return {f"{part}_mesh_centers": mesh.points, **mesh.point_data}

    return {"recipe": surface_sample if part == "surface" else volume_sample, "cloud": cloud_sample}


def timed(part: str, arrays: str, folder: str, points: int, keep: str, device: str = "cpu") -> dict:
    """Median seconds for each of `draws`. The recipe's last sample is saved as `keep`."""
    corners = torch.eye(3, device=device)
    signed_distance_field(corners, torch.tensor([[0, 1, 2]], device=device), corners)  # compiles, off the clock
    found = {}
    for name, draw in draws(part, arrays, folder, points, device).items():
        times, made = [], {}

        def one(draw: Draw = draw, made: dict = made) -> None:
            made.update(draw())
            read_every_byte(made) if device == "cpu" else torch.cuda.synchronize(device)

        while len(times) < 30 and sum(times) < _PATIENCE:
            times.append(seconds(one))
        found |= {name: float(np.median(times)), f"{name}_repeats": len(times)}
        if name == "recipe":
            np.savez(keep, **{key: value.cpu().numpy() for key, value in made.items()})
    return found


def graph_timed(part: str, sample: str, folder: str, neighbors: int) -> dict:
    """Its reader on a cloud with every column ready, and then its transform that finds each point's neighbours."""
    columns = {name: torch.from_numpy(array) for name, array in np.load(sample).items()}
    Mesh(points=columns.pop(f"{part}_mesh_centers"), point_data=columns).save(Path(folder, "cloud.pmsh"))
    reader = MeshReader(folder, pattern="cloud.pmsh")
    search = KNearestNeighbors("points", "points", neighbors + 1, drop_first_neighbor=True)

    def one() -> None:
        mesh = reader[0][0]
        read_every_byte({**mesh.point_data, **search(TensorDict({"points": mesh.points}))})

    return {"seconds": float(np.median([seconds(one) for _ in range(11)][1:]))}
