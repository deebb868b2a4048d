"""Scores the panel method alone on a 2-D run's validation cases, as `evaluate` scores the network.

Usage: python -m benchmarks.panel_method RUN CASES
"""

import sys
from pathlib import Path

import numpy as np
import torch

import domino_pipe as dp
from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import axes_of, flow_direction
from domino_pipe.geometry.outlines import plane_axes
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.panels import panels_and_edges, solved
from domino_pipe.store.groups import open_stored_case


def errors_on(case: Case) -> tuple[float, float]:
    """The pressure's relative L2 error over the wall's lines, and the absolute error of the lift that it gives."""
    assert case.span_axis is not None
    plane, stream, aft = plane_axes(case.span_axis), flow_direction(case), axes_of(case)[0]
    panels, edges = panels_and_edges(QuadraturePoints.of(*case.mesh(), case.info.geometry["area"]), case.span_axis, aft)
    speeds = solved(panels, torch.tensor(stream[plane]), edges).vorticity.numpy()
    centers, normals, lengths, fields = (
        case.arrays[f"surface_{name}"][:] for name in ("mesh_centers", "normals", "areas", "fields")
    )
    nearest = np.linalg.norm(centers[:, None, plane] - panels.middles.numpy(), axis=2).argmin(1)
    true = 2 * fields[:, 0]
    errors = 1 - speeds[nearest] ** 2 - true
    across = np.cross(np.eye(3)[case.span_axis], stream)
    chord = np.ptp(case.info.geometry["bounds"], axis=0) @ np.abs(aft)
    return float(np.linalg.norm(errors) / np.linalg.norm(true)), abs(errors * lengths @ normals @ across) / chord


def main() -> None:
    run, cases = sys.argv[1:]
    names = dp.load_checkpoint(run)["split"]["val"]
    pressure, lift = np.mean([errors_on(open_stored_case(Path(cases, f"{name}.zarr"))) for name in names], axis=0)
    print(f"The panel method alone, on {len(names)} cases: surface pressure {pressure:.1%}, Cl {lift:.4f}")


if __name__ == "__main__":
    main()
