"""Cuts the demo's data from runs in the `ahmed_rans` layout: whole surfaces, and a seeded part of each volume.

python -m benchmarks.cut_demo_data RUNS domino_pipe/demo_data
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pyvista as pv

from domino_pipe.config.loading import load_config

RUNS, SURFACE_ONLY, VOLUME_ONLY = (*range(1, 11), *range(41, 45)), 9, 10
SCATTERED_CELLS = 3000


def cut(source: Path, target: Path, number: int) -> None:
    target.mkdir(parents=True)
    for path in (*source.glob("*.csv"), *source.glob("*.stl")):
        shutil.copyfile(path, target / path.name)
    if number != VOLUME_ONLY:
        pv.read(source / f"boundary_{number}.vtp").save(target / f"boundary_{number}.vtp", compression="lzma")
    if number != SURFACE_ONLY:
        # Cell centres as a cloud of points: the cells' connectivity would take most of the space.
        centers = pv.read(source / f"volume_{number}.vtu").cell_centers()
        low, high = load_config("ahmed_rans").data.volume_box
        inside = np.flatnonzero(((centers.points > low) & (centers.points < high)).all(axis=1))
        kept = np.random.default_rng(number).choice(inside, SCATTERED_CELLS, replace=False)
        if number > 40:  # for the report's picture of the wake
            gaps = np.abs(centers.points[inside, 1] - 0.001)
            kept = np.union1d(
                kept,
                inside[
                    (gaps < 0.02)
                    | ((gaps < 0.07) & (centers.points[inside, 2] > 0.45))
                    | ((gaps < 0.04) & (np.abs(centers.points[inside, 0] + 0.3) > 1))
                ],
            )
        cloud = pv.PolyData(centers.points[np.sort(kept)].astype(np.float32)).cast_to_unstructured_grid()
        for name in ("UMean", "pMean", "nutMean"):
            cloud.point_data[name] = centers.point_data[name][np.sort(kept)]
        cloud.save(target / f"volume_{number}.vtu", compression="lzma")


if __name__ == "__main__":
    for run in RUNS:
        cut(Path(sys.argv[1], f"run_{run}"), Path(sys.argv[2], f"run_{run}"), run)
