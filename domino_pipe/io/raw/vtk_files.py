"""Reads mesh files through VTK, with only the arrays asked for, and turns VTK's log messages into errors."""

import contextlib
import re
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyvista as pv
from vtkmodules.util.misc import calldata_type
from vtkmodules.vtkCommonCore import VTK_STRING, vtkCommand, vtkLogger, vtkOutputWindow
from vtkmodules.vtkIOXML import vtkXMLPPolyDataReader

from domino_pipe.errors import DataError
from domino_pipe.io.raw.headers import check_complete

GHOSTS = "vtkGhostType"
_thread = threading.local()


class Block(NamedTuple):
    name: str
    mesh: Any


class MeshFile(NamedTuple):
    blocks: list[Block]
    unread: list[str]  # arrays that the file has, but that were not asked for
    is_multiblock: bool


class _Messages:
    """Routes VTK's messages to the thread that caused them, for as long as any thread is reading."""

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0

    @contextlib.contextmanager
    def collected(self) -> Iterator[list[str]]:
        with self._lock:
            if not self._readers:
                self._former, self._verbosity = vtkOutputWindow.GetInstance(), vtkLogger.GetCurrentVerbosityCutoff()
                window = vtkOutputWindow()
                window.SetDisplayModeToNever()
                for event in (vtkCommand.ErrorEvent, vtkCommand.WarningEvent):
                    window.AddObserver(event, _note)
                vtkOutputWindow.SetInstance(window)
                vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
            self._readers += 1
        _thread.messages = []
        try:
            yield _thread.messages
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    vtkOutputWindow.SetInstance(self._former)
                    vtkLogger.SetStderrVerbosity(self._verbosity)


@calldata_type(VTK_STRING)
def _note(_: Any, event: str, text: Any) -> None:
    text = text if isinstance(text, str) else "unreadable data"
    if "InformationKey" in text:  # a cached range that holds NaN or infinity; the data itself is checked later
        return
    if event == "ErrorEvent" or re.search(r"error|premature|unexpected|end of file|EOF|mismatch", text, re.IGNORECASE):
        getattr(_thread, "messages", []).append(re.sub(r"^.*?(line \d+\s|\): )+", "", " ".join(text.split()))[:200])


_messages = _Messages()
# The C libraries behind these formats keep global state.
_serial, _SERIAL_SUFFIXES = threading.Lock(), (".cgns", ".vtkhdf", ".hdf")


def read_mesh_file(path: Path, arrays: Collection[str] | None, origin: Path | None = None) -> MeshFile:
    """A mesh file or an OpenFOAM case folder, at its latest time. `arrays=None` reads them all."""
    origin = origin or path
    check_complete(path, origin)
    with (
        _serial if path.suffix.lower() in _SERIAL_SUFFIXES else contextlib.nullcontext(),
        _messages.collected() as messages,
    ):
        try:
            reader, unread = _reader(path, arrays)
            reader.Update()
            data = reader.GetOutputDataObject(0)
        except DataError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            messages.append(str(error))
        if messages or data is None:
            raise DataError(
                f"{origin}: it is truncated or corrupt ({(messages or ['no data'])[0]}). Copy or export it again."
            )
    blocks = list(_blocks(pv.wrap(data), ""))
    if not blocks:
        raise DataError(f"{origin}: it holds no cells: it is empty or truncated. Copy or export it again.")
    return MeshFile(blocks, unread, data.IsA("vtkCompositeDataSet"))


def _reader(path: Path, arrays: Collection[str] | None) -> tuple[Any, list[str]]:
    if path.is_dir() or path.suffix.lower() == ".foam":
        reader = _openfoam_reader(path if path.is_dir() else path.parent)
    elif path.suffix.lower() == ".pvtp":  # pyvista has no reader for these
        pieces = vtkXMLPPolyDataReader()
        pieces.SetFileName(str(path))
        return pieces, []
    else:
        try:
            reader = pv.get_reader(path, force_ext=path.suffix.lower())
        except ValueError:
            raise DataError(
                f"{path}: files of type '{path.suffix}' cannot be read. Export it as VTK, EnSight, CGNS or STL."
            ) from None
    if isinstance(reader, pv.CGNSReader):
        reader.enable_all_bases()
    if isinstance(reader, pv.TimeReader) and reader.number_time_points:
        reader.set_active_time_point(reader.number_time_points - 1)
    unread = []
    if arrays is not None and isinstance(reader, pv.PointCellDataSelection):
        for kind in ("cell", "point"):
            for name in getattr(reader, f"{kind}_array_names"):
                # CGNS and EnSight may list a vector under the name of its components.
                if name != GHOSTS and not any(wanted.startswith(name) or name.startswith(wanted) for wanted in arrays):
                    getattr(reader, f"disable_{kind}_array")(name)
                    unread.append(name)
    return reader.reader, unread


def _openfoam_reader(folder: Path) -> Any:
    def latest(parent: Path) -> float:
        times = [entry.name for entry in parent.glob("*") if re.fullmatch(r"[0-9.]+(e[+-]?[0-9]+)?", entry.name)]
        return max(map(float, times), default=-1.0)

    reader = pv.POpenFOAMReader(str(folder / "system/controlDict"))
    decomposed = latest(folder / "processor0") > latest(folder) or not (folder / "constant/polyMesh").is_dir()
    reader.case_type = "decomposed" if decomposed else "reconstructed"
    reader.cell_to_point_creation = False
    reader.reader.Modified()
    reader.reader.UpdateInformation()
    for name in reader.patch_array_names:
        (reader.disable_patch_array if name.startswith("group/") else reader.enable_patch_array)(name)
    return reader


def _blocks(data: Any, name: str) -> Iterator[Block]:
    if isinstance(data, pv.MultiBlock):
        for place, child in enumerate(data):
            yield from _blocks(child, f"{name}/{data.get_block_name(place) or place}".lstrip("/"))
    elif isinstance(data, pv.PartitionedDataSet):
        for child in data:
            yield from _blocks(child, name)
    elif data is not None and (data.n_cells or data.n_points):
        yield Block(name, data)
