"""Compiles the `.cu` files and launches their kernels.

CuPy's RawKernel checks neither the count nor the types of arguments, and ignores strides, so this module does.
"""

import functools
import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError
from domino_pipe.runtime.scratch import private_folder

# Fused multiply-adds would round differently from the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")
BLOCK = 128
INSTALL_HINT = "Install it with `pip install 'domino-pipe[cuda13]'` (or `[cuda12]`, to match torch's CUDA)."
_DTYPES = {
    "i64": np.int64,
    "u64": np.uint64,
    "int": np.int32,
    "float": np.float32,
    "double": np.float64,
    "bool": np.bool_,
    "unsigned char": np.uint8,
}


def has_cupy() -> bool:
    if "cupy" in sys.modules:
        return sys.modules["cupy"] is not None
    return importlib.util.find_spec("cupy") is not None


def load_cupy() -> Any:
    if "cupy" not in sys.modules:
        _give_cupy_a_cache_folder()
    try:
        import cupy
    except (ImportError, OSError) as error:
        raise ConfigError(f"Kernels on a GPU need CuPy, which cannot be imported ({error}). {INSTALL_HINT}") from None
    return cupy


def _give_cupy_a_cache_folder() -> None:
    """CuPy makes one in the home folder on import, and fails where that is read-only, as on many compute nodes."""
    if "CUPY_CACHE_DIR" in os.environ:
        return
    usual = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111 (Path's raises for a user with no home)
    try:
        Path(usual).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=usual).close()
    except OSError:
        os.environ["CUPY_CACHE_DIR"] = private_folder("cupy")


def source(file: str) -> str:
    return Path(__file__).with_name(file).read_text()


@functools.cache
def parameters(file: str, name: str) -> list[tuple[np.dtype, bool]]:
    """Each parameter's dtype, and whether it is a pointer."""
    declared = source(file).split(f"__global__ void {name}(")[1].split(")")[0]
    found = re.findall(r"(?:const )?(unsigned char|\w+)(\*?) \w+", declared)
    return [(np.dtype(_DTYPES[kind]), bool(star)) for kind, star in found]


@functools.cache
def _compiled(cupy: Any, file: str, name: str) -> Any:
    return cupy.RawKernel(source(file), name, options=OPTIONS)


def launch(file: str, name: str, count: int, *arguments: Any) -> None:
    """Runs `count` threads on the current device and stream. The kernel gets `count`, then `arguments`."""
    cupy = load_cupy()
    device = cupy.cuda.runtime.getDevice()
    checked: list[Any] = []
    values: tuple[Any, ...] = (count, *arguments)
    for place, (value, (dtype, is_pointer)) in enumerate(zip(values, parameters(file, name), strict=True)):
        if is_pointer:
            fits = isinstance(value, cupy.ndarray) and value.dtype == dtype and value.flags.c_contiguous
            fits = fits and (value.size == 0 or value.device.id == device)
        else:
            fits = isinstance(value, float if dtype.kind == "f" else int)
        if not fits:
            wanted = f"a contiguous {dtype} array on GPU {device}" if is_pointer else f"a Python number for {dtype}"
            raise TypeError(
                f"{name}: argument {place} must be {wanted}, not {type(value)} {getattr(value, 'dtype', '')}"
            )
        checked.append(value if is_pointer else dtype.type(value))
    if count:
        _compiled(cupy, file, name)((-(-count // BLOCK),), (BLOCK,), tuple(checked))
