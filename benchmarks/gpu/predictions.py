"""What a user does after training, on the network that a config with no model gets on this device."""

import time
from collections.abc import Iterator

import numpy as np

import domino_pipe as dp
from benchmarks import car
from benchmarks.gpu import training
from benchmarks.gpu.runner import Setting

TOLERANCE = 1e-3
_TRIANGLES, _POINTS = 20_000, 100_000


def _results(predictor: dp.Predictor, mesh: tuple[np.ndarray, np.ndarray], points: np.ndarray) -> dict[str, np.ndarray]:
    result = predictor(*mesh, points=points)
    forces = predictor.forces(*mesh)
    fields = result["surface"] | result["volume"]
    coefficients = [result["cd"], result["cl"], forces["cd"], forces["cl"], *result["cd_interval"]]
    return fields | {"coefficients": np.array(coefficients), "gradient": predictor.gradient(*mesh)}


def _relative_gap(found: np.ndarray, expected: np.ndarray, name: str) -> float:
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected), f"{name}: NaN in other places than on the CPU")
    gap = np.linalg.norm(np.nan_to_num(found - expected)) / np.linalg.norm(np.nan_to_num(expected))
    if not gap < TOLERANCE:
        raise SystemExit(f"{name}: {gap:.1e} away from the CPU's.")
    return float(gap)


def defaults(setting: Setting) -> Iterator[str]:
    device, run = training.device_of(setting), setting.folder / "defaults"
    overrides = [f"data.device={device}", f"data.accept={car.MADE_UP}", "split.train=run_{1..20}", "split.val=run_41"]
    overrides += ["train.steps=20", "train.validations=1"]
    if setting.rehearsal:
        overrides += [*training.TINY, "model.members=3"]
    dp.train(training.small_store(setting.folder), run, overrides=overrides)
    directions, corners = car.quads(max(int(_TRIANGLES * setting.scale), 1000) // 2)
    mesh = training.ellipsoid(np.array(training.RADII), directions), car.triangulated(corners)
    points = np.random.default_rng(0).uniform((-1.2, -0.3, 0.1), (0.2, 0.3, 0.4), (int(_POINTS * setting.scale), 3))
    predictors = {place: dp.Predictor(run, place) for place in (device, "cpu")}
    found, expected = (_results(predictors[place], mesh, points) for place in (device, "cpu"))
    gap = max(_relative_gap(found[name], expected[name], name) for name in expected)
    yield f"  Fields, forces, intervals and the gradient on {device}: within {gap:.1e} of the CPU's"
    if not setting.rehearsal:
        for place, predictor in predictors.items():
            start = time.perf_counter()
            predictor(mesh[0] * np.float32([1, 0.98, 1]), mesh[1], points=points)
            yield f"  A further shape's fields and forces on {place}: {time.perf_counter() - start:.2f} s"
