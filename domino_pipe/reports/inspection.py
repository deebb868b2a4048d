"""What `inspect` prints."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import PARTS, CaseInfo
from domino_pipe.cases.moments import merged
from domino_pipe.errors import listing
from domino_pipe.ingest.checks.physics import grouped
from domino_pipe.inspection.findings import Examined
from domino_pipe.inspection.survey import Survey
from domino_pipe.reports.terminal import table_text

_HEADER = ("surface", "volume", "speed", "Cd", "Cd, table", "Cl", "Cl, table")


def survey_text(survey: Survey, placeholders: Sequence[str] = ()) -> str:
    """The cases, their totals, and the findings, one line for each kind.

    `placeholders` are the keys that scale the fields and that nobody has confirmed. With those, a pass proves nothing.
    """
    rows = [[name, *_cells(survey.cases.get(name))] for name in survey.findings]
    is_planar = any(item.case.span_axis is not None for item in survey.cases.values())
    lines = [table_text(("case", "lines" if is_planar else "triangles", *_HEADER), rows)]
    if survey.boxes is not None:
        lines += _field_lines([item.case.info for item in survey.cases.values()])
        lines += [f"Surface box: {survey.boxes.surface_box}", f"Volume box: {survey.boxes.volume_box}"]
    if shares := survey.shares_outside:
        lines.append(f"  {np.mean(shares):.1%} of volume points lie outside the volume box (at most {max(shares):.1%})")
    remarks = [f"Warning: {line}" for line in grouped(survey.findings, is_refused=False)]
    remarks += [f"Unusable: {line}" for line in grouped(survey.findings, is_refused=True)]
    lines += ["", *(remarks or ["No mesh defects or outlying cases."]), ""]
    return "\n".join([*lines, _verdict(survey, placeholders)])


def _verdict(survey: Survey, placeholders: Sequence[str]) -> str:
    unusable, suspect = survey.unusable(), survey.suspect()
    sentences = [f"{len(unusable)} unusable case(s)."] if unusable else []
    if suspect:
        sentences.append(
            f"{len(suspect)} of {len(survey.findings)} case(s) can be read, but fail a physics check: "
            f"{listing(suspect)}. See the warnings above."
        )
    if placeholders and not sentences:
        keys = listing(placeholders)
        return f"All {len(survey.cases)} case(s) can be read, but their numbers rest on placeholders: {keys}."
    return " ".join(sentences) or f"All {len(survey.cases)} case(s) are usable."


def _cells(item: Examined | None) -> list[str]:
    if item is None:
        return ["unusable"]
    info = item.case.info
    cells = [f"{count:,}" if count else "-" for count in item.sizes]
    cells.append(f"{np.linalg.norm(info.conditions['inlet_velocity']):.4g}")
    for name in ("cd", "cl"):
        cells += [f"{own[name]:.4f}" if name in own else "-" for own in (item.coefficients, info.solver_coefficients)]
    return cells


def _field_lines(infos: list[CaseInfo]) -> list[str]:
    rows = []
    for part in PARTS:
        key = f"{part}_fields"
        holders = [info for info in infos if key in info.columns]
        if not holders:
            continue
        names = holders[0].columns[key]
        total = merged(info.moments[key] for info in holders if info.columns[key] == names)
        for name, *values in zip(names, total["min"], total["max"], total["mean"], strict=True):
            rows.append([f"{part} {name}", *(f"{value:.4g}" for value in values)])
    units = infos[0].source_units
    sources = [units["pressure"], *units["wall_shear"]]
    if any("volume_fields" in info.columns for info in infos):
        sources += [*units["velocity"], units["turbulent_viscosity"] or ""]
    patches = dict.fromkeys(name for info in infos for name in info.surface_patches or info.geometry_patches)
    return [
        "\nFields, nondimensional (pressure and shear over rho U^2, velocity over U):",
        table_text(("field", "from", "to", "mean"), rows),
        f"From the source's {listing(filter(None, sources))}",
        f"Conditions: {listing(infos[0].conditions)}",
        f"Named parts: {listing(patches, 60)}",
    ]


def run_text(path: Path) -> str:
    """Of a run, or of one of its checkpoints."""
    from domino_pipe.runs.checkpoint import load_checkpoint
    from domino_pipe.runs.journal import read_journal

    state = load_checkpoint(path)
    normalization, minutes = state["normalization"], state["position"]["seconds"] / 60
    weights = sum(tensor.numel() for tensor in state["model"].values())
    model = state["config"]["model"]
    lines = [
        f"{path}: a run at step {state['step']:,}, after {minutes:.1f} minutes "
        f"(format version {state['format_version']})",
        f"Model: {model['factory'] or model['name']}, {weights:,} weights",
    ]
    for name, cases in state["split"].items():
        lines.append(f"Cases, {name}: {len(cases)} ({listing(cases)})" if cases else f"Cases, {name}: none")
    lines += [f"{key}: {listing(columns)}" for key, columns in normalization["columns"].items()]
    lines += [f"Surface box: {normalization['surface_box']}", f"Volume box: {normalization['volume_box']}"]
    lines.append("Trained on:")
    lines += [f"  {name}: {low:.4g} to {high:.4g}" for name, (low, high) in normalization["ranges"].items()]
    records = read_journal(path if path.is_dir() else path.parent)
    for name in ("loss", "val_loss"):
        values = [record[name] for record in records if name in record]
        if values:
            lines.append(f"{name}: {values[-1]:.4g} at the end, {min(values):.4g} at best")
    return "\n".join(lines)
