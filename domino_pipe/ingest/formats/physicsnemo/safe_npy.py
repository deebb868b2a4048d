"""Reads `.npy` data without trusting it: headers are checked against the file's size, and pickles are never run."""

import io
import math
import pickle
import re
import threading
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.runtime.memory import require_memory

_SKIP_BYTES = 1 << 22
_CONSTRUCTORS = ("_reconstruct", "ndarray", "pyvista_ndarray", "scalar", "dtype", "_frombuffer")


class NpyRows:
    """A C-ordered array in a zip's member, read by slices of rows. Several threads may slice it at once.

    A member can only be read forward: that is how it is inflated, and how its checksum is found. So a slice takes the
    stream that stands nearest before it, and one that lies behind every stream opens another.
    """

    def __init__(
        self, stream: IO[bytes], open_stream: Callable[[], IO[bytes]], shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        """`stream` stands at the first row."""
        self.shape, self.dtype, self._start = shape, dtype, stream.tell()
        self._streams, self._open_stream, self._lock = [stream], open_stream, threading.Lock()

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._lock:
            data = self._stream_at(self._start + start * row_bytes).read((stop - start) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])

    def _stream_at(self, position: int) -> IO[bytes]:
        if all(stream.tell() > position for stream in self._streams):
            self._streams.append(self._open_stream())
        stream = max((own for own in self._streams if own.tell() <= position), key=lambda own: own.tell())
        while stream.tell() < position:  # from Python 3.12 on, `seek` would give up the checksum
            if not stream.read(min(position - stream.tell(), _SKIP_BYTES)):
                raise EOFError("it ends early")
        return stream


def read_npy(open_stream: Callable[[], IO[bytes]], size: int, origin: str) -> Any:
    """The array in a stream of `size` bytes: lazy where it can be. A pickled object comes back as plain values."""
    file = open_stream()
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    left = size - file.tell()
    if dtype.hasobject:
        require_memory(2 * left, f"{origin}: the pickle", "Convert it to .npz or Zarr, which are read in chunks.")
        return _resolved(_InertUnpickler(io.BytesIO(file.read()), origin).load(), origin)
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > left:
        raise DataError(
            f"{origin}: its header claims shape {shape}, over the limit of the {left:,} bytes that follow: the file is "
            "truncated or corrupt. Copy or curate it again."
        )
    if shape and not fortran:
        return NpyRows(file, open_stream, shape, dtype)
    require_memory(2 * left, f"{origin}: a Fortran-ordered array", "Save it in C order, which is read in chunks.")
    return np.frombuffer(file.read(), dtype, math.prod(shape)).reshape(shape, order="F")


class _Record:
    """Takes the place of a call of one of NumPy's constructors, and only notes what it was given."""

    def __init__(self, constructor: str, arguments: tuple[Any, ...]) -> None:
        self.constructor, self.arguments = constructor, arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


# The pure-Python unpickler, whose memo cannot be made to allocate gigabytes.
class _InertUnpickler(pickle._Unpickler):
    def __init__(self, file: IO[bytes], origin: str) -> None:
        super().__init__(file)
        self._origin = origin

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] in ("numpy", "pyvista") and name in _CONSTRUCTORS:
            return lambda *arguments: _Record(name, arguments)  # not the class itself, which a pickle could modify
        raise _not_plain(self._origin, f"{module}.{name}")


def _not_plain(origin: str, what: str) -> DataError:
    return DataError(
        f"{origin}: its pickle holds {what}, which is not a plain array or scalar, and was not run. If you trust the "
        "file, load it yourself and save its arrays with numpy.savez."
    )


def _dtype(record: _Record, origin: str) -> np.dtype:
    code, order = record.arguments[0], record.state[1]
    if not re.fullmatch(r"[biufUSO]\d{1,4}", code) or order not in ("<", ">", "|", "="):
        raise _not_plain(origin, f"an array of type {code}")
    return np.dtype(object) if code[0] == "O" else np.dtype(order + code)


def _resolved(value: Any, origin: str, depth: int = 0) -> Any:
    if depth > 4:
        raise _not_plain(origin, "deeply nested containers")
    if isinstance(value, dict):
        return {str(key): _resolved(item, origin, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(item, origin, depth + 1) for item in value]
    constructor = value.constructor if isinstance(value, _Record) else None
    if constructor == "scalar":
        return np.frombuffer(value.arguments[1], _dtype(value.arguments[0], origin)).reshape(())
    if constructor == "_frombuffer":
        data, dtype, shape, order = value.arguments
        return np.frombuffer(data, _dtype(dtype, origin)).reshape(shape, order=order)
    if constructor == "_reconstruct":
        _, shape, dtype, fortran, data = value.state
        if _dtype(dtype, origin).hasobject:
            return _resolved(data[0] if shape == () else data, origin, depth + 1)
        return np.frombuffer(data, _dtype(dtype, origin)).reshape(shape, order="F" if fortran else "C")
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    raise _not_plain(origin, type(value).__name__)
