"""What a stored case records of its raw files and settings, and whether those have changed since."""

import os
from pathlib import Path

import xxhash

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.records import Provenance
from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.schema import Config
from domino_pipe.errors import DataError
from domino_pipe.geometry.placing import PLACING_KEYS
from domino_pipe.ingest.discovery.layout import ROLES, RawCase
from domino_pipe.ingest.formats.registry import folder_format, format_of, may_hold
from domino_pipe.ingest.tables.conditions import read_case_info
from domino_pipe.store.description import digest
from domino_pipe.store.stores import WritableStore

_NOT_IN_RECIPE = (
    *ROLES,
    *("folders", "name_prefix", "tables", "case_column", "conditions"),
    *("overwrite", "workers", "drop_invalid_rows", "accept"),
)


def provenance(source: RawCase, config: Config) -> Provenance:
    paths = {path for role in ROLES for path in source.matches.get(role, [])}
    files = [file for path in paths for file in format_of(path).data_files(path)]
    marks = {path: _file_mark(path) for path in sorted(files) if path.is_file()}
    marks |= {path: _folder_mark(path) for path in sorted(files) if path.is_dir() and folder_format(path)}
    unset = [key for key in PLACING_KEYS if not getattr(config.raw, key)]  # so that a case keeps its fingerprint
    return {
        "recipe": {key: value for key, value in plain(config.raw).items() if key not in (*_NOT_IN_RECIPE, *unset)},
        "sources": {os.path.relpath(path, source.folder): mark for path, mark in marks.items()},
    }


def settings_digest(raw: Path, config: Config) -> str:
    """The same for two jobs that would store the same under each name."""
    idle = ("folders", "overwrite", "workers", "accept")
    settings = {key: value for key, value in plain(config.raw).items() if key not in idle}
    return digest([str(raw.resolve()), settings, plain(config.forces)])[:16]


def changes_since(stored: CaseInfo, source: RawCase, config: Config) -> list[str]:
    """The files and settings that differ from those that the stored case was made from."""
    old_sources, old_recipe = stored.provenance.get("sources", {}), stored.provenance.get("recipe", {})
    new = provenance(source, config)
    # Raw files may be deleted once they are stored, so only those that are still there count.
    changed = [name for name, mark in new["sources"].items() if old_sources.get(name) != mark]
    changed += [f"raw.{key}" for key in differences(old_recipe, new["recipe"]) if key in (*old_recipe, *PLACING_KEYS)]
    if list(config.raw.full_conditions()) != list(stored.conditions):
        changed.append("raw.conditions")
    if source.matches.get("tables") or not config.raw.tables:
        info = read_case_info(source, config, stored.geometry.get("span_axis"))
        labels = {"conditions": "raw.conditions", "references": "raw.conditions", "force_reference": "forces"}
        for member, label in labels.items():
            if list(plain(getattr(info, member)).items()) != list(getattr(stored, member).items()):
                changed.append(label)
    return list(dict.fromkeys(changed))


def has_other_forces(stored: CaseInfo, source: RawCase, config: Config) -> bool:
    """Whether the force table now gives other coefficients than those that were stored."""
    if not source.matches.get("forces") or (config.raw.tables and not source.matches.get("tables")):
        return False
    info = read_case_info(source, config, stored.geometry.get("span_axis"))
    return info.solver_coefficients != stored.solver_coefficients


def check_nothing_is_lost(store: WritableStore, stored: CaseInfo | None, source: RawCase, config: Config) -> None:
    """Refuses to replace a case by one that lacks a part, or the STL, unless the config asks for none."""
    path, held = store.address_of(source.name), store.parts_of(source.name)
    sources = stored.provenance.get("sources", {}) if stored else {}
    if any(may_hold(Path(name.lower().removesuffix(".pmsh")), "geometry") for name in sources):
        held.append("geometry")
    for role in held:
        if getattr(config.raw, role) and not source.matches.get(role):
            raise DataError(
                f"{path}: replacing it would lose its {role}, since no file matches raw.{role} any more. Restore the "
                f"file or choose another store; or set raw.{role}=null to give it up."
            )


def lacking_to_mend(store: WritableStore, stored: CaseInfo | None, source: RawCase, config: Config) -> list[str]:
    """What a case that has lost files was made from, and this job does not have."""
    lacking = [f"raw.{part}" for part in store.parts_of(source.name) if not source.matches.get(part)]
    if stored is not None:
        lacking += sorted(stored.provenance.get("sources", {}).keys() - provenance(source, config)["sources"].keys())
        lacking += ["forces.table"] if stored.solver_coefficients and not source.matches.get("forces") else []
    return lacking


def _folder_mark(path: Path) -> str:
    """The names and sizes of its files, and the marks of up to 256 of them."""
    files = sorted(file for file in path.rglob("*") if file.is_file() and "_cache" not in file.relative_to(path).parts)
    sizes = [(str(file.relative_to(path)), file.stat().st_size) for file in files]
    return digest([sizes, [_file_mark(file) for file in files[:: len(files) // 256 + 1]]])


def _file_mark(path: Path) -> str:
    """The size, and a hash of the content: all of a small file, 256 evenly spread chunks of a large one."""
    size, found = path.stat().st_size, xxhash.xxh3_64()
    with path.open("rb") as file:
        for start in range(0, size, max(size // 256, 1 << 16)):
            found.update(os.pread(file.fileno(), 1 << 16, start))
    return f"{size}:{found.hexdigest()}"
