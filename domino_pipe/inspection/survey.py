"""Reads every case of raw files or of a store, and gathers what `inspect` reports."""

import dataclasses
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.moments import moments_of
from domino_pipe.config.findings import Finding
from domino_pipe.config.schema import Config
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cases.opening import find_cases, holds_cases, open_case
from domino_pipe.data.cases.units import check_sizes_agree
from domino_pipe.data.normalization import Normalization, shared_references, with_conditions_like
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.checks.declared import with_accepted
from domino_pipe.ingest.discovery.layout import RawCase, find_raw_cases
from domino_pipe.ingest.formats.registry import readers_for
from domino_pipe.ingest.reading import read_raw_case
from domino_pipe.ingest.tables.conditions import check_conditions_are_declared
from domino_pipe.inspection.findings import Examined, examine, mark_outliers
from domino_pipe.runtime.files import remove
from domino_pipe.runtime.progress import Progress
from domino_pipe.store.groups import verify
from domino_pipe.store.stores import Address, CaseHandle, store_at


@dataclass
class Survey:
    """Each mapping is by the case's name."""

    cases: dict[str, Examined] = field(default_factory=dict)  # those that could be read
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # of all
    boxes: Normalization | None = None
    shares_outside: list[float] = field(default_factory=list)  # of each volume's points, beyond the volume box

    def unusable(self) -> list[str]:
        return [name for name, found in self.findings.items() if any(finding.is_refused for finding in found)]

    def suspect(self) -> list[str]:
        """The cases that nothing refuses, although they fail a physics check."""
        unusable = set(self.unusable())
        return [name for name, item in self.cases.items() if item.fails_a_check and name not in unusable]


def survey(address: Address, config: Config) -> Survey:
    """Nothing is written beside the data."""
    found, store = Survey(), store_at(address)
    with readers_for(1), tempfile.TemporaryDirectory() as scratch, Progress("inspect") as progress:
        if store.folder is None or holds_cases(store.folder):
            places: Mapping[str, CaseHandle | RawCase] = find_cases(store)
        else:
            check_conditions_are_declared(config)
            places = {source.name: source for source in find_raw_cases(store.folder, config)}
        for done, (name, place) in enumerate(places.items()):
            progress.update(done / len(places), f"{done}/{len(places)} cases")
            try:
                found.cases[name] = examine(_read(place, config, Path(scratch, "case")), config)
                found.findings[name] = found.cases[name].findings
            except DataError as error:
                found.findings[name] = [Finding(str(error), is_refused=True)]
    if found.cases:
        _compare(found, config)
    return found


def _read(place: CaseHandle | RawCase, config: Config, scratch: Path) -> Case:
    """Reads or verifies every byte. The case is valid until the next one is read into the folder `scratch`."""
    remove(scratch)
    if isinstance(place, RawCase):
        case = read_raw_case(place, config, scratch.parent, EntryWriter(scratch))
        if "surface_fields" in case.arrays:
            case.info.moments["surface_fields"] = moments_of(case.arrays["surface_fields"])
        return case
    stored = place.open()
    if stored is None:
        return open_case(place, Cache(scratch), config.data)
    verify(stored)
    return with_accepted(stored, config.data.accept)


def _compare(found: Survey, config: Config) -> None:
    """Adds what only shows against the other cases and the box."""
    items = list(found.cases.values())
    mark_outliers(items)
    found.boxes = Normalization.of_cases([_shape_alone(item.case) for item in items], config.data)
    first_columns = {key: names for item in reversed(items) for key, names in item.case.info.columns.items()}
    references = shared_references([item.case for item in items])
    median = sorted(items, key=lambda item: longest_side(item.case.info.geometry))[len(items) // 2]
    for item in items:
        if "volume" in item.probes:
            found.shares_outside.append(item.share_outside("volume", found.boxes.volume_box))
            if found.shares_outside[-1] == 1:
                text = "no volume point lies inside the volume box. Correct data.volume_box, or the case's units."
                item.findings.append(Finding(text, is_refused=True))
        columns = {key: first_columns[key] for key in item.case.info.columns}
        expected = dataclasses.replace(found.boxes, columns=columns, references=references)
        try:
            expected.check(with_conditions_like(item.case, references), PARTS)
            check_sizes_agree([median.case, item.case])
        except DataError as error:
            item.findings.append(Finding(str(error), is_refused=True))


def _shape_alone(case: Case) -> Case:
    return dataclasses.replace(case, info=dataclasses.replace(case.info, columns={}, conditions={}, references={}))
