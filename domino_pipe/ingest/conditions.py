"""A raw case's flow conditions and force references, from the config and from tables."""

from pathlib import Path

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.forces import force_reference
from domino_pipe.cases.units import check_conditions, source_units
from domino_pipe.config.schema import Config, as_tuple
from domino_pipe.errors import ConfigError, DataError, listing, suggest
from domino_pipe.ingest.layout import RawCase
from domino_pipe.ingest.tables import load_table


def check_conditions_are_declared(config: Config) -> None:
    raw = config.raw
    needed = [
        "inlet_velocity",
        *(["air_density"] if "pascal" in (raw.pressure_units, raw.volume_pressure_units) else []),
    ]
    for name in needed:
        if name not in raw.full_conditions():
            raise ConfigError(
                f"raw.conditions.{name}: it is not set, and the fields are scaled by it. Give a number or a table "
                "column, or choose a preset with --config. The conditions are now: "
                f"{listing(raw.conditions) or 'none'}."
            )


def _look_up(case: RawCase, tables: list[Path], column: str, config: Config, key: str) -> float:
    found = {
        path: load_table(path).number(column, case.name, config.raw.case_column, path in case.shared_tables)
        for path in tables
        if load_table(path).place(column) is not None
    }
    if len(set(found.values())) > 1:
        raise DataError(
            f"{listing(found)}: they disagree on '{column}' of '{case.name}'. Narrow the pattern of tables."
        )
    if found:
        return next(iter(found.values()))
    if not tables:
        patterns = listing(as_tuple(config.raw.tables)) or "not set"
        raise DataError(
            f"{case.folder}: {key} needs the column '{column}', but no table matches raw.tables ({patterns}). "
            "Add the table, or give a number."
        )
    headers = [name for path in tables for name in load_table(path).header]
    raise DataError(f"{listing(tables)}: there is no column '{column}' for {key}. {suggest(column, headers)}")


def read_case_info(case: RawCase, config: Config) -> CaseInfo:
    info, tables = CaseInfo(source_units=source_units(config.raw)), case.matches.get("tables", [])
    for name, condition in config.raw.full_conditions().items():
        key = f"raw.conditions.{name}"
        values = list(as_tuple(condition.value)) or [
            _look_up(case, tables, column, config, key) for column in as_tuple(condition.column)
        ]
        references = as_tuple(condition.reference) or [value or 1.0 for value in as_tuple(condition.value)] or [1.0]
        info.conditions[name] = values
        info.references[name] = list(references) * (len(values) // len(references))
    check_conditions(info.conditions, listing(tables) or str(case.folder))

    info.force_reference = force_reference(config.forces)
    for name in ("area", "length"):
        if isinstance(column := info.force_reference[name], str):
            value = info.force_reference[name] = _look_up(case, tables, column, config, f"forces.{name}")
            if not 0 < value < float("inf"):
                raise DataError(
                    f"{listing(tables)}: '{column}' of '{case.name}' is {value}. Give a reference {name} above zero."
                )

    # The solver's own coefficients only serve as a check, so a fault in them does not cost the case.
    for name, column in (("cd", config.forces.cd_column), ("cl", config.forces.cl_column)):
        if force_tables := case.matches.get("forces"):
            try:
                value = _look_up(case, force_tables, column, config, f"forces.{name}_column")
                info.solver_coefficients |= {name: value} if abs(value) < float("inf") else {}
            except DataError as error:
                info.provenance["force_table_fault"] = str(error).replace(str(case.folder), case.name)
    return info
