"""PhysicsNeMo's side of the benchmarks. It runs in the peer's own venv, and opens our store with the peer's reader."""

import types

import numpy as np
import torch
from physicsnemo.datapipes.cae.cae_dataset import CAEDataset
from physicsnemo.datapipes.cae.domino_datapipe import DoMINODataPipe

from benchmarks.measuring import PeakMemory, median_seconds, private_bytes, read_every_byte, seconds

KEYS = [
    *(f"stl_{name}" for name in ("coordinates", "centers", "faces", "areas")),
    *(f"surface_{name}" for name in ("mesh_centers", "normals", "areas", "fields")),
    *("volume_mesh_centers", "volume_fields", "global_params_values", "global_params_reference"),
]


def _pipe(store: str, normalization: dict, sizes: dict, from_disk: bool) -> DoMINODataPipe:
    boxes = {
        part: types.SimpleNamespace(min=normalization[f"{part}_box"][0], max=normalization[f"{part}_box"][1])
        for part in ("surface", "volume")
    }
    factors = {
        key: torch.tensor([own["mean"], own["std"]], dtype=torch.float32)
        for key, own in normalization["statistics"].items()
    }
    pipe = DoMINODataPipe(
        store,
        "combined",
        phase="train",
        grid_resolution=sizes["grid"],
        normalize_coordinates=True,
        sampling=True,
        sample_in_bbox=True,
        volume_points_sample=sizes["volume_points"],
        surface_points_sample=sizes["surface_points"],
        geom_points_sample=sizes["geometry_points"],
        num_surface_neighbors=7,
        surface_sampling_algorithm="area_weighted",
        scaling_type="mean_std_scaling",
        volume_factors=factors["volume_fields"],
        surface_factors=factors["surface_fields"],
        bounding_box_dims=boxes["volume"],
        bounding_box_dims_surf=boxes["surface"],
        volume_sample_from_disk=from_disk,
        gpu_preprocessing=False,
        gpu_output=False,
    )
    pipe.set_dataset(CAEDataset(store, KEYS, {}, torch.device("cpu")))
    return pipe


def batches(
    store: str, small_store: str, normalization: dict, sizes: dict, from_disk: bool, keep: str, repeats: int
) -> dict:
    small = {"grid": [8, 8, 8], "volume_points": 64, "surface_points": 64, "geometry_points": 64}
    compilation = seconds(lambda: _pipe(small_store, normalization, small, from_disk)[0])
    idle, pipe, made = private_bytes(), _pipe(store, normalization, sizes, from_disk), {}
    with PeakMemory() as peak:
        batch = median_seconds(lambda _: made.update(pipe[0]) or read_every_byte(made), repeats)
    np.savez(keep, **{key: value.numpy()[0] for key, value in made.items()})
    return {
        "batch": batch,
        "compilation": compilation,
        "peak_memory": peak.bytes,
        "idle_memory": idle,
        "threads": torch.get_num_threads(),
    }


def signed_distance(mesh: str, keep: str, device: str = "cpu") -> dict:
    """Through PhysicsNeMo's own call of Warp, which builds its tree as ours does."""
    from physicsnemo.nn.functional import signed_distance_field

    vertices, faces, points = (
        torch.from_numpy(np.load(mesh)[name]).to(device) for name in ("vertices", "faces", "points")
    )
    signed_distance_field(vertices, faces[:99].ravel(), points[:9], use_sign_winding_number=True)
    found = []
    elapsed = seconds(
        lambda: found.extend(signed_distance_field(vertices, faces.ravel(), points, use_sign_winding_number=True))
    )
    np.save(keep, found[0].cpu().numpy())
    return {"seconds": elapsed}
