"""What `inspect` looks for in a case that can be read: defects, and signs of a wrong config."""

import dataclasses
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.forces import Reference
from domino_pipe.config.schema import Box, Config
from domino_pipe.data.normalization import measures

_PROBE_ROWS = 1 << 14


class Findings(NamedTuple):
    case: Case  # without its arrays
    sizes: tuple[int, int, int]  # triangles, surface cells, volume cells
    coefficients: dict[str, float]
    probes: dict[str, np.ndarray]  # by part: a fair sample (N, 3) of its points
    remarks: list[str]

    def share_outside(self, part: str, box: Box) -> float:
        points = self.probes[part]
        return float(1 - ((points > box[0]) & (points < box[1])).all(axis=1).mean())


def examine(case: Case, config: Config) -> Findings:
    info, coefficients = case.info, {}
    remarks = [*info.warnings, *filter(None, [info.provenance.get("force_table_fault")])]
    if defects := [f"{count:,} {name.replace('_', ' ')}" for name, count in info.geometry["defects"].items() if count]:
        holes = " (holes)" * bool(info.geometry["defects"]["open_edges"])
        remarks.append(f"mesh defects in the geometry{holes}: {', '.join(defects)}.")
    if info.geometry["connected_parts"] > 1:
        remarks.append(f"the geometry has {info.geometry['connected_parts']} separate parts, which may overlap.")
    if info.provenance.get("scaling") == "undeclared":
        remarks.append(
            "its scaling is not declared in data.curated, so Cd assumes pressure and shear over the true rho U^2."
        )
    if info.loads:
        reference = Reference.of(case, config.forces)
        coefficients = reference.coefficients(info.loads)
        remarks += _force_remarks(case, reference, coefficients["cd"]) + _half_remarks(case, reference)
    probes = {}
    for part in (part for part in PARTS if case.rows(part)):
        centers = case.arrays[f"{part}_mesh_centers"]
        in_source_order = isinstance(centers, np.ndarray)
        rows = (
            np.random.default_rng(0).choice(len(centers), _PROBE_ROWS)
            if in_source_order and len(centers) > _PROBE_ROWS
            else slice(_PROBE_ROWS)
        )
        probes[part] = centers[rows].copy()
    sizes = len(case.arrays["stl_faces"]) // 3, case.rows("surface"), case.rows("volume")
    return Findings(dataclasses.replace(case, arrays={}), sizes, coefficients, probes, remarks)


def _force_remarks(case: Case, reference: Reference, cd: float) -> list[str]:
    remarks, table = [], case.info.solver_coefficients.get("cd")
    if (friction := reference.friction_drag(case.info.loads)) < 0:
        remarks.append(
            f"friction drag is negative ({friction:.4f}), so the shear probably has the other sign. Check shear_on."
        )
    if table and abs(cd / table - 1) > 0.01:
        remarks.append(
            f"our Cd is {cd / table - 1:+.1%} off the table's. They would agree on a reference area of "
            f"{reference.area * cd / table:.5g}, not {reference.area:.5g}; otherwise check the units, "
            "the speed and the patches."
        )
    if not 0.1 < (peak := 2 * case.info.moments["surface_fields"]["max"][0]) < 2.5:
        remarks.append(
            f"the highest Cp is {peak:.3g}, where stagnation gives about 1. Check pressure_units, "
            "reference_pressure and the speed."
        )
    return remarks


def _half_remarks(case: Case, reference: Reference) -> list[str]:
    """The area vectors of a whole body add up to nothing; a half's add up to its cut."""
    areas = case.arrays["surface_areas"][:].astype(np.float64)
    if abs(areas @ (case.outward_normals() @ reference.axes[1])) < 0.08 * areas.sum() or len(areas) < 200:
        return []
    axis = "xyz"[int(np.abs(reference.axes[1]).argmax())]
    return [
        "the surface is open to one side, like half a body cut at a symmetry plane. If so, "
        f"declare raw.half_model={axis}, or forces come out halved."
    ]


def outlying(found: list[Findings]) -> list[str]:
    """Cases that lie far from the others, in units of the spread between quartiles."""
    described = []
    for item in found:
        own = {name: value for name, value in measures(item.case).items() if name.startswith(("size", "wetted"))}
        own |= {name.title(): item.coefficients[name] for name in ("cd", "cl") if item.coefficients}
        for part in PARTS:
            if moments := item.case.info.moments.get(f"{part}_fields"):
                for column, low, high in zip(
                    item.case.info.columns[f"{part}_fields"], moments["min"], moments["max"], strict=True
                ):
                    own[f"largest {part} |{column}|"] = max(-low, high)
        described.append(own)
    remarks = []
    for name in dict.fromkeys(name for own in described for name in own):
        values = {item.case.name: own[name] for item, own in zip(found, described, strict=True) if name in own}
        if len(values) >= 4:
            median = np.median(list(values.values()))
            spread = max(
                2 * np.median(np.abs(np.array(list(values.values())) - median)),
                0.1 * abs(median),
                0.05 * (name == "Cl"),
                1e-12,
            )
            remarks += [
                f"{case}: an outlier, with {name} {value:.4g} against a median of {median:.4g}."
                for case, value in values.items()
                if abs(value - median) > 6 * spread
            ]
    return remarks
