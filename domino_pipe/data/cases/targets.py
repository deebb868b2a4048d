"""`data.extra_targets`: further fields of the store, appended to the fields that are learnt."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.fields import STANDARD_FIELDS, Field, extra_columns, fields_of, source_names
from domino_pipe.cases.moments import merged, moments_of
from domino_pipe.cases.records import Moments
from domino_pipe.data.cache.folder import Cache
from domino_pipe.errors import ConfigError, DataError
from domino_pipe.ingest.lazy_rows import blocks_of
from domino_pipe.store.chunks import Span, prefetch_spans

Targets = dict[str, dict[str, int]]  # by part and name: the number of components
# A field of such a name has its part put in front, since the scores hold something else under it.
_TAKEN_NAMES = {field.name for field in STANDARD_FIELDS} | {"case", "cases", "split", "step", "trivial", "trained_on"}
_TAKEN_NAMES |= {"volume_points", "reference_area", "cd", "cs", "cl", "c_roll", "c_pitch", "c_yaw"}
_TAKEN_NAMES |= {"cl_front", "cl_rear"}


class _WithColumns:
    """An array (N, C), followed by some columns of another."""

    dtype = np.dtype(np.float32)

    def __init__(self, first: Any, second: Any, columns: list[int]) -> None:
        self.first, self.second, self.columns = first, second, columns
        self.shape = (len(first), first.shape[1] + len(columns))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def stored_bytes(self) -> int:
        """Of the first array. The second is among the case's arrays anyway."""
        return self.first.stored_bytes

    def prefetch(self, spans: Sequence[Span]) -> None:
        prefetch_spans(self.first, spans)
        prefetch_spans(self.second, spans)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([self.first[rows], self.second[rows].take(self.columns, axis=1)], axis=1)


def stored_columns(fields: Any, numbers: Sequence[int]) -> list[tuple[Any, Sequence[int]]]:
    """The stored arrays behind `fields`. Each comes with the one of `numbers` that each of its columns has, or -1."""
    if not isinstance(fields, _WithColumns):
        return [(fields, numbers)]
    split, own = len(numbers) - len(fields.columns), [-1] * fields.second.shape[1]
    for column, number in zip(fields.columns, numbers[split:], strict=True):
        own[column] = number
    return [*stored_columns(fields.first, numbers[:split]), (fields.second, own)]


def stored_extras(case: Case, part: str) -> dict[str, range]:
    """The further fields that `prepare` kept, each with its columns in `{part}_extra_fields`."""
    columns = case.info.columns.get(f"{part}_extra_fields", [])
    names = case.info.provenance["recipe"][f"extra_{part}_fields"] if columns else []
    found, first = {}, 0
    for name in names:
        width = 1
        while columns[first + width : first + width + 1] == [f"{name}_{width}"] and columns[first] != name:
            width += 1
        found[name] = range(first, first + width)
        first += width
    return found


def with_targets(case: Case, names: Sequence[str], cache: Cache) -> Case:
    """The case with those of the named fields that it has among its fields. `provenance["targets"]` lists them."""
    if not names:
        return case
    arrays, columns, moments = dict(case.arrays), dict(case.info.columns), dict(case.info.moments)
    targets: Targets = {}
    for part in PARTS:
        key, stored = f"{part}_fields", stored_extras(case, part)
        for name in [name for name in dict.fromkeys(names) if name in stored]:
            places = list(stored[name])
            _check_learnable(case, part, name, len(places))
            extra = case.arrays[f"{part}_extra_fields"]
            measure = functools.partial(_moments, extra, places, f"{case.origin}: '{name}'")
            own = cache.entry(case.fingerprint, "moments", [part, name], measure).facts
            arrays[key] = _WithColumns(arrays[key], extra, places)
            columns[key] = [*columns[key], *extra_columns(name, len(places))]
            joined: Any = {kind: values + own[kind] for kind, values in moments[key].items() if kind != "count"}
            moments[key] = moments[key] | joined
            targets.setdefault(part, {})[name] = len(places)
    provenance = case.info.provenance | {"targets": targets}
    info = dataclasses.replace(case.info, columns=columns, moments=moments, provenance=provenance)
    return dataclasses.replace(case, arrays=arrays, info=info)


def target_fields(targets: Targets, part: str) -> list[Field]:
    """A field is scored under its own name, or as `surface_NAME` and `volume_NAME` if both parts have it."""
    fields = []
    for name, width in targets.get(part, {}).items():
        is_shared = sum(name in own for own in targets.values()) > 1
        is_taken = is_shared or name in _TAKEN_NAMES or name.startswith(("cd_", "cl_"))
        fields.append(Field(f"{part}_{name}" if is_taken else name, part, extra_columns(name, width), source_name=name))
    return fields


def _check_learnable(case: Case, part: str, name: str, width: int) -> None:
    if width not in (1, 3):
        raise ConfigError(
            f"data.extra_targets: '{name}' of {case.origin} has {width} components. Name a scalar or a 3-vector."
        )
    for field in fields_of(part, case.info.columns[f"{part}_fields"]):
        if name in source_names(field, case.info.source_units):
            raise ConfigError(f"data.extra_targets: '{name}' is learnt already, as {field.name}. Leave it out.")


def _moments(extra: Any, places: list[int], origin: str, _: object) -> Moments:
    shares = []
    for block in blocks_of(extra):
        rows = block.take(places, axis=1)
        if not np.isfinite(rows).all():
            raise DataError(
                f"{origin} holds NaN or infinity, so it cannot be learnt. Mend the source and prepare it again, "
                "or take it out of data.extra_targets."
            )
        shares.append(moments_of(rows))
    return merged(shares)
