"""`prepare`: raw CFD files become the case store, in parallel over cases and ranks."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import xxhash

from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.config.schema import Config
from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.io.case import Case
from domino_pipe.io.chunks import DamagedFile
from domino_pipe.io.raw.conditions import check_conditions_are_declared, read_case_info
from domino_pipe.io.raw.headers import estimate_cells, linked_files
from domino_pipe.io.raw.layout import ROLES, RawCase, find_raw_cases
from domino_pipe.io.store import is_sealed, open_stored_case, verify, write_case
from domino_pipe.runtime.distributed import failing_together, gather_from_ranks, join_ranks
from domino_pipe.runtime.files import sweep, writing
from domino_pipe.runtime.launchers import detect_launch
from domino_pipe.runtime.memory import available_memory, require_memory
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count

# Bytes a cell, as benchmarks/commands.py measures them, with a margin for polyhedra.
_MEMORY_PER_CELL = {"geometry": 300, "surface": 400, "volume": 200}
_DISK_PER_CELL = {"geometry": 46, "surface": 88, "volume": 36}
_NOT_IN_RECIPE = (
    "folders",
    "name_prefix",
    "geometry",
    "surface",
    "shear_file",
    "volume",
    "tables",
    "case_column",
    "conditions",
    "overwrite",
    "workers",
    "drop_invalid_rows",
)


def prepare(raw: str | os.PathLike[str], store: str | os.PathLike[str], config: ConfigSource = None) -> list[str]:
    """Adds the cases under `raw` to `store`, skipping finished ones, and returns the names of all of them.

    `config` is a preset's name, a YAML file or a mapping. Bad cases do not stop the others: one DataError at the end
    lists them all.
    """
    manager, store = join_ranks(), Path(store)
    with failing_together():
        settings = load_config(config)
        check_conditions_are_declared(settings)
        sources = find_raw_cases(Path(raw), settings)
        _check_disk(sources, settings, store)
    created = not store.exists()
    with writing(store):
        store.mkdir(parents=True, exist_ok=True)
    sweep(store)
    outcomes = _prepare_all(sources[manager.rank :: manager.world_size], settings, store)
    outcomes = {name: outcome for share in gather_from_ranks(outcomes) for name, outcome in share.items()}
    failures = [outcomes[source.name]["error"] for source in sources if "error" in outcomes[source.name]]
    counts = {
        key: sum(bool(outcome.get(key)) for outcome in outcomes.values()) for key in ("skipped", "surface", "volume")
    }
    if len(failures) < len(sources):
        log.info(
            f"{store}: {len(sources) - len(failures)} cases, {counts['surface']} with a surface and {counts['volume']} "
            f"with a volume; {counts['skipped']} were already done and skipped."
        )
    elif created:
        with contextlib.suppress(OSError):
            store.rmdir()
    if failures:
        raise DataError(
            f"{len(failures)} of {len(sources)} cases could not be prepared:\n"
            + "\n".join(f"- {text}" for text in failures)
        )
    return [source.name for source in sources]


class _MemoryBudget:
    """Lets cases start only while their estimates fit together. One case may always run."""

    def __init__(self) -> None:
        self._total = self._free = int(0.85 * available_memory()) // detect_launch().local_size
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        size = min(size, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


def _prepare_all(sources: list[RawCase], config: Config, store: Path) -> dict[str, dict[str, Any]]:
    budget, outcomes = _MemoryBudget(), {}
    pool = ThreadPoolExecutor(config.raw.workers or thread_count(), "domino-prepare")
    try:
        with Progress("prepare") as progress:
            jobs = {pool.submit(_prepare_one, source, config, store, budget): source for source in sources}
            for job in as_completed(jobs):
                source = jobs[job]
                try:
                    outcomes[source.name] = job.result()
                except DataError as error:
                    outcomes[source.name] = {"error": str(error)}
                except Exception as error:  # one strange file must not cost a night's work on the others
                    outcomes[source.name] = {
                        "error": (
                            f"{source.folder}: '{source.name}' cannot be read ({error!r}). Check its files, "
                            "or leave it out."
                        )
                    }
                progress.update(len(outcomes) / len(jobs), f"{len(outcomes)}/{len(jobs)} cases")
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def _prepare_one(source: RawCase, config: Config, store: Path, budget: _MemoryBudget) -> dict[str, Any]:
    path = store / f"{source.name}.zarr"
    case = _finished_case(source, config, path)
    skipped = case is not None
    if case is None:
        from domino_pipe.io.raw.reading import read_raw_case

        size = sum(estimate_cells(source.files(role)) * cost for role, cost in _MEMORY_PER_CELL.items())
        with budget.reserved(size):
            require_memory(
                size,
                f"{source.folder}: '{source.name}'",
                "Use a larger machine, or skip the volume with raw.volume=null.",
            )
            provenance = _provenance(source, config)
            case = read_raw_case(source, config, store)
            case.info.provenance |= provenance
            existed = path.exists()
            try:
                write_case(case, path, config.raw.seed)
            except DataError:
                if existed or not path.exists():  # otherwise another job finished this case first
                    raise
        for text in case.info.warnings:
            warn(f"{source.folder}: {text}")
    sweep(store, finished=path.name)
    return {"skipped": skipped, "surface": case.rows("surface"), "volume": case.rows("volume")}


def _finished_case(source: RawCase, config: Config, path: Path) -> Case | None:
    """The stored case if it may be skipped. One made from other files or settings is never replaced unasked."""
    if not path.exists():
        return None
    try:
        case = open_stored_case(path)
        if case is not None and not is_sealed(case):
            verify(case)
    except DamagedFile as error:
        if config.raw.overwrite:
            return None
        raise DataError(f"{error} Or pass raw.overwrite=true.") from None
    if case is None:
        raise DataError(f"{path}: it exists, but `prepare` did not write it. Move it away, or choose another store.")
    old, new = case.info.provenance, _provenance(source, config)
    # Raw files may be deleted once they are stored, so only those that are still there count.
    changed = [name for name, mark in new["sources"].items() if old.get("sources", {}).get(name) != mark]
    changed += [
        f"raw.{key}" for key in differences(old.get("recipe", {}), new["recipe"]) if key in old.get("recipe", {})
    ]
    changed += ["raw.conditions"] * (list(config.raw.full_conditions()) != list(case.info.conditions))
    if source.matches.get("tables") or not config.raw.tables:
        info = read_case_info(source, config)
        changed += [
            label
            for label, key in (
                ("raw.conditions", "conditions"),
                ("raw.conditions", "references"),
                ("forces", "force_reference"),
            )
            if list(plain(getattr(info, key)).items()) != list(getattr(case.info, key).items())
        ]
    if changed and not config.raw.overwrite:
        raise DataError(
            f"{path}: it was prepared from other files or settings ({listing(dict.fromkeys(changed))} changed). Pass "
            "raw.overwrite=true to replace it, or choose another store."
        )
    return None if changed else case


def _provenance(source: RawCase, config: Config) -> dict[str, Any]:
    files = []
    for path in {path for role in ROLES for path in source.matches.get(role, [])}:
        files += (
            sorted(path.glob("[1-9]*/*")) + sorted(path.glob("processor0/[1-9]*/*"))
            if path.is_dir()
            else [path, *linked_files(path)]
        )
    return {
        "recipe": {key: value for key, value in plain(config.raw).items() if key not in _NOT_IN_RECIPE},
        "sources": {os.path.relpath(path, source.folder): _file_mark(path) for path in sorted(files) if path.is_file()},
    }


def _file_mark(path: Path) -> str:
    """The size, and a hash of the content: all of a small file, 256 spread pieces of a large one."""
    size, found = path.stat().st_size, xxhash.xxh3_64()
    with path.open("rb") as file:
        for start in range(0, size, max(size // 256, 1 << 16)):
            found.update(os.pread(file.fileno(), 1 << 16, start))
    return f"{size}:{found.hexdigest()}"


def _check_disk(sources: list[RawCase], config: Config, store: Path) -> None:
    needed = joining = 0.0
    for source in sources:
        with contextlib.suppress(DataError, OSError):  # the case itself will report its fault
            if not (store / f"{source.name}.zarr").exists():
                shares = {"geometry": 1.0, "surface": 1.0, "volume": config.raw.volume_share}
                cells = {role: estimate_cells(source.files(role)) for role in shares}
                if sum(cells[role] * cost for role, cost in _MEMORY_PER_CELL.items()) < available_memory():
                    needed += sum(cells[role] * share * _DISK_PER_CELL[role] for role, share in shares.items())
                joining = max(
                    joining, sum(path.stat().st_size for path in source.all_files() if path.suffix == ".part")
                )
    needed = needed * (2 if config.raw.half_model else 1) + joining
    free = shutil.disk_usage(next(folder for folder in (store, *store.resolve().parents) if folder.exists())).free
    if needed > free:
        raise DataError(
            f"{store}: the disk is too full: the new cases need about {needed / 1e9:.3g} GB of space, "
            f"and {free / 1e9:.3g} GB "
            "are free. Free some, or keep less with raw.volume_share=0.1 or raw.volume=null."
        )
    if needed:
        log.info(f"{store}: the new cases will take about {needed / 1e9:.3g} GB.")
