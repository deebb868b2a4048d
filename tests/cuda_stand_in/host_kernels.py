"""Compiles `.cu` text with g++, and calls its kernels as a CUDA launch would."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np


@functools.cache
def _library(code):
    exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"__global__ void (\w+)", code))
    sanitizer = ["-fsanitize=address", "-g"] * ("libasan" in os.environ.get("LD_PRELOAD", ""))
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-fno-gnu-unique", *sanitizer]
    header, clean = (
        Path(__file__).with_name("host_threads.h"),
        {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"},
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["g++", *flags, "-include", header, "-xc++", "-", "-o", f"{folder}/k.so"],
            input=code + exports,
            text=True,
            check=True,
            env=clean,
        )
        return ctypes.CDLL(f"{folder}/k.so")


def run_kernel(code, name, grid, block, arguments):
    """`arguments` are NumPy arrays, standing for device memory, and NumPy scalars."""
    library = _library(code)
    signature = getattr(library, f"{name}_signature")
    signature.restype = ctypes.c_char_p
    given = [
        ("*" if value.flags.c_contiguous else "strided ") + value.dtype.str[1:]
        if isinstance(value, np.ndarray)
        else value.dtype.str[1:]
        if isinstance(value, np.generic)
        else type(value).__name__
        for value in arguments
    ]
    if given != signature().decode().split():
        raise TypeError(f"{name} takes {signature().decode()}but got {given}")
    if not (0 < grid < 2**31 and 0 < block <= 1024):
        raise ValueError(f"{name}: no GPU takes the launch <<<{grid}, {block}>>>")
    cells = [np.array(np.uintp(value.ctypes.data) if isinstance(value, np.ndarray) else value) for value in arguments]
    getattr(library, f"{name}_run")(grid, block, (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells)))
