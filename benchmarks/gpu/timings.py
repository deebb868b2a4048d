"""Times of kernels and batches on a GPU. Whatever is timed must first give the CPU's result."""

import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import domino_pipe as dp
from benchmarks import car, flow_bytes, samples
from benchmarks.gpu.runner import Setting
from benchmarks.kernels import stretched_mesh
from benchmarks.measuring import median_seconds
from domino_pipe.data.packed_flow import unpacked
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.cuda.launch import load_cupy

DEVICE = "cuda:0"
MOST_BATCH_SECONDS = 1e-3


@contextlib.contextmanager
def _cupy(setting: Setting) -> Iterator[Any]:
    if not setting.rehearsal:
        yield load_cupy()
        return
    from tests.cuda_stand_in.installing import stand_in

    with stand_in() as cupy:
        yield cupy


def _timed(work: Callable[[int], object], setting: Setting, repeats: int = 9) -> float:
    """Seconds until the GPU has finished, after a call that compiles."""

    def finished(repeat: int) -> None:
        work(repeat)
        if not setting.rehearsal:
            torch.cuda.synchronize()

    finished(0)
    return median_seconds(finished, 1 if setting.rehearsal else repeats)


def _line(name: str, figures: str, setting: Setting) -> str:
    return f"  {name}: {'equal to the CPU, not timed' if setting.rehearsal else figures}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _require_equal(found: Any, expected: Any, name: str) -> None:
    """Of two arrays, or two tuples of arrays."""
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for ours, theirs in pairs:
        np.testing.assert_array_equal(to_host(ours), to_host(theirs), f"{name}: not the CPU's result", strict=True)


def _our_kernels(weights: Any, points: Any, k: int, device: str) -> dict[str, Callable[[int], Any]]:
    count, table = len(weights), dp.kernels.WeightTable(weights)
    return {
        "Uniform draw": lambda seed: dp.kernels.sample_indices(count, k, seed, device=device),
        "Weighted draw": lambda seed: dp.kernels.sample_indices(count, k, seed, weights),
        "Weighted draw, table kept": lambda seed: dp.kernels.sample_indices(count, k, seed, table),
        "Shuffle": lambda seed: dp.kernels.shuffle(points, seed),
        "Gather and pad": lambda _: dp.kernels.pad(points, len(points) + 1000),
        "Nearest neighbours, with the tree's build": lambda _: dp.kernels.nearest(points, points[:k], 7),
    }


def _plain_torch(weights: torch.Tensor, points: torch.Tensor, k: int) -> list[Callable[[int], Any]]:
    """The same jobs, in the same order."""
    return [
        lambda _: torch.randperm(len(weights), device=points.device)[:k],
        lambda _: torch.multinomial(weights, k),
        lambda _: torch.multinomial(weights, k),
        lambda _: points[torch.randperm(len(points), device=points.device)],
        lambda _: torch.nn.functional.pad(points, (0, 0, 0, 1000)),
        lambda _: [torch.cdist(queries, points).topk(7, largest=False) for queries in points[:k].split(256)],
    ]


def kernels(setting: Setting) -> Iterator[str]:
    count, rng = int(10_000_000 * setting.scale), np.random.default_rng(0)
    k = min(8192, count // 8)
    arrays = rng.random(count, np.float32), rng.random((count // 5, 3), np.float32)
    on_cpu = _our_kernels(*arrays, k, "cpu")
    with _cupy(setting) as cupy:
        uploaded = [cupy.asarray(array, blocking=True) for array in arrays]
        on_gpu = _our_kernels(*uploaded, k, DEVICE)
        in_torch = _plain_torch(*map(torch.from_dlpack, uploaded), k)
        for (name, ours), plain in zip(on_gpu.items(), in_torch, strict=True):
            _require_equal(ours(0), on_cpu[name](0), name)
            figures = f"{_milliseconds(_timed(ours, setting))}; torch {_milliseconds(_timed(plain, setting, 3))}"
            yield _line(name, figures, setting)


def distances(setting: Setting) -> Iterator[str]:
    for kind in ("clean", "hard"):
        name = f"Signed distance, {kind} mesh, with the tree's build"
        mesh = stretched_mesh(kind, max(int(car.TRIANGLES * setting.scale), 5000))
        mesh["points"] = mesh["points"][:: round(1 / setting.scale)].copy()
        with _cupy(setting) as cupy:
            points = cupy.asarray(mesh["points"], blocking=True)
            search = functools.partial(dp.kernels.signed_distance, mesh["vertices"], mesh["faces"], points)
            _require_equal(search(), dp.kernels.signed_distance(**mesh), name)
            ours = _timed(lambda _, search=search: search(), setting, 3)
        yield _line(name, _milliseconds(ours), setting)
        if importlib.util.find_spec("warp") is not None:
            from benchmarks.gpu.warp_distance import prepared

            warp = _timed(prepared(mesh, "cpu" if setting.rehearsal else DEVICE), setting, 3)
            figure = f"{_milliseconds(warp)}; target: no slower than that, {_verdict(ours <= warp)}"
            yield f"  The same by Warp: {'not timed' if setting.rehearsal else figure}"


def batches(setting: Setting) -> Iterator[str]:
    counts = [int(count * setting.scale) for count in (car.SURFACE_CELLS, car.VOLUME_CELLS, car.TRIANGLES)]
    store = car.write_car(setting.folder / "car", *counts)
    on_cpu = dp.DataConfig(device="cpu", **car.BOXES)
    if setting.rehearsal:
        on_cpu = dataclasses.replace(on_cpu, grid=(8, 8, 8), surface_points=99, volume_points=99, geometry_points=99)
    yield from _kept_and_streamed("A cached batch", store, on_cpu, None, setting)
    sizes = ["data.flow_resolution=8", "data.surface_points=99", "data.volume_points=99"] if setting.rehearsal else []
    preset, keys = flow_bytes.new_run(store, *sizes)
    yield from _kept_and_streamed("A batch of preset drivaerml for the default network", store, preset, keys, setting)


def _kept_and_streamed(
    title: str, store: Path, on_cpu: dp.DataConfig, keys: tuple[str, ...] | None, setting: Setting
) -> Iterator[str]:
    for name, budget in ((f"{title}, kept on the GPU", None), (f"{title}, streamed", 0.0)):
        with _cupy(setting):
            on_gpu = dataclasses.replace(on_cpu, device=DEVICE, device_budget_gb=budget)
            data = dp.DoMINODataset(store, on_gpu, keys=keys)
            data.fill_cache()
            found, expected = data.sample(0), dp.DoMINODataset(store, on_cpu, keys=keys).sample(0)
            for key, values in expected.items():
                _require_equal(found[key], values, f"{name}, {key}")
            if "packed_flow" in found:
                _require_equal(_flow_of(found), _flow_of(expected), f"{name}, the unpacked flow")
            one, rate = _batch_speed(data, setting)
        figures = f"{_milliseconds(one)}; {rate:,.0f} a second from the loader"
        if budget != 0:
            figures += f"; target {MOST_BATCH_SECONDS * 1e3:g} ms, {_verdict(one < MOST_BATCH_SECONDS)}"
        yield _line(name, figures, setting)


def _flow_of(sample: dict) -> torch.Tensor:
    return unpacked(sample["packed_flow"][None], sample["flow_levels"][None])


def large_samples(setting: Setting) -> Iterator[str]:
    for kind in ("volume", "surface_by_area"):
        part = samples.KINDS[kind][0]
        with _cupy(setting):
            filled = samples.dataset(setting.folder, kind, setting.scale, DEVICE)
            store, keys = Path(filled.case(0).origin).parent, samples.KEYS[part]
            on_cpu = dp.DoMINODataset(store, dataclasses.replace(filled.config, device="cpu"), keys=keys)
        for how, budget in (("kept on the GPU", 4.0), ("streamed", 0.0)):
            name = f"A transformer's {part} sample, {how}"
            with _cupy(setting):
                data = dp.DoMINODataset(store, dataclasses.replace(filled.config, device_budget_gb=budget), keys=keys)
                found = data.sample(0)
                for key, expected in on_cpu.sample(0).items():
                    _require_equal(found[key], expected, f"{name}, {key}")
                one, rate = _batch_speed(data, setting)
            yield _line(name, f"{_milliseconds(one)}; {rate:,.0f} a second from the loader", setting)
        if not setting.rehearsal and importlib.util.find_spec("physicsnemo"):
            yield f"  PhysicsNeMo's {part} sample: {_milliseconds(_peers_sample(part, setting))}"


def _peers_sample(part: str, setting: Setting) -> float:
    from benchmarks import peer_meshes

    arrays, kept, folder = (str(setting.folder / name) for name in ("arrays.npz", "sample.npz", ""))
    samples.arrays_for_peer(folder, part, arrays, setting.scale)
    return peer_meshes.timed(part, arrays, folder, int(samples.POINTS * setting.scale), kept, DEVICE)["recipe"]


def _batch_speed(data: dp.DoMINODataset, setting: Setting) -> tuple[float, float]:
    """Seconds for one batch, and batches a second from the loader."""
    loader, epochs = dp.Loader(data), 20
    one = _timed(lambda epoch: dp.collate([data.sample(0, epoch)]), setting, 51)
    many = _timed(lambda _: [list(loader) for _ in range(epochs)], setting, 3)
    return one, epochs / many
