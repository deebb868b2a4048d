"""Checks that a case's skin is the whole body, once. The skin is its surface, or its geometry if it has none.

L           the longest side of the body's bounding box
S           the skin's area
cover       S over the geometry's area
lacking_i   the area of the skin's openings along axis i, not counting an open underside
outline_i   the body's projected area along axis i
"""

from collections.abc import Iterator

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.config.findings import Finding, refusal
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.checks.diagnostics import SUMMED_ROWS


def rounding_findings(case: Case) -> Iterator[Finding]:
    """Checks that float32 can resolve the body where it lies.

    The step between neighbouring float32 values at its farthest coordinate is refused above 1e-3 L. It draws a warning
    above 5% of a triangle's side, which is taken as sqrt(area / triangles).
    """
    geometry = case.info.geometry
    reach = np.abs(geometry["bounds"]).max()
    step = float(np.spacing(np.float32(reach)))
    edge = np.sqrt(geometry["area"] / (len(case.arrays["stl_faces"]) / 3))
    length = longest_side(geometry)
    if step > min(1e-3 * length, 0.05 * edge):
        yield Finding(
            f"it lies {reach:.3g} from the origin, where float32 rounds coordinates to steps of {step:.2g}, on a "
            f"body {length:.3g} long. Move the geometry and its meshes to the origin.",
            is_refused=bool(step > 1e-3 * length),
            size=step / length,
        )


_LEAST_COVER = 0.85  # of the geometry's area, which even a coarse surface covers if it is whole
_FULL_COVER = 0.97  # and what a fine one covers
_SMALL_HOLES, _LARGE_HOLES = 0.005, 0.02  # of the body's outline


class SkinChecks:
    """The checks of one case. `drag` and `up` are unit vectors (3,)."""

    def __init__(self, case: Case, diagnostics: Diagnostics, drag: np.ndarray, up: np.ndarray) -> None:
        self._case, self._diagnostics, self._geometry, self._drag = case, diagnostics, case.info.geometry, drag
        self._area, self._cover = diagnostics["area"], diagnostics["area"] / self._geometry["area"]
        defects = self._geometry["defects"]
        # Any other geometry may have faces that the flow never touches, so that its area says little.
        self._is_one_shell = self._geometry["connected_parts"] == 1 and not (
            defects["open_edges"] or defects.get("non_manifold_edges")
        )
        openings, axis = np.array(diagnostics["openings"]), int(np.abs(up).argmax())
        self._underside = int(up[axis] < 0), axis
        self._open_underside = openings[self._underside]  # a body that stands on the ground has none
        openings[self._underside] = 0
        self._unclosed = openings.sum(axis=0)
        self._cover_with_underside = self._cover + self._open_underside / self._geometry["area"]
        # The fewer cells a random choice leaves out, the less it lacks by chance.
        deviations = min(6 * np.sqrt(max(1 - self._cover_with_underside, 0)), 4)
        self._lacking = np.maximum(self._unclosed - deviations * np.array(diagnostics.get("scatter", 0.0)), 0)

    def fit(self) -> Iterator[Finding]:
        """Checks that the geometry is the shape that was solved, by the distance d from the surface to the geometry.

        It is refused if d > 0.01 L on 20% of the area, or d > 0.025 L on 5%. It draws a warning if d > 0.005 L on 5%.
        """
        wide_gap, local_gap = self._diagnostics.get("gaps", (0, 0))
        if local_gap > 0.005:
            text = (
                f"the geometry is not the shape of the surface mesh: 5% of the surface lies over "
                f"{local_gap * longest_side(self._geometry):.2g} from it. Use the STL that was meshed, or none "
                "(raw.geometry=null); or check raw.patches, raw.geometry_scale and raw.mesh_scale."
            )
            yield refusal("other_geometry", text, local_gap, is_sure=wide_gap > 0.01 or local_gap > 0.025)

    def wholeness(self) -> Iterator[Finding]:
        """Every cause that spoils sums over the skin.

        A finding may be accepted, so it hides only the later findings that it explains.
        """
        flatness, ground = self._flatness(), self._ground()
        yield from filter(None, [self._doubling(), flatness or ground])
        if flatness:
            return
        lacking = self._lacking.copy()
        if ground:
            lacking[self._underside[1]] = 0
        if half := self._half(lacking):
            lacking[lacking.argmax()] = 0
        thinning = None if half and self._cover > _LEAST_COVER / 2 else self._thinning()
        yield from filter(None, [half, thinning or self._holes(lacking)])

    def gives_drag(self) -> bool:
        """Whether the sum over the skin has the drag's sign, as that over a half or a doubled skin still has."""
        is_sample = self._thinning() and not self._half(self._lacking)
        is_open = self._opening_share(self._lacking * np.abs(self._drag)) > _LARGE_HOLES
        return not (is_sample or is_open or self._flatness())

    def is_thinned(self) -> bool:
        """Whether cells are missing from a curated surface, so that its rows are right but their sum is no force.

        That is so if its cover is under 97% and it does not close, or under 85% of a single closed geometry (40% of any
        other). At a higher cover, it is so if chance explains openings of over 2% of an outline.
        """
        cover, share = self._cover_with_underside, self._opening_share(self._unclosed)
        if cover >= _FULL_COVER:  # holes that chance does not explain are a finding of their own
            return share > _LARGE_HOLES >= self._opening_share(self._lacking)
        if self._case.rows("surface") > SUMMED_ROWS:  # only a sample was summed, which cannot show that it closes
            return self._is_one_shell or cover < _LEAST_COVER
        closes = share <= _SMALL_HOLES and self._unclosed.max() <= 0.05 * np.max(
            self._diagnostics.get("scatter", np.inf)
        )
        return not closes or cover < (_LEAST_COVER if self._is_one_shell else 0.4)

    def _doubling(self) -> Finding | None:
        """Refuses a solver's surface of which 2% or more lies in cells that it holds twice.

        A cover above 1.6 on a closed geometry gives the share 2 - 2 / cover. Faces of the geometry itself that are
        buried or doubled are not wetted, and do no harm.
        """
        if not self._case.rows("surface"):
            return None
        share = self._diagnostics.get("repeated_share", 0)
        if self._cover > 1.6 and not self._geometry["defects"]["open_edges"]:  # a sheet is rightly wetted twice
            share = max(share, min(2 - 2 / self._cover, 1))
        if self._cover > 0.99 and self._diagnostics.get("doubled_share", 0) > 0.1:
            share = max(share, self._diagnostics["doubled_share"])
        if share < 0.02:
            return None
        text = (
            f"about {share:.0%} of the surface has a second skin in the same place, as if it was exported twice, and "
            "its forces count twice. Give every cell of the wall once, and check raw.surface and raw.patches."
        )
        return refusal("doubled_surface", text, share)

    def _flatness(self) -> Finding | None:
        """Refuses a one-sided skin whose shortest side is under 1e-6 L. A solved plate along the flow only warns."""
        sides = np.ptp(self._geometry["bounds"], axis=0)
        if sides.min() >= 1e-6 * sides.max() or self._diagnostics.get("is_sheet") or "span_axis" in self._geometry:
            return None
        is_plate = self._case.is_solved and abs(self._drag[sides.argmin()]) < 1e-6  # a wall that feels only friction
        text = "it is flat and one-sided. Give a 3D body, or for a 2D flow, the body's outline as lines."
        return refusal("open_surface", text, is_sure=not is_plate)

    def _ground(self) -> Finding | None:
        """Refuses a skin of which 20% or more lies in the floor of its box and leaves it open, as the ground does.

        A flat underside closes the body, and a missing underside leaves no cells there, so neither counts.
        """
        flat = np.array(self._diagnostics.get("flat_ends", np.zeros((2, 3))))[self._underside]
        axis, sides = self._underside[1], np.ptp(self._geometry["bounds"], axis=0)
        filled = np.delete(self._geometry["projected_areas"] * sides, axis).min() / max(sides.prod(), 1e-300)
        # A sheet may be wound to face down. Unlike a body without a lid, it leaves most of the box's sides empty.
        share = min(flat, (self._open_underside + self._lacking[axis] * (filled < 0.5)) / self._area)
        if share < 0.2:
            return None
        text = (
            f"about {share:.0%} of the surface is a flat sheet under the body, like a tunnel's floor, and its forces "
            "count as the body's. Choose the body's patches with raw.patches, or export the body alone."
        )
        return refusal("tunnel_patches", text, share)

    def _half(self, lacking: np.ndarray) -> Finding | None:
        """Refuses a skin that is open to one side: lacking_i > min(0.08 S, 0.2 outline_i), and over 1e-3 S.

        An axis within about 45 degrees of the drag is no plane of symmetry, and is left to `_holes`.
        """
        axis = int(lacking.argmax())
        # A wing's root is small beside its skin, but even with sweep it is much of the wing's outline along the span.
        least = min(0.08 * self._area, 0.2 * self._geometry["projected_areas"][axis])
        if lacking[axis] <= max(least, 1e-3 * self._area) or abs(self._drag[axis]) >= 0.7:
            return None
        text = (
            "the surface is open to one side, like half a body cut at a symmetry plane, so forces come out halved. "
            f"Declare raw.half_model={'xyz'[axis]}, or forces.lift_direction if that side stands on the ground; "
            "or check raw.patches."
        )
        return refusal("undeclared_half", text)

    def _thinning(self) -> Finding | None:
        """Finds a surface whose cover is under 85% of a single closed geometry, or under 40% of any other and open.

        It is refused if it is open or its cover is under 60%. A curated surface that was thinned evenly only warns.
        """
        cover, is_curated = self._cover_with_underside, "scatter" in self._diagnostics
        is_open = self._opening_share(self._lacking) > _SMALL_HOLES
        if is_curated:
            is_partial = self.is_thinned()
        else:
            is_partial = cover < _LEAST_COVER if self._is_one_shell else cover < 0.4 and is_open
        if not is_partial or any(finding.is_refused for finding in self.fit()):  # another shape has another area
            return None
        text = (
            f"the surface cells cover {self._cover:.0%} of the geometry's area, so they give no true forces. "
            "Give every cell of the wall once, and check raw.patches."
        )
        is_sample = is_curated and not is_open  # curated files are often thinned on purpose, and their rows are right
        return refusal("partial_surface", text, 1 - cover, is_sure=not is_sample and (is_open or cover < 0.6))

    def _holes(self, lacking: np.ndarray) -> Finding | None:
        """Refuses holes of over 2% of an outline, in a skin that forces are summed over. It warns above 0.5%."""
        share, size = self._opening_share(lacking), float(np.linalg.norm(lacking))
        if share <= _SMALL_HOLES:
            return None
        text = (
            f"the surface does not close: holes of about {size:.2g} ({size / self._area:.2%} of its area) "
            "take their pressure out of the forces. Close them, or check raw.patches, raw.normals and raw.half_model."
        )
        carries_forces = bool(self._case.rows("surface")) or not self._case.is_solved
        return refusal("open_surface", text, share, is_sure=share > _LARGE_HOLES and carries_forces)

    def _opening_share(self, lacking: np.ndarray) -> float:
        """The largest open share of an outline: max(lacking_i / (outline_i + 0.002 S))."""
        return float((lacking / (np.array(self._geometry["projected_areas"]) + 2e-3 * self._area)).max())
