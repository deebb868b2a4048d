"""Turns a file that PhysicsNeMo's curator wrote into a checked case, with its rows shuffled."""

import contextlib
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.fields import fields_of, standard_fields
from domino_pipe.cases.units import check_conditions, source_units
from domino_pipe.config.schema import CuratedConfig, RawConfig
from domino_pipe.errors import DataError
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.formats.physicsnemo.curated import DEFAULT_CONDITIONS, open_curated
from domino_pipe.ingest.lazy_rows import mapped
from domino_pipe.ingest.parts import Part
from domino_pipe.ingest.source import Block, Source
from domino_pipe.store.shuffling import ArraySink


def import_curated(path: Path, sink: ArraySink, declared: CuratedConfig | None, drop_invalid: bool) -> CaseInfo:
    """Writes the case's arrays to `sink`. With `declared` scaling, the fields come out in the store's convention."""
    with contextlib.ExitStack() as files:
        source = open_curated(path, files)
        case = Case(path.stem, str(path), {}, _recorded_info(source, declared, str(path)))
        factors = {} if declared is None else _apply_declared(declared, case.info)
        chain = Chain(case, drop_invalid_rows=drop_invalid, section="data", sink=sink)
        chain.add_body(source.triangles, case.origin)
        for name in ("stl_coordinates", "stl_faces"):
            sink.declare(name, case.arrays[name].shape, case.arrays[name].dtype)
            sink.write(name, 0, case.arrays[name])
        for block in source.blocks:
            chain.add_part(_part_of(block, case, factors))
    return case.info


def _recorded_info(source: Source, declared: CuratedConfig | None, origin: str) -> CaseInfo:
    info = CaseInfo(surface_patches=["body"], warnings=source.warnings)
    if not source.conditions and (declared is None or declared.scaled_by_velocity is None):
        info.warnings.append(
            "it records no flow conditions, so the curator's defaults (30 m/s, 1.205 kg/m3) are assumed. If they "
            "were others, declare them under data.curated."
        )
    conditions = source.conditions or DEFAULT_CONDITIONS
    references = source.references or [DEFAULT_CONDITIONS.get(name, 1.0) for name in conditions]
    if len(references) != len(conditions) or not np.isfinite(references).all():
        raise DataError(
            f"{origin}: 'global_params_reference' {references} does not fit the values {list(conditions.values())}. "
            "Curate it again."
        )
    info.conditions = {name: [value] for name, value in conditions.items()}
    info.references = {name: [value] for name, value in zip(conditions, references, strict=True)}
    check_conditions(info.conditions, origin)
    info.source_units = source_units(RawConfig(turbulent_viscosity="nut", pressure_units="pascal"))
    info.provenance["scaling"] = "undeclared" if declared is None else "declared"
    return info


def _apply_declared(declared: CuratedConfig, info: CaseInfo) -> dict[str, float]:
    """Corrects the conditions and units, and returns the factor that makes a field ours, by its `Field.scale`."""
    recorded = DEFAULT_CONDITIONS | {name: value for name, (value,) in info.conditions.items()}
    used_speed = declared.scaled_by_velocity or recorded["inlet_velocity"]
    used_density = declared.scaled_by_density or recorded["air_density"]
    speed = declared.inlet_velocity or recorded["inlet_velocity"]
    density = declared.air_density or recorded["air_density"]
    info.conditions |= {name: [value] for name, value in zip(info.conditions, (speed, density), strict=False)}
    units = declared.pressure_units
    info.source_units |= {"surface_units": units, "volume_units": units, "shear_on": declared.shear_on}
    stress = used_density * used_speed**2 / (speed**2 * (density if units == "pascal" else 1.0))
    shear = stress if declared.shear_on == "fluid" else -stress
    return {"pressure": stress, "shear": shear, "velocity": used_speed / speed, "viscosity": used_speed / speed}


def _part_of(block: Block, case: Case, factors: dict[str, float]) -> Part:
    arrays, key = dict(block.arrays), f"{block.part}_fields"
    if key in arrays:
        columns = case.info.columns[key] = _column_names(block.part, arrays[key].shape[1])
        scales = [factors.get(field.scale, 1.0) for field in fields_of(block.part, columns) for _ in field.columns]
        if factors:
            arrays[key] = mapped(lambda rows: rows * np.array(scales, np.float32), arrays[key])
    return Part(block.part, case.origin, arrays)


def _column_names(part: str, width: int) -> list[str]:
    """The standard fields as far as they fit, then numbered columns."""
    columns: list[str] = []
    for field in standard_fields(part):
        if len(columns) + len(field.columns) > width:
            break
        columns += field.columns
    return columns + [f"field_{place}" for place in range(len(columns), width)]
