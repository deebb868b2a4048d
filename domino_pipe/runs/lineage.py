"""Finds, among the cases of any store, those that a run or its parents have learnt or held out."""

from collections.abc import Iterable, Sequence

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import SplitConfig
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.splits import HELD_OUT, Past, Split, flow_key, geometry_key, held_out_while_absent
from domino_pipe.runs.description import Lineage, NamedSplit


def learnt_geometries(lineage: Lineage, cases: Iterable[Case]) -> set[str]:
    """Version 1 recorded no geometries, so those of `cases` that it knows by their fingerprints are added."""
    fingerprints = set(lineage["fingerprints"])
    recognised = {geometry_key(case) for case in cases if case.fingerprint in fingerprints}
    return recognised.union(lineage["geometries"])


def past_of(lineage: Lineage, cases: CaseCollection, names: Iterable[str] | None = None) -> Past:
    """Opens the named cases, or all. A held-out shape that is not learnt is held out at any conditions."""
    chosen = list(cases.only(names))
    learnt = learnt_geometries(lineage, chosen)
    by_name = [pair for named in lineage["named_splits"] for pair in _held_out_by_name(named, cases).items()]
    by_flow = _with_roles(lineage["held_out"], ((flow_key(cases[name]), role) for name, role in by_name))
    by_shape = _with_roles({}, ((key.partition(":")[0], role) for key, role in by_flow.items()))
    by_shape = {geometry: role for geometry, role in by_shape.items() if geometry not in learnt}
    roles = {case.name: by_flow.get(flow_key(case)) or by_shape.get(geometry_key(case)) for case in chosen}
    return Past(learnt, {name: role for name, role in roles.items() if role})


def extended(lineage: Lineage | None, past: Past, cases: CaseCollection, split: Split) -> Lineage:
    """The lineage of a run with this split, which starts from weights with that lineage."""
    lineage = lineage or Lineage(geometries=[], fingerprints=[], held_out={}, named_splits=[])
    trained, present = list(cases.only(split["train"])), set(cases.names)
    # A resumed run's test cases need not be in the store any more.
    own = [(name, role) for role in HELD_OUT for name in split[role] if name in present]
    flows = [(flow_key(cases[name]), role) for name, role in [*past.held_out.items(), *own]]
    return Lineage(
        geometries=sorted({*past.learnt, *map(geometry_key, trained)}),
        fingerprints=sorted({*lineage["fingerprints"], *(case.fingerprint for case in trained)}),
        held_out=_with_roles(lineage["held_out"], flows),
        named_splits=lineage["named_splits"],
    )


def with_absent_cases(lineage: Lineage, config: SplitConfig, split: Split, present: Sequence[str]) -> Lineage:
    """Adds the cases that the config holds out but the store lacks, which a later download may bring."""
    absent, named = held_out_while_absent(present, config), list(lineage["named_splits"])
    for has_store in (False, True):  # a bare name may turn up in any store, and `STORE/NAME` only in that one
        lists = {role: [name for name in own if ("/" in name) == has_store] for role, own in absent.items()}
        if any(lists.values()):
            lists["train"] = [name if has_store else name.rpartition("/")[2] for name in split["train"]]
            named.append(NamedSplit(lists=lists, learnt=[*lineage["geometries"], *lineage["fingerprints"]]))
    return lineage | {"named_splits": named}


def joined(lineage: Lineage, parents: Lineage) -> Lineage:
    return Lineage(
        geometries=sorted({*lineage["geometries"], *parents["geometries"]}),
        fingerprints=sorted({*lineage["fingerprints"], *parents["fingerprints"]}),
        held_out=_with_roles(parents["held_out"], lineage["held_out"].items()),
        named_splits=[*parents["named_splits"], *lineage["named_splits"]],
    )


def _with_roles(roles: dict[str, str], further: Iterable[tuple[str, str]]) -> dict[str, str]:
    """`roles` with `further` added. A case that was once a test case stays one."""
    roles = dict(roles)
    for key, role in further:
        roles[key] = "test" if roles.get(key) == "test" else role
    return roles


def _held_out_by_name(named: NamedSplit, cases: CaseCollection) -> dict[str, str]:
    """The role of each held-out name that `cases` has.

    A store is skipped if it has cases with the training cases' names and all of those are other shapes.
    """
    present, learnt = set(cases.names), set(named["learnt"])
    roles: dict[str, str] = {}
    for prefix in {"", *(name[: name.rfind("/") + 1] for name in present)}:
        lists = {role: [prefix + name for name in cases.in_our_names(own)] for role, own in named["lists"].items()}
        namesakes = [name for name in lists["train"] if name in present]
        if not namesakes or any({cases[name].fingerprint, geometry_key(cases[name])} & learnt for name in namesakes):
            roles |= {name: role for role in HELD_OUT for name in lists[role] if name in present}
    return roles
