"""The inflow of a run that was trained on oblique streams: a speed and two angles, or a vector."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from domino_pipe.cases.angles import ANGLES, LARGEST_ANGLE, body_axes, speed_and_angles, velocity_at
from domino_pipe.cases.case import Case
from domino_pipe.cases.records import ForceReference
from domino_pipe.errors import ConfigError, listing
from domino_pipe.runs.description import InflowRanges

SPEED = "inlet_velocity"
_SAME_ANGLE = 0.01  # degrees; a table's rounding turns a stream by less


def inflow_ranges(cases: Sequence[Case], reference: ForceReference) -> InflowRanges | None:
    """None if the inflows are bare speeds, or if one comes from the side or from behind."""
    velocities = [case.info.conditions.get(SPEED, []) for case in cases]
    if any(len(velocity) != 3 for velocity in velocities):
        return None
    directions = np.array(velocities) / np.linalg.norm(velocities, axis=1, keepdims=True)
    downstream = reference.get("downstream") or reference["drag_direction"] or directions.mean(0)
    axes = body_axes(downstream, reference["lift_direction"])
    if (directions @ axes[0]).min() <= 0:
        return None
    found = [speed_and_angles(velocity, axes) for velocity in velocities]
    ranges = {name: [min(own[name] for own in found), max(own[name] for own in found)] for name in found[0]}
    return InflowRanges(axes=axes.tolist(), ranges=ranges)


class Inflow:
    """`conditions` are the names of the run's own, which take precedence over the angles.

    Attributes:
        varied: The angles that varied in training.
        offered: The angles that a user may name.
    """

    def __init__(self, trained: InflowRanges, conditions: Collection[str]) -> None:
        self._axes, self.ranges = np.array(trained["axes"]), trained["ranges"]
        self.varied = [name for name in ANGLES if np.ptp(self.ranges[name]) > _SAME_ANGLE]
        self.offered = [name for name in ANGLES if name not in conditions]

    def velocity(self, given: Mapping[str, list[float]]) -> list[float]:
        """Of the given `inlet_velocity` and offered angles. A speed that is left out is the middle of its range."""
        inlet = given.get(SPEED, [float(np.mean(self.ranges["speed"]))])
        angles = {name: given[name] for name in self.offered if name in given}
        if len(inlet) == 3 and not angles:
            for name, angle in self.measures(inlet).items():
                if name in ANGLES:
                    self._check_was_learnt(SPEED, name, angle)
            return inlet
        if len(inlet) != 1 or not inlet[0] > 0:
            raise ConfigError(
                f"{SPEED}: {inlet} does not fit. Give a speed above zero and {listing(self.offered)} in degrees, or "
                "three components and no angle."
            )
        alpha, yaw = (self._angle(name, angles.get(name)) for name in ANGLES)
        return velocity_at(inlet[0], alpha, yaw, self._axes)

    def measures(self, velocity: Sequence[float]) -> dict[str, float]:
        return speed_and_angles(velocity, self._axes)

    def angles(self, velocity: Sequence[float]) -> dict[str, float]:
        """Those that tell one result from another."""
        return {name: self.measures(velocity)[name] for name in self.offered if name in self.varied}

    def _angle(self, name: str, given: list[float] | None) -> float:
        low, high = self.ranges[name]
        if given is None and name not in self.varied:
            return (low + high) / 2
        if given is None:
            remedy = f"Give it, as in {name}={(low + high) / 2:.2g}"
            if name not in self.offered:
                remedy = f"The run has another condition of that name, so give {SPEED} as three components"
            raise ConfigError(
                f"{name}: it varied in training ({low:.4g} to {high:.4g} degrees), so the result depends on it. "
                f"{remedy}."
            )
        if len(given) != 1 or not abs(given[0]) < LARGEST_ANGLE:
            raise ConfigError(f"{name}: {listing(given)} does not fit. Give one angle, between -90 and 90 degrees.")
        self._check_was_learnt(name, name, given[0])
        return given[0]

    def _check_was_learnt(self, key: str, name: str, angle: float) -> None:
        usual = np.mean(self.ranges[name])
        if name not in self.varied and abs(angle - usual) > _SAME_ANGLE:
            raise ConfigError(
                f"{key}: every training case had {name}={usual:.4g}, so the model cannot tell what {angle:.4g} degrees "
                "would change. Keep to that, or train on cases where it varies."
            )
