"""What `inspect` keeps of a case that can be read, and what it finds beyond the checks that every command makes."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.forces import Reference
from domino_pipe.config.findings import Finding
from domino_pipe.config.schema import Box, Config
from domino_pipe.data.normalization import measures
from domino_pipe.ingest.checks.declared import has_known_units
from domino_pipe.ingest.checks.diagnostics import diagnostics_of, sample_rows
from domino_pipe.ingest.checks.physics import findings_of, has_thinned_surface, reading_notes

_PROBE_ROWS = 1 << 14
_UNDECLARED = (
    "its scaling is not declared, so its Cd and Cl are unknown. Declare data.curated; or if its "
    "fields are already over the true rho U^2 and U, set data.accept=[undeclared_scaling]."
)


class Examined(NamedTuple):
    case: Case  # without its arrays
    sizes: tuple[int, int, int]  # triangles, surface cells, volume cells
    coefficients: dict[str, float]
    probes: dict[str, np.ndarray]  # by part: a fair sample (N, 3) of its points
    findings: list[Finding]
    fails_a_check: bool  # a physics check whose finding the user has not accepted

    def share_outside(self, part: str, box: Box) -> float:
        points = self.probes[part]
        return float(1 - ((points > box[0]) & (points < box[1])).all(axis=1).mean())


def examine(case: Case, config: Config) -> Examined:
    diagnostics = diagnostics_of(case)
    checks = findings_of(case, config.forces, diagnostics)
    if not has_known_units(case):
        checks.append(Finding(_UNDECLARED))
    findings = reading_notes(case) + checks + list(map(Finding, _remarks(case)))
    has_forces = case.info.loads and has_known_units(case) and not has_thinned_surface(case, config.forces, diagnostics)
    coefficients = Reference.of(case, config.forces).coefficients(case.info.loads) if has_forces else {}
    probes = {}
    for part in filter(case.rows, PARTS):
        probes[part] = case.arrays[f"{part}_mesh_centers"][sample_rows(case, part, _PROBE_ROWS)].copy()
    fails_a_check = any(finding.is_refused or finding.name is None for finding in checks)
    sizes = (
        len(case.arrays["stl_faces"]) // (3 if case.span_axis is None else 6),
        case.rows("surface"),
        case.rows("volume"),
    )
    return Examined(dataclasses.replace(case, arrays={}), sizes, coefficients, probes, findings, fails_a_check)


def _remarks(case: Case) -> list[str]:
    """On what was repaired or assumed."""
    geometry, remarks = case.info.geometry, []
    defects = [f"{count:,} {name.replace('_', ' ')}" for name, count in geometry["defects"].items() if count]
    if defects:
        holes = " (holes)" if geometry["defects"]["open_edges"] else ""
        remarks.append(f"mesh defects in the geometry{holes}: {', '.join(defects)}.")
    if geometry["connected_parts"] > 1:
        remarks.append(f"the geometry has {geometry['connected_parts']} separate parts, which may overlap.")
    return remarks


def mark_outliers(cases: list[Examined]) -> None:
    """Adds a finding to each case with |x - median| > 6 max(2 MAD, 0.1 |median|), among four cases or more.

    MAD is the median absolute deviation. For Cl, whose median may be near 0, the maximum is at least 0.05.
    """
    by_measure = defaultdict(list)
    for item in cases:
        for name, value in _measures(item).items():
            by_measure[name].append((item, value))
    for name, pairs in by_measure.items():
        values = np.array([value for _, value in pairs])
        median = np.median(values)
        least_spread = max(0.1 * abs(median), 0.05 if name == "Cl" else 1e-12)
        spread = max(2 * np.median(np.abs(values - median)), least_spread)
        for item, value in pairs:
            if len(pairs) >= 4 and abs(value - median) > 6 * spread:
                item.findings.append(Finding(f"an outlier, with {name} {value:.4g} against a median of {median:.4g}."))


def _measures(item: Examined) -> dict[str, float]:
    info = item.case.info
    found = {name: value for name, value in measures(item.case).items() if name.startswith(("size", "wetted"))}
    if item.coefficients:
        found |= {"Cd": item.coefficients["cd"], "Cl": item.coefficients["cl"]}
    for part in PARTS:
        moments = info.moments.get(f"{part}_fields")
        if moments:
            for column, low, high in zip(info.columns[f"{part}_fields"], moments["min"], moments["max"], strict=True):
                found[f"largest {part} |{column}|"] = max(-low, high)
    return found
