"""The small packages that a GPU node lacks: gathered where there is a network, and used there with no installer."""

import platform
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from benchmarks.gpu.runner import ROOT

FOLDER = ROOT / "gpu-wheels"
MOST_BYTES = 30e6
ON_THE_NODE = {"llvmlite", "numba", "numpy", "scipy", "torch"}
NOT_NEEDED = {"line_profiler", "lxml", "plotly", "pyvista", "trimesh", "vtk", "zarr"}
FOR_THE_PARITY_TESTS = ["hypothesis", "pytest"]
# torch brings these, often in older versions than we and pydantic need. Newer ones suit torch too.
_NEWER_THAN_THE_NODES = {"filelock", "typing_extensions"}
_GLIBC_MINORS = range(28, 4, -1)  # torch's own wheels need glibc 2.28


def requirements() -> list[str]:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    left_out = ON_THE_NODE | NOT_NEEDED
    return [line for line in declared if re.split(r"[^\w.-]", line)[0] not in left_out] + FOR_THE_PARITY_TESTS


def gather(folder: Path, python: str, machine: str) -> None:
    """Replaces the wheels in `folder` with those for this version of Python, on Linux with this processor."""
    _refuse_anothers(folder)
    tags = [f"manylinux_2_{minor}" for minor in _GLIBC_MINORS] + ["manylinux2014", "manylinux2010", "manylinux1"]
    target = [f"--python-version={python}", "--implementation=cp", *(f"--platform={tag}_{machine}" for tag in tags)]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.", dir=folder.parent) as temporary:
        fresh = Path(temporary, "fresh")
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={fresh}"]
        if subprocess.run([*download, *target, *requirements()]).returncode:
            raise SystemExit(f"pip could not gather the wheels for Python {python} on {machine}; see its message.")
        sizes = [wheel.stat().st_size for wheel in fresh.iterdir()]
        if sum(sizes) > MOST_BYTES:
            raise SystemExit(f"The wheels take {sum(sizes) / 1e6:.0f} MB, over the limit of {MOST_BYTES / 1e6:.0f}.")
        (fresh / "target.txt").write_text(f"{python} {machine}\n")
        if folder.exists():
            folder.rename(Path(temporary, "older"))
        fresh.rename(folder)
    print(f"{folder}: {len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB, for Python {python} on {machine} Linux.")


def _refuse_anothers(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / "target.txt").exists():
        raise SystemExit(f"{folder}: it holds files that --gather did not write. Name another folder with --wheels.")


def mismatch(folder: Path) -> str | None:
    """What to say if the wheels were gathered for another Python or processor."""
    python, machine = f"{sys.version_info.major}.{sys.version_info.minor}", platform.machine()
    note = folder / "target.txt"
    if not note.exists() or note.read_text().split() == [python, machine]:
        return None
    return (
        f"The wheels in {folder} are for Python {note.read_text().strip()}. If a package fails to import, gather them "
        f"again with --python {python} --machine {machine}."
    )


def import_path(folder: Path, unpacked: Path) -> list[str]:
    """This Python's own import path, then the wheels of `folder`, which are unpacked under `unpacked`."""
    for wheel in folder.glob("*.whl"):
        place = "first" if wheel.name.split("-")[0] in _NEWER_THAN_THE_NODES else "last"
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(unpacked / place)
    return [str(unpacked / "first"), *sys.path, str(unpacked / "last")]
