"""`inspect`: says what raw files, a store or a run hold, and what is wrong with them."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import yaml

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.moments import merged, moments_of
from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.config.schema import Config
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.opening import find_cases, holds_cases, open_case
from domino_pipe.errors import DataError, listing
from domino_pipe.inspection.findings import Findings, examine, outlying
from domino_pipe.runtime.files import remove
from domino_pipe.store.groups import open_stored_case, verify

Printer = Callable[[str], object]
_COLUMNS = "{:<16}{:>11}{:>12}{:>13}{:>8}{:>9}{:>11}{:>9}{:>11}"


def inspect(path: Path, source: ConfigSource, overrides: Sequence[str], show: Printer) -> bool:
    """False if any case is unusable. Nothing is written beside the data."""
    if not path.exists():
        raise DataError(f"{path}: there is no such file or folder. Give raw files, a store or a run.")
    if path.suffix == ".pt" or any(path.glob("*.pt")):
        _show_run(path, show)
        return True
    config, found, faults = load_config(source, overrides), [], []
    with tempfile.TemporaryDirectory() as scratch:
        if holds_cases(path):
            readers = _stored_cases(path, config, Path(scratch))
        elif path.is_file():
            raise DataError(f"{path}: this is one file of a case. Give the folder that holds it.")
        else:
            config = config if source is not None else _starter(path, overrides, show)
            readers = _raw_cases(path, config, Path(scratch))
        show(_COLUMNS.format("case", "triangles", "surface", "volume", "speed", "Cd", "Cd, table", "Cl", "Cl, table"))
        for name, read in readers:
            try:
                found.append(examine(read(), config))
                show(_row(found[-1]))
            except DataError as error:
                faults.append(f"{name}: {error}")
                show(f"{name:<16}unusable")
    if found:
        faults += _show_totals(found, config, show)
    for fault in faults:
        show(f"Unusable: {fault}")
    show(f"\n{len(faults)} unusable case(s)." if faults else f"\nAll {len(found)} case(s) are usable.")
    return not faults


def _stored_cases(store: Path, config: Config, scratch: Path) -> list[tuple[str, Callable[[], Case]]]:
    def read(path: Path) -> Case:
        remove(scratch / "cache")
        case = open_stored_case(path)
        if case is None:
            return open_case(path, Cache(scratch / "cache"), config.data)
        verify(case)
        return case

    return [(name, functools.partial(read, path)) for name, path in find_cases(store).items()]


def _raw_cases(root: Path, config: Config, scratch: Path) -> list[tuple[str, Callable[[], Case]]]:
    from domino_pipe.ingest.conditions import check_conditions_are_declared
    from domino_pipe.ingest.layout import RawCase, find_raw_cases
    from domino_pipe.ingest.reading import read_raw_case

    def read(source: RawCase) -> Case:
        case = read_raw_case(source, config, scratch)
        case.info.moments = {
            key: moments_of(case.arrays[key]) for part in PARTS if (key := f"{part}_fields") in case.arrays
        }
        return case

    check_conditions_are_declared(config)
    return [(source.name, functools.partial(read, source)) for source in find_raw_cases(root, config)]


def _starter(root: Path, overrides: Sequence[str], show: Printer) -> Config:
    from domino_pipe.inspection.starter import starter_config

    values, notes = starter_config(root)
    show("# No --config was given. Here is a starter config to save and correct; the cases below were read with it.")
    show("\n".join(f"# {' '.join(note.split())}" for note in notes))
    show(yaml.safe_dump(values, sort_keys=False, default_flow_style=False, allow_unicode=True))
    return load_config(values, overrides)


def _row(found: Findings) -> str:
    info = found.case.info
    sizes = [f"{count:,}" if count else "-" for count in found.sizes]
    forces = [
        f"{own[name]:.4f}" if name in own else "-"
        for name in ("cd", "cl")
        for own in (found.coefficients, info.solver_coefficients)
    ]
    return _COLUMNS.format(found.case.name, *sizes, f"{np.linalg.norm(info.conditions['inlet_velocity']):.4g}", *forces)


def _show_totals(found: list[Findings], config: Config, show: Printer) -> list[str]:
    """Returns the faults that only show against the other cases and the box."""
    cases, faults = [item.case for item in found], []
    show("\nFields, nondimensional (pressure and shear over rho U^2, velocity over U):")
    for key in ("surface_fields", "volume_fields"):
        holders = [case for case in cases if key in case.info.columns]
        if holders:
            names = holders[0].info.columns[key]
            total = merged(case.info.moments[key] for case in holders if case.info.columns[key] == names)
            for name, low, mean, high in zip(names, total["min"], total["mean"], total["max"], strict=True):
                show(f"  {key.partition('_')[0]} {name:<7} from {low:<11.4g} to {high:<11.4g} mean {mean:.4g}")
    units = cases[0].info.source_units
    sources = [units["pressure"], *units["wall_shear"], *units["velocity"], units["turbulent_viscosity"]]
    parts = dict.fromkeys(name for case in cases for name in case.info.surface_patches or case.info.geometry_patches)
    show(f"  from the source's {listing(filter(None, sources))}")
    show(f"Conditions: {listing(cases[0].info.conditions)}\nNamed parts: {listing(parts, 60)}")

    bare = [
        dataclasses.replace(case, info=dataclasses.replace(case.info, columns={}, conditions={}, references={}))
        for case in cases
    ]
    boxes = Normalization.of_cases(bare, config.data)
    show(f"Surface box: {boxes.surface_box}\nVolume box: {boxes.volume_box}")
    for part in PARTS:
        shares = {item.case.name: item.share_outside(part, boxes.volume_box) for item in found if part in item.probes}
        if shares:
            show(
                f"  {np.mean(list(shares.values())):.1%} of {part} points lie outside the volume box (at most "
                f"{max(shares.values()):.1%})"
            )
        faults += [
            f"{name}: no {part} point lies inside the volume box. Correct data.volume_box, or the case's units."
            for name, share in shares.items()
            if share == 1
        ]
    for case in cases:
        try:
            first = {
                key: next((other.info.columns[key] for other in cases if key in other.info.columns), [])
                for key in case.info.columns
            }
            dataclasses.replace(boxes, columns=first, references=cases[0].info.references).check(case, PARTS)
        except DataError as error:
            faults.append(f"{case.name}: {error}")

    remarks = [f"{item.case.name}: {text}" for item in found for text in item.remarks] + outlying(found)
    show(
        "\n" + "\n".join(f"Warning: {text}" for text in remarks) if remarks else "\nNo mesh defects or outlying cases."
    )
    return faults


def _show_run(path: Path, show: Printer) -> None:
    from domino_pipe.runs.checkpoint import load_checkpoint
    from domino_pipe.runs.journal import read_journal

    state = load_checkpoint(path)
    normalization, config = state["normalization"], state["config"]
    weights = sum(tensor.numel() for tensor in state["model"].values())
    show(
        f"{path}: a run at step {state['step']:,}, after {state['position']['seconds'] / 60:.1f} minutes (format "
        f"version {state['format_version']})"
    )
    show(f"Model: {config['model']['factory'] or 'built in'}, {weights:,} weights")
    for name, cases in state["split"].items():
        show(f"Cases, {name}: {len(cases)} ({listing(cases)})" if cases else f"Cases, {name}: none")
    for key, columns in normalization["columns"].items():
        show(f"{key}: {listing(columns)}")
    show(f"Surface box: {normalization['surface_box']}\nVolume box: {normalization['volume_box']}\nTrained on:")
    for name, (low, high) in normalization["ranges"].items():
        show(f"  {name}: {low:.4g} to {high:.4g}")
    records = read_journal(path if path.is_dir() else path.parent)
    for name in ("loss", "val_loss"):
        if values := [record[name] for record in records if name in record]:
            show(f"{name}: {values[-1]:.4g} at the end, {min(values):.4g} at best")
