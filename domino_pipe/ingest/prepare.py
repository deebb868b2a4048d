"""`prepare`: raw CFD files become the case store, in parallel over cases and ranks."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.config.findings import Finding
from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.config.schema import Config
from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.ingest.checks.declared import with_accepted
from domino_pipe.ingest.checks.diagnostics import diagnostics_of
from domino_pipe.ingest.checks.physics import findings_of, grouped, reading_notes
from domino_pipe.ingest.discovery.budget import check_disk, memory_budget, memory_needed
from domino_pipe.ingest.discovery.layout import RawCase, find_raw_cases
from domino_pipe.ingest.discovery.provenance import (
    changes_since,
    check_nothing_is_lost,
    has_other_forces,
    lacking_to_mend,
    provenance,
    settings_digest,
)
from domino_pipe.ingest.formats.registry import readers_for
from domino_pipe.ingest.tables.conditions import check_conditions_are_declared
from domino_pipe.runtime.distributed.manager import failing_together, gather_from_ranks, join_ranks
from domino_pipe.runtime.files import local_path
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.quota import Quota
from domino_pipe.runtime.threads import thread_count
from domino_pipe.store.bytes import DamagedFile
from domino_pipe.store.claims import case_claim, job_claim, remove_dead_claims
from domino_pipe.store.groups import CaseWriter
from domino_pipe.store.incomplete import IncompleteCase
from domino_pipe.store.stores import WritableStore, store_at, whole_case_in


class _Outcome(NamedTuple):
    """What became of one case. It travels between ranks as JSON."""

    findings: Sequence[Finding] = ()
    error: str = ""
    parts: Sequence[str] = ()  # that the store now holds of it; none if it was refused
    was_skipped: bool = False
    idle_patches: Sequence[str] = ()
    has_other_forces: bool = False


def prepare(raw: str | os.PathLike[str], store: str | os.PathLike[str], config: ConfigSource = None) -> list[str]:
    """Turns raw CFD files into a store of cases.

    Cases that the store already holds are skipped, so a stopped call can be repeated, and one that has lost files
    is made again. Under a launcher, the ranks share the cases. Other jobs may write to the store at the same time. A
    bad case does not stop the others.

    Args:
        raw: The folder that holds the raw cases.
        store: The folder to add them to, as one Zarr group each. It is made if need be. Or an address at `s3://`,
            `gs://` or `az://`.
        config: A preset's name, a YAML file or a mapping. Its `raw` and `forces` sections are used.

    Returns:
        The names of all the cases under `raw`, in natural order.

    Raises:
        ConfigError: A setting is wrong, or a flow condition that scales the fields is not declared. Or another job is
            preparing some of these cases from other files or settings.
        DataError: There are no cases, or the disk is too full. Or, once the others are stored, some cases could not
            be prepared: the message names each, with its cause.
    """
    manager, target = join_ranks(), store_at(store)
    with failing_together():
        settings = load_config(config)
        check_conditions_are_declared(settings)
        sources = find_raw_cases(local_path(raw, "raw data"), settings)
        stored = target.names()
        new = [source for source in sources if source.name not in stored]
        check_disk(new, settings, target)
    mine, unread = sources[manager.rank :: manager.world_size], sources if settings.raw.overwrite else new
    with target.in_use([source.name for source in mine]), contextlib.ExitStack() as claims:
        with failing_together():
            remove_dead_claims(target)
            if unread and manager.rank == 0:
                names = [source.name for source in unread]
                claims.enter_context(job_claim(target, names, settings_digest(Path(raw), settings)))
        shares = gather_from_ranks(_prepare_all(mine, settings, target, len(unread)))
    gathered = {name: _Outcome(*values) for share in shares for name, values in share.items()}
    outcomes = {source.name: gathered[source.name] for source in sources}
    findings = {name: [Finding(*values) for values in outcome.findings] for name, outcome in outcomes.items()}
    for line in grouped(findings, is_refused=False) if manager.rank == 0 else ():
        warn(line)
    failures = [outcome.error for outcome in outcomes.values() if outcome.error] + grouped(findings, is_refused=True)
    done = {name: outcome for name, outcome in outcomes.items() if outcome.parts}
    if done:
        _summarise(done, target)
    if failures:
        raise DataError(
            f"{len(sources) - len(done)} of {len(sources)} cases could not be prepared:\n"
            + "\n".join(f"- {text}" for text in failures)
        )
    return list(outcomes)


def _summarise(outcomes: dict[str, _Outcome], store: WritableStore) -> None:
    """Of the cases that the store now holds."""
    idle = set.intersection(*(set(outcome.idle_patches) for outcome in outcomes.values()))
    if idle:
        warn(f"raw.patches ({listing(sorted(idle))}) matches no patch of any case, and has no effect.")
    stale = [name for name, outcome in outcomes.items() if outcome.has_other_forces]
    if stale:
        warn(
            f"{store}: forces.table now gives other coefficients than are stored for {listing(stale)}. "
            "Pass raw.overwrite=true to store them."
        )
    surfaces, volumes = (sum(part in outcome.parts for outcome in outcomes.values()) for part in PARTS)
    skipped = sum(outcome.was_skipped for outcome in outcomes.values())
    log.info(
        f"{store}: {len(outcomes)} cases, {surfaces} with a surface and {volumes} with a volume; "
        f"{skipped} were already done and skipped."
    )


def _prepare_all(sources: list[RawCase], config: Config, store: WritableStore, unread: int) -> dict[str, _Outcome]:
    budget, outcomes, threads = memory_budget(), {}, config.raw.workers or thread_count()
    with readers_for(min(threads, unread, len(sources))), contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(threads, "domino-prepare")
        stack.callback(pool.shutdown, cancel_futures=True)
        with Progress("prepare") as progress:
            jobs = {pool.submit(_prepare_one, source, config, store, budget): source for source in sources}
            for job in as_completed(jobs):
                source = jobs[job]
                try:
                    with source.faults_named():
                        outcomes[source.name] = job.result()
                except DataError as error:
                    outcomes[source.name] = _Outcome(error=str(error))
                except Exception as error:  # a bug must not cost a night's work on the other cases
                    log.debug(f"{source.folder}: '{source.name}' met a bug.", exc_info=error)
                    cause = f"'{source.name}' met a bug in domino_pipe ({error!r}), and its files may be sound"
                    outcomes[source.name] = _Outcome(error=f"{source.folder}: {cause}. --debug shows the traceback.")
                progress.update(len(outcomes) / len(jobs), f"{len(outcomes)}/{len(jobs)} cases")
    return outcomes


class _Refused(Exception):
    """Holds the findings on a case that is surely wrong."""


class _StoredMeanwhile(Exception):
    """Holds the case that another job has stored meanwhile."""


def _prepare_one(source: RawCase, config: Config, store: WritableStore, budget: Quota) -> _Outcome:
    try:
        case = _finished_case(source, config, store)
    except (DataError, FileNotFoundError):  # it may have been seen in the middle of another job's replacement
        with case_claim(store, source.name):
            case = _finished_case(source, config, store)
    skipped = case is not None
    if case is None:
        size = memory_needed(source)
        remedy = "Use a larger machine, or skip the volume with raw.volume=null."
        try:
            with budget.reserved(size):
                require_memory(size, f"{source.folder}: '{source.name}'", remedy)
                case, findings = _stored_anew(source, config, store)
        except _Refused as refusal:
            return _Outcome(findings=refusal.args[0])
        except _StoredMeanwhile as other:
            case, skipped = other.args[0], True
    if skipped:
        findings = findings_of(with_accepted(case, config.raw.accept), config.forces, section="raw")
    parts, idle_patches = list(filter(case.rows, PARTS)), case.info.provenance.get("idle_patches", [])
    is_stale = skipped and has_other_forces(case.info, source, config)
    return _Outcome(findings, parts=parts, was_skipped=skipped, idle_patches=idle_patches, has_other_forces=is_stale)


def _stored_anew(source: RawCase, config: Config, store: WritableStore) -> tuple[Case, list[Finding]]:
    from domino_pipe.ingest.reading import read_raw_case

    @contextlib.contextmanager
    def replacing_alone(draft: Path) -> Iterator[None]:
        _check_is_whole(draft, store.address_of(source.name))
        with case_claim(store, source.name):
            if (theirs := _finished_case(source, config, store)) is not None:
                raise _StoredMeanwhile(theirs)
            yield

    origin = provenance(source, config)
    with store.replacement(source.name, replacing_alone) as group:
        writer = CaseWriter(group, store.address_of(source.name))
        case = read_raw_case(source, config, store.scratch, writer)
        case.info.provenance |= origin | {"evidence": diagnostics_of(case)}
        findings = reading_notes(case) + findings_of(case, config.forces)
        if any(finding.is_refused for finding in findings):
            raise _Refused(findings)
        writer.finish(case, config.raw.seed)
    return case, findings


def _check_is_whole(draft: Path, address: str) -> None:
    with contextlib.suppress(DamagedFile):
        if whole_case_in(draft) is not None:
            return
    raise DataError(
        f"{address}: another program removed or changed its files in {draft.parent} while they were written. The "
        "store is as it was. Run again."
    )


def _finished_case(source: RawCase, config: Config, store: WritableStore) -> Case | None:
    """The stored case if it may be skipped. One made from other files or settings is never replaced unasked."""
    path = store.address_of(source.name)
    if not store.holds(source.name):
        return None
    try:
        case = store.whole_case(source.name)
    except IncompleteCase as error:
        _check_may_be_mended(error, source, config, store)
        return None
    except DamagedFile as error:
        if config.raw.overwrite:
            check_nothing_is_lost(store, None, source, config)
            return None
        raise DataError(f"{error} Or pass raw.overwrite=true.") from None
    if case is None:
        raise DataError(f"{path}: it exists, but `prepare` did not write it. Move it away, or choose another store.")
    changed = changes_since(case.info, source, config)
    if changed and not config.raw.overwrite:
        raise DataError(
            f"{path}: it was prepared from other files or settings ({listing(changed)} changed). Pass "
            "raw.overwrite=true to replace it, or choose another store."
        )
    if changed or (config.raw.overwrite and has_other_forces(case.info, source, config)):
        check_nothing_is_lost(store, case.info, source, config)
        return None
    return case


def _check_may_be_mended(error: IncompleteCase, source: RawCase, config: Config, store: WritableStore) -> None:
    """Without `raw.overwrite`, a case that has lost files is made again only from the same files and settings."""
    if config.raw.overwrite:
        return check_nothing_is_lost(store, error.info, source, config)
    if lacking := lacking_to_mend(store, error.info, source, config):
        raise DataError(
            f"{error} It cannot be made again, as some of its raw files are not found ({listing(lacking)}). Restore "
            "those files or the case, or pass raw.overwrite=true to make it from the files that are left."
        )
    if error.info is not None and (changed := changes_since(error.info, source, config)):
        raise DataError(
            f"{error} It was prepared from other files or settings ({listing(changed)} changed). Use those to mend "
            "it, or pass raw.overwrite=true to replace it."
        )
