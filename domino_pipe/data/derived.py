"""A user's own features: each is computed once for a case, by blocks of rows, and kept in the cache."""

import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.fields import fields_of, source_names
from domino_pipe.cases.units import in_source_terms
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import geometry_key
from domino_pipe.data.cases.targets import stored_extras
from domino_pipe.data.cases.units import require_known_units
from domino_pipe.data.keys import RESERVED_KEYS
from domino_pipe.errors import ConfigError, DataError, listing, suggest
from domino_pipe.kernels.arrays import to_host
from domino_pipe.store.chunks import CHUNK_ROWS

_BLOCK_ROWS = 64 * CHUNK_ROWS
_EXACT_INTEGERS = 1 << 24  # float32 holds every whole number up to this


class Derived:
    """A key of your own, for a dataset's `derived`. Its values are float32, and are not scaled.

    Args:
        function: With a `part`, `function(rows, shape)` gives values (N, ...) for a block of N rows. `rows` maps
            `"centers"`, on the surface also `"normals"` and `"areas"`, and the solver's names for its fields, to NumPy
            arrays in physical units. `shape` has the body's `vertices` (V, 3) and `faces` (F, 3), and the case's
            `conditions`. Without a part, `function(shape)` gives one array for the case.
        part: `"surface"`, `"volume"` or None.
        version: Results are cached under the key's name and this version, so change it when they would change. By
            default it follows the function's own code and constants, but not the code or the globals that it uses.

    Raises:
        ConfigError: An argument is not of its kind.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        part: Literal["surface", "volume"] | None = None,
        version: int | str | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"function: {function!r} cannot be called. Give the function itself.")
        if part is not None and part not in PARTS:
            raise ConfigError(f"part: {part!r} is not known. Give 'surface', 'volume' or None.")
        if not isinstance(version, int | float | str | None):
            raise ConfigError(f"version: {version!r} does not fit. Give a number or text.")
        self.function, self.part = function, part
        self.version = _version_of(function) if version is None else version


class Features(NamedTuple):
    """A dataset's `derived` and `importance`."""

    derived: Mapping[str, Derived] = {}
    importance: Mapping[str, str] = {}  # by part: a derived key

    @classmethod
    def checked(cls, derived: Mapping[str, Derived] | None, importance: Mapping[str, str] | None) -> "Features":
        for name, given in {"derived": derived, "importance": importance}.items():
            if not isinstance(given, Mapping | None):
                raise ConfigError(f"{name}: {given!r} does not fit. Give a mapping.")
        own = cls(dict(derived or {}), dict(importance or {}))
        for name, feature in own.derived.items():
            if not isinstance(feature, Derived):
                raise ConfigError(f"derived: '{name}' is not a Derived. Give dp.Derived(function, part=...).")
            if not isinstance(name, str) or name in RESERVED_KEYS or name.endswith("_mask"):
                raise ConfigError(f"derived: {name!r} is kept for a key or a mask of ours. Choose another name.")
        for part, name in own.importance.items():
            if part not in PARTS:
                raise ConfigError(f"importance: '{part}' is no part. {suggest(part, PARTS)}")
            if name not in own.of(part):
                raise ConfigError(
                    f"importance: '{name}' is no derived key of the {part}. Add it to derived=, with part='{part}'."
                )
        return own

    def of(self, part: str | None) -> dict[str, Derived]:
        return {name: own for name, own in self.derived.items() if own.part == part}

    @property
    def parts(self) -> dict[str, str | None]:
        """Of each derived key."""
        return {name: own.part for name, own in self.derived.items()}


NO_FEATURES = Features()


class Shape:
    """What a function is told of the whole case. Each case has its own copies, read when they are first asked for."""

    def __init__(self, case: Case) -> None:
        self.conditions = {name: np.array(values) for name, values in case.info.conditions.items()}
        self._triangles = functools.cache(lambda: [np.array(own) for own in case.triangles()])

    @property
    def vertices(self) -> np.ndarray:
        return self._triangles()[0]

    @property
    def faces(self) -> np.ndarray:
        return self._triangles()[1]


class _Rows(Mapping[str, np.ndarray]):
    """A block of a part's rows. Only the arrays that a function asks for are read."""

    def __init__(self, case: Case, part: str, rows: slice) -> None:
        self._case, self._part, self._rows = case, part, rows
        self._readers: dict[str, Callable[[], np.ndarray]] = {}
        fields = fields_of(part, case.info.columns.get(f"{part}_fields", ()))
        self._fields = [field for field in fields if field.raw_key]
        for field in self._fields:
            for name in source_names(field, case.info.source_units):
                self._readers[name] = functools.partial(self._field, name)
        for name, columns in stored_extras(case, part).items():
            self._readers[name] = functools.partial(self._extra_field, columns)
        self._readers["centers"] = functools.partial(self._stored, "mesh_centers")
        if part == "surface":
            self._readers["normals"] = functools.partial(case.outward_normals, rows)
            self._readers["areas"] = functools.partial(self._stored, "areas")

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._readers:
            raise KeyError(f"{name}: the {self._part} of {self._case.name} has only {listing(self._readers, 20)}")
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def _stored(self, name: str) -> np.ndarray:
        return np.array(self._case.arrays[f"{self._part}_{name}"][self._rows])

    def _field(self, name: str) -> np.ndarray:
        require_known_units([self._case])
        values = self._stored("fields")[:, : self._fields[-1].places.stop]
        return in_source_terms(self._fields, values, self._case.info)[name]

    def _extra_field(self, columns: range) -> np.ndarray:
        return self._stored("extra_fields")[:, columns if len(columns) > 1 else columns[0]]


def settings_of(name: str, feature: Derived, case: Case) -> list[Any]:
    """What tells the cache's entries for one feature from those for another."""
    return [name, feature.part, feature.version, geometry_key(case)]


def derived_values(name: str, feature: Derived, case: Case, cache: Cache) -> Any:
    """On disk or in memory. A part's are (N, ...), in the store's order. A case's have a leading axis of 1."""
    origin = f"derived: '{name}' of {case.origin}"

    def for_the_case(writer: EntryWriter) -> dict[str, Any]:
        shape, code = Shape(case), getattr(feature.function, "__code__", None)
        takes_rows = code is not None and code.co_varnames[:1] == ("rows",)  # as a function of a part does
        writer.add("values", _checked(feature.function(*[{}] * takes_rows, shape), origin)[None])
        return {}

    def by_blocks(writer: EntryWriter) -> dict[str, Any]:
        part, shape = str(feature.part), Shape(case)
        count = case.rows(part)
        for start in range(0, count, _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, count)
            values = _checked(feature.function(_Rows(case, part, slice(start, stop)), shape), origin)
            if start == 0:
                writer.declare("values", (count, *values.shape[1:]), np.float32)
            wanted = (stop - start, *writer.arrays["values"].shape[1:])
            if values.shape != wanted:
                raise DataError(
                    f"{origin} has the shape {values.shape} for a block of {stop - start} rows. Give one row for each, "
                    "of the same width in every block."
                )
            writer.write("values", start, values)
        return {}

    build = by_blocks if feature.part else for_the_case
    return cache.entry(case.fingerprint, "derived", settings_of(name, feature, case), build).arrays["values"]


def _checked(result: Any, origin: str) -> np.ndarray:
    values = to_host(result)
    if values.dtype.kind not in "fiub" or not values.size:
        raise DataError(f"{origin} is {values.dtype} of the shape {values.shape}. Return an array of real numbers.")
    if values.dtype.kind in "iu" and np.abs(values.astype(np.float64)).max() > _EXACT_INTEGERS:
        raise DataError(f"{origin} has whole numbers over {_EXACT_INTEGERS:,}, which float32 would round. Split them.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, order="C")
    if not np.isfinite(values).all():
        raise DataError(f"{origin} holds NaN or infinity. Make the function give finite float32 values.")
    return values


def _version_of(value: Any) -> str:
    """Text that is the same in every process for the same code and plain constants."""
    if isinstance(value, functools.partial):
        value = [value.func, value.args, sorted(value.keywords.items())]
    elif isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [own for own in cells if isinstance(own, int | float | str | tuple | np.generic | np.ndarray)]
        value = [value.__code__, value.__defaults__, sorted((value.__kwdefaults__ or {}).items()), constants]
    elif isinstance(value, types.CodeType):
        value = [value.co_code.hex(), value.co_names, value.co_consts]
    elif isinstance(value, frozenset):
        value = sorted(map(repr, value))
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_version_of, value))}]"
    if isinstance(value, int | float | complex | str | bytes | types.EllipsisType | None):
        return repr(value)
    raise ConfigError(f"version: it cannot be told when a {type(value).__name__} changes. Give one, as in version=1.")
