"""A moved sample equals the sample of a case that was moved before it was stored."""

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from domino_pipe.data.keys import POINT_KEYS
from tests.helpers import assert_same, copy_runs, small_config
from tests.shapes import curated_case, write_cases

RIGID = dp.transforms.Rigid(mirror="y", yaw=25, shift=0.05)
MOVABLE = [*POINT_KEYS["surface"], *POINT_KEYS["volume"], "geometry_coordinates", "surface_weights"]
WIDE = {"surface_box": ((-1, -0.9, -0.6), (1.4, 1.3, 0.6)), "volume_box": ((-9, -8, -7), (9, 9, 9))}


@pytest.mark.parametrize("coordinates", ["physical", "box"])
def test_it_gives_the_sample_of_the_moved_case(tmp_path, coordinates):
    arrays, handedness = curated_case(surface=90, volume=200), set()
    keys = MOVABLE if coordinates == "physical" else set(MOVABLE) - {"sdf_nodes", "pos_volume_closest"}
    config = small_config(coordinates=coordinates, surface_sampling="uniform", **WIDE)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), config, keys=keys, transform=RIGID)
    for epoch in range(7):
        found = data.sample(0, epoch)
        turn, shift = np.hsplit(found.pop("rigid_motion").numpy(), [3])
        np.testing.assert_allclose(turn @ turn.T, np.eye(3), atol=1e-6)
        assert turn[2, 2] == 1 and 1 > turn[0, 0] >= np.cos(np.radians(25))
        assert 0 < np.abs(turn @ [0.2, 0.2, 0] + shift[:, 0] - [0.2, 0.2, 0]).max() <= 0.05
        handedness.add(sign := round(np.linalg.det(turn)))
        moved = {key: own.copy() for key, own in arrays.items()}
        for key in ("stl_coordinates", "surface_mesh_centers", "volume_mesh_centers"):
            moved[key] = moved[key] @ turn.T + shift.T
        for vectors in (moved["surface_normals"], moved["surface_fields"][:, 1:], moved["volume_fields"][:, :3]):
            vectors[:] = vectors @ turn.T
        moved["stl_faces"] = moved["stl_faces"].reshape(-1, 3)[:, ::sign].ravel()
        folder = write_cases(tmp_path / f"moved_{epoch}", a=moved)
        expected = dp.DoMINODataset(folder, config, normalization=data.normalization, keys=keys).sample(0, epoch)
        vertices = found.pop("geometry_coordinates"), expected.pop("geometry_coordinates")
        assert torch.cdist(vertices[0], torch.from_numpy(moved["stl_coordinates"])).amin(1).max() < 1e-3
        assert_same(found, expected, atol=1e-3)
    assert handedness == {1, -1}


def test_the_inflow_turns_along_and_the_forces_stay(tmp_path):
    inflow = {"column": None, "value": [37.1827, 0, 0], "reference": 40}
    config = {"base": "demo", "raw": {"conditions": {"inlet_velocity": inflow}}}
    dp.prepare(copy_runs(tmp_path / "raw", "run_1"), tmp_path / "cases", config)
    keys = [key for key in MOVABLE if key.startswith("surface")] + ["global_params_values", "height"]
    options = {"keys": keys, "derived": {"height": dp.Derived(lambda rows, _: rows["centers"][:, 2:], "surface")}}
    twice = {"transform": lambda sample, generator: RIGID(RIGID(sample, generator), generator)}
    plain, data = (
        dp.DoMINODataset(tmp_path / "cases", {"surface_points": 500}, **options, **own) for own in ({}, twice)
    )
    for epoch in range(3):
        before, after = plain.sample(0, epoch), data.sample(0, epoch)
        inflow = after["rigid_motion"][:, :3] @ before["global_params_values"][:3]
        torch.testing.assert_close(after["global_params_values"], torch.cat([inflow, torch.ones(1, 1)]))
        assert torch.equal(after["height"], before["height"]) and inflow[1].abs() > 0.01
        forces = [data.forces(0, sample, sample["surface_fields"]) for sample in (before, after)]
        assert forces[1] == pytest.approx(forces[0], rel=1e-3, abs=1e-4)


def test_a_fields_name_says_how_it_turns(tmp_path):
    path = copy_runs(tmp_path / "raw", "run_1") / "run_1/volume_1.vtu"
    mesh = pv.read(path)
    mesh.point_data.update({"vorticity": mesh["UMean"], "helicity": mesh["pMean"], "Uy": mesh["pMean"]})
    mesh.save(path)
    names = ["vorticity", "helicity", "Uy"]
    dp.prepare(tmp_path / "raw", tmp_path / "cases", {"base": "demo", "raw": {"extra_volume_fields": names}})
    options = {"keys": ["volume_fields", "surface_weights"], "transform": RIGID}
    data = dp.DoMINODataset(tmp_path / "cases", {"extra_targets": names[:2], "volume_points": 9}, **options)
    for epoch in range(4):
        sample = data.sample(0, epoch)
        fields, sign = data.to_physical(0, "volume", sample["volume_fields"]), sample["rigid_motion"][:, :3].det()
        torch.testing.assert_close(fields["vorticity"], sign * fields["UMean"], atol=1e-3, rtol=0)
        torch.testing.assert_close(fields["helicity"], sign * fields["pMean"], atol=1e-2, rtol=0)
    with pytest.raises(dp.ConfigError, match="'Uy'"):
        dp.DoMINODataset(tmp_path / "cases", {"extra_targets": names}, **options).sample(0)


@pytest.mark.parametrize("key", ["sdf_grid", "body_min_max", "sdf_nodes", "global_params_values", "where"])
def test_a_key_that_it_cannot_turn_is_refused(store, tmp_path, key):
    derived = {"where": dp.Derived(lambda rows, _: rows["centers"], "volume")}
    config = small_config(surface_box=None, volume_box=None, cache_dir=tmp_path)
    with pytest.raises(dp.ConfigError, match=f"'{key}'"):
        dp.DoMINODataset(store, config, ["run_1"], keys=[key], derived=derived, transform=RIGID).sample(0)


def test_wrong_uses_are_named():
    for arguments in ({"mirror": "xy"}, {"yaw": -1}, {"shift": "1cm"}):
        with pytest.raises(dp.ConfigError, match=next(iter(arguments))):
            dp.transforms.Rigid(**arguments)
    with pytest.raises(dp.ConfigError, match="transform="):
        RIGID({}, np.random.default_rng(0))
