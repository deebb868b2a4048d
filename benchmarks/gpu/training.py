"""Short training runs through the commands, on a small store that is made from arrays."""

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import domino_pipe as dp
from benchmarks import car
from benchmarks.gpu.runner import Setting
from domino_pipe.cli import main

# Intervals need 20 shapes, and preset ahmed_rans validates from 41 on.
CASES = [*(f"run_{number}" for number in range(1, 21)), "run_41", "run_42"]
RADII = (0.5, 0.2, 0.15)
TINY = ["data.flow_resolution=8", "model.members=1", "model.options.width=16", "model.options.depth=2"]
SCORES = ("surface_pressure", "wall_shear", "velocity", "volume_pressure")
LOSS_TOLERANCE, SCORE_TOLERANCE, MOST_WAIT = 0.05, 1e-3, 0.02


def ellipsoid(radii: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Points (N, 3) of a body that fits the boxes of preset ahmed_rans, along unit directions (N, 3)."""
    return ((-0.6, 0.0, 0.22) + directions * radii).astype(np.float32)


def small_store(folder: Path, surface_cells: int = 2000) -> Path:
    """Ellipsoids with smooth fields. The first step that needs them writes them."""
    store = folder / f"cases_of_{surface_cells}"
    store.mkdir(exist_ok=True)
    for seed, name in enumerate(CASES):
        if not (store / f"{name}.zarr").exists():
            radii = RADII * np.random.default_rng(seed).uniform(0.8, 1.1, 3)
            single = car.write_car(folder / name, surface_cells, 8000, 1200, functools.partial(ellipsoid, radii))
            (single / "car.zarr").rename(store / f"{name}.zarr")
    return store


def command(*words: object) -> None:
    if main([str(word) for word in words]):
        raise SystemExit(f"`{words[0]}` failed.")


def _trained(
    setting: Setting, name: str, *overrides: str, preset: str = "ahmed_rans", store: Path | None = None
) -> list[dict]:
    """The records of a run. A run that an earlier step has finished is only read."""
    run, store = setting.folder / name, store or small_store(setting.folder)
    command(
        "train",
        store,
        "--out",
        run,
        "--config",
        preset,
        "train.validations=1",
        f"data.accept={car.MADE_UP}",
        *overrides,
    )
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def _scores(setting: Setting, name: str, device: str) -> list[float]:
    run, out = setting.folder / name, setting.folder / f"{name} scored on {device}"
    command("evaluate", run, small_store(setting.folder), "--out", out, "--no-report", f"data.device={device}")
    metrics = json.loads((out / "metrics.json").read_text())
    return [metrics[score] for score in SCORES]


def device_of(setting: Setting) -> str:
    return "cpu" if setting.rehearsal else "cuda"


def require_close(found: list[float], expected: list[float], tolerance: float, what: str) -> float:
    """The largest relative difference, if it is within the tolerance."""
    np.testing.assert_allclose(found, expected, tolerance, equal_nan=False, err_msg=f"{what} are not the CPU's")
    return float(np.abs(np.divide(found, expected) - 1).max())


def _follows_the_cpu(name: str, override: str, setting: Setting) -> Iterator[str]:
    device = device_of(setting)
    expected = _trained(setting, "reference", *TINY, "train.steps=5", "data.device=cpu")
    found = _trained(setting, name, *TINY, "train.steps=5", f"data.device={device}", override)
    losses = [[record["loss"] for record in records] for records in (found, expected)]
    gap = require_close(*losses, LOSS_TOLERANCE, "the losses")
    yield f"  Losses of 5 steps on {device} with {override}: within {gap:.1e} of plain fp32 on the CPU"
    gap = require_close(_scores(setting, name, device), _scores(setting, name, "cpu"), SCORE_TOLERANCE, "the scores")
    yield f"  That run's scores on {device}: within {gap:.1e} of its scores on the CPU"


fp32 = functools.partial(_follows_the_cpu, "fp32", "train.precision=fp32")
bf16 = functools.partial(_follows_the_cpu, "bf16", "train.precision=bf16")
fp16 = functools.partial(_follows_the_cpu, "fp16", "train.precision=fp16")


def compiled(setting: Setting) -> Iterator[str]:
    if setting.rehearsal:
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        yield "  The compiler itself is off in a rehearsal: it would take longer than all the other steps."
    yield from _follows_the_cpu("compiled", "train.compile=true", setting)


def deterministic(setting: Setting) -> Iterator[str]:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # some versions of torch ask for it
    torch.use_deterministic_algorithms(True)
    overrides = *TINY, "train.steps=5", "split.train=run_{1..2}", f"data.device={device_of(setting)}"
    first, second = ([own["loss"] for own in _trained(setting, name, *overrides)] for name in ("once", "again"))
    np.testing.assert_array_equal(first, second, "two runs differ")
    yield f"  Losses of two runs of 5 steps on {device_of(setting)}: equal to the last bit"


def preset_sizes(setting: Setting) -> Iterator[str]:
    """The network, grid, points and precision of preset drivaerml, on cars with fewer cells than that dataset's."""
    store, device = car.write_cars(setting.folder / "cars", 3, 0.02 * setting.scale), device_of(setting)
    overrides = ["split.train=car_{0..1}", "split.val=car_2", f"data.device={device}"]
    if setting.rehearsal:
        overrides += [*TINY, "data.surface_points=99", "data.volume_points=99", "model.options.probes=16"]
    steps = 2 if setting.rehearsal else 10
    records = _trained(setting, "preset", *overrides, f"train.steps={steps}", preset="drivaerml", store=store)
    scores = dp.evaluate(setting.folder / "preset", store, overrides=[f"data.device={device}"])
    if not np.isfinite([*(record["loss"] for record in records), *(scores[name] for name in SCORES)]).all():
        raise SystemExit("A loss or a score is not finite.")
    yield f"  {steps} steps of preset drivaerml on {device}, and its scores: all finite"
    if not setting.rehearsal:
        yield f"  The most memory that torch held: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"


def learning(setting: Setting) -> Iterator[str]:
    """The preset's own network, with nothing filled ahead. The wait leaves out the first fifth of the steps."""
    steps, sizes = (60, TINY) if setting.rehearsal else (400, [])
    records = _trained(setting, "learning", *sizes, f"train.steps={steps}", f"data.device={device_of(setting)}")
    first, last = records[0]["loss"], records[-1]["loss"]
    if not last < first / 2:
        raise SystemExit(f"The network did not learn: its loss went from {first} to {last}.")
    yield f"  Loss over {steps} steps on {device_of(setting)}: from {first:.3f} to {last:.3f}"
    wait = np.mean([record["data_wait"] for record in records if record["step"] > steps // 5])
    figure = f"{wait:.1%}; target {MOST_WAIT:.0%}, {'met' if wait < MOST_WAIT else 'MISSED'}"
    yield f"  Share of a step spent waiting for data: {'not timed' if setting.rehearsal else figure}"
