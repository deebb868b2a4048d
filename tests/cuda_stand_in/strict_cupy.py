"""A stand-in for CuPy over NumPy that is stricter than the real one.

It offers a short list of functions, binds each call against real CuPy's signature, refuses host arrays and arrays of
another device, refuses every hidden wait and every use of memory that another stream may still be using,
 and counts the explicit ones. Each thread starts on device 0.
"""

import collections
import contextlib
import inspect
import sys
import threading
import types

import cupy as real
import numpy as np

from tests.cuda_stand_in.host_kernels import run_kernel

# Numba looks into every loaded module when it compiles. CuPy's lazy ones would then import from the stand-in.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("cupy") and type(_module).__name__ == "_LazyModule":
        del sys.modules[_name]

waits = []  # the names of calls that made the host wait for the device
uploads = []  # the bytes of each copy to the device
side_uploads = []  # those of them on a stream of their own
launches = []
_thread = threading.local()
_pinned = []
_order, _last_use = threading.Lock(), {}
free_bytes = 10**12


class HiddenWait(AssertionError):
    pass


def _current():
    return getattr(_thread, "device", 0)


class Device:
    def __init__(self, id):
        self.id = id

    def __enter__(self):
        self._former, _thread.device = _current(), self.id

    def __exit__(self, *exception):
        _thread.device = self._former


class Stream:
    """It knows how far each other stream has got, as far as it has waited for their events."""

    def __init__(self, non_blocking=False):
        assert non_blocking or "_stream" not in globals(), "a blocking stream takes turns with the default one"
        self.known = collections.Counter()

    def record(self):
        with _order:
            event = _like(real.cuda.Event, done=True)
            event.known = self.known.copy()
        return event

    def wait_event(self, event):
        with _order:
            self.known |= event.known

    def uses(self, values, is_new=False):
        """New memory comes from a pool, and so counts as used by the default stream's queued work."""
        memory = id(values if values.base is None else values.base)
        with _order:
            stream, moment = (self, 0) if is_new else _last_use.get(memory, (self, 0))
            assert self.known[stream] >= moment, "a race: this stream has not waited for the memory's last use"
            self.known[self] += 1
            _last_use[memory] = self, self.known[self]


def _unwrapped(value):
    if isinstance(value, ndarray):
        if value.device.id != _current():
            raise ValueError(f"an array on device {value.device.id} was used while device {_current()} is current")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was passed to a device call")
    return type(value)(map(_unwrapped, value)) if isinstance(value, list | tuple) else value


def _check_keywords(original, arguments, keywords):
    try:
        signature = inspect.signature(original)
    except (TypeError, ValueError):  # ufuncs and some Cython methods have none
        assert not keywords, f"cannot check {keywords} against CuPy's {original}"
        return
    signature.bind(*arguments, **keywords)


def _method(name):
    def call(self, *arguments, **keywords):
        _check_keywords(getattr(real.ndarray, name), (self, *arguments), keywords)
        return ndarray(getattr(_unwrapped(self), name)(*_unwrapped(arguments), **keywords))

    return call


def _hidden_wait(self, *arguments, **keywords):
    raise HiddenWait("this would make the host wait for the device")


class ndarray:
    __array_ufunc__ = None
    __bool__ = __int__ = __float__ = __index__ = __iter__ = item = tolist = _hidden_wait

    def __init__(self, values):
        self._values, self.device = np.asarray(values), Device(_current())
        assert self._values.dtype.isnative
        if self._values.base is None:
            _stream.uses(self._values, is_new=True)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "flags", "nbytes"):
            return getattr(self._values, name)
        raise AttributeError(name)

    def __len__(self):
        return len(self._values)

    def __array__(self, *arguments, **keywords):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        if any(
            isinstance(item, ndarray) and item.dtype == bool
            for item in (index if isinstance(index, tuple) else [index])
        ):
            _hidden_wait(self)
        return ndarray(_unwrapped(self)[_unwrapped(index)])

    def __setitem__(self, index, value):
        _unwrapped(self)[_unwrapped(index)] = _unwrapped(value)

    def __dlpack__(self, **keywords):
        assert self._values.flags.c_contiguous
        return _unwrapped(self).__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def copy(self):
        _stream.uses(self._values)
        return ndarray(self._values.copy())  # the one call that may read another device

    def set(self, arr, stream=None):
        if not any(np.shares_memory(arr, memory) for memory in _pinned[-64:]) or stream is None:
            waits.append("set")
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        uploads.append(arr.nbytes)
        (stream or _stream).uses(self._values)
        side_uploads.extend([arr.nbytes] * (stream not in (None, _stream)))
        _unwrapped(self)[...] = arr


for _name in ("reshape", "view", "astype", "min", "max", "__lt__"):
    setattr(ndarray, _name, _method(_name))


def _function(name):
    def call(*arguments, **keywords):
        _check_keywords(getattr(real, name), arguments, keywords)
        assert name != "argsort" or keywords == {"kind": "stable"}, "CuPy's sort is stable, NumPy's default is not"
        if name == "flatnonzero":
            waits.append(name)
        result = np.asarray(getattr(np, name)(*_unwrapped(arguments), **keywords))
        if name == "empty":
            result.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN or -1, so that an output which no thread wrote shows
        return ndarray(result)

    return call


globals().update(
    {
        name: _function(name)
        for name in (
            "empty",
            "full",
            "arange",
            "stack",
            "concatenate",
            "cumsum",
            "sort",
            "argsort",
            "flatnonzero",
            "sqrt",
            "ascontiguousarray",
        )
    }
)


def asarray(a, **keywords):
    _check_keywords(real.asarray, (a,), keywords)
    assert isinstance(a, np.ndarray) and keywords == {"blocking": True}, (
        "an unpinned upload must not outlive its source"
    )
    waits.append("asarray")
    uploads.append(a.nbytes)
    return ndarray(a.copy())


def asnumpy(a):
    waits.append("asnumpy")
    return a._values.copy()


def from_dlpack(tensor):
    return ndarray(np.from_dlpack(tensor))


class RawKernel:
    def __init__(self, code, name, **keywords):
        real.RawKernel(code, name, **keywords)  # constructing one needs no driver
        self._code, self._name = code, name

    def __call__(self, grid, block, arguments):
        launches.append(self._name)
        for array in arguments:
            if isinstance(array, ndarray) and array._values.dtype == np.float32:
                _stream.uses(array._values)
        run_kernel(self._code, self._name, *grid, *block, _unwrapped(arguments))


def _alloc_pinned_memory(size):
    _pinned.append(np.empty(size, np.uint8))
    return _pinned[-1].data


def _like(original, **members):
    assert all(hasattr(original, name) for name in members)
    return types.SimpleNamespace(**members)


def _using_allocator(allocator):
    inspect.signature(real.cuda.using_allocator).bind(allocator)
    inspect.signature(allocator).bind(512)
    return contextlib.nullcontext()


_stream = Stream()
cuda = _like(
    real.cuda,
    Device=Device,
    runtime=_like(real.cuda.runtime, getDevice=_current, memGetInfo=lambda: (free_bytes, 10**12)),
    Stream=Stream,
    using_allocator=_using_allocator,
    alloc_pinned_memory=_alloc_pinned_memory,
    get_current_stream=lambda: _stream,
)
