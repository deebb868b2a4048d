"""Runs the physics checks on a case, and reports their findings. Every command uses the same checks."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.config.findings import Finding, FindingName, how_to_accept, refusal
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import DataError, listing, warn
from domino_pipe.ingest.checks.declared import accepted_for, is_curated, with_accepted
from domino_pipe.ingest.checks.diagnostics import diagnostics_of
from domino_pipe.ingest.checks.flow import FlowChecks
from domino_pipe.ingest.checks.skin import SkinChecks, rounding_findings

_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
# Stores of every release keep what arose in reading as text, so the notes that refuse are known by their words.
_REFUSING_NOTES: dict[str, FindingName] = {
    "are missing and read as": "missing_chunks",
    "named like part of a tunnel": "tunnel_patches",
    "mirrors a body that does not reach that plane": "detached_half",
}


def findings_of(
    case: Case, forces: ForcesConfig, diagnostics: Diagnostics | None = None, section: str | None = None
) -> list[Finding]:
    """All that is wrong or unusual about a case. A refusal that the user has accepted becomes a warning.

    Args:
        case: It carries the findings that were accepted when it was prepared or opened.
        forces: Serves a case that records no references of its own.
        diagnostics: The case's measurements, if they are at hand.
        section: Whose `accept` key a refusal names. By default "data" for a stored case, and "raw" for any other.
    """
    section = section or ("data" if case.fingerprint else "raw")
    found = [*reading_faults(case), *_measured_findings(case, forces, diagnostics or diagnostics_of(case))]
    return [_with_acceptance(finding, accepted_for(case), section) for finding in found]


def has_thinned_surface(case: Case, forces: ForcesConfig, diagnostics: Diagnostics) -> bool:
    """Whether it is a curated case that lacks surface cells, so that its rows are right but add up to no force."""
    if not is_curated(case) or not case.info.loads or "partial_surface" in accepted_for(case):
        return False
    flow = FlowChecks(case, forces, diagnostics)
    return SkinChecks(case, diagnostics, flow.drag, flow.up).is_thinned()


def _measured_findings(case: Case, forces: ForcesConfig, diagnostics: Diagnostics) -> Iterator[Finding]:
    rounding = list(rounding_findings(case))
    yield from rounding
    if any(finding.is_refused for finding in rounding):
        return
    flow = FlowChecks(case, forces, diagnostics)
    skin = SkinChecks(case, diagnostics, flow.drag, flow.up)
    yield from skin.fit()
    flaws = list(skin.wholeness())
    yield from flaws
    yield from flow.volume()
    if case.is_solved:
        yield from flow.directions(is_whole=not flaws, gives_drag=skin.gives_drag())
        yield from flow.sizes()


def _with_acceptance(finding: Finding, accepted: Collection[str], section: str) -> Finding:
    """An accepted refusal becomes a warning, and any other says how to accept it."""
    if finding.name is None:
        return finding
    if finding.name in accepted:
        return finding._replace(text=f"accepted as {finding.name}: {finding.text}", is_refused=False)
    return finding._replace(text=f"{finding.text} {how_to_accept(finding.name, section)}")


def reading_faults(case: Case) -> list[Finding]:
    """What was found to be wrong while its files were read, whether or not it is accepted."""
    return [
        refusal(name, text) for text in case.info.warnings for words, name in _REFUSING_NOTES.items() if words in text
    ]


def reading_notes(case: Case) -> list[Finding]:
    """The warnings that arose while its files were read, other than `reading_faults`."""
    texts, faults = [*case.info.warnings, case.info.provenance.get("force_table_fault")], reading_faults(case)
    return [Finding(text) for text in texts if text and all(text != fault.text for fault in faults)]


def grouped(findings: Mapping[str, Sequence[Finding]], is_refused: bool) -> list[str]:
    """One line for each kind of finding, which lists the cases and quotes the worst. A kind differs only in numbers."""
    kinds: dict[str, dict[str, Finding]] = defaultdict(dict)
    for name, found in findings.items():
        for finding in (finding for finding in found if finding.is_refused == is_refused):
            nameless = finding.text if name.isdigit() else re.sub(rf"\b{re.escape(name)}\b", "", finding.text)
            same_kind = kinds[_NUMBER.sub("", nameless)]
            same_kind[name] = max(same_kind.get(name, finding), finding, key=_size)
    lines = []
    for by_case in kinds.values():
        name, worst = max(by_case.items(), key=lambda item: _size(item[1]))
        source = f" (the worst is {name})" if _size(worst) else f" (as for {name})"
        differ = len({finding.text for finding in by_case.values()}) > 1
        lines.append(f"{listing(by_case)}{source if differ else ''}: {worst.text}")
    return lines


def _size(finding: Finding) -> float:
    """A note that was given no size has that of its first number, such as a count of dropped rows."""
    count = re.match(r"(?:dropped )?(\d+) ", finding.text)
    return finding.size or float(count[1] if count else 0)


def announce(findings: Mapping[str, Sequence[Finding]], origin: object, warns: bool = True) -> None:
    """Warns of what is unusual, and raises DataError for what is surely wrong."""
    for line in grouped(findings, is_refused=False) if warns else ():
        warn(f"{origin}: {line}")
    if refused := grouped(findings, is_refused=True):
        raise DataError("\n".join(f"{origin}: {line}" for line in refused))


def shape_warnings(case: Case, accepted: Collection[str] = ()) -> list[str]:
    """The warnings on a shape to predict on that it does not hold yet. Raises DataError for what is surely wrong."""
    found = findings_of(with_accepted(case, accepted), ForcesConfig(), section="raw")
    if refused := [f"{case.origin}: {finding.text}" for finding in found if finding.is_refused]:
        raise DataError("\n".join(refused))
    return [finding.text for finding in found if not any(text in finding.text for text in case.info.warnings)]
