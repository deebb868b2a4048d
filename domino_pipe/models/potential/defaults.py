"""The settings of the network `potential` that a config leaves open, chosen from the cases and the device."""

import math
from collections.abc import Sequence

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.directions import axes_of
from domino_pipe.config.coercion import plain
from domino_pipe.config.syntax import overlaid
from domino_pipe.data.normalization import boxes_around
from domino_pipe.geometry.repair import longest_side
from domino_pipe.models.potential.wings import is_wing, some_shapes
from domino_pipe.models.spec import Sections
from domino_pipe.potential_flow.anchor import ENDS, place_of

_ON_A_CPU: Sections = {
    "data": {"surface_points": 192, "volume_points": 192, "surface_sampling": "area", "flow_resolution": 48},
    "model": {
        "members": 5,
        "options": {"width": 64, "depth": 3, "tokens": 16, "token_width": 32, "heads": 2, "probes": 128},
    },
    "train": {"learning_rate": 0.01, "validations": 5},
}
_ON_A_GPU: Sections = {
    "data": {"surface_points": 4096, "volume_points": 4096, "surface_sampling": "area", "flow_resolution": 96},
    "model": {
        "members": 5,
        "options": {"width": 128, "depth": 6, "tokens": 64, "token_width": 64, "heads": 4, "probes": 1024},
    },
    "train": {"learning_rate": 0.004, "validations": 20},
}
_IN_A_PLANE: Sections = {  # a nose's short lines hold the most detail
    "data": {"surface_sampling": "uniform"},
    "model": {"options": {"probes": 32, "packed_flow": False}},
}
_LOWEST_RESOLUTION = 16
_AREAS_LOOKED_AT = 4096  # rows are shuffled, so the first are a fair sample
_SHARED_END = 0.1  # of the bodies' length, which is the room that the usual box leaves
_GROUND_GAP = 0.25  # of the bodies' size: a flow that ends this near them ends at a wall


def chosen_settings(cases: Sequence[Case], is_gpu: bool) -> Sections:
    """The device sets the most points and cells, and the cases may call for fewer."""
    chosen = plain(_ON_A_GPU if is_gpu else _ON_A_CPU)
    chosen["model"]["options"]["packed_flow"] = is_gpu  # on a CPU, unpacking costs more than reading floats
    data = chosen["data"]
    are_wings, places = [], []
    for case, points in some_shapes(cases):
        are_wings.append(is_wing(case, points))
        places.append([float(place_of(end, points, axes_of(case)[0])) for end in ENDS])
    data["circulation"] = any(are_wings)
    for part in PARTS:
        if rows := max(case.rows(part) for case in cases):
            data[f"{part}_points"] = min(data[f"{part}_points"], rows)
    if cases[0].span_axis is not None:
        return overlaid(chosen, _IN_A_PLANE)
    data["surface_box"], data["volume_box"] = _boxes(cases)
    data["flow_anchor"] = _anchor(np.array(places), longest_side(cases[0].info.geometry))
    sides = [math.sqrt(case.info.geometry["area"] / case.rows("surface")) for case in cases if case.rows("surface")]
    if sides:
        unit = np.ptp(data["surface_box"], axis=0).prod() ** (1 / 3)
        wanted = round(unit / np.median(sides))  # a grid with the solver's own cells can learn what they do
        data["flow_resolution"] = min(max(wanted, _LOWEST_RESOLUTION), data["flow_resolution"])
        # A draw by area neglects the small cells at edges; a uniform one neglects the forces if sizes differ much.
        areas = next(case for case in cases if case.rows("surface")).arrays["surface_areas"][:_AREAS_LOOKED_AT]
        if areas.std() < areas.mean():
            data["surface_sampling"] = "uniform"
    return chosen


def _anchor(places: np.ndarray, length: float) -> list[str | float] | None:
    """The end that the shapes share, of their noses' and tails' places (N, 2). None if both vary widely."""
    # In a tie the tail wins, since it is the blunter end.
    spreads = np.ptp(places, axis=0) + np.array([1e-3 * length, 0])
    if spreads.min() > _SHARED_END * length:
        return None
    digits = 4 - math.floor(math.log10(length))
    return [ENDS[spreads.argmin()], round(float(np.median(places[:, spreads.argmin()])), digits) + 0]


def _boxes(cases: Sequence[Case]) -> tuple[list[list[float]], list[list[float]]]:
    """The usual boxes. Where the solver's cells end close to the bodies, as at the ground, both end there."""
    bounds = np.array([case.info.geometry["bounds"] for case in cases])
    bodies = np.array([bounds[:, 0].min(0), bounds[:, 1].max(0)])
    surface, volume = map(np.array, boxes_around(*bodies))
    extents = [case.info.moments["volume_mesh_centers"] for case in cases if case.rows("volume")]
    if extents:
        flow = np.array([np.min([own["min"] for own in extents], 0), np.max([own["max"] for own in extents], 0)])
        sizes = bodies[1] - bodies[0]
        digits = 2 - math.floor(math.log10(sizes.max()))
        walls = np.array([np.floor(flow[0] * 10.0**digits), np.ceil(flow[1] * 10.0**digits)]) / 10.0**digits
        is_wall = np.abs(flow - bodies) < _GROUND_GAP * sizes
        if is_wall.sum() <= 2:  # a ground, and a plane of symmetry. More are the edges of a cropped volume.
            # So are two opposite sides that leave room around the bodies, as beyond a wing's tips.
            is_wall &= ~(is_wall.all(0) & (np.abs(flow - bodies).min(0) > _GROUND_GAP * sizes.min()))
            both = np.array([walls, np.round(bodies, digits)])  # wheels may sink into the ground
            surface = np.where(is_wall, [both[:, 0].min(0), both[:, 1].max(0)], surface)
            volume = np.where(is_wall, walls, volume)
    return surface.tolist(), volume.tolist()
